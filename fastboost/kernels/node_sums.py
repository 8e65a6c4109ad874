"""What a node's rows hold, in all and by cell, as the planes that `impurity` searches."""

from typing import NamedTuple

from fastboost.jit import inner
from fastboost.jit.lanes import N_LANES, counting_from, last, load, running_sums, store, where
from fastboost.jit.simd import as_int
from fastboost.kernels.cells import Listing
from fastboost.kernels.elementary import log
from fastboost.kernels.impurity import VARIANCE, Criterion
from fastboost.records import Array, Floats, Indices, Ints

PAIRED_ROWS = 31
COPIES = 4
_ROWS_PER_PLANE = 128
_SUM_LIMIT = 2.0**49


class Terms(NamedTuple):
    """What each row of the node in hand adds to the sums. A row is known by its place there."""

    amounts: Ints  # [plane, place]; a class has its plane only in a node of few rows
    planes: Indices  # [place]: its class among those of the node, and then its row of the raw sums
    totals: Ints  # [class, or row of amounts]
    numbering: Ints  # [class]: its plane


class Summary(NamedTuple):
    impurity: float  # times the weight, in the fixed point of weights
    scale: float  # from that unit to the unit of the node's gains
    n_planes: int
    packed: int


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
    totals, amounts, planes = terms.totals, terms.amounts[0], terms.planes[: len(rows)]
    for c in range(len(value)):
        totals[c] = 0
    whole = second = 0
    for k in range(len(rows)):
        amount, label = packed[rows[k]], labels[rows[k]]
        amounts[k], planes[k], whole = amount, label, whole + amount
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
        for k in range(len(planes)):
            planes[k] = terms.numbering[planes[k]]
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
def n_copies(n_rows: int, n_planes: int) -> int:
    """Rows take turns at copies of the sums, lest those of one value wait on each other."""
    return COPIES if _ROWS_PER_PLANE * n_planes <= n_rows else 1


@inner
def arrange(terms: Terms, criterion: Criterion, n_rows: int, n_planes: int, copies: int) -> None:
    """Prepare `terms` for the functions below."""
    planes, weights, of_classes = terms.planes, terms.amounts[0], criterion.of_classes
    for plane in range(1, n_planes if of_classes and n_rows <= PAIRED_ROWS else 0):
        for start in range(0, n_rows, N_LANES):
            own = where(load(planes, start) == plane - 1, load(weights, start), 0)
            store(terms.amounts[plane], start, own >> criterion.count_bits)
    for start in range(0, n_rows, N_LANES):
        own_plane = (load(planes, start) + 1) * as_int(of_classes)
        store(planes, start, own_plane * copies + (counting_from(start) & (copies - 1)))


@inner
def add_pairs(terms: Terms, ranks: Indices, n_rows: int, n_planes: int, sums: Ints) -> None:
    """For few rows, skip the cells: sum, for each row, all whose rank is at most its own."""
    for first in range(0, n_planes, 2):
        second = min(first + 1, n_planes - 1)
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
    """Add rows to `raw[plane * copies + copy, cell]`. Classes leave the first plane alone."""
    weights, places = terms.amounts[0], terms.planes
    if of_classes:
        for k in range(len(cells)):
            raw[places[k], cells[k]] += weights[k]
        return
    first, beside = terms.amounts[1], raw[copies:]
    for k in range(len(cells)):
        raw[places[k], cells[k]] += weights[k]
        beside[places[k], cells[k]] += first[k]
    for plane in range(2, len(raw) // copies):
        for k in range(len(cells)):
            raw[plane * copies, cells[k]] += terms.amounts[plane, k]


@inner
def add_sparse(terms: Terms, of_classes: bool, listing: Listing, n_entries: int, raw: Ints) -> None:
    """As `add_dense`, with one copy. What nonzeros lack of the totals is in the last one's cell."""
    cells, places, zeros = listing.cells, listing.places, listing.cells[n_entries - 1]
    for plane in range(len(raw) - of_classes):
        raw[plane + of_classes, zeros] = terms.totals[plane]
    for k in range(n_entries - 1):
        for row in range(1 if of_classes else len(raw)):
            plane, amount = terms.planes[places[k]] + row, terms.amounts[row, places[k]]
            raw[plane, cells[k]] += amount
            raw[plane, zeros] -= amount


@inner
def accumulate(raw: Ints, copies: int, criterion: Criterion, sums: Ints) -> None:
    """Move `raw` into cumulative `sums`, leaving zeros. Both are whole lanes wide."""
    of_classes, width = criterion.of_classes, sums.shape[1]
    for plane in range(as_int(of_classes), len(sums)):
        total = 0
        for start in range(0, width, N_LANES):
            found = 0
            for copy in range(plane * copies, (plane + 1) * copies):
                at = copy * width + start
                found += load(raw, at)
                store(raw, at, 0)
            total = last(total) + running_sums(found)
            store(sums, plane * width + start, total >> criterion.count_bits * of_classes)
            if of_classes:
                store(sums, start, total + (load(sums, start) & -as_int(plane > 1)))
