"""The cut that most lowers a node's impurity, from its sums in a feature's ordered cells.

Sums are integers, cumulative over cells, in planes. Plane 0 packs the weight with the row count,
and each later plane holds one class's weight or one weighted target. Cell 0 is for missing values.
"""

from typing import NamedTuple

import numpy as np

from fastboost.jit import inner, shared
from fastboost.jit.simd import small_int_to_float
from fastboost.kernels.elementary import log
from fastboost.kernels.splits import place_of, ranked
from fastboost.records import MISSING_BIN, Floats, Ints

# On classes the first is Gini impurity, and on targets the second is Poisson deviance.
VARIANCE, ENTROPY, ERROR = range(3)
LEAST_GAIN = 2.0**-34  # of a node's impurity: what any split gets, so that rounding orders none


class Criterion(NamedTuple):
    kind: int
    of_classes: bool
    count_bits: int
    min_rows: int
    min_weight: float


class Cells(NamedTuple):
    """One feature's range of a table of sums [plane, cell]."""

    sums: Ints
    span: slice


@inner
def best_cut(
    cells: Cells, criterion: Criterion, least: float, work: Floats
) -> tuple[int, int, int]:
    """Return (rank, cut, missing_left). An allowed split gains at least `least`, as XOR needs."""
    packed, best = cells.sums[0, cells.span], 0
    # With two classes, the second's term repeats the first's.
    twins = criterion.of_classes and criterion.kind == VARIANCE and len(cells.sums) == 3
    for missing_left in range(2 if packed[MISSING_BIN] else 1):
        aside = missing_left - 1  # all ones if the missing values are to be taken out of a sum
        if criterion.kind == VARIANCE and (twins or len(cells.sums) == 2):
            found = _best_of_one_plane(cells, aside, 1.0 + twins, criterion, least)
        else:
            found = _best_of_planes(cells, aside, criterion, least, work)
        best = max(best, found ^ missing_left)
    return place_of(best, len(packed))


@inner
def _best_of_one_plane(
    cells: Cells, aside: int, copies: float, criterion: Criterion, least: float
) -> int:
    packed, own, best = cells.sums[0, cells.span], cells.sums[1, cells.span], 0
    total = _weight(packed[-1], criterion)
    share, factor = small_int_to_float(own[-1]) / total, copies * total
    for cut in range(len(packed)):
        left = packed[cut] - (packed[MISSING_BIN] & aside)
        weight = _weight(left, criterion)
        excess = small_int_to_float(own[cut] - (own[MISSING_BIN] & aside)) - share * weight
        gain = excess * excess * factor / max(weight * (total - weight), 1.0)
        best = max(best, _judged(max(gain, least), cut, left, packed[-1], criterion))
    return best


@shared
def _best_of_planes(
    cells: Cells, aside: int, criterion: Criterion, least: float, work: Floats
) -> int:
    packed, best, heaviest = cells.sums[0, cells.span], 0, 0.0
    total, weights, gains, others = _weight(packed[-1], criterion), work[0], work[1], work[2]
    for cut in range(len(packed)):
        weights[cut] = _weight(packed[cut] - (packed[MISSING_BIN] & aside), criterion)
        gains[cut] = others[cut] = 0.0
    for plane in range(1, len(cells.sums)):
        own = cells.sums[plane, cells.span]
        whole, missing = small_int_to_float(own[-1]), own[MISSING_BIN] & aside
        share, heaviest = whole / total, max(heaviest, whole)
        if criterion.kind == VARIANCE:
            for cut in range(len(own)):
                excess = small_int_to_float(own[cut] - missing) - share * weights[cut]
                gains[cut] += excess * excess
        elif criterion.kind == ERROR:
            for cut in range(len(own)):
                left = small_int_to_float(own[cut] - missing)
                gains[cut], others[cut] = max(gains[cut], left), max(others[cut], whole - left)
        elif whole > 0:
            empty = 0.0 if criterion.of_classes else -np.inf  # no Poisson mean may be 0
            for cut in range(len(own)):
                left = small_int_to_float(own[cut] - missing)
                gains[cut] += _surprise(left, share * weights[cut], empty)
                gains[cut] += _surprise(whole - left, share * (total - weights[cut]), empty)
    for cut in range(len(packed)):
        gain = gains[cut] + (others[cut] - heaviest if criterion.kind == ERROR else 0.0)
        if criterion.kind == VARIANCE:
            gain *= total / max(weights[cut] * (total - weights[cut]), 1.0)
        gain = max(gain, least) if gain > -np.inf else 0.0
        left = packed[cut] - (packed[MISSING_BIN] & aside)
        best = max(best, _judged(gain, cut, left, packed[-1], criterion))
    return best


@inner
def _surprise(found: float, expected: float, empty: float) -> float:
    return found * log(found / max(expected, 1e-100)) if found > 0 else empty


@inner
def _weight(packed: int, criterion: Criterion) -> float:
    return small_int_to_float(packed >> criterion.count_bits)


@inner
def _judged(gain: float, cut: int, left: int, whole: int, criterion: Criterion) -> int:
    rows = (1 << criterion.count_bits) - 1
    allowed = min(left & rows, (whole - left) & rows) >= criterion.min_rows
    allowed &= _weight(min(left, whole - left), criterion) >= criterion.min_weight
    return ranked(gain if allowed else 0.0, 2 * cut)


@inner
def in_cell(cumulative: Ints, cell: int) -> int:
    return cumulative[cell] - (cumulative[cell - 1] if cell else 0)


@shared
def telling_plane(cells: Cells, criterion: Criterion) -> int:
    """The plane whose means differ most between cells: the one to order levels by."""
    packed, best, widest = cells.sums[0, cells.span], 1, 0.0
    for plane in range(1, len(cells.sums) if len(cells.sums) > 2 + criterion.of_classes else 0):
        own, spread = cells.sums[plane, cells.span], 0.0
        share = own[-1] / max(_weight(packed[-1], criterion), 1.0)
        for cell in range(len(own)):
            weight = _weight(in_cell(packed, cell), criterion)
            spread += (in_cell(own, cell) - share * weight) ** 2 / max(weight, 1.0)
        if spread > widest * (1 + 1e-9):
            best, widest = plane, spread
    return best
