"""The best stump over all features, which a team shares out. Ties go to the lower feature."""

from typing import NamedTuple

import numpy as np

from fastboost.jit import Board, Pinned, inner, kernel, parallel
from fastboost.kernels import stumps
from fastboost.kernels.reweighting import apply_changes
from fastboost.kernels.stumps import NO_CUT, TIE, Scratch
from fastboost.records import Changes, ClassWeights, Floats, Presorted


class Searcher(NamedTuple):
    """One thread's range of features."""

    data: Presorted
    weights: ClassWeights
    changes: Changes
    gini: bool
    first_feature: int
    sums: Floats  # [own feature, class, bucket], in stored weights
    bounds: Floats  # [own feature, bucket]
    gains: Floats  # [own feature]: its highest bound, and then its best gain if that could win
    best: Floats  # [1]: the best gain that it has seen this round
    scratch: Scratch


@kernel
def best_cut(board: Board, searchers: Pinned[Searcher]) -> tuple[int, int]:
    """Return the feature, and `2 * (the last rank on the left) + missing_left` or NO_CUT."""
    _survey(board, len(searchers), searchers)
    _refine(board, len(searchers), searchers, _best_seen(searchers))
    best = _best_seen(searchers)
    for task in range(len(searchers) if best > 2 * TIE else 0):
        searcher = searchers[task]
        for own in range(len(searcher.gains) if searcher.best[0] >= best - TIE else 0):
            if searcher.gains[own] >= best - TIE:
                return searcher.first_feature + own, _scan(searcher, own, best, best - TIE)[1]
    return 0, NO_CUT


@parallel
def _survey(task: int, searchers: Pinned[Searcher]) -> None:
    """Bring the sums up to date, bound every bucket, and find a gain that the winner must match."""
    data, weights, changes, gini, first_feature, sums, bounds, gains, best, scratch = searchers[task]
    best[0] = 0.0
    for first in range(0, len(sums), 4):
        apply_changes(changes, data.buckets[first_feature + first :], sums[first : first + 4])
        for own in range(first, min(first + 4, len(sums))):
            feature = first_feature + own
            stumps.accumulate(sums[own], data.n_buckets[feature], weights.scales, scratch)
            gains[own], bucket = stumps.bound_buckets(data, feature, gini, scratch, bounds[own])
            if gains[own] > 0 and bounds[own, bucket] > best[0]:
                gain, _ = stumps.scan_bucket(data, weights, (feature, bucket), gini, np.inf, scratch)
                best[0] = max(best[0], gain)


@parallel
def _refine(task: int, searchers: Pinned[Searcher], floor: float) -> None:
    searcher = searchers[task]
    for own in range(len(searcher.gains)):
        gain = 0.0
        if searcher.gains[own] > _least_bound(floor):
            gain, _ = _scan(searcher, own, floor, np.inf)
        searcher.gains[own], floor = gain, max(floor, gain)
        searcher.best[0] = max(searcher.best[0], gain)


@inner
def _scan(searcher: Searcher, own: int, floor: float, enough: float) -> tuple[float, int]:
    """Scan the buckets that could reach `floor`, as far as the first cut that gains `enough`."""
    data, weights, scratch = searcher.data, searcher.weights, searcher.scratch
    feature = searcher.first_feature + own
    bounds = searcher.bounds[own, : data.n_buckets[feature]]
    stumps.accumulate(searcher.sums[own], len(bounds), weights.scales, scratch)
    best, cut, bucket = 0.0, NO_CUT, _next_above(bounds, np.int64(0), _least_bound(floor))
    while cut == NO_CUT and bucket < len(bounds):
        place = feature, bucket
        gain, cut = stumps.scan_bucket(data, weights, place, searcher.gini, enough, scratch)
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
def _best_seen(searchers: Pinned[Searcher]) -> float:
    best = 0.0
    for task in range(len(searchers)):
        best = max(best, searchers[task].best[0])
    return best
