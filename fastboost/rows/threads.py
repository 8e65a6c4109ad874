"""Training rows held in this process, and worked on by a team of threads."""

import numpy as np

from fastboost.data.bins import Binning, apply_bins
from fastboost.data.panels import build_panels, bundle_features
from fastboost.data.sample import Sample
from fastboost.jit import Team
from fastboost.kernels.derivatives import BLOCK_ROWS, Blocks, Targets
from fastboost.kernels.histogram import FIRST_MEMBER_CELL
from fastboost.losses import Loss
from fastboost.records import WORD, Floats, RowSets
from fastboost.rows.plan import plan_threads
from fastboost.rows.seam import Losses
from fastboost.rows.shards import Counters, Shards, resample

_LISTED_ROWS = 2048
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
        self.n_train = samples[0].table.n_rows
        self._loss = loss
        self._total_weights = [sample.total_weight for sample in samples]

        bins = apply_bins([sample.table for sample in samples], binning, n_threads)
        # A bundle pays while a typical node has more rows than the bundle has codes.
        max_codes = min(256, self.n_train // max_leaves)
        columns = bundle_features(bins, self.n_train, binning.first_bin, max_codes)
        self.plan = plan_threads(n_threads, self.n_train, len(columns), loss.n_outputs, max_leaves)
        self.team = Team(self.plan.n_threads)
        panels = build_panels(columns, binning.first_bin, self.plan.n_panels, n_threads)
        del columns

        self._targets = _join(samples, loss.n_outputs)
        self._blocks = self._cut_blocks()
        n_words = bins.shape[1] // WORD
        first_word = np.arange(self.plan.n_shards + 1) * (self.n_train // WORD) // self.plan.n_shards
        first_word[-1] = n_words
        is_train = np.arange(n_words * WORD, dtype=np.uint32) < self.n_train
        self.shards = Shards(
            scales=np.ones((loss.n_outputs, 2)),
            count_bits=self.n_train.bit_length(),
            board=self.team.board,
            bins=bins,
            panels=panels,
            sampled=np.packbits(is_train, bitorder="little").view(np.uint64),
            first_word=first_word,
            sets=self._make_row_sets(np.diff(first_word).max(), max_leaves),
            counters=self._make_counters(binning.first_bin[-1]),
            derivatives=self._targets.derivatives,
            scores=self._targets.scores,
            leaves=np.zeros((self.plan.n_crews, n_words * WORD), np.uint16),
            leaf_values=np.zeros((self.plan.n_crews, max_leaves)),
        )

    def set_scores(self, base: Floats) -> None:
        self._targets.scores[:] = base[:, None]

    def sample(self, seed: int, round_: int, rate: float) -> None:
        """Choose the training rows that this round's histograms count."""
        n_tasks, sampled = self.plan.n_threads, self.shards.sampled
        resample(self.team.board, n_tasks, n_tasks, seed, round_, rate, self.n_train, sampled)

    def differentiate(self) -> Losses:
        """Compute the derivatives at the current scores, and their fixed-point scales."""
        self._loss.differentiate(self.team.board, self.plan.n_threads, self._targets, self._blocks)
        n_train_blocks = -(-self.n_train // BLOCK_ROWS)
        _, exponents = np.frexp(self._blocks.sizes[:, :, :n_train_blocks].sum(axis=2))
        bits = _SUM_BITS, min(_SUM_BITS, 62 - self.shards.count_bits)
        np.ldexp(1.0, np.minimum(bits - exponents, 500), out=self.shards.scales)

        train = self._blocks.losses[:n_train_blocks].sum() / self._total_weights[0]
        if len(self._total_weights) == 1:
            return Losses(train, np.nan)
        return Losses(train, self._blocks.losses[n_train_blocks:].sum() / self._total_weights[1])

    def _cut_blocks(self) -> Blocks:
        n_rows = len(self._targets.targets)
        starts = np.arange(0, self.n_train, BLOCK_ROWS), np.arange(self.n_train, n_rows, BLOCK_ROWS)
        first_row = np.concatenate([*starts, [n_rows]])
        return Blocks(
            first_row,
            losses=np.empty(len(first_row) - 1),
            sizes=np.empty((self._loss.n_outputs, 2, len(first_row) - 1)),
            scratch=np.empty((self.plan.n_threads, 2, BLOCK_ROWS)),
        )

    def _make_row_sets(self, n_words: int, max_leaves: int) -> RowSets:
        # Each split moves at most one entry a word, and a row is in the smaller child at most
        # log2(rows) times. Pages that no tree reaches are never touched.
        n_moves = min(max_leaves, WORD * self.n_train.bit_length())
        stack = self.plan.n_crews, self.plan.n_shards
        return RowSets(
            words=np.empty((*stack, (n_moves + 1) * n_words + 1), np.uint32),
            masks=np.empty((*stack, (n_moves + 1) * n_words + 1), np.uint64),
            spans=np.empty((*stack, 2 * max_leaves, 2), np.int64),
        )

    def _make_counters(self, n_bins: int) -> Counters:
        stack = self.plan.n_crews, self.plan.n_tasks
        return Counters(
            listed=np.empty((*stack, _LISTED_ROWS), np.uint32),
            cells=np.zeros((*stack, FIRST_MEMBER_CELL + n_bins, 2), np.int64),
            partials=np.empty((self.plan.n_crews, self.plan.n_shards - 1, 2, n_bins), np.int64),
        )


def _join(samples: list[Sample], n_outputs: int) -> Targets:
    targets = np.concatenate([sample.targets for sample in samples])
    weights = np.empty(0)
    if any(sample.weights is not None for sample in samples):
        weights = np.concatenate(
            [np.ones(len(s.targets)) if s.weights is None else s.weights for s in samples]
        )
    n_rows = len(targets)
    return Targets(targets, weights, np.empty((n_outputs, n_rows)), np.empty((n_outputs, 2 * n_rows)))
