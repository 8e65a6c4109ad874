"""AdaBoost's rows on the card. The processor sorts them once, and every round runs there."""

import math
from contextlib import nullcontext

import numpy as np

from fastboost.cuda import stump_search
from fastboost.cuda.memory import require_room
from fastboost.cuda.stump_search import WEIGHT_UNIT, Search
from fastboost.data.presorted import presort
from fastboost.data.sample import Sample
from fastboost.data.table import SparseTable
from fastboost.jit.gpu.machine import card, to_card, to_host, xp
from fastboost.kernels.stumps import NO_CUT, TIE
from fastboost.records import ROW_BITS, Bools, ClassWeights, Floats, Presorted
from fastboost.rows.sorted import MAX_LOG_BOOST, Cut, SortedRows

_BYTES_PER_CELL, _BYTES_PER_ROW = 6, 64
_ROWS_PER_BUCKET = 16  # in a stretch; with fewer, a block mostly clears and empties its memory


class CardSortedRows(SortedRows):
    def __init__(self, sample: Sample, n_classes: int, gini: bool, n_threads: int) -> None:
        if isinstance(sample.table, SparseTable):
            raise ValueError(
                "device='cuda' does not offer AdaBoost on sparse tables. Use device='cpu'."
            )
        n_rows, n_features = sample.table.n_rows, sample.table.n_features
        require_room(n_rows * (n_features * _BYTES_PER_CELL + _BYTES_PER_ROW))
        table, labels, weights, *_ = sample.take(np.argsort(sample.targets, kind="stable"))
        self._table, self._data = table, presort(table, labels, n_classes, n_threads)
        self.team = nullcontext()  # type: ignore[assignment]
        stored = np.ones(n_rows) if weights is None else weights / weights.max()
        search = self._search = _make_search(self._data, stored / stored.sum(), n_classes, gini)

        width = search.gains.shape[1]
        window, step = min(width, card().shared_bytes // 8), _ROWS_PER_BUCKET * width
        stretches = np.union1d(self._data.first_row, np.arange(0, n_rows, step))
        summing, n_tasks = stump_search.sum_buckets, (len(stretches) - 1) * n_features
        self._sum = summing.bind(
            summing.blocks_for(n_tasks * summing.n_threads),
            search,
            to_card(stretches),
            window,
            shared_bytes=8 * window,
        )
        self._judge = [
            kernel.bind(kernel.blocks_for(search.gains.size), search)
            for kernel in (stump_search.convert_sums, stump_search.bound, stump_search.refine)
        ]
        if len(features := np.flatnonzero(table.is_categorical)):
            scratch = (
                xp.empty((len(features), n_classes, width)),
                xp.empty((len(features), width), np.int64),
            )
            n_blocks = stump_search.try_levels.blocks_for(len(features))
            self._judge += [
                stump_search.try_levels.bind(n_blocks, search, to_card(features), *scratch)
            ]

    def best_stump(self) -> Cut:
        search, data, n_rows = self._search, self._data, self._table.n_rows
        feature, bucket, cut = self._find()
        levels, missing_left = None, cut != NO_CUT and bool(cut & 1)
        if cut == NO_CUT:
            goes_right = xp.ones(n_rows, np.bool_)
        elif data.is_categorical[feature]:
            goes_left = to_host(search.left_levels[feature, : data.n_buckets[feature] + 1])
            goes_left ^= goes_left[-2]  # a model sends right the levels that it does not list
            levels, missing_left = np.flatnonzero(goes_left[:-2]), bool(goes_left[-1])
            goes_right = to_card(goes_left == 0)[search.data.buckets[feature]]
        else:
            goes_right = self._right_of(feature, bucket, cut)
        votes, stored = self._votes(goes_right, cut != NO_CUT), search.weights.stored
        labels = search.data.labels
        self._wrong = xp.where(goes_right, labels != votes[1], labels != votes[0])
        error, n_left = (
            float((stored * self._wrong).sum() / stored.sum()),
            n_rows - int(goes_right.sum()),
        )
        if not data.has_missing[feature]:  # nothing to learn from: follow most of the rows
            missing_left = 2 * n_left > n_rows
        return Cut(feature, cut >> 1, levels, missing_left, votes, n_left, error)

    def reweight(self, cut: Cut, log_boost: float) -> None:
        stored = self._search.weights.stored
        stored *= xp.where(self._wrong, math.exp(min(log_boost, MAX_LOG_BOOST)), 1.0)
        stored /= stored.sum()

    def is_perfect(self, cut: Cut) -> bool:
        return not self._wrong.any()

    def _find(self) -> tuple[int, int, int]:
        """The feature, bucket and cut of the first stump that ties with the best."""
        search, cut = self._search, xp.zeros(1, np.int64)
        search.sums.fill(0)
        search.floor.fill(0)
        self._sum()
        search.sums[:] = xp.cumsum(search.sums, axis=2)
        for launch in self._judge:
            launch()
        if (best := float(search.gains.max())) <= 2 * TIE:
            return 0, 0, NO_CUT
        first = int((search.gains >= best - TIE).argmax())
        feature, bucket = divmod(first, search.gains.shape[1])
        if not self._data.is_categorical[feature]:
            stump_search.find_cut(1, search, feature, bucket, best - TIE, cut)
        return feature, bucket, int(cut[0])

    def _right_of(self, feature: int, bucket: int, cut: int) -> Bools:
        data, on_card = self._data, self._search.data
        last_right, buckets = int(data.n_buckets[feature]) - (cut & 1), on_card.buckets[feature]
        goes_right = (buckets >= bucket) & (buckets <= last_right)
        start, stop = int(data.starts[data.first_bucket[feature] + bucket]), (cut >> 1) + 1
        goes_right[on_card.order[data.first_rank[feature] :][start:stop] & ROW_BITS] = False
        return goes_right

    def _votes(self, goes_right: Bools, is_split: bool) -> tuple[int, int]:
        """Each side's heaviest class, or the first of those that tie."""
        whole, running = (self._search.weights.stored / WEIGHT_UNIT).astype(np.int64), []
        for side in ~goes_right, goes_right:
            below = xp.concatenate([xp.zeros(1, np.int64), xp.cumsum(whole * side)])
            running.append(below[self._search.data.first_row])
        by_class = np.diff(to_host(xp.stack(running)))
        left, right = (
            (by_class >= by_class.max(axis=1)[:, None] * (1 - TIE)).argmax(axis=1).tolist()
        )
        return left if is_split else right, right


def _make_search(data: Presorted, stored: Floats, n_classes: int, gini: bool) -> Search:
    n_features, width = len(data.n_buckets), int(data.n_buckets.max()) + 1
    require_room(n_features * (_BYTES_PER_CELL * len(stored) + 8 * width * (4 * n_classes + 10)))
    shape = n_features, n_classes + 1, width + 1
    return Search(
        to_card(data),
        to_card(ClassWeights(stored, np.ones(n_classes), np.empty(0))),
        gini,
        sums=xp.empty(shape, np.int64),
        below=xp.empty(shape),
        ends=xp.empty((n_features, 2, n_classes + 1)),
        left=xp.empty((n_features, width, n_classes + 1)),
        work=xp.empty((n_features, 4, width)),
        gains=xp.empty((n_features, width)),
        floor=xp.zeros(1, np.int64),
        left_levels=xp.zeros((n_features, width), np.uint8),
    )
