"""Find the best splits of two sibling nodes, with the features shared out among threads."""

from typing import Any, NamedTuple

import numpy as np

from fastboost.jit import Pinned, aligned_zeros, inner, parallel, shared
from fastboost.jit.simd import as_int
from fastboost.kernels import heap, splits
from fastboost.kernels.constraints import direction_of
from fastboost.kernels.histogram import add_scaled
from fastboost.kernels.level_splits import best_levels
from fastboost.kernels.splits import LEAST_GAIN, NO_RANK, Objective, Parent
from fastboost.records import MAX_SPLIT_LEVELS, MISSING_BIN, Array, Binning, Bools, Ints

_CANDIDATE = np.dtype(
    [(name, np.int64) for name in ("rank", "feature", "cut", "missing_left", "gradient", "packed")]
    + [("levels", np.uint16, MAX_SPLIT_LEVELS)]
)
_UNDECIDED = -1  # a node without missing values sends later ones the way of most of its rows


class Scanner(NamedTuple):
    histograms: Ints  # [slot, 2, bin], shared
    first_bin: Ints  # [feature + 1], shared
    is_categorical: Bools  # [feature], shared
    allowed: Bools  # [sibling, feature], shared
    directions: Ints | None  # [feature], shared
    features: Ints  # its own, ascending
    found: Array  # [sibling] of _CANDIDATE
    work: Ints | None  # [2, level]; None without categorical features


def make_scanners(
    histograms: Ints, binning: Binning, directions: Ints | None, features_by_task: list[Ints]
) -> Pinned[Scanner]:
    allowed = np.ones((2, len(binning.edges)), np.bool_)
    shape = 2, int(np.diff(binning.first_bin).max())
    has_levels = binning.is_categorical.any()
    common = histograms, binning.first_bin, binning.is_categorical, allowed, directions
    return Pinned(
        Scanner(
            *common,
            features,
            aligned_zeros((2,), _CANDIDATE),
            aligned_zeros(shape, np.int64) if has_levels else None,
        )
        for features in features_by_task
    )


@parallel
def scan_features(
    task: int,
    scanners: Pinned[Scanner],
    slots: tuple[int, int],
    wanted: tuple[bool, bool],
    parents: tuple[Parent, Parent],
    subtract: bool,
    objective: Objective,
) -> None:
    """If `subtract`, the second slot still holds the parent's histogram."""
    histograms, first_bin, is_categorical, allowed, directions, features, found, work = scanners[
        task
    ]
    found[0].rank = found[1].rank = NO_RANK
    for feature in features:
        start, stop = first_bin[feature], first_bin[feature + 1]
        if subtract:
            add_scaled(histograms[slots[1]], histograms[slots[0]], as_int(-1), start, stop)
        for k in range(2):
            if wanted[k] and allowed[k, feature]:
                sums = histograms[slots[k], 0, start:stop], histograms[slots[k], 1, start:stop]
                if is_categorical[feature]:
                    _try_levels(sums, parents[k], objective, feature, work, found[k])
                else:
                    direction = direction_of(directions, feature)
                    _try_cuts(sums, parents[k], direction, objective, feature, found[k])


@inner
def _try_cuts(
    sums: tuple[Ints, Ints],
    parent: Parent,
    direction: int | None,
    objective: Objective,
    feature: int,
    best: Any,
) -> None:
    gradients, packed = sums
    rank, cut, missing_left = splits.best_cut(gradients, packed, parent, direction, objective)
    if rank > best.rank:
        best.rank, best.feature, best.cut = rank, feature, cut
        best.gradient, best.packed = splits.left_sums(gradients, packed, cut, missing_left)
        best.missing_left = missing_left if packed[MISSING_BIN] else _UNDECIDED


@shared
def _try_levels(
    sums: tuple[Ints, Ints],
    parent: Parent,
    objective: Objective,
    feature: int,
    work: Ints | None,
    best: Any,
) -> None:
    if work is None:
        return
    gradients, packed = sums
    rank, entries, left = best_levels(gradients, packed, parent, objective, work)
    if rank > best.rank:
        best.rank, best.feature, best.cut = rank, feature, 0
        best.gradient, best.packed = left
        best.missing_left = 0 if packed[MISSING_BIN] else _UNDECIDED
        for entry in entries:
            if heap.level_of(entry) == MISSING_BIN:
                best.missing_left = 1
            else:
                best.levels[best.cut] = heap.level_of(entry)
                best.cut += 1


@inner
def choose_split(scanners: Pinned[Scanner], k: int, node: Any, objective: Objective) -> None:
    """Give the k-th sibling the best split that any thread found, if it gains anything."""
    best = scanners[0].found[k]
    for task in range(1, len(scanners)):
        other = scanners[task].found[k]
        if other.rank > best.rank or (other.rank == best.rank and other.feature < best.feature):
            best = other
    if best.rank == NO_RANK:
        return
    left, parent = (best.gradient, best.packed), splits.parent_of(node, objective)
    by_level = scanners[0].is_categorical[best.feature]
    l2 = objective.level_l2 if by_level else objective.l2
    gain = splits.split_gain(left, parent, l2, None, objective)
    if gain > max(objective.min_gain, LEAST_GAIN * abs(parent.score)):
        node.feature, node.cut, node.gain = best.feature, best.cut, gain
        node.left_gradient, node.left_packed = left
        most_go_left = 2 * splits.row_count(left, objective) > node.n_rows
        node.missing_left = most_go_left if best.missing_left == _UNDECIDED else best.missing_left
        if by_level:
            for level in range(best.cut):
                node.levels[level] = best.levels[level]
