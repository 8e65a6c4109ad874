"""Which side of a stump each row is on, and the weights that follow from its votes."""

from typing import NamedTuple

import numpy as np

from fastboost.jit import Board, Pinned, inner, kernel, parallel
from fastboost.jit.simd import as_int
from fastboost.kernels import reweighting
from fastboost.kernels.stumps import NO_CUT, TIE, largest
from fastboost.records import ROW_BITS, Array, Bytes, Changes, ClassWeights, Floats, Ints, Presorted

_MAX_DRIFT = 256  # in roundings of the total weight
_MAX_SCALE = 1e50
_ROWS_PER_TASK = 8192  # fewer are done before a helper has heard of them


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
def divide(board: Board, pinned: Pinned[Sides], feature: int, cut: int) -> tuple[int, int, float]:
    """Weigh the two sides of a cut from the rows themselves. Return their votes and the error."""
    sides = pinned[0]
    data, weights, changes = sides.data, sides.weights, sides.changes
    _mark_sides(board, sides, feature, cut)
    n_tasks = _n_tasks(board, sides)
    _weigh(board, n_tasks, n_tasks, pinned)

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
        wrong += sides.side_weights[0, c] * (c != left_vote) + sides.side_weights[1, c] * (
            c != right_vote
        )
        total += sides.side_weights[0, c] + sides.side_weights[1, c]
    return left_vote, right_vote, wrong / total


@kernel
def reweight(board: Board, pinned: Pinned[Sides], votes: tuple[int, int], boost: float) -> bool:
    """Multiply the mistakes' weights by `boost`, normalise, and list the changes.

    Return whether the list restates every weight, so that the bucket sums must start from 0.
    """
    sides, weights, total = pinned[0], pinned[0].weights, 0.0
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
    n_tasks = _n_tasks(board, sides)
    _update(board, n_tasks, n_tasks, pinned, start_again)
    if start_again:
        for c in range(len(weights.scales)):
            weights.scales[c], sides.drift[c] = 1.0, 0.0
    return start_again


@inner
def _n_tasks(board: Board, sides: Sides) -> int:
    return min(len(board), len(sides.data.labels) // _ROWS_PER_TASK + 1)


@inner
def _mark_sides(board: Board, sides: Sides, feature: int, cut: int) -> None:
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
        n_tasks = _n_tasks(board, sides)
        _mark(board, n_tasks, n_tasks, data.buckets[feature], bucket, last_right, goes_right)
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
def _weigh(task: int, n_tasks: int, pinned: Pinned[Sides]) -> None:
    sides = pinned[0]
    stored, first_row, n_blocks = sides.weights.stored, sides.changes.first_row, len(sides.by_block)
    for block in range(n_blocks * task // n_tasks, n_blocks * (task + 1) // n_tasks):
        span, out = slice(first_row[block], first_row[block + 1]), sides.by_block[block]
        out[0], out[1], out[2] = reweighting.weigh_sides(stored[span], sides.goes_right[span])


@parallel
def _update(task: int, n_tasks: int, pinned: Pinned[Sides], restate: bool) -> None:
    sides = pinned[0]
    weights, changes, n_blocks = sides.weights, sides.changes, len(sides.by_block)
    for block in range(n_blocks * task // n_tasks, n_blocks * (task + 1) // n_tasks):
        c = changes.labels[block]
        side, factor = _smaller_side(sides, c), sides.factors[c]
        reweighting.scale_side(weights.stored, sides.goes_right, side, factor, changes, block)
        if restate:
            reweighting.restate(weights.stored, weights.scales[c], changes, block)
