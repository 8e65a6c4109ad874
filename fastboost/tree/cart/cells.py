"""Put a node's rows in ordered cells by one feature, at a cost that follows their number.

A small node never pays for a large histogram: there are at most two cells for each row.
"""

from typing import NamedTuple

import numpy as np

from fastboost.arrays import Array, Floats, Indices, Ints
from fastboost.data.binning import MISSING_BIN
from fastboost.data.source import position_in
from fastboost.jit import inner, shared
from fastboost.jit.simd import as_int, count_lower
from fastboost.jit.simd.lanes import (
    N_LANES,
    counting_from,
    highest,
    last,
    load,
    running_sums,
    store,
    take,
    where,
)
from fastboost.numeric.elementary import log
from fastboost.tree.cart.ranks import Entries
from fastboost.tree.impurity import VARIANCE, Criterion

FEW_ROWS = 64  # up to here, comparing every pair of rows beats sorting them
EXACT = 2**24  # as the most cells; a cut's number must fit in the spare bits of its rank
_NO_RANK = 2**32 - 1
_DIGIT_BITS = 8
N_DIGITS = 1 << _DIGIT_BITS
PAIRED_ROWS = 31
COPIES = 4
_ROWS_PER_CHANNEL = 128
_SUM_LIMIT = 2.0**49


class Listing(NamedTuple):
    """One feature's entries in a node: its rows, or for a sparse table, its nonzeros and one 0."""

    ranks: Indices  # with FEW_ROWS to spare
    cells: Indices
    places: Indices  # of a sparse table's entries, among the node's rows


class Sorter(NamedTuple):
    keys: Ints  # [2, entry]
    starts: Ints  # [digit]


class Terms(NamedTuple):
    """What each row of the node in hand adds to the sums. A row is known by its place there."""

    amounts: Ints  # [channel, place]; a class has its channel only in a node of few rows
    channels: Indices  # [place]: its class among the node's, and then its row of the raw sums
    totals: Ints  # [class, or row of amounts]
    numbering: Ints  # [class]: its channel


class Summary(NamedTuple):
    impurity: float  # times the weight, in the fixed point of weights
    scale: float  # from that unit to the unit of the node's gains
    n_channels: int
    packed: int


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
def sum_classes(
    labels: Array | None,
    packed: Ints,
    rows: Indices,
    criterion: Criterion,
    terms: Terms,
    value: Floats,
) -> Summary:
    """Fill `terms`, and write the classes' shares to `value`."""
    if labels is None:
        return Summary(0.0, 0.0, 0, 0)
    totals, amounts, channels = terms.totals, terms.amounts[0], terms.channels[: len(rows)]
    for c in range(len(value)):
        totals[c] = 0
    whole = second = 0
    for k in range(len(rows)):
        amount, label = packed[rows[k]], labels[rows[k]]
        amounts[k], channels[k], whole = amount, label, whole + amount
        if len(value) == 2:  # in a register, the sum need not wait for memory
            second += amount * label
        else:
            totals[label] += amount
    if len(value) == 2:
        totals[0], totals[1] = whole - second, second

    weight, impurity, n_present = whole >> criterion.count_bits, 0.0, 0
    for c in range(len(value)):
        own = totals[c] >> criterion.count_bits
        value[c], terms.numbering[c], totals[n_present] = own / weight, n_present, totals[c]
        n_present += own > 0
        if criterion.kind == VARIANCE:
            impurity += value[c] * (weight - own)
        elif own:
            impurity -= own * log(value[c])
    if 1 < n_present < len(value):
        for k in range(len(channels)):
            channels[k] = terms.numbering[channels[k]]
    return Summary(impurity, 1.0, 1 + n_present, whole)


@inner
def sum_targets(
    targets: Floats | None,
    packed: Ints,
    rows: Indices,
    criterion: Criterion,
    terms: Terms,
    value: Floats,
) -> Summary:
    """Fill `terms`, and write the targets' means to `value`."""
    if targets is None:
        return Summary(0.0, 0.0, 0, 0)
    weights, bits, whole, reach = terms.amounts[0], criterion.count_bits, 0, 0.0
    for k in range(len(rows)):
        weights[k] = packed[rows[k]]
        whole += weights[k]
    for t in range(len(value)):
        y, total = targets[t], 0.0
        origin = y[rows[0]]  # measured from one of them, equal values come back exactly
        for k in range(len(rows)):
            total += (weights[k] >> bits) * (y[rows[k]] - origin)
            reach = max(reach, abs(y[rows[k]] - origin))
        value[t] = origin + total / (whole >> bits)
    if reach == 0:
        return Summary(0.0, 1.0, 1, whole)

    by_variance, impurity = criterion.kind == VARIANCE, 0.0
    for t in range(0 if by_variance else len(value)):
        reach = max(reach, value[t])
    scale, terms.totals[0] = _SUM_LIMIT / (whole >> bits) / reach, whole
    for t in range(len(value)):
        y, amounts, mean, total_amount = targets[t], terms.amounts[1 + t], value[t], 0
        for k in range(len(rows)):
            weight, term = weights[k] >> bits, y[rows[k]] - (mean if by_variance else 0.0)
            amounts[k] = as_int(weight * term * scale)
            total_amount += amounts[k]
            if by_variance:
                impurity += weight * term * term
            elif term > 0:
                impurity += weight * term * log(term / mean)
        terms.totals[1 + t] = total_amount
    return Summary(impurity, scale * scale if by_variance else scale, 1 + len(value), whole)


@inner
def n_copies(n_rows: int, n_channels: int) -> int:
    """Rows take turns at copies of the sums, lest those of one value wait on each other."""
    return COPIES if _ROWS_PER_CHANNEL * n_channels <= n_rows else 1


@inner
def arrange(terms: Terms, criterion: Criterion, n_rows: int, n_channels: int, copies: int) -> None:
    """Prepare `terms` for the functions below."""
    channels, weights, of_classes = terms.channels, terms.amounts[0], criterion.of_classes
    for channel in range(1, n_channels if of_classes and n_rows <= PAIRED_ROWS else 0):
        for start in range(0, n_rows, N_LANES):
            own = where(load(channels, start) == channel - 1, load(weights, start), 0)
            store(terms.amounts[channel], start, own >> criterion.count_bits)
    for start in range(0, n_rows, N_LANES):
        own_channel = (load(channels, start) + 1) * as_int(of_classes)
        store(channels, start, own_channel * copies + (counting_from(start) & (copies - 1)))


@inner
def add_pairs(terms: Terms, ranks: Indices, n_rows: int, n_channels: int, sums: Ints) -> None:
    """For few rows, skip the cells: sum, for each row, all whose rank is at most its own."""
    for first in range(0, n_channels, 2):
        second = min(first + 1, n_channels - 1)
        ones, others = terms.amounts[first], terms.amounts[second]
        for start in range(0, n_rows + 1, N_LANES):
            limits = where(counting_from(start) < n_rows, load(ranks, start), 2**32)
            one = other = 0
            for k in range(n_rows):
                is_left = (ranks[k] - 1 - limits) >> 63
                one, other = one + (is_left & ones[k]), other + (is_left & others[k])
            store(sums[first], start, one)
            store(sums[second], start, other)


@inner
def add_dense(terms: Terms, of_classes: bool, cells: Indices, copies: int, raw: Ints) -> None:
    """Add rows to `raw[channel * copies + copy, cell]`. Classes leave the first channel alone."""
    weights, places = terms.amounts[0], terms.channels
    if of_classes:
        for k in range(len(cells)):
            raw[places[k], cells[k]] += weights[k]
        return
    first, beside = terms.amounts[1], raw[copies:]
    for k in range(len(cells)):
        raw[places[k], cells[k]] += weights[k]
        beside[places[k], cells[k]] += first[k]
    for channel in range(2, len(raw) // copies):
        for k in range(len(cells)):
            raw[channel * copies, cells[k]] += terms.amounts[channel, k]


@inner
def add_sparse(terms: Terms, of_classes: bool, listing: Listing, n_entries: int, raw: Ints) -> None:
    """As `add_dense`, with one copy. What nonzeros lack of the totals is in the last one's cell."""
    cells, places, zeros = listing.cells, listing.places, listing.cells[n_entries - 1]
    for channel in range(len(raw) - of_classes):
        raw[channel + of_classes, zeros] = terms.totals[channel]
    for k in range(n_entries - 1):
        for row in range(1 if of_classes else len(raw)):
            channel, amount = terms.channels[places[k]] + row, terms.amounts[row, places[k]]
            raw[channel, cells[k]] += amount
            raw[channel, zeros] -= amount


@inner
def accumulate(raw: Ints, copies: int, criterion: Criterion, sums: Ints) -> None:
    """Move `raw` into cumulative `sums`, leaving zeros. Both are whole lanes wide."""
    of_classes, width = criterion.of_classes, sums.shape[1]
    for channel in range(as_int(of_classes), len(sums)):
        total = 0
        for start in range(0, width, N_LANES):
            found = 0
            for copy in range(channel * copies, (channel + 1) * copies):
                at = copy * width + start
                found += load(raw, at)
                store(raw, at, 0)
            total = last(total) + running_sums(found)
            store(sums, channel * width + start, total >> criterion.count_bits * of_classes)
            if of_classes:
                store(sums, start, total + (load(sums, start) & -as_int(channel > 1)))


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
