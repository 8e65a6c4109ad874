"""The best split of one node of a C&RT tree, among features drawn for it."""

from typing import NamedTuple

import numpy as np

from fastboost.jit import inner, matrix_at, shared
from fastboost.jit.simd import as_int, float_of_bits
from fastboost.kernels import cells, heap, impurity, node_sums
from fastboost.kernels.cells import EXACT, Listing, Sorter
from fastboost.kernels.constraints import exists
from fastboost.kernels.impurity import Cells, Criterion, in_cell
from fastboost.kernels.node_sums import Summary, Terms
from fastboost.kernels.sampling import uniform
from fastboost.kernels.splits import NO_RANK, TIE, rank_of
from fastboost.records import MISSING_BIN, Bytes, Floats, Indices, Ints, Ranked

BY_LEVELS = -1  # as a cut: `left_cells` says what goes left
_CHANCE_GAIN = 2 / np.pi  # of a row's impurity: what ordering one more level finds in pure noise


class Searcher(NamedTuple):
    """One thread's settings and scratch. Of each pair, one holds the best split so far."""

    data: Ranked
    n_drawn: int  # features, for each node
    shuffles: bool  # if not, they are tried in order
    at_random: bool  # whether a numeric feature offers one random cut, in place of its best
    most_cells: int
    terms: Terms
    listings: tuple[Listing, Listing]
    left_cells: Bytes  # [2, cell], for categorical splits
    features: Ints  # in the order drawn
    constant_in: Ints  # [feature, (start, stop)]: the latest node in which it had one value
    place_of_row: Indices  # for a sparse table
    sorter: Sorter
    raw: Ints  # all zero between features
    sums: Ints
    work: Floats


class Found(NamedTuple):
    rank: int
    feature: int
    cut: int
    missing_left: int
    has_missing: bool
    side: int  # which of each pair describes it
    n_entries: int


@inner
def search(
    searcher: Searcher,
    rows: Indices,
    extent: tuple[int, int],
    summary: Summary,
    criterion: Criterion,
    seed: int,
) -> Found:
    """Of features that tie, the first drawn wins. More are drawn while all have one value."""
    data, features, constant_in = searcher.data, searcher.features, searcher.constant_in
    best, side, n_varied = Found(NO_RANK, 0, 0, 0, False, 0, 0), 0, 0
    node_impurity = summary.impurity * summary.scale
    perfect = rank_of(node_impurity * (1 - TIE))
    for place in range(len(rows) if exists(data.entries) else 0):
        searcher.place_of_row[rows[place]] = place
    for draw in range(len(features)):
        if (draw >= searcher.n_drawn and n_varied) or best.rank >= perfect:
            break
        if searcher.shuffles:
            other = np.uint64(draw + uniform(seed, draw) * (len(features) - draw))
            features[draw], features[other] = features[other], features[draw]
        feature, listing = features[draw], searcher.listings[side]
        if constant_in[feature, 0] <= extent[0] and extent[1] <= constant_in[feature, 1]:
            continue
        n_entries = cells.list_dense(data.ranks, feature, rows, listing)
        n_entries += cells.list_sparse(data.entries, feature, rows, searcher.place_of_row, listing)
        lowest, highest, varies = cells.rank_range(listing.ranks[:n_entries])
        if not varies:
            constant_in[feature, 0], constant_in[feature, 1] = extent
            continue
        n_varied, by_level = n_varied + 1, data.is_categorical[feature]
        if searcher.at_random and not by_level:
            limit = lowest + uniform(seed, len(features) + draw) * (highest - lowest)
            n_cells = _two_cells(listing, n_entries, limit)
        else:
            most, ends = EXACT if by_level else searcher.most_cells, (lowest, highest)
            n_cells = cells.assign_cells(listing, n_entries, len(rows), ends, most, searcher.sorter)
        sums = _sum_cells(searcher, side, n_entries, (summary.n_planes, n_cells), criterion)
        least = impurity.LEAST_GAIN * node_impurity
        if by_level and n_cells > 3:
            chance = _CHANCE_GAIN * node_impurity / len(rows)
            rank, cut, missing_left = _best_levels(searcher, sums, criterion, least, chance, side)
        else:
            rank, cut, missing_left = impurity.best_cut(sums, criterion, least, searcher.work)
        if rank > best.rank:
            has_missing = sums.sums[0, MISSING_BIN] != 0
            best = Found(rank, feature, cut, missing_left, has_missing, side, n_entries)
            side = 1 - side
    return best


@inner
def _two_cells(listing: Listing, n_entries: int, limit: float) -> int:
    for k in range(n_entries):
        listing.cells[k] = (listing.ranks[k] > 0) + (listing.ranks[k] > limit)
    return 3


@inner
def _sum_cells(
    searcher: Searcher,
    side: int,
    n_entries: int,
    shape: tuple[int, int],
    criterion: Criterion,
) -> Cells:
    listing, terms = searcher.listings[side], searcher.terms
    raw = matrix_at(searcher.raw, 0, shape[0], shape[1])
    sums = matrix_at(searcher.sums, 0, shape[0], shape[1])
    if exists(searcher.data.entries):
        node_sums.add_sparse(terms, criterion.of_classes, listing, n_entries, raw)
    else:
        node_sums.add_dense(terms, criterion.of_classes, listing.cells[:n_entries], raw)
    node_sums.accumulate(raw, criterion, sums)
    return Cells(sums, slice(0, shape[1]))


@shared
def _best_levels(
    searcher: Searcher, sums: Cells, criterion: Criterion, least: float, chance: float, side: int
) -> tuple[int, int, int]:
    """Order the levels by their means, and cut that order (Breiman et al., 1984).

    The gain is lowered by what chance would find, or columns with many levels would always win.
    """
    packed, own = sums.sums[0], sums.sums[impurity.telling_plane(sums, criterion)]
    entries, n_levels, left_cells = searcher.sorter.keys[0], 0, searcher.left_cells[side]
    for cell in range(len(packed)):
        weight, left_cells[cell] = in_cell(packed, cell) >> criterion.count_bits, 0
        entries[n_levels] = heap.entry(in_cell(own, cell) / max(weight, 1), cell)
        n_levels += weight > 0
    heap.heapify(entries[:n_levels])
    ordered = matrix_at(searcher.sums, sums.sums.size, len(sums.sums), n_levels + 1)
    for plane in range(len(ordered)):
        ordered[plane, MISSING_BIN] = 0
    for k in range(n_levels):
        cell = heap.pop(entries[: n_levels - k])
        for plane in range(len(ordered)):
            ordered[plane, k + 1] = ordered[plane, k] + in_cell(sums.sums[plane], cell)
    in_order = Cells(ordered, slice(0, n_levels + 1))
    rank, cut, _ = impurity.best_cut(in_order, criterion, least, searcher.work)
    if rank == NO_RANK:
        return rank, cut, 0
    for entry in entries[n_levels - cut : n_levels]:
        left_cells[heap.level_of(entry)] = 1
    gain = float_of_bits(rank)
    if n_levels > 2:
        rank = rank_of(max(gain - (n_levels - 2) * chance, gain / n_levels))
    return rank, BY_LEVELS, as_int(left_cells[MISSING_BIN])
