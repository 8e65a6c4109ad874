"""Training rows held in this process, and worked on by a team of threads."""

from itertools import pairwise

import numpy as np

from fastboost.data.binned import apply_bins
from fastboost.data.lists import build_lists
from fastboost.data.panels import build_panels, bundle_features
from fastboost.data.sample import Sample
from fastboost.jit import Pinned, Team, aligned_zeros
from fastboost.kernels.derivatives import Blocks, Targets
from fastboost.kernels.histogram import FIRST_MEMBER_CELL
from fastboost.losses import Loss
from fastboost.losses.base import by_column
from fastboost.records import (
    BYTES,
    WORD,
    Array,
    Binned,
    Binning,
    Floats,
    Ints,
    Lists,
    Panels,
)
from fastboost.rows.plan import Plan, Work, plan_threads
from fastboost.rows.refit import Refit
from fastboost.rows.seam import Losses
from fastboost.rows.shards import CrewRows, resample
from fastboost.rows.worker import Worker, make_marks, make_row_sets

_LISTED_ROWS = 2048
_DIVERGED = 1e140  # sums beyond it would overflow the loss and the gains
_SUM_BITS = 50  # sums must convert to floats exactly, with room for rounding


class ThreadRows:
    """Binned rows with their scores. Use it inside `with rows.team`.

    Validation rows follow the training rows in the same arrays. They are never sampled, so
    they add to no histogram, but they go down each tree with the others.
    """

    def __init__(
        self, samples: list[Sample], binning: Binning, loss: Loss, max_leaves: int, n_threads: int
    ) -> None:
        """`samples` is the training rows, and the validation rows if there are any."""
        self.n_train, self.n_outputs = samples[0].table.n_rows, loss.n_outputs
        self._loss = loss
        self._total_weights = [loss.total_weight(sample) for sample in samples]

        binned = apply_bins([sample.table for sample in samples], binning, n_threads)
        # A bundle pays while a typical node has more rows than the bundle has codes.
        max_codes = min(256, self.n_train // max_leaves)
        columns = bundle_features(binned, self.n_train, binning.first_bin, max_codes)
        n_cells = self.n_train * (len(columns) + len(binned.shorts)) + len(binned.entry_rows)
        n_columns, n_bins = len(columns), int(binning.first_bin[-1])
        n_listed = int(np.count_nonzero(binned.storage != BYTES))
        work = Work(self.n_train, n_columns, n_listed, n_cells, n_bins, loss.n_outputs, max_leaves)
        self.plan = plan_threads(n_threads, work)
        self.team = Team(self.plan.n_threads, work.runs_long)
        panels = build_panels(columns, binning.first_bin, self.plan.n_panels, n_threads)
        del columns
        lists = build_lists(binned, self.n_train, binning.first_bin, self.plan.n_strips, n_threads)
        self.features_by_task = _share_features(panels, lists, self.plan)

        self._targets = _join(samples, loss)
        self._blocks = self._cut_blocks(samples)
        self._scales = aligned_zeros((loss.n_outputs, 2), np.float64)
        self._count_bits = self.n_train.bit_length()
        is_train = np.repeat([True, False], [self.n_train, binned.bytes.shape[1] - self.n_train])
        self._sampled = np.packbits(is_train, bitorder="little").view(np.uint64)
        self.crews = [
            self._make_crew(binned, panels, lists, max_leaves) for _ in range(self.plan.n_crews)
        ]

    def scores(self, sample: int) -> Floats:
        """A view of the training (0) or validation (1) rows' scores, as [row, output]."""
        bounds = 0, self.n_train, self._targets.targets.shape[1]
        return self._targets.scores[:, bounds[sample] : bounds[sample + 1]].T

    def derivative_sums(self) -> tuple[Floats, Floats]:
        """Each output's sum of gradients and of hessians, over the training rows."""
        self._evaluate()
        pairs = self._targets.derivatives[:, : 2 * self.n_train]
        return pairs[:, ::2].sum(axis=1), pairs[:, 1::2].sum(axis=1)

    def sample(self, seed: int, round_: int, rate: float) -> None:
        """Choose the training rows that this round's histograms count."""
        resample(self.team.board, seed, round_, rate, self.n_train, self._sampled)

    def differentiate(self) -> Losses:
        """Compute the derivatives at the current scores, and their fixed-point scales."""
        sizes, n_train_blocks = self._evaluate(), self._n_train_blocks
        if sizes[:, 0].any() and not sizes[:, 1].any():
            raise ValueError("The loss's hessian is 0 in every row. Return 1 where it has none.")
        _, exponents = np.frexp(sizes)
        bits = _SUM_BITS, min(_SUM_BITS, 62 - self._count_bits)
        np.ldexp(1.0, np.minimum(bits - exponents, 1000), out=self._scales)

        train = self._blocks.losses[:n_train_blocks].sum() / self._total_weights[0]
        if len(self._total_weights) == 1:
            return Losses(train, None)
        return Losses(train, self._blocks.losses[n_train_blocks:].sum() / self._total_weights[1])

    def _evaluate(self) -> Floats:
        """Run the loss, and return the training rows' sums [output, (|gradient|, hessian)]."""
        self._loss.prepare(self._targets, self.n_train)
        self.team.lead(self._loss.differentiate, self._targets, self._blocks)
        sizes = self._blocks.sizes[:, :, : self._n_train_blocks].sum(axis=2)
        if not sizes.max() < _DIVERGED:
            raise ValueError(
                "The loss's gradients or hessians are not finite, or absurd. If the fit has "
                "diverged, lower learning_rate."
            )
        return sizes

    def _cut_blocks(self, samples: list[Sample]) -> Blocks:
        starts = [
            self._loss.block_starts(sample) + k * self.n_train for k, sample in enumerate(samples)
        ]
        first_row = np.concatenate([*starts, [self._targets.targets.shape[1]]])
        self._n_train_blocks, longest = len(starts[0]), int(np.diff(first_row).max())
        shape = self.plan.n_threads, self._loss.n_scratch_rows, -(-longest // WORD) * WORD
        return Blocks(
            first_row,
            losses=np.empty(len(first_row) - 1),
            sizes=np.empty((self._loss.n_outputs, 2, len(first_row) - 1)),
            scratch=aligned_zeros(shape, np.float64),
        )

    def _make_refit(self) -> Refit | None:
        if self._loss.leaf_quantiles is None:
            return None
        quantiles, residuals = self._loss.leaf_quantiles, np.empty((2, self.n_train))
        return Refit(
            self._targets, quantiles, self._loss.trims_leaves, self.plan.n_strips, residuals
        )

    def _make_crew(
        self, binned: Binned, panels: Panels, lists: list[Lists], max_leaves: int
    ) -> CrewRows:
        plan, n_bins = self.plan, panels.first_bin[-1]
        partials = aligned_zeros((plan.n_shards - 1, 2, n_bins), np.int64)
        first_words = [self.n_train // WORD * s // plan.n_shards for s in range(plan.n_shards)]
        workers = []
        for shard, (first, end) in enumerate(pairwise([*first_words, len(self._sampled)])):
            scored = np.linspace(first, end, plan.n_strips + 1).astype(int) * WORD
            workers += [
                Worker(
                    binned,
                    panels,
                    own_lists if (binned.storage != BYTES).any() else None,
                    self._sampled,
                    words=(first, end),
                    strip=strip,
                    scored=own_rows,
                    partial=partials[shard - 1] if shard else np.empty((0, 0), np.int64),
                    sets=make_row_sets(end - first, max_leaves, self._count_bits),
                    marks=make_marks(binned),
                    listed=aligned_zeros((_LISTED_ROWS,), np.uint32),
                    cells=aligned_zeros((2 * (FIRST_MEMBER_CELL + n_bins),), np.int64),
                    leaves=aligned_zeros(((end - first) * WORD,), np.uint16),
                    leaf_values=aligned_zeros((max_leaves,), np.float64),
                )
                for strip, own_lists, own_rows in zip(
                    plan.strips, lists, pairwise(scored.tolist()), strict=True
                )
            ]
        return CrewRows(
            self.team.board,
            self._targets.derivatives,
            self._targets.scores,
            self._scales,
            self._count_bits,
            Pinned(workers),
            partials,
            self._make_refit(),
            output=aligned_zeros((1,), np.int64),
        )


def _share_features(panels: Panels, lists: list[Lists], plan: Plan) -> list[Ints]:
    """For each thread on a tree, the features whose histograms are likeliest in its cache."""
    first_members = panels.first_member[panels.first_column]
    strips = [
        np.union1d(panels.members[first_members[a] : first_members[b]], own.features)
        for (a, b), own in zip(plan.strips, lists, strict=True)
    ]
    parts = [np.array_split(features, plan.n_shards) for features in strips]
    return [strip[shard] for shard in range(plan.n_shards) for strip in parts]


def _join(samples: list[Sample], loss: Loss) -> Targets:
    n_outputs = loss.n_outputs
    targets, weights = _end_to_end([sample.targets for sample in samples]), np.empty(0)
    if any(sample.weights is not None for sample in samples):
        weights = _end_to_end([sample.row_weights for sample in samples])
    n_rows = -(-len(targets) // WORD) * WORD
    scores = aligned_zeros((n_outputs, n_rows), np.float64)
    derivatives = aligned_zeros((n_outputs, 2 * n_rows), np.float64)
    by_target = np.ascontiguousarray(by_column(targets))
    return Targets(by_target, weights, scores, derivatives, loss.parameters(samples))


def _end_to_end(parts: list[Array]) -> Array:
    return np.concatenate(parts) if len(parts) > 1 else np.require(parts[0], None, ("C", "A", "W"))
