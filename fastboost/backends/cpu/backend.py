"""The backend whose rows lie in this process, and are worked on by a thread pool."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from fastboost.arrays import WORD, Array, Floats, Ints
from fastboost.backends.base import Backend, TreeSettings, VectorRows
from fastboost.backends.cpu import layout
from fastboost.backends.cpu.column_cache import MOST_FEATURE_RANGES, ColumnCache, evict_columns
from fastboost.backends.cpu.grower import BuilderRows, CpuGrower
from fastboost.backends.cpu.histogram import FIRST_MEMBER_CELL
from fastboost.backends.cpu.layout import FeatureGroups, SparseBins
from fastboost.backends.cpu.quantiles import Refit
from fastboost.backends.cpu.sampling import draw_mvs, make_mvs_sample
from fastboost.backends.cpu.schedule import Schedule, Work, schedule_threads
from fastboost.backends.cpu.scores import CpuScores
from fastboost.backends.cpu.vector_leaves import CpuVectorRows
from fastboost.backends.cpu.worker import Worker, make_marks, make_row_sets
from fastboost.data.binning import BYTES, Binned, Binning, apply_bins
from fastboost.data.dataset import Dataset
from fastboost.jit import RecordList, ThreadPool, aligned_zeros
from fastboost.objectives import Need
from fastboost.objectives.base import Objective

_BUFFER_ROWS = 2048


class CpuBackend(Backend):
    offers, refusal = tuple(Need), "The processor does not offer {what}."

    def load(
        self,
        datasets: list[Dataset],
        binning: Binning,
        objective: Objective,
        settings: TreeSettings,
        n_threads: int,
    ) -> tuple["CpuRows", CpuGrower]:
        bins = partial(apply_bins, [data.table for data in datasets], binning, n_threads)
        max_leaves, labels = settings.limits.max_leaves, settings.labels
        rows = CpuRows(datasets, binning, bins, objective, max_leaves, n_threads, labels)
        return rows, CpuGrower(rows.builders, rows.features_by_task, rows.pool, binning, settings)

    def load_classes(
        self, datasets: list[Dataset], objective: Objective, rows: Any, grower: Any
    ) -> VectorRows:
        return CpuVectorRows(datasets, objective, rows)


class CpuRows(CpuScores):
    """Binned rows with their scores.

    Validation rows are never sampled, so they add to no histogram, but they go down each tree.
    """

    def __init__(
        self,
        datasets: list[Dataset],
        binning: Binning,
        make_bins: Callable[[], Binned],
        objective: Objective,
        max_leaves: int,
        n_threads: int,
        labels: Array | None = None,
        n_all_rows: int = 0,
        may_evict: bool = True,
    ) -> None:
        """`datasets` is the training rows, and the validation rows if there are any.

        With `labels`, a histogram has a further channel for the hessians of each class. With
        `n_all_rows`, the sums leave room for so many, of which these are a part. The bins are made
        here so that they can be freed once they are laid out anew.
        """
        n_train = datasets[0].table.n_rows
        binned = make_bins()
        # A bundle pays while a typical node has more rows than the bundle has codes.
        max_codes = min(256, n_train // max_leaves)
        columns = layout.bundle_features(binned, n_train, binning.first_bin, max_codes)
        n_cells = n_train * (len(columns) + len(binned.shorts)) + len(binned.entry_rows)
        n_columns, n_bins = len(columns), int(binning.first_bin[-1])
        n_sparse = int(np.count_nonzero(binned.storage != BYTES))
        work = Work(n_train, n_columns, n_sparse, n_cells, n_bins, objective.n_outputs, max_leaves)
        self.schedule = schedule_threads(n_threads, work)
        super().__init__(datasets, objective, ThreadPool(self.schedule.n_threads, work.runs_long))
        self.count_bits = (n_all_rows or n_train).bit_length()
        may_evict = may_evict and self.schedule.n_ranges <= MOST_FEATURE_RANGES
        binned, columns, evictable = evict_columns(binned, columns, may_evict)
        groups = layout.build_feature_groups(
            columns, binning.first_bin, self.schedule.n_groups, n_threads
        )
        del columns
        self._column_cache = ColumnCache(binned, groups, evictable)
        sparse_bins = layout.build_sparse_bins(
            binned, self.n_train, binning.first_bin, self.schedule.n_ranges, n_threads
        )
        self.features_by_task = _features_by_task(groups, sparse_bins, self.schedule)

        self.mvs_sample = make_mvs_sample(objective.n_outputs, len(self.sampled), self.n_train)
        self._classes = self._members = None
        self.n_channels = 2
        if labels is not None:
            self._classes = np.array([self._mask(labels == k) for k in range(labels.max() + 1)])
            self._members, self.n_channels = self._classes.copy(), 2 + len(self._classes)
        self.builders = [
            self._make_builder(binned, groups, sparse_bins, max_leaves)
            for _ in range(self.schedule.n_builders)
        ]

    def sample_by_gradient(self, seed: int, round_: int, rates: Floats) -> None:
        self.mvs_sample.is_on[0], derivatives = len(rates) > 0, self.arrays.derivatives
        draw_mvs(self.pool.job_slots, (seed, round_, 0), rates, derivatives, self.mvs_sample)

    def restart(self, weights: Floats) -> None:
        """Give the training rows new weights and scores of 0, and differentiate there."""
        np.multiply(weights, 1 / weights.mean(), out=self.arrays.weights[: self.n_train])
        self.arrays.scores.fill(0)
        self.sampled[:] = self._mask(weights > 0)
        if self._classes is not None:
            np.bitwise_and(self._classes, self.sampled, out=self._members)
        self.compute_gradients()

    def leaves(self) -> Array:
        """Each row's leaf in the latest tree of a lone output, counting only leaves."""
        workers = self.builders[0].workers
        shards = [workers[k].leaves for k in range(0, len(workers), self.schedule.n_ranges)]
        return np.concatenate(shards)[: self.all_scores.shape[1]]

    def evaluate(self) -> Floats:
        self._column_cache.rebalance()  # between trees
        return super().evaluate()

    def _make_refit(self) -> Refit | None:
        if self._objective.leaf_quantiles is None:
            return None
        quantiles, residuals = self._objective.leaf_quantiles, np.empty((2, self.n_train))
        trims, n_ranges = self._objective.trims_leaves, self.schedule.n_ranges
        return Refit(self.arrays, quantiles, trims, self.sampled, n_ranges, residuals)

    def _make_builder(
        self, binned: Binned, groups: FeatureGroups, sparse_bins: list[SparseBins], max_leaves: int
    ) -> BuilderRows:
        schedule, n_bins = self.schedule, groups.first_bin[-1]
        partials = aligned_zeros((schedule.n_shards - 1, self.n_channels, n_bins), np.int64)
        n_words = self.n_train // WORD
        first_words = [n_words * s // schedule.n_shards for s in range(schedule.n_shards)]
        workers = []
        for shard, (first, end) in enumerate(pairwise([*first_words, len(self.sampled)])):
            scored = np.linspace(first, end, schedule.n_ranges + 1).astype(int) * WORD
            workers += [
                Worker(
                    binned,
                    groups,
                    own_bins if (binned.storage != BYTES).any() else None,
                    self._members,
                    words=(first, end),
                    feature_range=feature_range,
                    scored=own_rows,
                    partial=partials[shard - 1] if shard else np.empty((0, 0), np.int64),
                    sets=make_row_sets(end - first, max_leaves, self.count_bits),
                    marks=make_marks(binned),
                    strided=self._column_cache.for_worker(end),
                    buffer=aligned_zeros((_BUFFER_ROWS,), np.uint32),
                    cells=aligned_zeros((2 * (FIRST_MEMBER_CELL + n_bins),), np.int64),
                    leaves=aligned_zeros(((end - first) * WORD,), np.uint16),
                    leaf_values=aligned_zeros((max_leaves,), np.float64),
                    leaf_sums=aligned_zeros((2 * max_leaves,), np.int64),
                )
                for feature_range, own_bins, own_rows in zip(
                    schedule.ranges, sparse_bins, pairwise(scored.tolist()), strict=True
                )
            ]
        return BuilderRows(
            self.pool.job_slots,
            self.arrays.derivatives,
            self.arrays.scores,
            self.scales,
            self.count_bits,
            self.sampled,
            self.mvs_sample,
            RecordList(workers),
            partials,
            self._make_refit(),
            output=aligned_zeros((1,), np.int64),
        )


def _features_by_task(
    groups: FeatureGroups, sparse_bins: list[SparseBins], schedule: Schedule
) -> list[Ints]:
    """For each thread on a tree, the features whose histograms are likeliest in its cache."""
    first_members = groups.first_member[groups.first_column]
    ranges = [
        np.union1d(groups.members[first_members[a] : first_members[b]], own.features)
        for (a, b), own in zip(schedule.ranges, sparse_bins, strict=True)
    ]
    parts = [np.array_split(features, schedule.n_shards) for features in ranges]
    return [part[shard] for shard in range(schedule.n_shards) for part in parts]
