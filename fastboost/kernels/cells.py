"""Put a node's rows in ordered cells by one feature, at a cost that follows their number.

A small node never pays for a large histogram: there are at most two cells for each row.
"""

from typing import NamedTuple

import numpy as np

from fastboost.jit import inner, shared
from fastboost.jit.lanes import N_LANES, counting_from, highest, load, store, take, where
from fastboost.jit.simd import as_int, count_lower
from fastboost.kernels.reading import position_in
from fastboost.records import MISSING_BIN, Array, Entries, Indices, Ints

FEW_ROWS = 64  # up to here, comparing every pair of rows beats sorting them
EXACT = 2**24  # as the most cells; a cut's number must fit in the spare bits of its rank
_NO_RANK = 2**32 - 1
_DIGIT_BITS = 8
N_DIGITS = 1 << _DIGIT_BITS


class Listing(NamedTuple):
    """One feature's entries in a node: its rows, or for a sparse table, its nonzeros and one 0."""

    ranks: Indices  # with FEW_ROWS to spare
    cells: Indices
    places: Indices  # of a sparse table's entries, among the node's rows


class Sorter(NamedTuple):
    keys: Ints  # [2, entry]
    starts: Ints  # [digit]


@inner
def list_dense(ranks: Array | None, feature: int, rows: Indices, out: Listing) -> int:
    if ranks is None:
        return 0
    column = ranks[feature]
    for start in range(0, len(rows), N_LANES):
        store(out.ranks, start, take(column, rows, start))
    return len(rows)


@inner
def list_sparse(
    entries: Entries | None, feature: int, rows: Indices, place_of_row: Indices, out: Listing
) -> int:
    """The last entry stands for all the zeros, if there are any. `rows` is ascending."""
    if entries is None:
        return 0
    span = slice(entries.first[feature], entries.first[feature + 1])
    stored, ranks, count = entries.rows[span], entries.ranks[span], 0
    if len(stored) < 16 * len(rows):
        for k in range(len(stored)):
            place = min(as_int(place_of_row[stored[k]]), len(rows) - 1)
            out.ranks[count], out.places[count] = ranks[k], place
            count += rows[place] == stored[k]
    else:
        for place in range(len(rows)):
            k = position_in(stored, as_int(rows[place]))
            out.ranks[count], out.places[count] = ranks[k], place
            count += stored[k] == rows[place]
    out.ranks[count], out.places[count] = entries.zero_rank[feature], len(rows)
    return count + (count < len(rows))


@inner
def rank_range(ranks: Indices) -> tuple[int, int, bool]:
    """The lowest and highest rank of a present value, and whether any value is missing."""
    lowest = top = missing = 0  # the first is counted down from _NO_RANK
    for start in range(0, len(ranks), N_LANES):
        found = where(counting_from(start) < len(ranks), load(ranks, start), ranks[0])
        lowest = max(lowest, (0 - found) & _NO_RANK)  # a missing one wraps round to 0
        top, missing = max(top, found), max(missing, 1 - found)
    return _NO_RANK + 1 - highest(lowest), highest(top), highest(missing) > 0


@inner
def assign_cells(
    listing: Listing, n_entries: int, n_rows: int, ends: tuple[int, int], most: int, sorter: Sorter
) -> int:
    """Return the number of cells. Unless `most` is EXACT, a large node's values may share one."""
    ranks, cells, (lowest, top) = listing.ranks[:n_entries], listing.cells, ends
    shift, room = 0, min(2 * n_rows + 4, most)
    if top - lowest >= room:
        if n_rows <= FEW_ROWS:
            return _by_counting(listing, n_entries)
        if n_rows <= most == EXACT:
            return _by_sorting(ranks, top, sorter, cells)
        while (top - lowest) >> shift >= room:
            shift += 1
    for start in range(0, n_entries, N_LANES):
        found = load(ranks, start)
        store(cells, start, where(found > 0, ((found - lowest) >> shift) + 1, MISSING_BIN))
    return ((top - lowest) >> shift) + 2


@inner
def _by_counting(listing: Listing, n_entries: int) -> int:
    ranks, padding = listing.ranks, listing.ranks[n_entries:]
    for k in range(16):
        padding[k] = _NO_RANK
    for k in range(n_entries):
        cell = as_int(ranks[k] != 0)
        for start in range(0, n_entries, 16):
            cell += count_lower(ranks, start, ranks[k])
        listing.cells[k] = cell
    return n_entries + 1


@shared
def _by_sorting(ranks: Indices, top: int, sorter: Sorter, cells: Indices) -> int:
    """A radix sort, from the lowest digit up."""
    keys, spare, starts = sorter.keys[0, : len(ranks)], sorter.keys[1, : len(ranks)], sorter.starts
    for k in range(len(ranks)):
        keys[k] = as_int(ranks[k]) << 32 | k
    shift = 32
    while top >> (shift - 32):
        for digit in range(N_DIGITS):
            starts[digit] = 0
        for key in keys:
            starts[key >> shift & N_DIGITS - 1] += 1
        total = 0
        for digit in range(N_DIGITS):
            starts[digit], total = total, total + starts[digit]
        for key in keys:
            digit = key >> shift & N_DIGITS - 1
            spare[np.uint64(starts[digit])] = key
            starts[digit] += 1
        keys, spare, shift = spare, keys, shift + _DIGIT_BITS
    cell, rank = MISSING_BIN, 0
    for key in keys:
        cell, rank = cell + (key >> 32 != rank), key >> 32
        cells[key & _NO_RANK] = cell
    return cell + 1
