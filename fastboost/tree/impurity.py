"""The cut that most lowers a node's impurity, from its sums in a feature's ordered cells.

Sums are integers, cumulative over cells, in channels. Channel 0 packs the weight with the row
count, and each later channel holds one class's weight or one weighted target.
Cell 0 holds the missing values.
"""

from typing import Any, NamedTuple

import numpy as np

from fastboost.arrays import Ints
from fastboost.data.binning import MISSING_BIN
from fastboost.jit import inner, shared
from fastboost.jit.simd import as_int, small_int_to_float
from fastboost.jit.simd.lanes import N_LANES, counting_from, highest, load, where
from fastboost.numeric.elementary import log
from fastboost.tree.gain import place_of, ranked

# On classes the first is Gini impurity, and on targets the second is Poisson deviance.
VARIANCE, ENTROPY, ERROR = range(3)
LEAST_GAIN = 2.0**-34  # of a node's impurity: what any split gets, so that rounding orders none
IMPURITIES = {
    "gini": VARIANCE,
    "entropy": ENTROPY,
    "log_loss": ENTROPY,
    "squared_error": VARIANCE,
    "poisson": ENTROPY,
    "friedman_mse": VARIANCE,  # the same splits
}


class Criterion(NamedTuple):
    kind: int
    of_classes: bool
    count_bits: int
    min_rows: int
    min_weight: float


class CellSums(NamedTuple):
    """One feature's range of a table of sums [channel, cell]."""

    sums: Ints
    span: slice


@inner
def best_cut(cells: CellSums, criterion: Criterion, least: float) -> tuple[int, int, int]:
    """Return (rank, cut, missing_left). An allowed split gains at least `least`, as XOR needs."""
    packed, best = cells.sums[0, cells.span], 0
    for missing_left in range(2 if packed[MISSING_BIN] else 1):
        own = _best_ranked(cells, missing_left - 1, as_int(0), criterion, least)
        best = max(best, own ^ missing_left)
    return place_of(best, len(packed))


@inner
def best_unordered(cells: CellSums, criterion: Criterion, least: float) -> tuple[int, int, int]:
    """The same for left sides in any order, the whole node last. The cut is a row count."""
    best = _best_ranked(cells, as_int(0), as_int(-1), criterion, least)
    return place_of(best, as_int(1))


@inner
def channels_needed(n_channels: int, criterion: Criterion) -> int:
    """With two classes, the second's term in the Gini gain repeats the first's."""
    return n_channels - (criterion.of_classes & (criterion.kind == VARIANCE) & (n_channels == 3))


@inner
def in_cell(cumulative: Ints, cell: int) -> int:
    return cumulative[cell] - (cumulative[cell - 1] if cell else 0)


@shared
def telling_channel(cells: CellSums, criterion: Criterion) -> int:
    """The channel whose means differ most between cells: the one to order levels by."""
    packed, best, widest = cells.sums[0, cells.span], 1, 0.0
    for channel in range(1, len(cells.sums) if len(cells.sums) > 2 + criterion.of_classes else 0):
        own, spread = cells.sums[channel, cells.span], 0.0
        share = own[-1] / max(_weight(packed[-1], criterion), 1.0)
        for cell in range(len(own)):
            weight = _weight(in_cell(packed, cell), criterion)
            spread += (in_cell(own, cell) - share * weight) ** 2 / max(weight, 1.0)
        if spread > widest * (1 + 1e-9):
            best, widest = channel, spread
    return best


@inner
def _best_ranked(
    cells: CellSums, aside: int, by_count: int, criterion: Criterion, least: float
) -> int:
    """The flags are 0 or -1. With `aside`, missing values are taken out of the left side."""
    packed, rows, best = cells.sums[0, cells.span], (1 << criterion.count_bits) - 1, 0
    whole, missing = packed[-1], packed[MISSING_BIN] & aside
    for start in range(0, len(packed), N_LANES):
        left, cut = load(packed, start) - missing, counting_from(start)
        sides = _weight(left, criterion), _weight(whole - left, criterion)
        if criterion.kind == VARIANCE:
            gain = _variance_gain(cells, start, aside, sides, criterion)
        else:
            gain = _other_gain(cells, start, aside, sides, criterion)
        allowed = (cut < len(packed)) & (gain > -np.inf)
        allowed &= min(sides[0], sides[1]) >= criterion.min_weight
        allowed &= min(left & rows, (whole - left) & rows) >= criterion.min_rows
        place = (left & rows & by_count) | (cut & ~by_count)
        best = max(best, where(allowed, ranked(max(gain, least), place << 1), 0))
    return highest(best)


@inner
def _variance_gain(
    cells: CellSums, start: int, aside: int, sides: Any, criterion: Criterion
) -> Any:
    n_needed, gain = channels_needed(len(cells.sums), criterion), 0.0
    for channel in range(1, n_needed):
        left, right = _sides(cells, channel, start, aside)
        excess = left * sides[1] - right * sides[0]
        gain += excess * excess
    copies = 1.0 + len(cells.sums) - n_needed
    return gain * copies / max(sides[0] * sides[1] * (sides[0] + sides[1]), 1.0)


@inner
def _other_gain(cells: CellSums, start: int, aside: int, sides: Any, criterion: Criterion) -> Any:
    gain = most_left = most_right = most = 0.0
    empty = 0.0 if criterion.of_classes else -np.inf  # no Poisson mean may be 0
    for channel in range(1, len(cells.sums)):
        left, right = _sides(cells, channel, start, aside)
        if criterion.kind == ERROR:
            most_left = max(most_left, left)
            most_right = max(most_right, right)
            most = max(most, left + right)
            gain = most_left + most_right - most
        elif cells.sums[channel, cells.span][-1]:
            share = (left + right) / (sides[0] + sides[1])
            left_term = _surprise(left, share * sides[0], empty)
            gain += left_term + _surprise(right, share * sides[1], empty)
    return gain


@inner
def _sides(cells: CellSums, channel: int, start: int, aside: int) -> tuple[Any, Any]:
    own = cells.sums[channel, cells.span]
    left = load(own, start) - (own[MISSING_BIN] & aside)
    return small_int_to_float(left), small_int_to_float(own[-1] - left)


@inner
def _surprise(found: Any, expected: Any, empty: float) -> Any:
    return where(found > 0.0, found * log(found / max(expected, 1e-100)), empty)


@inner
def _weight(packed: Any, criterion: Criterion) -> Any:
    return small_int_to_float(packed >> criterion.count_bits)
