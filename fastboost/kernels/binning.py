"""From values to bins, and from bins to the columns of a panel."""

import numpy as np

from fastboost.jit import inner, kernel
from fastboost.records import MISSING_BIN, Array, Bytes, Floats, Ints

_TILE = 256  # rows that stay in cache while each of their features is read


@kernel
def widen_range(block: Array, lowest: Array, highest: Array) -> None:
    """Update each feature's extremes, NaN aside."""
    for row in range(len(block)):
        for feature in range(block.shape[1]):
            value = block[row, feature]
            lowest[feature] = value if value < lowest[feature] else lowest[feature]
            highest[feature] = value if value > highest[feature] else highest[feature]


@kernel
def choose_bins(values: Array, weights: Floats, max_bins: int, ends: Ints) -> int:
    """Group sorted values into bins of equal weight, and return how many cuts that takes.

    Equal values are merged in place. Cut k then falls between `values[ends[k]]` and the next.
    """
    n_distinct, weight = 0, 0.0
    for k in range(len(values)):
        value = values[k]
        is_last = k + 1 == len(values) or values[k + 1] != value
        weight += weights[k]
        values[np.uint64(n_distinct)], weights[np.uint64(n_distinct)] = value, weight
        weight = 0.0 if is_last else weight
        n_distinct += is_last
    if n_distinct <= max_bins:
        for k in range(n_distinct - 1):
            ends[k] = k
        return max(n_distinct - 1, 0)

    bin_weight = _bin_weight(weights[:n_distinct], max_bins)
    n_cuts, below, boundary = 0, 0.0, 0.0
    for k in range(n_distinct):
        weight = min(weights[k], 2 * bin_weight)
        middle, below = below + weight / 2, below + weight
        if middle >= boundary and n_cuts < max_bins - 1:
            ends[n_cuts] = k - 1
            n_cuts += k > 0
            # The nudges keep rounding from deciding a value that sits on a boundary.
            boundary = (np.floor(middle / bin_weight + 2e-9) + 1 - 1e-9) * bin_weight
    return n_cuts


@inner
def _bin_weight(weights: Floats, max_bins: int) -> float:
    """A bin's share of the weight, when no value counts for more than two bins.

    A very common value, such as 0, thus gets a bin to itself and leaves the rest to the others.
    """
    bin_weight = np.inf
    while True:
        light, n_heavy, heaviest_light = 0.0, 0, 0.0
        for weight in weights:
            if weight > 2 * bin_weight:
                n_heavy += 1
            else:
                light, heaviest_light = light + weight, max(heaviest_light, weight)
        if light == 0 or 2 * n_heavy >= max_bins:
            return bin_weight
        bin_weight = min(bin_weight, light / (max_bins - 2 * n_heavy))
        if heaviest_light <= 2 * bin_weight:
            return bin_weight


@kernel
def bin_block(block: Array, edges: Array, first_bin: Ints, first_row: int, bins: Bytes) -> None:
    """Write a block's bins from `first_row` on. Each feature's edges are padded with +inf."""
    for start in range(0, len(block), _TILE):
        tile = block[start : start + _TILE]
        for feature in range(block.shape[1]):
            cuts, out = edges[feature], bins[feature, first_row + start :]
            n_cuts = first_bin[feature + 1] - first_bin[feature] - 2
            for row in range(len(tile)):
                value, below = tile[row, feature], np.uint64(0)
                # A binary search with no branch that depends on the value.
                if n_cuts >= 16:
                    for step in (128, 64, 32, 16):
                        below += _step_past(cuts, below, step, value)
                if n_cuts >= 2:
                    for step in (8, 4, 2):
                        below += _step_past(cuts, below, step, value)
                below += _step_past(cuts, below, 1, value)
                out[row] = np.int64(below) + 1 if value == value else MISSING_BIN


@inner
def _step_past(cuts: Array, below: np.uint64, step: int, value: float) -> np.uint64:
    return np.uint64(step) * np.uint64(cuts[below + np.uint64(step - 1)] < value)


@kernel
def extend_bundle(codes: Bytes, bins: Bytes, max_codes: int, seen: Array, out: Bytes) -> int:
    """Number each distinct pair (code, bin), and return the count, or 0 if it exceeds the limit.

    `seen[code, bin]` comes filled with -1 and is left holding each pair's number.
    """
    n_codes = 0
    for row in range(len(codes)):
        number = seen[codes[row], bins[row]]
        if number < 0:
            if n_codes == max_codes:
                return 0
            number = seen[codes[row], bins[row]] = n_codes
            n_codes += 1
        out[row] = number
    return n_codes


@kernel
def transpose_into(by_column: Bytes, by_row: Bytes) -> None:
    """Write [column, row] to the start of a flat array, row by row."""
    width, n_rows = by_column.shape
    for start in range(0, n_rows, _TILE):
        for column in range(width):
            values, out = by_column[column, start : start + _TILE], by_row[start * width + column :]
            for row in range(len(values)):
                out[np.uint64(row * width)] = values[row]
