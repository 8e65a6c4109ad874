"""The best stump over all features, which threads share out. Ties go to the lower feature."""

from typing import NamedTuple

import numpy as np

from fastboost.arrays import Bytes, Floats, Ints
from fastboost.jit import JobSlots, RecordList, inner, matrix_at, parallel, shared
from fastboost.jit.simd import as_int
from fastboost.tree.stump import cuts
from fastboost.tree.stump.cuts import NO_CUT, TIE, ClassWeights, StumpScratch
from fastboost.tree.stump.presort import Presorted
from fastboost.tree.stump.weights import Changes, apply_changes, recount_sparse


class StumpSearcher(NamedTuple):
    """One thread's range of features."""

    data: Presorted
    weights: ClassWeights
    changes: Changes
    gini: bool
    first_feature: int
    widths: Ints  # [own feature]: its buckets, with the missing one
    first_bound: Ints  # [own feature]
    first_sum: Ints  # [own feature]
    sums: Floats  # for each own feature, [class, bucket], in stored weights
    bounds: Floats
    gains: Floats  # [own feature]: its highest bound, and then its best gain if that could win
    best: Floats  # [1]: the best gain that it has seen this round
    scratch: StumpScratch
    entries: Ints | None  # [level]; None without categorical features
    left_levels: Bytes  # [level]


@inner
def find_stump(
    job_slots: JobSlots, searchers: RecordList[StumpSearcher], left_levels: Bytes
) -> tuple[int, int]:
    """Return the feature, and `2 * (the last rank on the left) + missing_left` or NO_CUT.

    For a categorical feature, the cut is 0 and `left_levels` marks the buckets on the left.
    """
    _bound_features(job_slots, len(searchers), searchers)
    _refine(job_slots, len(searchers), searchers, _best_seen(searchers))
    best = _best_seen(searchers)
    if best <= 2 * TIE:
        return 0, NO_CUT
    for task in range(len(searchers)):
        searcher = searchers[task]
        if searcher.best[0] < best - TIE:
            continue
        for own in range(len(searcher.gains)):
            feature = searcher.first_feature + own
            if searcher.gains[own] < best - TIE:
                continue
            if searcher.data.is_categorical[feature]:
                _level_gain(searcher, own, left_levels)
                return feature, 0
            return feature, _scan(searchers, task, own, best, best - TIE)[1]
    return 0, NO_CUT


@parallel
def _bound_features(task: int, searchers: RecordList[StumpSearcher]) -> None:
    """Bring the sums up to date, bound every bucket, and find a gain that the winner must match."""
    searcher, best, n_classes = searchers[task], 0.0, len(searchers[task].weights.scales)
    data, weights, gini, scratch = searcher.data, searcher.weights, searcher.gini, searcher.scratch
    for own in range(len(searcher.gains)):
        feature = searcher.first_feature + own
        sums = matrix_at(searcher.sums, searcher.first_sum[own], n_classes, searcher.widths[own])
        if len(data.buckets) == 0:
            recount_sparse(data, feature, weights, sums)
        elif own % 4 == 0:
            buckets = data.buckets[feature : feature + min(4, len(searcher.gains) - own)]
            first_sum, widths = searcher.first_sum[own:], searcher.widths[own:]
            apply_changes(searcher.changes, buckets, first_sum, widths, searcher.sums)

        if data.is_categorical[feature]:
            searcher.gains[own] = _level_gain(searcher, own, searcher.left_levels)
            best = max(best, searcher.gains[own])
            continue
        bounds = searcher.bounds[searcher.first_bound[own] :]
        cuts.accumulate(sums, weights.scales, scratch)
        searcher.gains[own], bucket = cuts.bound_buckets(data, feature, gini, scratch, bounds)
        if searcher.gains[own] > 0 and bounds[bucket] > best:
            gain, _ = cuts.scan_bucket(data, weights, (feature, bucket), gini, np.inf, scratch)
            best = max(best, gain)
    searcher.best[0] = best


@parallel
def _refine(task: int, searchers: RecordList[StumpSearcher], floor: float) -> None:
    searcher = searchers[task]
    for own in range(len(searcher.gains)):
        if searcher.data.is_categorical[searcher.first_feature + own]:
            continue
        gain = 0.0
        if searcher.gains[own] > _least_bound(floor):
            gain, _ = _scan(searchers, task, own, floor, np.inf)
        searcher.gains[own], floor = gain, max(floor, gain)
        searcher.best[0] = max(searcher.best[0], gain)


@inner
def _level_gain(searcher: StumpSearcher, own: int, left_levels: Bytes) -> float:
    scales = searcher.weights.scales
    sums = matrix_at(searcher.sums, searcher.first_sum[own], len(scales), searcher.widths[own])
    return cuts.best_level_stump(
        sums, scales, searcher.gini, searcher.scratch, searcher.entries, left_levels
    )


@shared
def _scan(
    searchers: RecordList[StumpSearcher], task: int, own: int, floor: float, enough: float
) -> tuple[float, int]:
    """Scan the buckets that could reach `floor`, as far as the first cut that gains `enough`."""
    searcher = searchers[task]
    data, weights, scratch = searcher.data, searcher.weights, searcher.scratch
    feature = searcher.first_feature + own
    bounds = searcher.bounds[searcher.first_bound[own] :][: data.n_buckets[feature]]
    sums = matrix_at(searcher.sums, searcher.first_sum[own], len(weights.scales), len(bounds) + 1)
    cuts.accumulate(sums, weights.scales, scratch)
    best, cut, bucket = 0.0, NO_CUT, _next_above(bounds, as_int(0), _least_bound(floor))
    while cut == NO_CUT and bucket < len(bounds):
        place = feature, bucket
        gain, cut = cuts.scan_bucket(data, weights, place, searcher.gini, enough, scratch)
        best = max(best, gain)
        bucket = _next_above(bounds, bucket + 1, _least_bound(max(floor, best)))
    return best, cut


@inner
def _next_above(values: Floats, start: int, limit: float) -> int:
    while start < len(values) and values[np.uint64(start)] <= limit:
        start += 1
    return start


@inner
def _least_bound(floor: float) -> float:
    # One TIE for the ties, and one for the rounding of the bound.
    return max(floor - 2 * TIE, TIE / 2)


@inner
def _best_seen(searchers: RecordList[StumpSearcher]) -> float:
    best = 0.0
    for task in range(len(searchers)):
        best = max(best, searchers[task].best[0])
    return best
