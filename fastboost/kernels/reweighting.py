"""AdaBoost's weights, kept up to date while touching as few rows as possible.

A stump scales the weights of each (side, class) by one factor. So each class's `scale` takes
the factor of its larger side, and only the rows of its smaller side are changed one by one.
"""

import numpy as np

from fastboost.jit import inner
from fastboost.jit.simd import add_in_any_order, bytes_within, lowest_bit, prefetch
from fastboost.records import (
    ROW_BITS,
    WORD,
    Array,
    Bytes,
    Changes,
    ClassWeights,
    Floats,
    Ints,
    Presorted,
)

_ROWS_AHEAD = 1024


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
def apply_changes(
    changes: Changes, buckets: Array, first_sum: Ints, widths: Ints, sums: Floats
) -> None:
    """Add the listed amounts to the bucket sums of up to four dense features.

    Feature k's sums start at `first_sum[k]`, with `widths[k]` buckets for each class.
    """
    for block in range(len(changes.ends)):
        span = slice(changes.first_row[block], changes.ends[block])
        rows, amounts, label = changes.rows[span], changes.amounts[span], changes.labels[block]
        if len(buckets) == 4:  # read the list once for all of them
            own = (
                sums[first_sum[0] + label * widths[0] :],
                sums[first_sum[1] + label * widths[1] :],
                sums[first_sum[2] + label * widths[2] :],
                sums[first_sum[3] + label * widths[3] :],
            )
            for k in range(len(rows)):
                row, amount = rows[k], amounts[k]
                # One of the four in turn: enough to keep a large table's lines coming.
                prefetch(buckets, (k & 3) * buckets.shape[1] + row + _ROWS_AHEAD)
                for feature in range(4):
                    own[feature][buckets[feature, row]] += amount
        else:
            for feature in range(len(buckets)):
                alone = sums[first_sum[feature] + label * widths[feature] :]
                for k in range(len(rows)):
                    alone[buckets[feature, rows[k]]] += amounts[k]


@inner
def recount_sparse(data: Presorted, feature: int, weights: ClassWeights, sums: Floats) -> None:
    """Sum a sparse feature's buckets from its entries; its zeros hold the rest of the weight."""
    order = data.order[data.first_rank[feature] :]
    starts = data.starts[data.first_bucket[feature] :]
    n_classes, zeros = len(sums), -1
    for bucket in range(sums.shape[1]):
        for c in range(n_classes):
            sums[c, bucket] = 0.0
        for rank in range(np.uint64(starts[bucket]), np.uint64(starts[bucket + 1])):
            row = order[rank] & ROW_BITS
            if row == len(data.labels):
                zeros = bucket
            else:
                sums[data.labels[row], bucket] += weights.stored[row]
    if zeros >= 0:
        for c in range(n_classes):
            rest = weights.totals[c] / weights.scales[c]
            for bucket in range(sums.shape[1]):
                rest -= sums[c, bucket]
            sums[c, zeros] = max(rest, 0.0)
