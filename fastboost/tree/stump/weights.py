"""Which side of a stump each row is on, and the weights that follow from its votes.

A stump scales the weights of each (side, class) by one factor. So each class's `scale` takes
the factor of its larger side, and only the rows of its smaller side are changed one by one.
"""

from typing import NamedTuple

import numpy as np

from fastboost.arrays import WORD, Array, Bytes, Floats, Indices, Ints
from fastboost.jit import JobSlots, RecordList, inner, kernel, parallel
from fastboost.jit.simd import add_in_any_order, as_int, bytes_within, lowest_bit, prefetch
from fastboost.tree.stump.cuts import NO_CUT, TIE, ClassWeights, largest
from fastboost.tree.stump.presort import ROW_BITS, Presorted

_MAX_DRIFT = 256  # in roundings of the total weight
_MAX_SCALE = 1e50
_ROWS_PER_TASK = 8192  # fewer are done before a helper has heard of them
_ROWS_AHEAD = 1024


class Changes(NamedTuple):
    """What was added to stored weights, in fixed blocks of rows that each lie within a class."""

    first_row: Ints  # [block + 1]
    labels: Ints  # [block]
    ends: Ints  # [block]: its changes lie from its first row to here in the next two
    rows: Indices
    amounts: Floats


class Sides(NamedTuple):
    data: Presorted
    weights: ClassWeights
    changes: Changes
    goes_right: Bytes  # [row], with a word to spare
    left_levels: Bytes  # [bucket], of a categorical stump
    by_block: Floats  # [block, (left weight, right weight, right rows)], in stored weights
    side_weights: Floats  # [side, class]
    n_rows: Ints  # [side, class]
    factors: Floats  # [class]: for the stored weights of its smaller side
    drift: Floats  # [class]: a bound on the rounding that its bucket sums have gathered


@inner
def divide(
    job_slots: JobSlots, records: RecordList[Sides], feature: int, cut: int
) -> tuple[int, int, float]:
    """Weigh the two sides of a cut from the rows themselves. Return their votes and the error."""
    sides = records[0]
    data, weights, changes = sides.data, sides.weights, sides.changes
    _mark_sides(job_slots, sides, feature, cut)
    n_tasks = _n_tasks(job_slots, sides)
    _weigh(job_slots, n_tasks, n_tasks, records)

    for c in range(len(weights.scales)):
        sides.side_weights[0, c] = sides.side_weights[1, c] = sides.n_rows[1, c] = 0
    for block in range(len(changes.labels)):
        c = changes.labels[block]
        sides.side_weights[0, c] += sides.by_block[block, 0] * weights.scales[c]
        sides.side_weights[1, c] += sides.by_block[block, 1] * weights.scales[c]
        sides.n_rows[1, c] += as_int(sides.by_block[block, 2])

    right_vote = _vote(sides.side_weights[1])
    left_vote = _vote(sides.side_weights[0]) if cut != NO_CUT else right_vote
    wrong = total = 0.0
    for c in range(len(weights.scales)):
        sides.n_rows[0, c] = data.first_row[c + 1] - data.first_row[c] - sides.n_rows[1, c]
        left, right = sides.side_weights[0, c], sides.side_weights[1, c]
        wrong += left * (c != left_vote) + right * (c != right_vote)
        total += left + right
    return left_vote, right_vote, wrong / total


@kernel
def reweight(
    job_slots: JobSlots, records: RecordList[Sides], votes: tuple[int, int], boost: float
) -> bool:
    """Multiply the mistakes' weights by `boost`, normalise, and list the changes.

    Return whether the list restates every weight, so that the bucket sums must start from 0.
    """
    sides, weights, total = records[0], records[0].weights, 0.0
    for c in range(len(weights.scales)):
        left, right = 1.0 if c == votes[0] else boost, 1.0 if c == votes[1] else boost
        smaller, larger = (right, left) if _smaller_side(sides, c) else (left, right)
        sides.factors[c] = smaller / larger
        sides.drift[c] = (sides.drift[c] + weights.totals[c]) * larger
        weights.scales[c] *= larger
        weights.totals[c] = sides.side_weights[0, c] * left + sides.side_weights[1, c] * right
        total += weights.totals[c]

    drift, extreme = 0.0, False
    for c in range(len(weights.scales)):
        weights.scales[c] /= total
        weights.totals[c] /= total
        sides.drift[c] /= total
        drift += sides.drift[c]
        extreme |= not 1 / _MAX_SCALE < weights.scales[c] < _MAX_SCALE

    start_again = extreme or drift > _MAX_DRIFT
    n_tasks = _n_tasks(job_slots, sides)
    _update(job_slots, n_tasks, n_tasks, records, start_again)
    if start_again:
        for c in range(len(weights.scales)):
            weights.scales[c], sides.drift[c] = 1.0, 0.0
    return start_again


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
def restate_weights(stored: Floats, scale: float, changes: Changes, block: int) -> None:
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


@inner
def _n_tasks(job_slots: JobSlots, sides: Sides) -> int:
    return min(len(job_slots), len(sides.data.labels) // _ROWS_PER_TASK + 1)


@inner
def _mark_sides(job_slots: JobSlots, sides: Sides, feature: int, cut: int) -> None:
    data, goes_right, n_rows = sides.data, sides.goes_right, len(sides.data.labels)
    order = data.order[data.first_rank[feature] :]
    starts = data.starts[data.first_bucket[feature] :]
    n_buckets, n_left, missing_left = data.n_buckets[feature], (cut >> 1) + 1, cut & 1
    if cut == NO_CUT:
        _fill(goes_right, True)
    elif data.is_categorical[feature]:
        for row in range(n_rows):
            goes_right[row] = not sides.left_levels[data.buckets[feature, row]]
    elif len(data.buckets):
        bucket = 0
        while bucket < n_buckets and starts[bucket + 1] <= n_left:
            bucket += 1
        last_right = n_buckets - missing_left
        n_tasks = _n_tasks(job_slots, sides)
        _mark(job_slots, n_tasks, n_tasks, data.buckets[feature], bucket, last_right, goes_right)
        for rank in range(starts[bucket], n_left):
            goes_right[order[rank] & ROW_BITS] = False
    else:
        zeros_right = True
        for rank in range(n_left):
            zeros_right &= order[rank] & ROW_BITS != n_rows
        _fill(goes_right, zeros_right)
        end_right = starts[n_buckets + 1 - missing_left]
        for rank in range(starts[n_buckets + 1]):
            goes_right[order[rank] & ROW_BITS] = n_left <= rank < end_right


@inner
def _fill(flags: Bytes, value: bool) -> None:
    for k in range(len(flags)):
        flags[k] = value


@inner
def _vote(class_weights: Floats) -> int:
    """The heaviest class, or the first of those that tie."""
    enough, vote = largest(class_weights) * (1 - TIE), 0
    while class_weights[vote] < enough:
        vote += 1
    return vote


@inner
def _smaller_side(sides: Sides, label: int) -> int:
    return int(sides.n_rows[1, label] < sides.n_rows[0, label])


@parallel
def _mark(task: int, n_tasks: int, buckets: Array, first: int, last: int, out: Bytes) -> None:
    start, stop = len(buckets) * task // n_tasks, len(buckets) * (task + 1) // n_tasks
    buckets, out, low, high = buckets[start:stop], out[start:stop], np.int32(first), np.int32(last)
    for row in range(len(buckets)):
        out[row] = (low <= buckets[row]) & (buckets[row] <= high)


@parallel
def _weigh(task: int, n_tasks: int, records: RecordList[Sides]) -> None:
    sides = records[0]
    stored, first_row, n_blocks = sides.weights.stored, sides.changes.first_row, len(sides.by_block)
    for block in range(n_blocks * task // n_tasks, n_blocks * (task + 1) // n_tasks):
        span, out = slice(first_row[block], first_row[block + 1]), sides.by_block[block]
        out[0], out[1], out[2] = weigh_sides(stored[span], sides.goes_right[span])


@parallel
def _update(task: int, n_tasks: int, records: RecordList[Sides], restate: bool) -> None:
    sides = records[0]
    weights, changes, n_blocks = sides.weights, sides.changes, len(sides.by_block)
    for block in range(n_blocks * task // n_tasks, n_blocks * (task + 1) // n_tasks):
        c = changes.labels[block]
        side, factor = _smaller_side(sides, c), sides.factors[c]
        scale_side(weights.stored, sides.goes_right, side, factor, changes, block)
        if restate:
            restate_weights(weights.stored, weights.scales[c], changes, block)
