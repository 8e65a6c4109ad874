"""The stump search on the card: the processor's bounds and scans, with a thread for each bucket."""

from typing import Any, NamedTuple

import numpy as np

from fastboost.cuda.wide_sums import add_wide, read_wide
from fastboost.jit import inner
from fastboost.jit.gpu.launch import card_kernel
from fastboost.jit.gpu.threads import (
    atomic_add,
    atomic_max,
    barrier,
    block,
    n_blocks,
    own_share,
    own_share_in_block,
    shared_halves,
)
from fastboost.jit.simd import as_int, float_bits, float_of_bits
from fastboost.kernels.level_stumps import best_level_stump
from fastboost.kernels.stumps import TIE, Scratch, bound_buckets, cut_gain, scan_bucket
from fastboost.records import Bytes, ClassWeights, Floats, Ints, Presorted

WEIGHT_UNIT = 2.0**-62  # weights sum to 1, and are summed as whole numbers of these


class Search(NamedTuple):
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


@card_kernel(1024)
def sum_buckets(search: Search, stretches: Ints, window: int) -> None:
    """A block takes one feature, for a stretch of rows of one class, `window` buckets at a time."""
    data, halves, n_features = search.data, shared_halves(), len(search.sums)
    for task in range(block(), (len(stretches) - 1) * n_features, n_blocks()):
        feature, stretch = task % n_features, task // n_features
        start, stop = stretches[stretch], stretches[stretch + 1]
        buckets, stored = data.buckets[feature, start:stop], search.weights.stored[start:stop]
        for first in range(0, data.n_buckets[feature] + 1, window):
            size = min(window, data.n_buckets[feature] + 1 - first)
            for half in own_share_in_block(2 * size):
                halves[half] = 0
            barrier()
            for row in own_share_in_block(len(buckets)):
                at = as_int(buckets[row]) - first
                if 0 <= at < size:
                    add_wide(halves, at, size, int(stored[row] / WEIGHT_UNIT))
            barrier()
            for at in own_share_in_block(size):
                weight = read_wide(halves, at, size)
                atomic_add(search.sums, (feature, data.labels[start], 1 + first + at), weight)
                atomic_add(
                    search.sums, (feature, len(search.weights.scales), 1 + first + at), weight
                )
            barrier()


@card_kernel()
def convert_sums(search: Search) -> None:
    _, n_planes, width = search.sums.shape
    for cell in own_share(search.sums.size):
        feature, c, bucket = cell // (n_planes * width), cell // width % n_planes, cell % width
        own = search.sums[feature, c]
        search.below[feature, c, bucket] = own[bucket] * WEIGHT_UNIT
        if bucket == search.data.n_buckets[feature]:
            search.ends[feature, 0, c] = (own[bucket + 1] - own[bucket]) * WEIGHT_UNIT
            search.ends[feature, 1, c] = own[bucket + 1] * WEIGHT_UNIT


@card_kernel()
def bound(search: Search) -> None:
    """Bound each bucket, and raise the floor to the gain of the cut at its end."""
    data, width = search.data, search.gains.shape[1]
    for cell in own_share(search.gains.size):
        feature, bucket = cell // width, cell % width
        search.gains[feature, bucket] = 0.0
        if bucket >= data.n_buckets[feature] or data.is_categorical[feature]:
            continue
        scratch, inside = (
            _scratch(search, feature, bucket, bucket),
            data.inside[data.first_bucket[feature] + bucket :],
        )
        alone = _Bucket(inside, (0,), (1,), (data.has_missing[feature],))
        bound_buckets(alone, 0, search.gini, scratch, search.gains[feature, bucket:])  # type: ignore[arg-type]
        gain = cut_gain(scratch.below[:, 1], scratch.below[-1, 1], scratch.totals, search.gini)
        if gain > float_of_bits(search.floor[0]):
            atomic_max(search.floor, 0, float_bits(gain))


@card_kernel(32)
def refine(search: Search) -> None:
    data, width = search.data, search.gains.shape[1]
    least = max(float_of_bits(search.floor[0]) - 2 * TIE, TIE / 2)
    for cell in own_share(search.gains.size):
        place, gain = (cell // width, cell % width), 0.0
        if search.gains[place] > least:
            scratch = _scratch(search, place[0], place[1], 0)
            gain = scan_bucket(data, search.weights, place, search.gini, np.inf, scratch)[0]
        search.gains[place] = gain


@card_kernel(32)
def try_levels(search: Search, features: Ints, sums: Floats, entries: Ints) -> None:
    """`sums[k, class, bucket]` and `entries[k]` are scratch for the k-th categorical feature."""
    for k in own_share(len(features)):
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


@card_kernel(1)
def find_cut(search: Search, feature: int, bucket: int, enough: float, cut: Ints) -> None:
    scratch = _scratch(search, feature, bucket, 0)
    cut[0] = scan_bucket(
        search.data, search.weights, (feature, bucket), search.gini, enough, scratch
    )[1]


@inner
def _scratch(search: Search, feature: int, bucket: int, first: int) -> Scratch:
    """For one bucket's thread, with the feature's buckets from `first` on."""
    return Scratch(
        search.below[feature, :, first:],
        search.ends[feature, 0],
        search.ends[feature, 1],
        search.left[feature, bucket],
        search.work[feature, :, first:],
    )
