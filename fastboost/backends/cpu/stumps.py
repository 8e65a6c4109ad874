"""Presorted training rows with their AdaBoost weights, worked on by a thread pool."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastboost.arrays import WORD, Array, Floats, Ints
from fastboost.data.dataset import Dataset
from fastboost.data.sorting import threshold_between
from fastboost.jit import JobSlots, RecordList, ThreadPool, aligned_zeros, kernel
from fastboost.tree.stump.cuts import NO_CUT, ClassWeights, StumpScratch
from fastboost.tree.stump.presort import ROW_BITS, Presorted, presort
from fastboost.tree.stump.search import StumpSearcher, find_stump
from fastboost.tree.stump.weights import Changes, Sides, divide, reweight

_BLOCK_ROWS = 4096
_CELLS_PER_HAND_OFF = 3500  # hand-offs grow with the threads, while each one's work shrinks
MAX_LOG_BOOST = 200  # beyond it, the other rows have no weight to speak of either way


class StumpSplit(NamedTuple):
    """A stump, by its place in a feature's order or by its levels."""

    feature: int
    rank: int  # of the last present value on the left; -1 for a constant
    left_levels: Ints | None
    missing_left: bool
    votes: tuple[int, int]
    n_left: int
    error: float


class CpuStumps:
    """Use it inside `with rows.pool`."""

    def __init__(self, train: Dataset, n_classes: int, gini: bool, n_threads: int) -> None:
        by_class = train.take(np.argsort(train.targets, kind="stable"))
        table, labels, weights = by_class.table, by_class.targets, by_class.weights
        self._table, self._data = table, presort(table, labels, n_classes, n_threads)
        data, n_rows, n_features = self._data, table.n_rows, table.n_features
        most_useful = math.isqrt(int(table.n_entries.sum()) // _CELLS_PER_HAND_OFF)
        n_tasks = max(1, min(n_threads, n_features, most_useful))
        self.pool, self._is_categorical = ThreadPool(n_tasks), table.is_categorical.tolist()

        stored = np.ones(n_rows) if weights is None else weights / weights.max()
        totals = np.bincount(labels, stored, n_classes) / stored.sum()
        class_weights = ClassWeights(stored, np.full(n_classes, 1 / stored.sum()), totals)
        changes = _all_weights(stored, labels, data.first_row)
        self._searchers = RecordList(
            _make_searcher(data, class_weights, changes, gini, features)
            for features in pairwise(n_features * task // n_tasks for task in range(n_tasks + 1))
        )
        sides = Sides(
            data,
            class_weights,
            changes,
            goes_right=np.zeros(n_rows + WORD, np.uint8),
            left_levels=np.zeros(data.n_buckets.max() + 1, np.uint8),
            by_block=np.empty((len(changes.labels), 3)),
            side_weights=np.empty((2, n_classes)),
            n_rows=np.empty((2, n_classes), np.int64),
            factors=np.empty(n_classes),
            drift=np.zeros(n_classes),
        )
        self._sides = RecordList([sides])

    def best_stump(self) -> StumpSplit:
        """Call it once, and then once after each `reweight`."""
        found = _search(self.pool.job_slots, self._searchers, self._sides)
        feature, cut, missing_left, votes, n_left, error = found
        levels = None
        if cut != NO_CUT and self._is_categorical[feature]:
            levels = np.flatnonzero(self._sides[0].left_levels[: self._data.n_buckets[feature] - 1])
        return StumpSplit(feature, cut >> 1, levels, missing_left, votes, n_left, error)

    def reweight(self, cut: StumpSplit, log_boost: float) -> None:
        """Raise the weights of the latest stump's mistakes."""
        boost = math.exp(min(log_boost, MAX_LOG_BOOST))
        if reweight(self.pool.job_slots, self._sides, cut.votes, boost):
            for task in range(len(self._searchers)):
                self._searchers[task].sums.fill(0)

    def is_perfect(self, cut: StumpSplit) -> bool:
        """Whether the latest stump gets every row right, however light."""
        return self._sides[0].n_rows[(0, 1), cut.votes].sum() == self._table.n_rows

    def thresholds(self, features: Ints, ranks: Ints) -> Floats:
        """Numeric cuts in the features' own values."""
        at = self._data.first_rank[features] + ranks
        rows = (self._data.order[np.column_stack([at, at + 1])] & ROW_BITS).astype(np.int64)
        below, above = self._table.values_at(rows, np.column_stack([features, features])).T
        return np.where(np.isnan(above), np.inf, threshold_between(below, above))


@kernel
def _search(
    job_slots: JobSlots, searchers: RecordList[StumpSearcher], records: RecordList[Sides]
) -> tuple[int, int, bool, tuple[int, int], int, float]:
    """Find the best stump and divide the rows by it: on a small table, calls take the most time."""
    sides, data = records[0], records[0].data
    feature, cut = find_stump(job_slots, searchers, sides.left_levels)
    missing_left = cut != NO_CUT and cut & 1 == 1
    if cut != NO_CUT and data.is_categorical[feature]:
        goes_left = sides.left_levels[: data.n_buckets[feature] + 1]
        rare_go_left = goes_left[-2]  # a model sends right the levels that it does not list
        for level in range(len(goes_left)):
            goes_left[level] ^= rare_go_left
        missing_left = goes_left[-1] != 0
    left_vote, right_vote, error = divide(job_slots, records, feature, cut)
    n_left = 0
    for n_rows in sides.n_rows[0]:
        n_left += n_rows
    if not data.has_missing[feature]:  # nothing to learn from: follow most of the rows
        missing_left = 2 * n_left > len(data.labels)
    return feature, cut, missing_left, (left_vote, right_vote), n_left, error


def _make_searcher(
    data: Presorted, weights: ClassWeights, changes: Changes, gini: bool, features: tuple[int, int]
) -> StumpSearcher:
    def zeros(*shape: int) -> Floats:
        return aligned_zeros(shape, np.float64)

    n_classes, widths = len(weights.scales), data.n_buckets[slice(*features)] + 1
    first_bound, widest = widths.cumsum() - widths, int(widths.max())
    missing, totals, left = (zeros(n_classes + 1) for _ in range(3))
    return StumpSearcher(
        data,
        weights,
        changes,
        gini,
        first_feature=features[0],
        widths=widths,
        first_bound=first_bound,
        first_sum=first_bound * n_classes,
        sums=zeros(int(widths.sum()) * n_classes),
        bounds=zeros(int(widths.sum())),
        gains=zeros(len(widths)),
        best=zeros(1),
        scratch=StumpScratch(zeros(n_classes + 1, widest), missing, totals, left, zeros(4, widest)),
        entries=aligned_zeros((widest,), np.int64) if data.is_categorical.any() else None,
        left_levels=aligned_zeros((widest,), np.uint8),
    )


def _all_weights(stored: Floats, labels: Array, first_row: Ints) -> Changes:
    bounds = np.union1d(first_row, np.arange(0, len(stored), _BLOCK_ROWS))
    rows = np.arange(len(stored), dtype=np.uint32)
    block_labels = labels[bounds[:-1]].astype(np.int64)
    return Changes(bounds, block_labels, bounds[1:].copy(), rows, stored.copy())
