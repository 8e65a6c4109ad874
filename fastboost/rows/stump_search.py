"""The best stump over all features, which a team shares out. Ties go to the lower feature."""

from typing import NamedTuple

import numpy as np

from fastboost.jit import inner, kernel, parallel
from fastboost.jit.team import Board
from fastboost.kernels import stumps
from fastboost.kernels.reweighting import apply_changes
from fastboost.kernels.stumps import TIE, Scratch
from fastboost.records import Changes, ClassWeights, Floats, Presorted

CONSTANT = -1  # the cut of a stump that has none


class Search(NamedTuple):
    gini: bool
    sums: Floats  # [feature, class, bucket + 1], in stored weights
    bounds: Floats  # [feature, bucket]
    gains: Floats  # [feature]: its highest bound, and then its best gain if that could win
    floors: Floats  # [task]: the best gain that the task has seen
    scratch: Scratch  # [task, ...]


@kernel
def best_cut(
    board: Board, data: Presorted, weights: ClassWeights, changes: Changes, search: Search
) -> tuple[int, int]:
    """Return (feature, 2 * the last rank on the left + whether missing values go left)."""
    n_tasks = len(search.floors)
    _survey(board, n_tasks, data, weights, changes, search)
    _refine(board, n_tasks, data, weights, search)

    best = stumps.largest(search.gains)
    for feature in range(len(search.gains) if best > TIE else 0):
        if search.gains[feature] >= best - TIE:
            scratch = _scratch(search, np.int64(0))
            return feature, _scan(data, weights, search, feature, best, best - TIE, scratch)[1]
    return 0, CONSTANT


@parallel
def _survey(
    task: int, data: Presorted, weights: ClassWeights, changes: Changes, search: Search
) -> None:
    """Bring the sums up to date, bound every bucket, and find a gain that the winner must match."""
    scratch, floor = _scratch(search, task), 0.0
    start, stop = _features(search, task)
    for first in range(start, stop, 4):
        apply_changes(data, changes, first, min(first + 4, stop), search.sums)
        for feature in range(first, min(first + 4, stop)):
            stumps.accumulate(search.sums[feature], weights, scratch)
            search.gains[feature], bucket = stumps.bound_buckets(
                data, feature, weights.totals, search.gini, scratch, search.bounds[feature]
            )
            if search.bounds[feature, bucket] > floor:
                place = feature, bucket
                gain, _ = stumps.scan_bucket(data, weights, place, search.gini, np.inf, scratch)
                floor = max(floor, gain)
    search.floors[task] = floor


@parallel
def _refine(task: int, data: Presorted, weights: ClassWeights, search: Search) -> None:
    scratch, floor = _scratch(search, task), stumps.largest(search.floors)
    start, stop = _features(search, task)
    for feature in range(start, stop):
        gain = 0.0
        if _could_win(search.gains[feature], floor):
            gain, _ = _scan(data, weights, search, feature, floor, np.inf, scratch)
        search.gains[feature], floor = gain, max(floor, gain)


@inner
def _scan(
    data: Presorted,
    weights: ClassWeights,
    search: Search,
    feature: int,
    floor: float,
    enough: float,
    scratch: Scratch,
) -> tuple[float, int]:
    """Scan the buckets that could reach `floor`, as far as the first cut that gains `enough`."""
    stumps.accumulate(search.sums[feature], weights, scratch)
    best, cut, bounds = 0.0, CONSTANT, search.bounds[feature]
    for bucket in range(len(bounds)):
        if cut == CONSTANT and _could_win(bounds[bucket], max(floor, best)):
            place = feature, bucket
            gain, cut = stumps.scan_bucket(data, weights, place, search.gini, enough, scratch)
            best = max(best, gain)
    return best, cut


@inner
def _could_win(bound: float, floor: float) -> bool:
    # One TIE for the ties, and one for the rounding of the bound.
    return bound > 0 and bound >= floor - 2 * TIE


@inner
def _features(search: Search, task: int) -> tuple[int, int]:
    n_features, n_tasks = len(search.gains), len(search.floors)
    return n_features * task // n_tasks, n_features * (task + 1) // n_tasks


@inner
def _scratch(search: Search, task: int) -> Scratch:
    below, missing, left, work = search.scratch
    n_classes = search.sums.shape[1]
    return Scratch(below[task], missing[task], left[task, :n_classes], work[task])
