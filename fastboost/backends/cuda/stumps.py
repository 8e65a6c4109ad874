"""The stump search on the GPU: the processor's bounds and scans, with a thread for each bucket."""

import math
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

from fastboost.arrays import Bools, Bytes, Floats, Ints
from fastboost.backends.cpu.stumps import MAX_LOG_BOOST, CpuStumps, StumpSplit
from fastboost.data.dataset import Dataset
from fastboost.data.table import SparseTable
from fastboost.jit import inner
from fastboost.jit.gpu import gpu_info, require_room, to_gpu, to_host, xp
from fastboost.jit.gpu.launch import gpu_kernel
from fastboost.jit.gpu.threads import (
    add_wide,
    atomic_add,
    atomic_max,
    barrier,
    block,
    block_stride,
    grid_stride,
    n_blocks,
    read_wide,
    shared_halves,
)
from fastboost.jit.simd import as_int, float_bits, float_of_bits
from fastboost.tree.stump.cuts import (
    NO_CUT,
    TIE,
    ClassWeights,
    StumpScratch,
    best_level_stump,
    bound_buckets,
    cut_gain,
    scan_bucket,
)
from fastboost.tree.stump.presort import ROW_BITS, Presorted, presort

WEIGHT_UNIT = 2.0**-62  # weights sum to 1, and are summed as whole numbers of these
_BYTES_PER_CELL, _BYTES_PER_ROW = 6, 64
_ROWS_PER_BUCKET = 16  # in a row range; with fewer, a block mostly clears and empties its memory


class StumpSearch(NamedTuple):
    """An entry after the last class's is for all classes together."""

    data: Presorted
    weights: ClassWeights  # with scales of 1
    gini: bool
    sums: Ints  # [feature, class + 1, 1 + bucket]: each bucket's weight, and then that before it
    below: Floats  # the same, in weights
    ends: Floats  # [feature, (missing, total), class + 1]
    left: Floats  # [feature, bucket, class + 1], scratch
    work: Floats  # [feature, 4, bucket], scratch
    gains: Floats  # [feature, bucket]: its bound, and then its best gain if that could win
    floor: Ints  # [1]: the bits of a gain that the winner must match
    left_levels: Bytes  # [feature, bucket]


class _Bucket(NamedTuple):
    """What `bound_buckets` reads of `Presorted`, for a feature that is one bucket."""

    inside: Any
    first_bucket: tuple[int]
    n_buckets: tuple[int]
    has_missing: tuple[bool]


@gpu_kernel(1024)
def sum_buckets(search: StumpSearch, row_bounds: Ints, window: int) -> None:
    """A block takes one feature, for a range of rows of one class, `window` buckets at a time."""
    data, halves, n_features = search.data, shared_halves(), len(search.sums)
    for task in range(block(), (len(row_bounds) - 1) * n_features, n_blocks()):
        feature, row_range = task % n_features, task // n_features
        start, stop = row_bounds[row_range], row_bounds[row_range + 1]
        buckets, stored = data.buckets[feature, start:stop], search.weights.stored[start:stop]
        for first in range(0, data.n_buckets[feature] + 1, window):
            size = min(window, data.n_buckets[feature] + 1 - first)
            for half in block_stride(2 * size):
                halves[half] = 0
            barrier()
            for row in block_stride(len(buckets)):
                at = as_int(buckets[row]) - first
                if 0 <= at < size:
                    add_wide(halves, at, size, int(stored[row] / WEIGHT_UNIT))
            barrier()
            for at in block_stride(size):
                weight = read_wide(halves, at, size)
                atomic_add(search.sums, (feature, data.labels[start], 1 + first + at), weight)
                overall = len(search.weights.scales)
                atomic_add(search.sums, (feature, overall, 1 + first + at), weight)
            barrier()


@gpu_kernel()
def convert_sums(search: StumpSearch) -> None:
    _, n_channels, width = search.sums.shape
    for cell in grid_stride(search.sums.size):
        feature, c, bucket = cell // (n_channels * width), cell // width % n_channels, cell % width
        own = search.sums[feature, c]
        search.below[feature, c, bucket] = own[bucket] * WEIGHT_UNIT
        if bucket == search.data.n_buckets[feature]:
            search.ends[feature, 0, c] = (own[bucket + 1] - own[bucket]) * WEIGHT_UNIT
            search.ends[feature, 1, c] = own[bucket + 1] * WEIGHT_UNIT


@gpu_kernel()
def bound(search: StumpSearch) -> None:
    """Bound each bucket, and raise the floor to the gain of the cut at its end."""
    data, width = search.data, search.gains.shape[1]
    for cell in grid_stride(search.gains.size):
        feature, bucket = cell // width, cell % width
        search.gains[feature, bucket] = 0.0
        if bucket >= data.n_buckets[feature] or data.is_categorical[feature]:
            continue
        scratch = _scratch(search, feature, bucket, bucket)
        inside = data.inside[data.first_bucket[feature] + bucket :]
        alone = _Bucket(inside, (0,), (1,), (data.has_missing[feature],))
        bound_buckets(alone, 0, search.gini, scratch, search.gains[feature, bucket:])  # type: ignore[arg-type]
        gain = cut_gain(scratch.below[:, 1], scratch.below[-1, 1], scratch.totals, search.gini)
        if gain > float_of_bits(search.floor[0]):
            atomic_max(search.floor, 0, float_bits(gain))


@gpu_kernel(32)
def refine(search: StumpSearch) -> None:
    data, width = search.data, search.gains.shape[1]
    least = max(float_of_bits(search.floor[0]) - 2 * TIE, TIE / 2)
    for cell in grid_stride(search.gains.size):
        place, gain = (cell // width, cell % width), 0.0
        if search.gains[place] > least:
            scratch = _scratch(search, place[0], place[1], 0)
            gain = scan_bucket(data, search.weights, place, search.gini, np.inf, scratch)[0]
        search.gains[place] = gain


@gpu_kernel(32)
def try_levels(search: StumpSearch, features: Ints, sums: Floats, entries: Ints) -> None:
    """`sums[k, class, bucket]` and `entries[k]` are scratch for the k-th categorical feature."""
    for k in grid_stride(len(features)):
        feature = features[k]
        own = sums[k, :, : search.data.n_buckets[feature] + 1]
        for c in range(own.shape[0]):
            running = search.sums[feature, c]
            for bucket in range(own.shape[1]):
                own[c, bucket] = (running[bucket + 1] - running[bucket]) * WEIGHT_UNIT
        scratch, marks = _scratch(search, feature, 0, 0), search.left_levels[feature]
        search.gains[feature, 0] = best_level_stump(
            own, search.weights.scales, search.gini, scratch, entries[k], marks
        )


@gpu_kernel(1)
def find_cut(search: StumpSearch, feature: int, bucket: int, enough: float, cut: Ints) -> None:
    scratch = _scratch(search, feature, bucket, 0)
    place = feature, bucket
    cut[0] = scan_bucket(search.data, search.weights, place, search.gini, enough, scratch)[1]


class GpuStumps(CpuStumps):
    def __init__(self, train: Dataset, n_classes: int, gini: bool, n_threads: int) -> None:
        if isinstance(train.table, SparseTable):
            raise ValueError(
                "device='cuda' does not offer AdaBoost on sparse tables. Use device='cpu'."
            )
        n_rows, n_features = train.table.n_rows, train.table.n_features
        require_room(n_rows * (n_features * _BYTES_PER_CELL + _BYTES_PER_ROW))
        by_class = train.take(np.argsort(train.targets, kind="stable"))
        table, labels, weights = by_class.table, by_class.targets, by_class.weights
        self._table, self._data = table, presort(table, labels, n_classes, n_threads)
        self.pool = nullcontext()  # type: ignore[assignment]
        stored = np.ones(n_rows) if weights is None else weights / weights.max()
        search = self._search = _make_search(self._data, stored / stored.sum(), n_classes, gini)

        width = search.gains.shape[1]
        window, step = min(width, gpu_info().shared_bytes // 8), _ROWS_PER_BUCKET * width
        row_bounds = np.union1d(self._data.first_row, np.arange(0, n_rows, step))
        summing, n_tasks = sum_buckets, (len(row_bounds) - 1) * n_features
        n_blocks = summing.blocks_for(n_tasks * summing.n_threads)
        bounds = to_gpu(row_bounds)
        self._sum = summing.bind(n_blocks, search, bounds, window, shared_bytes=8 * window)
        self._scoring = [
            kernel.bind(kernel.blocks_for(search.gains.size), search)
            for kernel in (convert_sums, bound, refine)
        ]
        if len(features := np.flatnonzero(table.is_categorical)):
            sums = xp.empty((len(features), n_classes, width))
            entries = xp.empty((len(features), width), np.int64)
            n_blocks = try_levels.blocks_for(len(features))
            self._scoring += [try_levels.bind(n_blocks, search, to_gpu(features), sums, entries)]

    def best_stump(self) -> StumpSplit:
        search, data, n_rows = self._search, self._data, self._table.n_rows
        feature, bucket, cut = self._find()
        levels, missing_left = None, cut != NO_CUT and bool(cut & 1)
        if cut == NO_CUT:
            goes_right = xp.ones(n_rows, np.bool_)
        elif data.is_categorical[feature]:
            goes_left = to_host(search.left_levels[feature, : data.n_buckets[feature] + 1])
            goes_left ^= goes_left[-2]  # a model sends right the levels that it does not list
            levels, missing_left = np.flatnonzero(goes_left[:-2]), bool(goes_left[-1])
            goes_right = to_gpu(goes_left == 0)[search.data.buckets[feature]]
        else:
            goes_right = self._right_of(feature, bucket, cut)
        votes, stored = self._votes(goes_right, cut != NO_CUT), search.weights.stored
        labels = search.data.labels
        self._wrong = xp.where(goes_right, labels != votes[1], labels != votes[0])
        error = float((stored * self._wrong).sum() / stored.sum())
        n_left = n_rows - int(goes_right.sum())
        if not data.has_missing[feature]:  # nothing to learn from: follow most of the rows
            missing_left = 2 * n_left > n_rows
        return StumpSplit(feature, cut >> 1, levels, missing_left, votes, n_left, error)

    def reweight(self, cut: StumpSplit, log_boost: float) -> None:
        stored = self._search.weights.stored
        stored *= xp.where(self._wrong, math.exp(min(log_boost, MAX_LOG_BOOST)), 1.0)
        stored /= stored.sum()

    def is_perfect(self, cut: StumpSplit) -> bool:
        return not self._wrong.any()

    def _find(self) -> tuple[int, int, int]:
        """The feature, bucket and cut of the first stump that ties with the best."""
        search, cut = self._search, xp.zeros(1, np.int64)
        search.sums.fill(0)
        search.floor.fill(0)
        self._sum()
        search.sums[:] = xp.cumsum(search.sums, axis=2)
        for launch in self._scoring:
            launch()
        if (best := float(search.gains.max())) <= 2 * TIE:
            return 0, 0, NO_CUT
        first = int((search.gains >= best - TIE).argmax())
        feature, bucket = divmod(first, search.gains.shape[1])
        if not self._data.is_categorical[feature]:
            find_cut(1, search, feature, bucket, best - TIE, cut)
        return feature, bucket, int(cut[0])

    def _right_of(self, feature: int, bucket: int, cut: int) -> Bools:
        data, on_gpu = self._data, self._search.data
        last_right, buckets = int(data.n_buckets[feature]) - (cut & 1), on_gpu.buckets[feature]
        goes_right = (buckets >= bucket) & (buckets <= last_right)
        start, stop = int(data.starts[data.first_bucket[feature] + bucket]), (cut >> 1) + 1
        goes_right[on_gpu.order[data.first_rank[feature] :][start:stop] & ROW_BITS] = False
        return goes_right

    def _votes(self, goes_right: Bools, is_split: bool) -> tuple[int, int]:
        """Each side's heaviest class, or the first of those that tie."""
        whole, running = (self._search.weights.stored / WEIGHT_UNIT).astype(np.int64), []
        for side in ~goes_right, goes_right:
            below = xp.concatenate([xp.zeros(1, np.int64), xp.cumsum(whole * side)])
            running.append(below[self._search.data.first_row])
        by_class = np.diff(to_host(xp.stack(running)))
        is_heaviest = by_class >= by_class.max(axis=1)[:, None] * (1 - TIE)
        left, right = is_heaviest.argmax(axis=1).tolist()
        return left if is_split else right, right


@inner
def _scratch(search: StumpSearch, feature: int, bucket: int, first: int) -> StumpScratch:
    """For one bucket's thread, with the feature's buckets from `first` on."""
    return StumpScratch(
        search.below[feature, :, first:],
        search.ends[feature, 0],
        search.ends[feature, 1],
        search.left[feature, bucket],
        search.work[feature, :, first:],
    )


def _make_search(data: Presorted, stored: Floats, n_classes: int, gini: bool) -> StumpSearch:
    n_features, width = len(data.n_buckets), int(data.n_buckets.max()) + 1
    require_room(n_features * (_BYTES_PER_CELL * len(stored) + 8 * width * (4 * n_classes + 10)))
    shape = n_features, n_classes + 1, width + 1
    return StumpSearch(
        to_gpu(data),
        to_gpu(ClassWeights(stored, np.ones(n_classes), np.empty(0))),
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
