"""The gain of every cut of a feature, from its cumulative histogram."""

from typing import NamedTuple

import numpy as np

from fastboost.jit import inner
from fastboost.jit.simd import float_bits, multiply_add, small_int_to_float
from fastboost.records import MISSING_BIN, FixedPoint, Ints, TreeLimits

# Gains that agree in their leading 26 bits are tied, which is far above the rounding of the sums.
TIE = 2.0**-26
_DROPPED_BITS = (1 << (52 - 26)) - 1
_OFF_ROUND = _DROPPED_BITS // 3  # moves round gains, the likeliest to tie, off the rank's steps
NO_RANK = _DROPPED_BITS  # that of a gain of 0
LEAST_GAIN = 2.0**-34  # times the node's own score; anything less may be rounding

Sums = tuple[int, int]  # the gradient, and the hessian packed with the count


class Objective(NamedTuple):
    """A tree's limits in the units of its fixed-point sums."""

    l2: float
    level_l2: float
    max_step: float
    min_hessian: float
    min_rows: int
    min_level_rows: int
    count_bits: int


@inner
def objective_in(units: FixedPoint, limits: TreeLimits) -> Objective:
    # The caps keep products finite; nothing comes near them unless it is meant to be unbounded.
    # l2 is at least one unit, since confident rows can round to a hessian of zero.
    l2 = min(max(limits.l2 * units.hessian_scale, 1.0), 1e100)
    return Objective(
        l2,
        min(l2 + limits.level_l2 * units.hessian_scale, 1e100),
        min(limits.max_step * units.gradient_scale / units.hessian_scale, 1e100),
        limits.min_hessian * units.hessian_scale,
        limits.min_rows,
        limits.min_level_rows,
        units.count_bits,
    )


@inner
def row_count(sums: Sums, objective: Objective) -> int:
    return sums[1] & ((1 << objective.count_bits) - 1)


@inner
def as_floats(sums: Sums, objective: Objective) -> tuple[float, float]:
    return small_int_to_float(sums[0]), small_int_to_float(sums[1] >> objective.count_bits)


@inner
def newton_step(sums: Sums, objective: Objective) -> float:
    gradient, hessian = as_floats(sums, objective)
    return max(-objective.max_step, min(-gradient / (hessian + objective.l2), objective.max_step))


@inner
def _score_times_curvature(gradient: float, curvature: float, objective: Objective) -> float:
    """G^2, unless the bound holds the step back."""
    reach = min(abs(gradient), objective.max_step * curvature)
    return reach * multiply_add(2.0, abs(gradient), -reach)


@inner
def leaf_score(sums: Sums, objective: Objective) -> float:
    """Twice the loss that a leaf's bounded Newton step removes."""
    gradient, hessian = as_floats(sums, objective)
    curvature = hessian + objective.l2
    return _score_times_curvature(gradient, curvature, objective) / curvature


@inner
def can_split(sums: Sums, objective: Objective) -> bool:
    enough_hessian = as_floats(sums, objective)[1] >= 2 * objective.min_hessian
    return enough_hessian and row_count(sums, objective) >= 2 * objective.min_rows


@inner
def split_gain(left: Sums, total: Sums, l2: float, objective: Objective) -> float:
    """What two children add to the score of a node that `can_split`; 0 if one is too small."""
    left_gradient, left_hessian = as_floats(left, objective)
    gradient, hessian = as_floats(total, objective)
    right_gradient, right_hessian = gradient - left_gradient, hessian - left_hessian
    left_part = _score_times_curvature(left_gradient, left_hessian + l2, objective)
    right_part = _score_times_curvature(right_gradient, right_hessian + l2, objective)
    both = left_part * (right_hessian + l2) + right_part * (left_hessian + l2)
    gain = both / ((left_hessian + l2) * (right_hessian + l2)) - leaf_score(total, objective)

    spare_rows = np.uint64(row_count(total, objective) - 2 * objective.min_rows)
    enough_rows = np.uint64(row_count(left, objective) - objective.min_rows) <= spare_rows
    return (
        gain if enough_rows & (min(left_hessian, right_hessian) >= objective.min_hessian) else 0.0
    )


@inner
def rank_of(gain: float) -> int:
    """An integer that orders positive gains, and is equal for those that tie."""
    return (float_bits(gain) + _OFF_ROUND) | _DROPPED_BITS


@inner
def left_sums(gradients: Ints, packed: Ints, cut: int, missing_left: int) -> Sums:
    without = missing_left - 1  # all ones, or zero
    return (
        gradients[cut] - (gradients[MISSING_BIN] & without),
        packed[cut] - (packed[MISSING_BIN] & without),
    )


@inner
def best_cut(gradients: Ints, packed: Ints, objective: Objective) -> tuple[int, int, int]:
    """Return a feature's best (rank, cut, missing_left). Bins up to the cut go left."""
    total, best = (gradients[-1], packed[-1]), 0
    for missing_left in range(2 if packed[MISSING_BIN] else 1):
        for cut in range(len(gradients)):
            left = left_sums(gradients, packed, cut, missing_left)
            gain = split_gain(left, total, objective.l2, objective)
            # The place rides in the dropped bits, so that one vectorised maximum finds both.
            best = max(best, rank_of(gain) ^ (2 * cut + missing_left))
    rank, place = best | _DROPPED_BITS, ~best & _DROPPED_BITS
    if place >> 1 == MISSING_BIN:  # only missing values on the left: no threshold can say that
        return rank, len(gradients) - 1, 0
    return rank, place >> 1, place & 1
