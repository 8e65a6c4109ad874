"""Find the best splits of two sibling nodes, with the features shared out among threads.

Ordered by their Newton steps, levels part best at some prefix (Fisher, 1958). With thousands of
levels that split would be mostly noise, so the steps are drawn toward the node's own, and only a
few well-supported levels at either end of the order may leave the rest.
"""

from typing import Any, NamedTuple

import numpy as np

from fastboost.arrays import Array, Bools, Ints
from fastboost.data.binning import MISSING_BIN, Binning
from fastboost.jit import RecordList, aligned_zeros, inner, parallel, shared
from fastboost.jit.simd import as_int, float_of_bits
from fastboost.numeric import heap
from fastboost.numeric.random import subseed
from fastboost.tree import impurity
from fastboost.tree.constraints import direction_of, exists
from fastboost.tree.gain import (
    LEAST_GAIN,
    NO_RANK,
    UNBOUNDED,
    GainParams,
    Parent,
    Sums,
    as_floats,
    best_cut,
    could_outrank,
    left_sums,
    parent_of,
    random_cut,
    rank_of,
    row_count,
    split_gain,
)
from fastboost.tree.impurity import CellSums, Criterion, in_cell
from fastboost.tree.params import MAX_SPLIT_LEVELS

CANDIDATE = np.dtype(
    [(name, np.int64) for name in ("rank", "feature", "cut", "missing_left", "gradient", "packed")]
    + [("levels", np.uint16, MAX_SPLIT_LEVELS)],
    align=True,
)
_FEWEST_BOUNDED_BINS = 32
_UNDECIDED = -1  # a node without missing values sends later ones the way of most of its rows


class Scan(NamedTuple):
    """What to search: each pair is for two siblings."""

    slots: tuple[int, int]
    wanted: tuple[bool, bool]
    parents: tuple[Parent, Parent]
    seeds: tuple[int, int]
    subtract: bool  # whether the second slot still holds their parent's histogram
    params: GainParams


class Purity(NamedTuple):
    """What it takes to split on the channels of classes, in place of gradients."""

    impurity: int
    sides: Ints  # [channel, cell]: a categorical split's sums, as if it were one cut


class Scanner(NamedTuple):
    histograms: Ints  # [slot, channel, bin], shared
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
) -> RecordList[Scanner]:
    allowed = np.ones((2, len(binning.edges)), np.bool_)
    shape = 2, int(np.diff(binning.first_bin).max())
    has_levels = binning.is_categorical.any()
    common = histograms, binning.first_bin, binning.is_categorical, allowed, directions
    return RecordList(
        Scanner(
            *common,
            features,
            aligned_zeros((2,), CANDIDATE),
            aligned_zeros(shape, np.int64) if has_levels else None,
            None if impurity is None else _make_purity(impurity, histograms.shape[1]),
        )
        for features in features_by_task
    )


@parallel
def scan_features(task: int, scanners: RecordList[Scanner], scan: Scan) -> None:
    scanner, slots = scanners[task], scan.slots
    histograms, first_bin, found = scanner.histograms, scanner.first_bin, scanner.found
    found[0].rank = found[1].rank = NO_RANK
    for feature in scanner.features:
        start, stop = first_bin[feature], first_bin[feature + 1]
        if scan.subtract:
            add_scaled(histograms[slots[1]], histograms[slots[0]], as_int(-1), start, stop)
        for k in range(2):
            is_allowed = scan.wanted[k] and scanner.allowed[k, feature]
            if is_allowed and _is_promising(scanner, scan, k, feature):
                try_feature(scanner, scanner.purity, scanner.work, scan, k, feature, found[k])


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
    cells = CellSums(scanner.histograms[scan.slots[k]], span)
    parent = scan.parents[k]
    params = scan.params
    gradients, packed = cells.sums[0, span], cells.sums[1, span]
    if scanner.is_categorical[feature]:
        _try_levels(cells, purity, parent, params, feature, work, best)
        return
    if purity is None:
        direction = direction_of(scanner.directions, feature)
        if params.random_cuts:
            seed = subseed(scan.seeds[k], feature)
            found = random_cut(gradients, packed, parent, direction, params, seed)
        else:
            found = best_cut(gradients, packed, parent, direction, params)
    else:
        found = purest_cut(_classes_of(cells), purity, params)
    offer_cut(gradients, packed, feature, found, best)


@inner
def offer_cut(
    gradients: Ints, packed: Ints, feature: int, found: tuple[int, int, int], best: Any
) -> None:
    rank, cut, missing_left = found
    if rank > best.rank:
        best.rank, best.feature, best.cut = rank, feature, cut
        best.gradient, best.packed = left_sums(gradients, packed, cut, missing_left)
        best.missing_left = missing_left if packed[MISSING_BIN] else _UNDECIDED


@inner
def choose_split(scanners: RecordList[Scanner], k: int, node: Any, params: GainParams) -> None:
    """Give the k-th sibling the best split that any thread found, if it gains anything."""
    best = scanners[0].found[k]
    for task in range(1, len(scanners)):
        other = scanners[task].found[k]
        if other.rank > best.rank or (other.rank == best.rank and other.feature < best.feature):
            best = other
    if best.rank == NO_RANK:
        return
    left, parent = (best.gradient, best.packed), parent_of(node, params)
    by_level = scanners[0].is_categorical[best.feature]
    l2 = params.level_l2 if by_level else params.l2
    gain = split_gain(left, parent, l2, None, params)
    if exists(scanners[0].purity):
        gain = float_of_bits(best.rank)
    if gain > max(params.min_gain, LEAST_GAIN * abs(parent.score)):
        node.feature, node.cut, node.gain = best.feature, best.cut, gain
        node.left_gradient, node.left_packed = left
        most_go_left = 2 * row_count(left, params) > node.n_rows
        node.missing_left = most_go_left if best.missing_left == _UNDECIDED else best.missing_left
        if by_level:
            for level in range(best.cut):
                node.levels[level] = best.levels[level]


@inner
def bin_sums(gradients: Ints, packed: Ints, b: int) -> Sums:
    return in_cell(gradients, b), in_cell(packed, b)


@inner
def best_levels(
    gradients: Ints, packed: Ints, parent: Parent, params: GainParams, work: Ints
) -> tuple[int, Ints, Sums]:
    """Return the best split's rank, its left side's heap entries and their sums."""
    total = parent.sums
    all_gradient, all_hessian = as_floats(total, params)
    mean = all_gradient / (all_hessian + 1)
    n_levels = n_covered = 0
    for b in range(len(gradients) - 1):  # the last bin pools the rare levels
        sums = bin_sums(gradients, packed, b)
        if row_count(sums, params) >= params.min_level_rows:
            gradient, hessian = as_floats(sums, params)
            key = (gradient - mean * hessian) / (hessian + params.level_l2 - params.l2 + 1)
            work[0, n_levels], work[1, n_levels] = heap.entry(key, b), heap.entry(-key, b)
            n_levels, n_covered = n_levels + 1, n_covered + row_count(sums, params)

    best_rank, best_entries, best_left = NO_RANK, work[0, :0], (0, 0)
    # If every row is in the order, its other end offers only the same splits, mirrored.
    mirrored = n_covered == row_count(total, params) and n_levels <= MAX_SPLIT_LEVELS
    for end in range(1 if mirrored else 2):
        entries, left = work[end, :n_levels], (0, 0)
        heap.heapify(entries)
        for size in range(n_levels, max(n_levels - MAX_SPLIT_LEVELS, 0), -1):
            sums = bin_sums(gradients, packed, heap.pop(entries[:size]))
            left = left[0] + sums[0], left[1] + sums[1]
            rank = rank_of(split_gain(left, parent, params.level_l2, None, params))
            if rank > best_rank:
                best_rank, best_entries, best_left = rank, entries[size - 1 :], left
    return best_rank, best_entries, best_left


@shared
def purest_cut(cells: CellSums, purity: Purity, params: GainParams) -> tuple[int, int, int]:
    """Return the best (rank, cut, missing_left)."""
    total, heaviest = cells.sums[0, cells.span][-1] >> params.count_bits, 0
    for channel in range(1, len(cells.sums)):
        heaviest = max(heaviest, cells.sums[channel, cells.span][-1])
    if heaviest == total:
        return NO_RANK, 0, 0
    least = impurity.LEAST_GAIN * (total - heaviest)
    return impurity.best_cut(cells, _criterion(purity, params), least)


@inner
def purest_levels(
    cells: CellSums, purity: Purity, params: GainParams, work: Ints
) -> tuple[int, Ints, Sums]:
    """As `best_levels`. The levels are those that best part one class from the rest."""
    own = cells.sums[impurity.telling_channel(cells, _criterion(purity, params)), cells.span]
    packed, sides = cells.sums[0, cells.span], purity.sides
    unscored = Parent((own[-1], packed[-1]), -UNBOUNDED, UNBOUNDED, 0.0)
    _, entries, _ = best_levels(own, packed, unscored, params, work)
    for channel in range(len(sides)):
        sums = cells.sums[channel, cells.span]
        sides[channel, 1], sides[channel, 2] = 0, sums[-1]
        for entry in entries:
            sides[channel, 1] += in_cell(sums, heap.level_of(entry))
    rank = purest_cut(CellSums(sides, slice(0, 3)), purity, params)[0]
    return rank, entries, (0, sides[0, 1])


@inner
def add_scaled(histogram: Ints, other: Ints, sign: int, start: int, stop: int) -> None:
    """`histogram += sign * other`, for a range of bins."""
    for channel in range(len(histogram)):
        target, source = histogram[channel, start:stop], other[channel, start:stop]
        for b in range(len(target)):
            target[b] += sign * source[b]


def _make_purity(impurity: int, n_channels: int) -> Purity:
    return Purity(impurity, aligned_zeros((n_channels - 1, 3), np.int64))


@inner
def _is_promising(scanner: Scanner, scan: Scan, k: int, feature: int) -> bool:
    start, stop = scanner.first_bin[feature], scanner.first_bin[feature + 1]
    sums, rank = scanner.histograms[scan.slots[k]], scanner.found[k].rank
    # In counts, flags and text, nearly all of a node's rows are often in the lowest bin.
    lowest = 0, sums[1, start + MISSING_BIN + 1] - sums[1, start + MISSING_BIN]
    n_rows = row_count(scan.parents[k].sums, scan.params)
    if n_rows - row_count(lowest, scan.params) < scan.params.min_rows:
        return False
    is_quick = stop - start < _FEWEST_BOUNDED_BINS or scan.params.random_cuts
    if is_quick or scanner.is_categorical[feature] or exists(scanner.purity):
        return True
    gradients, packed = sums[0, start:stop], sums[1, start:stop]
    return could_outrank(gradients, packed, scan.parents[k], scan.params, rank)


@shared
def _try_levels(
    cells: CellSums,
    purity: Purity | None,
    parent: Parent,
    params: GainParams,
    feature: int,
    work: Ints | None,
    best: Any,
) -> None:
    if work is None:
        return
    gradients, packed = cells.sums[0, cells.span], cells.sums[1, cells.span]
    if purity is None:
        rank, entries, left = best_levels(gradients, packed, parent, params, work)
    else:
        rank, entries, left = purest_levels(_classes_of(cells), purity, params, work)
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
def _classes_of(cells: CellSums) -> CellSums:
    return CellSums(cells.sums[1:], cells.span)


@inner
def _criterion(purity: Purity, params: GainParams) -> Criterion:
    of_classes = len(purity.sides) > 0  # always; a literal would compile each callee again
    return Criterion(purity.impurity, of_classes, params.count_bits, params.min_rows, 0.0)
