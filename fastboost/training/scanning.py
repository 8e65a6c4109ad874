"""Find the best splits of two sibling nodes, with the features shared out among threads."""

from typing import Any, NamedTuple

import numpy as np

from fastboost.jit import Pinned, aligned_zeros, inner, parallel, shared
from fastboost.jit.simd import as_int, float_of_bits
from fastboost.kernels import heap, splits
from fastboost.kernels.class_splits import Purity, purest_cut, purest_levels
from fastboost.kernels.constraints import direction_of, exists
from fastboost.kernels.histogram import add_scaled
from fastboost.kernels.impurity import Cells
from fastboost.kernels.level_splits import best_levels
from fastboost.kernels.sampling import derive
from fastboost.kernels.screen import could_outrank
from fastboost.kernels.splits import LEAST_GAIN, NO_RANK, Objective, Parent
from fastboost.records import (
    MAX_SPLIT_LEVELS,
    MISSING_BIN,
    Array,
    Binning,
    Bools,
    Ints,
)

CANDIDATE = np.dtype(
    [(name, np.int64) for name in ("rank", "feature", "cut", "missing_left", "gradient", "packed")]
    + [("levels", np.uint16, MAX_SPLIT_LEVELS)],
    align=True,
)
_FEWEST_SCREENED_BINS = 32
_UNDECIDED = -1  # a node without missing values sends later ones the way of most of its rows


class Scan(NamedTuple):
    """What to search: each pair is for two siblings."""

    slots: tuple[int, int]
    wanted: tuple[bool, bool]
    parents: tuple[Parent, Parent]
    seeds: tuple[int, int]
    subtract: bool  # whether the second slot still holds their parent's histogram
    objective: Objective


class Scanner(NamedTuple):
    histograms: Ints  # [slot, plane, bin], shared
    first_bin: Ints  # [feature + 1], shared
    is_categorical: Bools  # [feature], shared
    allowed: Bools  # [sibling, feature], shared
    directions: Ints | None  # [feature], shared
    features: Ints  # its own, ascending
    found: Array  # [sibling] of CANDIDATE
    work: Ints | None  # [2, level]; None without categorical features
    purity: Purity | None


def make_scanners(
    histograms: Ints,
    binning: Binning,
    directions: Ints | None,
    impurity: int | None,
    features_by_task: list[Ints],
) -> Pinned[Scanner]:
    allowed = np.ones((2, len(binning.edges)), np.bool_)
    shape = 2, int(np.diff(binning.first_bin).max())
    has_levels = binning.is_categorical.any()
    common = histograms, binning.first_bin, binning.is_categorical, allowed, directions
    return Pinned(
        Scanner(
            *common,
            features,
            aligned_zeros((2,), CANDIDATE),
            aligned_zeros(shape, np.int64) if has_levels else None,
            None if impurity is None else _make_purity(impurity, histograms.shape[1]),
        )
        for features in features_by_task
    )


def _make_purity(impurity: int, n_planes: int) -> Purity:
    return Purity(impurity, aligned_zeros((n_planes - 1, 3), np.int64))


@parallel
def scan_features(task: int, scanners: Pinned[Scanner], scan: Scan) -> None:
    scanner, slots = scanners[task], scan.slots
    histograms, first_bin, found = scanner.histograms, scanner.first_bin, scanner.found
    found[0].rank = found[1].rank = NO_RANK
    for feature in scanner.features:
        start, stop = first_bin[feature], first_bin[feature + 1]
        if scan.subtract:
            add_scaled(histograms[slots[1]], histograms[slots[0]], as_int(-1), start, stop)
        for k in range(2):
            if (
                scan.wanted[k]
                and scanner.allowed[k, feature]
                and _is_promising(scanner, scan, k, feature)
            ):
                try_feature(scanner, scanner.purity, scanner.work, scan, k, feature, found[k])


@inner
def _is_promising(scanner: Scanner, scan: Scan, k: int, feature: int) -> bool:
    start, stop = scanner.first_bin[feature], scanner.first_bin[feature + 1]
    sums, rank = scanner.histograms[scan.slots[k]], scanner.found[k].rank
    # In counts, flags and text, nearly all of a node's rows are often in the lowest bin.
    lowest = 0, sums[1, start + MISSING_BIN + 1] - sums[1, start + MISSING_BIN]
    n_rows = splits.row_count(scan.parents[k].sums, scan.objective)
    if n_rows - splits.row_count(lowest, scan.objective) < scan.objective.min_rows:
        return False
    is_quick = stop - start < _FEWEST_SCREENED_BINS or scan.objective.random_cuts
    if is_quick or scanner.is_categorical[feature] or exists(scanner.purity):
        return True
    return could_outrank(
        sums[0, start:stop], sums[1, start:stop], scan.parents[k], scan.objective, rank
    )


@inner
def try_feature(
    scanner: Scanner,
    purity: Purity | None,
    work: Ints | None,
    scan: Scan,
    k: int,
    feature: int,
    best: Any,
) -> None:
    """Put the feature's best split of the k-th sibling in `best`, if it is better."""
    span = slice(scanner.first_bin[feature], scanner.first_bin[feature + 1])
    cells, parent, objective = (
        Cells(scanner.histograms[scan.slots[k]], span),
        scan.parents[k],
        scan.objective,
    )
    gradients, packed = cells.sums[0, span], cells.sums[1, span]
    if scanner.is_categorical[feature]:
        _try_levels(cells, purity, parent, objective, feature, work, best)
        return
    if purity is None:
        direction = direction_of(scanner.directions, feature)
        if objective.random_cuts:
            seed = derive(scan.seeds[k], feature)
            found = splits.random_cut(gradients, packed, parent, direction, objective, seed)
        else:
            found = splits.best_cut(gradients, packed, parent, direction, objective)
    else:
        found = purest_cut(_classes_of(cells), purity, objective)
    offer_cut(gradients, packed, feature, found, best)


@inner
def offer_cut(
    gradients: Ints, packed: Ints, feature: int, found: tuple[int, int, int], best: Any
) -> None:
    rank, cut, missing_left = found
    if rank > best.rank:
        best.rank, best.feature, best.cut = rank, feature, cut
        best.gradient, best.packed = splits.left_sums(gradients, packed, cut, missing_left)
        best.missing_left = missing_left if packed[MISSING_BIN] else _UNDECIDED


@shared
def _try_levels(
    cells: Cells,
    purity: Purity | None,
    parent: Parent,
    objective: Objective,
    feature: int,
    work: Ints | None,
    best: Any,
) -> None:
    if work is None:
        return
    gradients, packed = cells.sums[0, cells.span], cells.sums[1, cells.span]
    if purity is None:
        rank, entries, left = best_levels(gradients, packed, parent, objective, work)
    else:
        rank, entries, left = purest_levels(_classes_of(cells), purity, objective, work)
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
def _classes_of(cells: Cells) -> Cells:
    return Cells(cells.sums[1:], cells.span)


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
    if exists(scanners[0].purity):
        gain = float_of_bits(best.rank)
    if gain > max(objective.min_gain, LEAST_GAIN * abs(parent.score)):
        node.feature, node.cut, node.gain = best.feature, best.cut, gain
        node.left_gradient, node.left_packed = left
        most_go_left = 2 * splits.row_count(left, objective) > node.n_rows
        node.missing_left = most_go_left if best.missing_left == _UNDECIDED else best.missing_left
        if by_level:
            for level in range(best.cut):
                node.levels[level] = best.levels[level]
