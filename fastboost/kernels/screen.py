"""Rule a feature out for a third of the arithmetic that finding its best cut takes.

Bounds on steps, L1 and constraints only lower a split's score. Without them, sides with the
gradients g and G - g, and the curvatures a and S - a, score

    G^2 / S + (g - a G / S)^2 S / (a (S - a)),

which can be held against a target with no division.
"""

from fastboost.jit import inner
from fastboost.jit.simd import float_of_bits, multiply_add
from fastboost.kernels.splits import NO_RANK, Objective, Parent, as_floats, left_sums
from fastboost.records import MISSING_BIN, Ints

_MARGIN = 2.0**-24  # of the scores: more than a tie, and far more than their rounding


@inner
def could_outrank(
    gradients: Ints, packed: Ints, parent: Parent, objective: Objective, rank: int
) -> bool:
    """False only if no cut of this numeric feature gains as much as `rank` stands for."""
    gradient, hessian = as_floats(parent.sums, objective)
    curvature = hessian + 2 * objective.l2
    mean, gain = gradient / curvature, float_of_bits(rank)
    target = parent.score + gain - _MARGIN * (abs(parent.score) + gain)
    wanted = (target - mean * gradient) / curvature
    if rank == NO_RANK or not wanted > 0:
        return True
    passes = 0
    for missing_left in range(2 if packed[MISSING_BIN] else 1):
        for cut in range(len(gradients)):
            left, left_hessian = as_floats(
                left_sums(gradients, packed, cut, missing_left), objective
            )
            excess = multiply_add(-mean, left_hessian + objective.l2, left)
            spread = (left_hessian + objective.l2) * (hessian - left_hessian + objective.l2)
            passes += excess * excess > wanted * spread
    return passes > 0
