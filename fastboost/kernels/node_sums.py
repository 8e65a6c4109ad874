"""What a node's rows hold, in all and by cell, as the planes that `impurity` searches."""

from typing import NamedTuple

from fastboost.jit import inner
from fastboost.jit.simd import as_int
from fastboost.kernels.cells import Listing
from fastboost.kernels.elementary import log
from fastboost.kernels.impurity import VARIANCE, Criterion
from fastboost.records import Array, Floats, Indices, Ints

_SUM_LIMIT = 2.0**49


class Terms(NamedTuple):
    """What each row of the node in hand adds to the sums. A row is known by its place there."""

    amounts: Ints  # [(packed weight, each target), place]
    planes: Indices  # [place], for classes: its own, among those that the node has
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
def add_dense(terms: Terms, of_classes: bool, cells: Indices, raw: Ints) -> None:
    """Add rows to `raw[plane, cell]`. Classes leave its first plane alone."""
    if of_classes:
        amounts, by_class = terms.amounts[0], raw[1:]
        for k in range(len(cells)):
            by_class[terms.planes[k], cells[k]] += amounts[k]
        return
    weights, first = terms.amounts[0], terms.amounts[1]
    for k in range(len(cells)):
        raw[0, cells[k]] += weights[k]
        raw[1, cells[k]] += first[k]
    for plane in range(2, len(raw)):
        for k in range(len(cells)):
            raw[plane, cells[k]] += terms.amounts[plane, k]


@inner
def add_sparse(terms: Terms, of_classes: bool, listing: Listing, n_entries: int, raw: Ints) -> None:
    """As `add_dense`. What the nonzeros lack of the totals is in the cell of the last entry."""
    cells, places, zeros = listing.cells, listing.places, listing.cells[n_entries - 1]
    own = raw[as_int(of_classes) :]
    for plane in range(len(own)):
        own[plane, zeros] = terms.totals[plane]
    for k in range(n_entries - 1):
        for row in range(1 if of_classes else len(own)):
            plane, amount = (
                terms.planes[places[k]] if of_classes else row,
                terms.amounts[row, places[k]],
            )
            own[plane, cells[k]] += amount
            own[plane, zeros] -= amount


@inner
def accumulate(raw: Ints, criterion: Criterion, sums: Ints) -> None:
    """Move `raw` into cumulative `sums`, leaving zeros."""
    packed, shift = sums[0], criterion.count_bits * criterion.of_classes
    for plane in range(as_int(criterion.of_classes), len(raw)):
        source, out, total = raw[plane], sums[plane], 0
        keep = -as_int(plane > 1)
        for cell in range(len(source)):
            total += source[cell]
            source[cell], out[cell] = 0, total >> shift
            if criterion.of_classes:
                packed[cell] = (packed[cell] & keep) + total
