"""AdaBoost's weights, kept up to date while touching as few rows as possible.

A stump scales the weights of each (side, class) by one factor. So each class's `scale` takes
the factor of its larger side, and only the rows of its smaller side are changed one by one.
"""

import numpy as np

from fastboost.jit import inner
from fastboost.jit.simd import add_in_any_order, bytes_within, lowest_bit
from fastboost.records import WORD, Array, Bytes, Changes, Floats


@inner
def weigh_sides(stored: Floats, goes_right: Bytes) -> tuple[float, float, int]:
    """The stored weight on the left and on the right, and the rows on the right."""
    left, right, n_right = 0.0, 0.0, 0
    for row in range(len(stored)):
        left = add_in_any_order(left, 0.0 if goes_right[row] else stored[row])
        right = add_in_any_order(right, stored[row] if goes_right[row] else 0.0)
        n_right += goes_right[row]
    return left, right, n_right


@inner
def scale_side(
    stored: Floats, goes_right: Bytes, side: int, factor: float, changes: Changes, block: int
) -> None:
    """Multiply the weights of a block's rows on one side, and list what that adds to each."""
    start, stop = changes.first_row[block], changes.first_row[block + 1]
    at = np.uint64(start)
    for first in range(start, stop if factor != 1 else start, WORD):
        mask = bytes_within(goes_right, first, side, side)
        mask &= ~np.uint64(0) >> np.uint64(max(first + WORD - stop, 0))
        while mask:
            row = np.uint64(first + lowest_bit(mask))
            weight = stored[row]
            stored[row] = weight * factor
            changes.rows[at], changes.amounts[at] = row, weight * factor - weight
            at, mask = at + np.uint64(1), mask & (mask - np.uint64(1))
    changes.ends[block] = at


@inner
def restate(stored: Floats, scale: float, changes: Changes, block: int) -> None:
    """Fold a scale into a block's weights, and list them whole, for sums that start again."""
    start, stop = changes.first_row[block], changes.first_row[block + 1]
    for row in range(np.uint64(start), np.uint64(stop)):
        stored[row] *= scale
        changes.rows[row], changes.amounts[row] = row, stored[row]
    changes.ends[block] = stop


@inner
def apply_changes(changes: Changes, buckets: Array, sums: Floats) -> None:
    """Add the listed amounts to `sums[feature, class, buckets[feature, row]]`."""
    for block in range(len(changes.ends)):
        span = slice(changes.first_row[block], changes.ends[block])
        rows, amounts = changes.rows[span], changes.amounts[span]
        label = np.uint64(changes.labels[block])
        if len(sums) == 4:  # read the list once for all of them
            for k in range(len(rows)):
                row, amount = rows[k], amounts[k]
                for feature in range(4):
                    sums[feature, label, buckets[feature, row]] += amount
        else:
            for feature in range(len(sums)):
                for k in range(len(rows)):
                    sums[feature, label, buckets[feature, rows[k]]] += amounts[k]
