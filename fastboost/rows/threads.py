"""Training rows held in this process, and worked on by a team of threads."""

from itertools import pairwise
from typing import Any

import numpy as np

from fastboost.data.binned import apply_bins
from fastboost.data.lists import build_lists
from fastboost.data.panels import build_panels, bundle_features
from fastboost.data.sample import Sample
from fastboost.data.shed import MOST_STRIPS, Shedding, shed_features
from fastboost.jit import Pinned, Team, aligned_zeros
from fastboost.kernels.histogram import FIRST_MEMBER_CELL
from fastboost.losses import Loss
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
from fastboost.rows.scored import ScoredRows
from fastboost.rows.shards import CrewRows
from fastboost.rows.thinning import chance_rates, make_thinned, n_effects, thin
from fastboost.rows.worker import Worker, make_marks, make_row_sets

_LISTED_ROWS = 2048


class ThreadRows(ScoredRows):
    """Binned rows with their scores.

    Validation rows are never sampled, so they add to no histogram, but they go down each tree.
    """

    _may_shed = True

    def __init__(
        self,
        samples: list[Sample],
        binning: Binning,
        loss: Loss,
        max_leaves: int,
        n_threads: int,
        labels: Array | None = None,
    ) -> None:
        """`samples` is the training rows, and the validation rows if there are any.

        With `labels`, a histogram has a further plane for the hessians of each class.
        """
        n_train = samples[0].table.n_rows
        binned = self._bin(samples, binning, n_threads)
        # A bundle pays while a typical node has more rows than the bundle has codes.
        max_codes = min(256, n_train // max_leaves)
        columns = bundle_features(binned, n_train, binning.first_bin, max_codes)
        n_cells = n_train * (len(columns) + len(binned.shorts)) + len(binned.entry_rows)
        n_columns, n_bins = len(columns), int(binning.first_bin[-1])
        n_listed = int(np.count_nonzero(binned.storage != BYTES))
        work = Work(n_train, n_columns, n_listed, n_cells, n_bins, loss.n_outputs, max_leaves)
        self.plan = plan_threads(n_threads, work)
        super().__init__(samples, loss, Team(self.plan.n_threads, work.runs_long))
        may_shed = self._may_shed and self.plan.n_strips <= MOST_STRIPS
        binned, columns, able = shed_features(binned, columns, may_shed)
        panels = build_panels(columns, binning.first_bin, self.plan.n_panels, n_threads)
        del columns
        self._shedding = Shedding(binned, panels, able)
        lists = build_lists(binned, self.n_train, binning.first_bin, self.plan.n_strips, n_threads)
        self.features_by_task = _share_features(panels, lists, self.plan)

        self._n_effects = n_effects(max_leaves, binning)
        self._thinned = make_thinned(loss.n_outputs, len(self._sampled), self.n_train)
        self._classes = self._members = None
        self.n_planes = 2
        if labels is not None:
            self._classes = np.array([self._mask(labels == k) for k in range(labels.max() + 1)])
            self._members, self.n_planes = self._classes.copy(), 2 + len(self._classes)
        self.crews = [
            self._make_crew(binned, panels, lists, max_leaves) for _ in range(self.plan.n_crews)
        ]

    def sample(self, seed: int, round_: int, rate: Any) -> None:
        super().sample(seed, round_, rate)
        if rate == "auto":
            rates = chance_rates(self._sizes, self.n_train, self._n_effects, round_)
            self._thinned.is_on[0] = len(rates) > 0
            thin(self.team.board, (seed, round_, 0), rates, self.arrays.derivatives, self._thinned)

    def restart(self, weights: Floats) -> None:
        """Give the training rows new weights and scores of 0, and differentiate there."""
        np.multiply(weights, 1 / weights.mean(), out=self.arrays.weights[: self.n_train])
        self.arrays.scores.fill(0)
        self._sampled[:] = self._mask(weights > 0)
        if self._classes is not None:
            np.bitwise_and(self._classes, self._sampled, out=self._members)
        self.differentiate()

    def leaves(self) -> Array:
        """Each row's leaf in the latest tree of a lone output, counting only leaves."""
        workers = self.crews[0].workers
        shards = [workers[k].leaves for k in range(0, len(workers), self.plan.n_strips)]
        return np.concatenate(shards)[: self.all_scores.shape[1]]

    def _bin(self, samples: list[Sample], binning: Binning, n_threads: int) -> Binned:
        return apply_bins([sample.table for sample in samples], binning, n_threads)

    def _evaluate(self) -> Floats:
        self._shedding.rebalance()  # between trees
        return super()._evaluate()

    def _make_refit(self) -> Refit | None:
        if self._loss.leaf_quantiles is None:
            return None
        quantiles, residuals = self._loss.leaf_quantiles, np.empty((2, self.n_train))
        return Refit(
            self.arrays,
            quantiles,
            self._loss.trims_leaves,
            self._sampled,
            self.plan.n_strips,
            residuals,
        )

    def _make_crew(
        self, binned: Binned, panels: Panels, lists: list[Lists], max_leaves: int
    ) -> CrewRows:
        plan, n_bins = self.plan, panels.first_bin[-1]
        partials = aligned_zeros((plan.n_shards - 1, self.n_planes, n_bins), np.int64)
        first_words = [self.n_train // WORD * s // plan.n_shards for s in range(plan.n_shards)]
        workers = []
        for shard, (first, end) in enumerate(pairwise([*first_words, len(self._sampled)])):
            scored = np.linspace(first, end, plan.n_strips + 1).astype(int) * WORD
            workers += [
                Worker(
                    binned,
                    panels,
                    own_lists if (binned.storage != BYTES).any() else None,
                    self._members,
                    words=(first, end),
                    strip=strip,
                    scored=own_rows,
                    partial=partials[shard - 1] if shard else np.empty((0, 0), np.int64),
                    sets=make_row_sets(end - first, max_leaves, self._count_bits),
                    marks=make_marks(binned),
                    shed=self._shedding.for_worker(end),
                    listed=aligned_zeros((_LISTED_ROWS,), np.uint32),
                    cells=aligned_zeros((2 * (FIRST_MEMBER_CELL + n_bins),), np.int64),
                    leaves=aligned_zeros(((end - first) * WORD,), np.uint16),
                    leaf_values=aligned_zeros((max_leaves,), np.float64),
                    leaf_sums=aligned_zeros((2 * max_leaves,), np.int64),
                )
                for strip, own_lists, own_rows in zip(
                    plan.strips, lists, pairwise(scored.tolist()), strict=True
                )
            ]
        return CrewRows(
            self.team.board,
            self.arrays.derivatives,
            self.arrays.scores,
            self._scales,
            self._count_bits,
            self._sampled,
            self._thinned,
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
