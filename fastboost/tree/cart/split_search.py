"""The best split of one node of a CART tree, among features drawn for it."""

from typing import NamedTuple

import numpy as np

from fastboost.arrays import Bytes, Indices, Ints
from fastboost.data.binning import MISSING_BIN
from fastboost.jit import inner, matrix_at, shared
from fastboost.jit.simd import as_int, float_of_bits
from fastboost.jit.simd.lanes import N_LANES, highest, load, store
from fastboost.numeric import heap
from fastboost.numeric.random import subseed, uniform
from fastboost.tree import impurity
from fastboost.tree.cart import cells
from fastboost.tree.cart.cells import EXACT, PAIRED_ROWS, Listing, Sorter, Summary, Terms
from fastboost.tree.cart.ranks import Ranked
from fastboost.tree.constraints import exists
from fastboost.tree.gain import NO_RANK, TIE, rank_of
from fastboost.tree.impurity import CellSums, Criterion, in_cell

MANY_CELLS = 4096  # with more, rows seldom share a cell, and copies of the sums do not pay
BY_LEVELS = -1  # as a cut: `left_cells` says what goes left
_CHANCE_GAIN = 2 / np.pi  # of a row's impurity: what ordering one more level finds in pure noise


class SplitSearcher(NamedTuple):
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


class Found(NamedTuple):
    rank: int
    feature: int
    cut: int
    missing_left: int
    has_missing: bool
    side: int  # which of each pair describes it
    n_entries: int  # 0 if they are all alike


class SearchNode(NamedTuple):
    rows: Indices
    offset: int  # of those, in the list of all
    summary: Summary
    criterion: Criterion
    least: float  # what any split gains
    copies: int
    seed: int


@inner
def search(
    searcher: SplitSearcher,
    rows: Indices,
    start: int,
    summary: Summary,
    criterion: Criterion,
    seed: int,
) -> Found:
    """Of features that tie, the first drawn wins. More are drawn while all have one value."""
    data, features, is_sparse = searcher.data, searcher.features, exists(searcher.data.entries)
    in_turns = not is_sparse and searcher.most_cells <= MANY_CELLS
    copies = cells.n_copies(len(rows), summary.n_channels) if in_turns else 1
    whole = summary.impurity * summary.scale
    node = SearchNode(rows, start, summary, criterion, impurity.LEAST_GAIN * whole, copies, seed)
    cells.arrange(searcher.terms, criterion, len(rows), summary.n_channels, copies)
    for place in range(len(rows) if is_sparse else 0):
        searcher.place_of_row[rows[place]] = place

    may_pair = len(rows) <= PAIRED_ROWS and not searcher.at_random
    best = Found(NO_RANK, 0, 0, 0, False, 0, 0)
    side = 0
    varies = False
    perfect = rank_of(whole * (1 - TIE))
    for draw in range(len(features)):
        if (draw >= searcher.n_drawn and varies) or best.rank >= perfect:
            break
        if searcher.shuffles:
            other = np.uint64(draw + ((subseed(seed, draw) >> 32) * (len(features) - draw) >> 31))
            features[draw], features[other] = features[other], features[draw]
        feature = features[draw]
        if may_pair and data.is_plain[feature]:
            found = _try_pairs(searcher, node, feature, side)
        else:
            found = _try_cells(searcher, node, feature, side)
        varies |= found.n_entries > 0
        side ^= found.rank > best.rank
        best = found if found.rank > best.rank else best
    return best


@inner
def _try_pairs(searcher: SplitSearcher, node: SearchNode, feature: int, side: int) -> Found:
    """Free of branches, so that the processor works on several features at once."""
    listing = searcher.listings[side]
    n_channels = node.summary.n_channels
    criterion = node.criterion
    n_rows = cells.list_dense(searcher.data.ranks, feature, node.rows, listing)
    sums = matrix_at(searcher.sums, 0, n_channels, PAIRED_ROWS + 1)
    n_needed, varies = impurity.channels_needed(n_channels, criterion), 0
    cells.add_pairs(searcher.terms, listing.ranks, n_rows, n_needed, sums)
    for start in range(0, n_rows, N_LANES):  # a row's cell is the number of rows up to its own
        counts = load(sums, start) & ((1 << criterion.count_bits) - 1)
        store(listing.cells, start, counts)
        varies = max(varies, n_rows - counts)
    left_sides = CellSums(sums, slice(0, n_rows + 1))
    rank, cut, _ = impurity.best_unordered(left_sides, criterion, node.least)
    return Found(rank, feature, cut, 0, False, side, n_rows * (highest(varies) > 0))


@inner
def _try_cells(searcher: SplitSearcher, node: SearchNode, feature: int, side: int) -> Found:
    data, listing, rows = searcher.data, searcher.listings[side], node.rows
    constant_in, stop = searcher.constant_in[feature], node.offset + len(rows)
    nothing = Found(NO_RANK, feature, 0, 0, False, side, 0)
    if constant_in[0] <= node.offset and stop <= constant_in[1]:
        return nothing
    n_entries = cells.list_dense(data.ranks, feature, rows, listing)
    n_entries += cells.list_sparse(data.entries, feature, rows, searcher.place_of_row, listing)
    lowest, top, has_missing = cells.rank_range(listing.ranks[:n_entries])
    if top < lowest + (not has_missing):
        constant_in[0], constant_in[1] = node.offset, stop
        return nothing

    by_level = data.is_categorical[feature]
    if searcher.at_random and not by_level:
        limit = lowest + uniform(~node.seed, feature) * (top - lowest)
        n_cells = _two_cells(listing, n_entries, limit)
    else:
        most, ends = EXACT if by_level else searcher.most_cells, (lowest, top)
        n_cells = cells.assign_cells(listing, n_entries, len(rows), ends, most, searcher.sorter)
    sums = _sum_cells(searcher, node, listing, n_entries, n_cells)
    if by_level and n_cells > 3:
        rank, cut, missing_left = _best_levels(searcher, node, sums, side)
    else:
        rank, cut, missing_left = impurity.best_cut(sums, node.criterion, node.least)
    return Found(rank, feature, cut, missing_left, has_missing, side, n_entries)


@inner
def _two_cells(listing: Listing, n_entries: int, limit: float) -> int:
    for k in range(n_entries):
        listing.cells[k] = (listing.ranks[k] > 0) + (listing.ranks[k] > limit)
    return 3


@inner
def _sum_cells(
    searcher: SplitSearcher, node: SearchNode, listing: Listing, n_entries: int, n_cells: int
) -> CellSums:
    n_channels = node.summary.n_channels
    copies = node.copies
    criterion = node.criterion
    terms = searcher.terms
    width = (n_cells + N_LANES - 1) & -N_LANES
    raw = matrix_at(searcher.raw, 0, n_channels * copies, width)
    sums = matrix_at(searcher.sums, 0, n_channels, width)
    if exists(searcher.data.entries):
        cells.add_sparse(terms, criterion.of_classes, listing, n_entries, raw)
    else:
        cells.add_dense(terms, criterion.of_classes, listing.cells[:n_entries], copies, raw)
    cells.accumulate(raw, copies, criterion, sums)
    return CellSums(sums, slice(0, n_cells))


@shared
def _best_levels(
    searcher: SplitSearcher, node: SearchNode, sums: CellSums, side: int
) -> tuple[int, int, int]:
    """Order the levels by their means, and cut that order (Breiman et al., 1984).

    The gain is lowered by what chance would find, or columns with many levels would always win.
    """
    criterion = node.criterion
    packed, own = sums.sums[0], sums.sums[impurity.telling_channel(sums, criterion)]
    entries, n_levels, left_cells = searcher.sorter.keys[0], 0, searcher.left_cells[side]
    for cell in range(sums.span.stop):
        weight, left_cells[cell] = in_cell(packed, cell) >> criterion.count_bits, 0
        entries[n_levels] = heap.entry(in_cell(own, cell) / max(weight, 1), cell)
        n_levels += weight > 0
    heap.heapify(entries[:n_levels])
    ordered = matrix_at(searcher.sums, sums.sums.size, len(sums.sums), n_levels + 1)
    for channel in range(len(ordered)):
        ordered[channel, MISSING_BIN] = 0
    for k in range(n_levels):
        cell = heap.pop(entries[: n_levels - k])
        for channel in range(len(ordered)):
            ordered[channel, k + 1] = ordered[channel, k] + in_cell(sums.sums[channel], cell)
    in_order = CellSums(ordered, slice(0, n_levels + 1))
    rank, cut, _ = impurity.best_cut(in_order, criterion, node.least)
    if rank == NO_RANK:
        return rank, cut, 0
    for entry in entries[n_levels - cut : n_levels]:
        left_cells[heap.level_of(entry)] = 1
    gain = float_of_bits(rank)
    chance = _CHANCE_GAIN * node.summary.impurity * node.summary.scale / len(node.rows)
    if n_levels > 2:
        rank = rank_of(max(gain - (n_levels - 2) * chance, gain / n_levels))
    return rank, BY_LEVELS, as_int(left_cells[MISSING_BIN])
