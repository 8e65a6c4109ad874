"""The gain of every cut of a feature, from its cumulative histogram."""

from typing import NamedTuple

import numpy as np

from fastboost.jit import inner
from fastboost.jit.simd import small_int_to_float
from fastboost.records import MISSING_BIN, FixedPoint, Floats, Ints, TreeLimits

# Scores closer than this, relatively, are tied. It is far above the rounding of the sums.
TIE = 2.0**-36
MAX_CUTS = 2 * 256  # each bin, with missing values on either side


class Objective(NamedTuple):
    """A tree's limits in the units of its fixed-point sums."""

    l2: float
    max_step: float
    min_rows: int
    count_bits: int


@inner
def objective_in(units: FixedPoint, limits: TreeLimits) -> Objective:
    # The caps keep products finite; nothing comes near them unless it is meant to be unbounded.
    max_step = min(limits.max_step * units.gradient_scale / units.hessian_scale, 1e100)
    l2 = min(limits.l2 * units.hessian_scale, 1e100)
    return Objective(l2, max_step, limits.min_rows, units.count_bits)


@inner
def row_count(packed: int, objective: Objective) -> int:
    return packed & ((1 << objective.count_bits) - 1)


@inner
def _curvature(packed: int, objective: Objective) -> float:
    # Confident rows can round to a hessian of zero.
    return max(small_int_to_float(packed >> objective.count_bits) + objective.l2, 0.5)


@inner
def newton_step(gradient: int, packed: int, objective: Objective) -> float:
    step = -gradient / _curvature(packed, objective)
    return max(-objective.max_step, min(step, objective.max_step))


@inner
def leaf_score(gradient: int, packed: int, objective: Objective) -> tuple[float, float]:
    """Twice the loss that a leaf's bounded Newton step removes, as (numerator, denominator).

    It is G^2 / H unless the bound holds the step back.
    """
    size, curvature = abs(small_int_to_float(gradient)), _curvature(packed, objective)
    reach = min(size, objective.max_step * curvature)
    return reach * (2 * size - reach), curvature


@inner
def score_cuts(gradients: Ints, packed: Ints, objective: Objective, scores: Floats) -> float:
    """Score the two children of every cut of a feature, and return the best score.

    `scores[b]` is for the cut after bin b with missing values on the right. If the node has
    missing values, `scores[n_bins + b]` has them on the left. A cut that is not allowed gets 0.
    """
    n_bins, best = len(gradients), 0
    total_gradient, total_packed = gradients[n_bins - 1], packed[n_bins - 1]
    for missing_left in range(2 if packed[MISSING_BIN] else 1):
        gradient_out = 0 if missing_left else gradients[MISSING_BIN]
        packed_out = 0 if missing_left else packed[MISSING_BIN]
        out = scores[missing_left * n_bins :]
        for b in range(n_bins):
            left_gradient, left_packed = gradients[b] - gradient_out, packed[b] - packed_out
            right_packed = total_packed - left_packed
            left, left_under = leaf_score(left_gradient, left_packed, objective)
            right, right_under = leaf_score(total_gradient - left_gradient, right_packed, objective)
            score = (left * right_under + right * left_under) / (left_under * right_under)
            n_rows = min(row_count(left_packed, objective), row_count(right_packed, objective))
            score = score if n_rows >= objective.min_rows else 0.0
            out[b] = score
            # Non-negative floats order as their bits do, and an integer maximum vectorises.
            best = max(best, np.float64(score).view(np.int64))
    return np.int64(best).view(np.float64)


@inner
def first_cut(packed: Ints, scores: Floats, enough: float) -> tuple[int, bool]:
    """The lowest cut that scores `enough`, and whether its missing values go left."""
    n_bins = len(packed)
    for b in range(MISSING_BIN + 1, n_bins):
        if scores[b] >= enough:
            return b, False
        if packed[MISSING_BIN] and scores[n_bins + b] >= enough:
            return b, True
    return n_bins - 1, False  # missing against present, which the cut after bin 0 mirrors
