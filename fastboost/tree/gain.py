"""The gain of every cut of a feature, from its cumulative histogram.

Bounds on steps, L1 and constraints only lower a split's score. Without them, sides with the
gradients g and G - g, and the curvatures a and S - a, score

    G^2 / S + (g - a G / S)^2 S / (a (S - a)),

which can be held against a target with no division.
"""

from typing import Any, NamedTuple

import numpy as np

from fastboost.arrays import Ints
from fastboost.data.binning import MISSING_BIN
from fastboost.jit import inner
from fastboost.jit.simd import float_bits, float_of_bits, multiply_add, small_int_to_float
from fastboost.tree.params import FixedPoint, TreeLimits

# Gains that agree in their leading 26 bits are tied, which is far above the rounding of the sums.
TIE = 2.0**-26
_DROPPED_BITS = (1 << (52 - 26)) - 1
_OFF_ROUND = _DROPPED_BITS // 3  # moves round gains, the likeliest to tie, off the rank's steps
NO_RANK = _DROPPED_BITS  # that of a gain of 0
LEAST_GAIN = 2.0**-34  # times the node's own score; anything less may be rounding
UNBOUNDED = 1e100  # keeps products finite
Sums = tuple[int, int]  # the gradient, and the hessian packed with the count
_MARGIN = 2.0**-24  # of the scores: more than a tie, and far more than their rounding


class GainParams(NamedTuple):
    """A tree's limits in the units of its fixed-point sums."""

    l1: float | None
    l2: float
    level_l2: float
    min_gain: float
    min_hessian: float
    min_rows: int
    min_level_rows: int
    count_bits: int
    random_cuts: bool


class Parent(NamedTuple):
    """A node's sums, and the bounds on its step and on those of all nodes below it."""

    sums: Sums
    low: float
    high: float
    score: float  # as a leaf


@inner
def gain_params(units: FixedPoint, limits: TreeLimits) -> GainParams:
    # l2 is at least one unit, since confident rows can round to a hessian of zero.
    l2 = min(max(limits.l2 * units.hessian_scale, 1.0), UNBOUNDED)
    return GainParams(
        _scaled(limits.l1, units.gradient_scale),
        l2,
        min(l2 + limits.level_l2 * units.hessian_scale, UNBOUNDED),
        limits.min_gain * units.gradient_scale / units.hessian_scale * units.gradient_scale,
        limits.min_hessian * units.hessian_scale,
        limits.min_rows,
        limits.min_level_rows,
        units.count_bits,
        limits.random_cuts,
    )


@inner
def parent_of(node: Any, params: GainParams) -> Parent:
    sums = node.gradient, node.packed
    return Parent(sums, node.low, node.high, step_and_score(sums, node, params)[1])


@inner
def row_count(sums: Sums, params: GainParams) -> int:
    return sums[1] & ((1 << params.count_bits) - 1)


@inner
def as_floats(sums: Sums, params: GainParams) -> tuple[float, float]:
    return small_int_to_float(sums[0]), small_int_to_float(sums[1] >> params.count_bits)


@inner
def step_and_score(sums: Sums, bounds: Any, params: GainParams) -> tuple[float, float]:
    gradient, hessian = as_floats(sums, params)
    reach, score = _reach(gradient, hessian + params.l2, bounds, params.l1)
    step = reach / (hessian + params.l2)  # rounding can take it just past a bound
    return max(bounds.low, min(step, bounds.high)), score / (hessian + params.l2)


@inner
def can_split(sums: Sums, params: GainParams) -> bool:
    enough_hessian = as_floats(sums, params)[1] >= 2 * params.min_hessian
    return enough_hessian and row_count(sums, params) >= 2 * params.min_rows


@inner
def split_gain(
    left: Sums, parent: Parent, l2: float, direction: int | None, params: GainParams
) -> float:
    """What two children add to the score of a node that `can_split`.

    It is 0 if one is too small, or if their steps go against `direction`.
    """
    left_gradient, left_hessian = as_floats(left, params)
    gradient, hessian = as_floats(parent.sums, params)
    right_gradient, right_hessian = gradient - left_gradient, hessian - left_hessian
    left_under, right_under = left_hessian + l2, right_hessian + l2
    left_step, left_score = _reach(left_gradient, left_under, parent, params.l1)
    right_step, right_score = _reach(right_gradient, right_under, parent, params.l1)
    both = (left_score * right_under + right_score * left_under) / (left_under * right_under)

    spare_rows = np.uint64(row_count(parent.sums, params) - 2 * params.min_rows)
    allowed = np.uint64(row_count(left, params) - params.min_rows) <= spare_rows
    allowed &= min(left_hessian, right_hessian) >= params.min_hessian
    if direction is not None:
        allowed &= direction * (right_step * left_under - left_step * right_under) >= 0
    return both - parent.score if allowed else 0.0


@inner
def rank_of(gain: float) -> int:
    """An integer that orders positive gains, and is equal for those that tie."""
    return (float_bits(gain) + _OFF_ROUND) | _DROPPED_BITS


@inner
def left_sums(gradients: Ints, packed: Ints, cut: int, missing_left: int) -> Sums:
    without = missing_left - 1  # all ones, or zero
    gradient = gradients[cut] - (gradients[MISSING_BIN] & without)
    return gradient, packed[cut] - (packed[MISSING_BIN] & without)


@inner
def ranked_cut(
    gradients: Ints,
    packed: Ints,
    place: tuple[int, int],
    parent: Parent,
    direction: int | None,
    params: GainParams,
) -> int:
    """`place` is (cut, missing_left). The largest result is the best, and `place_of` reads it."""
    cut, missing_left = place
    left = left_sums(gradients, packed, cut, missing_left)
    gain = split_gain(left, parent, params.l2, _direction_at(cut, direction), params)
    return ranked(gain, 2 * cut + missing_left)


@inner
def best_cut(
    gradients: Ints, packed: Ints, parent: Parent, direction: int | None, params: GainParams
) -> tuple[int, int, int]:
    """Return a feature's best (rank, cut, missing_left). Bins up to the cut go left."""
    # The last cut only mirrors the first, so it is skipped unless it fills a vector.
    best, n_cuts = 0, len(gradients) - (len(gradients) % 8 != 0)
    for missing_left in range(2 if packed[MISSING_BIN] else 1):
        for cut in range(n_cuts):
            place = cut, missing_left
            best = max(best, ranked_cut(gradients, packed, place, parent, direction, params))
    return place_of(best, len(gradients))


@inner
def random_cut(
    gradients: Ints,
    packed: Ints,
    parent: Parent,
    direction: int | None,
    params: GainParams,
    seed: int,
) -> tuple[int, int, int]:
    """As `best_cut`, for one drawn evenly from those with present values on both sides."""
    n_missing, best = row_count((0, packed[MISSING_BIN]), params), 0
    first = _first_with(packed, n_missing + 1, params)
    end = _first_with(packed, row_count(parent.sums, params), params)
    drawn = first + ((seed >> 32) * max(end - first, 0) >> 31)
    for choice in range(3 if n_missing else 1):  # the last parts the missing values off
        place = drawn if choice < 2 else MISSING_BIN, min(choice, 1)
        best = max(best, ranked_cut(gradients, packed, place, parent, direction, params))
    return place_of(best, len(gradients))


@inner
def ranked(gain: float, place: int) -> int:
    """The place rides in the dropped bits, so that one vectorised maximum finds both."""
    return rank_of(gain) ^ place


@inner
def place_of(best: int, n_bins: int) -> tuple[int, int, int]:
    """The (rank, cut, missing_left) in the result of `ranked(gain, 2 * cut + missing_left)`."""
    rank, place = best | _DROPPED_BITS, ~best & _DROPPED_BITS
    if place >> 1 == MISSING_BIN:  # only missing values on the left: no threshold can say that
        return rank, n_bins - 1, 0
    return rank, place >> 1, place & 1


@inner
def could_outrank(
    gradients: Ints, packed: Ints, parent: Parent, params: GainParams, rank: int
) -> bool:
    """False only if no cut of this numeric feature gains as much as `rank` stands for."""
    gradient, hessian = as_floats(parent.sums, params)
    curvature = hessian + 2 * params.l2
    mean, gain = gradient / curvature, float_of_bits(rank)
    target = parent.score + gain - _MARGIN * (abs(parent.score) + gain)
    wanted = (target - mean * gradient) / curvature
    if rank == NO_RANK or not wanted > 0:
        return True
    passes = 0
    for missing_left in range(2 if packed[MISSING_BIN] else 1):
        for cut in range(len(gradients)):
            left, left_hessian = as_floats(left_sums(gradients, packed, cut, missing_left), params)
            excess = multiply_add(-mean, left_hessian + params.l2, left)
            spread = (left_hessian + params.l2) * (hessian - left_hessian + params.l2)
            passes += excess * excess > wanted * spread
    return passes > 0


@inner
def _scaled(value: float | None, scale: float) -> float | None:
    if value is None:
        return None
    return min(value * scale, UNBOUNDED)


@inner
def _reach(gradient: float, curvature: float, bounds: Any, l1: float | None) -> tuple[float, float]:
    """A leaf's step and its score, twice the loss that it removes; both times the curvature.

    With no L1 and no bound in the way they are -G and G^2.
    """
    pull = -gradient
    if l1 is not None:
        pull -= max(-l1, min(pull, l1))
    reach = max(bounds.low * curvature, min(pull, bounds.high * curvature))
    score = reach * multiply_add(-2.0, gradient, -reach)
    if l1 is not None:
        score -= 2 * l1 * abs(reach)
    return reach, score


@inner
def _direction_at(cut: int, direction: int | None) -> int | None:
    if direction is None:
        return None
    return 0 if cut == MISSING_BIN else direction  # missing values have no place in an order


@inner
def _first_with(packed: Ints, n_rows: int, params: GainParams) -> int:
    """The first bin up to which there are this many rows, or else the last."""
    first, size = 0, len(packed)
    while size > 1:
        half = size >> 1
        first += half * (row_count((0, packed[np.uint64(first + half - 1)]), params) < n_rows)
        size -= half
    return first
