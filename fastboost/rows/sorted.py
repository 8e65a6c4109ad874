"""Presorted training rows with their AdaBoost weights, worked on by a team of threads."""

import math
from typing import NamedTuple

import numpy as np

from fastboost.data.sample import Sample
from fastboost.data.sorting import presort
from fastboost.data.table import threshold_between
from fastboost.jit import Team
from fastboost.kernels.stumps import Scratch
from fastboost.records import ROW_BITS, WORD, Array, Changes, ClassWeights, Floats, Ints
from fastboost.rows.stump_search import CONSTANT, Search, best_cut
from fastboost.rows.stump_sides import Sides, divide, reweight

_BLOCK_ROWS = 4096
_CELLS_PER_THREAD = 30_000
_MAX_LOG_BOOST = 200  # beyond it, the other rows have no weight to speak of either way
_CACHE_LINE = 16  # floats that keep two threads' small arrays apart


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
        n_rows, n_features, n_buckets = table.n_rows, table.n_features, self._data.has_cut.shape[1]
        n_tasks = max(1, min(n_threads, n_features, n_rows * n_features // _CELLS_PER_THREAD))
        self.team = Team(n_tasks)

        stored = np.full(n_rows, 1 / n_rows) if weights is None else weights / weights.sum()
        totals = np.array([part.sum() for part in np.split(stored, self._data.first_row[1:-1])])
        self._weights = ClassWeights(stored, np.ones(n_classes), totals)
        self._changes = _all_weights(stored, labels, self._data.first_row)
        self._search = Search(
            gini,
            sums=np.zeros((n_features, n_classes, n_buckets + 1)),
            bounds=np.empty((n_features, n_buckets)),
            gains=np.empty(n_features),
            floors=np.empty(n_tasks),
            scratch=Scratch(
                below=np.empty((n_tasks, n_classes + 1, n_buckets + 1)),
                missing=np.empty((n_tasks, n_classes + _CACHE_LINE)),
                left=np.empty((n_tasks, n_classes + _CACHE_LINE)),
                work=np.empty((n_tasks, 4, n_buckets)),
            ),
        )
        self._sides = Sides(
            goes_right=np.zeros(n_rows + WORD, np.uint8),
            by_block=np.empty((len(self._changes.labels), 3)),
            weights=np.empty((2, n_classes)),
            n_rows=np.empty((2, n_classes), np.int64),
            factors=np.empty(n_classes),
            drift=np.zeros(n_classes),
        )

    def best_stump(self) -> Cut:
        """Call it once, and then once after each `reweight`."""
        state = self.team.board, self._data, self._weights, self._changes
        feature, cut = best_cut(*state, self._search)
        left_vote, right_vote, error = divide(*state, self._sides, feature, cut)
        n_left = sum(self._sides.n_rows[0].tolist())
        if self._data.n_present[feature] < self._table.n_rows:
            missing_left = cut != CONSTANT and bool(cut & 1)
        else:  # nothing to learn from: follow most of the rows
            missing_left = 2 * n_left > self._table.n_rows
        return Cut(feature, cut >> 1, missing_left, (left_vote, right_vote), n_left, error)

    def reweight(self, cut: Cut, log_boost: float) -> None:
        """Raise the weights of the latest stump's mistakes."""
        boost = math.exp(min(log_boost, _MAX_LOG_BOOST))
        if reweight(self.team.board, self._weights, self._changes, self._sides, cut.votes, boost):
            self._search.sums.fill(0)

    def is_perfect(self, cut: Cut) -> bool:
        """Whether the latest stump gets every row right, however light."""
        return self._sides.n_rows[(0, 1), cut.votes].sum() == self._table.n_rows

    def thresholds(self, features: Ints, ranks: Ints) -> Floats:
        """Cuts in the features' own values."""
        rows = self._data.order[features, [ranks, ranks + 1]] & ROW_BITS
        below, above = self._table.cells(rows, features)
        return np.where(np.isnan(above), np.inf, threshold_between(below, above))


def _all_weights(stored: Floats, labels: Array, first_row: Ints) -> Changes:
    bounds = np.union1d(first_row, np.arange(0, len(stored), _BLOCK_ROWS))
    rows = np.arange(len(stored), dtype=np.uint32)
    return Changes(bounds, labels[bounds[:-1]].astype(np.int64), bounds[1:].copy(), rows, stored.copy())
