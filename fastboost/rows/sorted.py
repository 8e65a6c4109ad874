"""Presorted training rows with their AdaBoost weights, worked on by a team of threads."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastboost.data.sample import Sample
from fastboost.data.sorting import presort
from fastboost.data.table import threshold_between
from fastboost.jit import Pinned, Team, aligned_zeros
from fastboost.kernels.stumps import NO_CUT, Scratch
from fastboost.records import ROW_BITS, WORD, Array, Changes, ClassWeights, Floats, Ints, Presorted
from fastboost.rows.stump_search import Searcher, best_cut
from fastboost.rows.stump_sides import Sides, divide, reweight

_BLOCK_ROWS = 4096
_CELLS_PER_THREAD = 30_000
_MAX_LOG_BOOST = 200  # beyond it, the other rows have no weight to speak of either way


class Cut(NamedTuple):
    """A stump, by its place in a feature's order."""

    feature: int
    rank: int  # of the last present value on the left; -1 for a constant
    missing_left: bool
    votes: tuple[int, int]
    n_left: int
    error: float


class SortedRows:
    """Use it inside `with rows.team`."""

    def __init__(self, sample: Sample, n_classes: int, gini: bool, n_threads: int) -> None:
        table, labels, weights = sample.take(np.argsort(sample.targets, kind="stable"))
        self._table, self._data = table, presort(table, labels, n_classes, n_threads)
        data, n_rows, n_features = self._data, table.n_rows, table.n_features
        n_tasks = max(1, min(n_threads, n_features, n_rows * n_features // _CELLS_PER_THREAD))
        self.team = Team(n_tasks)

        stored = np.ones(n_rows) if weights is None else weights / weights.max()
        totals = np.bincount(labels, stored, n_classes) / stored.sum()
        class_weights = ClassWeights(stored, np.full(n_classes, 1 / stored.sum()), totals)
        changes = _all_weights(stored, labels, data.first_row)
        self._searchers = Pinned(
            _make_searcher(data, class_weights, changes, gini, features)
            for features in pairwise(n_features * task // n_tasks for task in range(n_tasks + 1))
        )
        sides = Sides(
            data,
            class_weights,
            changes,
            goes_right=np.zeros(n_rows + WORD, np.uint8),
            by_block=np.empty((len(changes.labels), 3)),
            side_weights=np.empty((2, n_classes)),
            n_rows=np.empty((2, n_classes), np.int64),
            factors=np.empty(n_classes),
            drift=np.zeros(n_classes),
        )
        self._sides = Pinned([sides])

    def best_stump(self) -> Cut:
        """Call it once, and then once after each `reweight`."""
        feature, cut = best_cut(self.team.board, self._searchers)
        left_vote, right_vote, error = divide(self.team.board, self._sides, feature, cut)
        n_left, n_rows = sum(self._sides[0].n_rows[0].tolist()), self._table.n_rows
        if self._data.starts[feature, self._data.n_buckets[feature]] < n_rows:
            missing_left = cut != NO_CUT and bool(cut & 1)
        else:  # no missing value to learn from: follow most of the rows
            missing_left = 2 * n_left > n_rows
        return Cut(feature, cut >> 1, missing_left, (left_vote, right_vote), n_left, error)

    def reweight(self, cut: Cut, log_boost: float) -> None:
        """Raise the weights of the latest stump's mistakes."""
        boost = math.exp(min(log_boost, _MAX_LOG_BOOST))
        if reweight(self.team.board, self._sides, cut.votes, boost):
            for task in range(len(self._searchers)):
                self._searchers[task].sums.fill(0)

    def is_perfect(self, cut: Cut) -> bool:
        """Whether the latest stump gets every row right, however light."""
        return self._sides[0].n_rows[(0, 1), cut.votes].sum() == self._table.n_rows

    def thresholds(self, features: Ints, ranks: Ints) -> Floats:
        """Cuts in the features' own values."""
        rows = self._data.order[features, [ranks, ranks + 1]] & ROW_BITS
        below, above = self._table.cells(rows, features)
        return np.where(np.isnan(above), np.inf, threshold_between(below, above))


def _make_searcher(
    data: Presorted, weights: ClassWeights, changes: Changes, gini: bool, features: tuple[int, int]
) -> Searcher:
    def zeros(*shape: int) -> Floats:
        return aligned_zeros(shape, np.float64)

    first, end = features
    n_classes, width = len(weights.scales), int(data.n_buckets[first:end].max()) + 1
    by_class = [zeros(n_classes + 1) for _ in range(3)]
    scratch = Scratch(zeros(n_classes + 1, width), *by_class, zeros(4, width))
    sums, bounds = zeros(end - first, n_classes, width), zeros(end - first, width)
    return Searcher(data, weights, changes, gini, first, sums, bounds, zeros(end - first), zeros(1), scratch)


def _all_weights(stored: Floats, labels: Array, first_row: Ints) -> Changes:
    bounds = np.union1d(first_row, np.arange(0, len(stored), _BLOCK_ROWS))
    rows = np.arange(len(stored), dtype=np.uint32)
    return Changes(bounds, labels[bounds[:-1]].astype(np.int64), bounds[1:].copy(), rows, stored.copy())
