"""The gain of every cut of a feature, from its cumulative histogram."""

from typing import NamedTuple

import numpy as np

from fastboost.jit import inner
from fastboost.jit.simd import multiply_add, small_int_to_float
from fastboost.records import MISSING_BIN, FixedPoint, Ints, TreeLimits

# Scores that agree in their leading 34 bits are tied, which is far above the rounding of the sums.
TIE = 2.0**-34
_DROPPED_BITS = (1 << (52 - 34)) - 1
_OFF_ROUND = _DROPPED_BITS // 3  # moves round scores, the likeliest to tie, off the rank's steps

Sums = tuple[int, int]  # the gradient, and the hessian packed with the count


class Objective(NamedTuple):
    """A tree's limits in the units of its fixed-point sums."""

    l2: float
    max_step: float
    min_rows: int
    min_level_rows: int
    level_l2: float
    count_bits: int


@inner
def objective_in(units: FixedPoint, limits: TreeLimits) -> Objective:
    # The caps keep products finite; nothing comes near them unless it is meant to be unbounded.
    max_step = min(limits.max_step * units.gradient_scale / units.hessian_scale, 1e100)
    # At least one unit, since confident rows can round to a hessian of zero.
    l2 = min(max(limits.l2 * units.hessian_scale, 1.0), 1e100)
    level_l2 = min(limits.level_l2 * units.hessian_scale, 1e100)
    return Objective(
        l2, max_step, limits.min_rows, limits.min_level_rows, level_l2, units.count_bits
    )


@inner
def for_levels(objective: Objective) -> Objective:
    """The objective that judges a categorical split, which has many more ways to fit noise."""
    l2, max_step, min_rows, min_level_rows, level_l2, count_bits = objective
    return Objective(l2 + level_l2, max_step, min_rows, min_level_rows, level_l2, count_bits)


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
def split_score(left: Sums, total: Sums, objective: Objective) -> float:
    """The leaf scores of both children, with one division."""
    (gradient, hessian), (all_gradient, all_hessian) = (
        as_floats(left, objective),
        as_floats(total, objective),
    )
    left_curvature, right_curvature = hessian + objective.l2, all_hessian - hessian + objective.l2
    left_part = _score_times_curvature(gradient, left_curvature, objective)
    right_part = _score_times_curvature(all_gradient - gradient, right_curvature, objective)
    both = multiply_add(left_part, right_curvature, right_part * left_curvature)
    return both / (left_curvature * right_curvature)


@inner
def rank_of(score: float) -> int:
    """A positive integer that orders scores, and is equal for those that tie."""
    return (np.float64(score).view(np.int64) + _OFF_ROUND) | _DROPPED_BITS


@inner
def left_sums(gradients: Ints, packed: Ints, cut: int, missing_left: int) -> Sums:
    without = missing_left - 1  # all ones, or zero
    return (
        gradients[cut] - (gradients[MISSING_BIN] & without),
        packed[cut] - (packed[MISSING_BIN] & without),
    )


@inner
def best_cut(gradients: Ints, packed: Ints, objective: Objective) -> tuple[int, int, int]:
    """Return a feature's best (rank, cut, missing_left). Bins up to the cut go left.

    The rank is 0 if no cut leaves enough rows on both sides. The node itself must have enough
    for two leaves.
    """
    total, best = (gradients[-1], packed[-1]), 0
    spare_rows = np.uint64(row_count(total, objective) - 2 * objective.min_rows)
    for missing_left in range(2 if packed[MISSING_BIN] else 1):
        for cut in range(len(gradients)):
            left = left_sums(gradients, packed, cut, missing_left)
            # The place rides in the dropped bits, so that one vectorised maximum finds both.
            key = rank_of(split_score(left, total, objective)) ^ (2 * cut + missing_left)
            fits = np.uint64(row_count(left, objective) - objective.min_rows) <= spare_rows
            best = max(best, key if fits else 0)
    rank, place = best | _DROPPED_BITS if best else 0, ~best & _DROPPED_BITS
    if place >> 1 == MISSING_BIN:  # only missing values on the left: no threshold can say that
        return rank, len(gradients) - 1, 0
    return rank, place >> 1, place & 1
