"""What a histogram tree may grow to, its nodes while it grows, and the units of its sums."""

from typing import NamedTuple

import numpy as np

from fastboost.arrays import Floats

MAX_LEAVES = 2**16
NO_NODE = -1
MAX_SPLIT_LEVELS = 32  # on the left of one categorical split in gradient boosting

GROWING_NODE = np.dtype(
    [
        ("left", np.int32),
        ("feature", np.int32),  # with the next four, the best split, made or not
        ("cut", np.int32),  # real bins up to it go left; or, for categories, how many `levels`
        ("levels", np.uint16, MAX_SPLIT_LEVELS),  # the real bins that go left
        ("missing_left", np.bool_),
        ("gain", np.float64),
        ("n_rows", np.int64),
        ("value", np.float64),
        ("gradient", np.int64),  # with the next three, sums in fixed point
        ("packed", np.int64),
        ("left_gradient", np.int64),
        ("left_packed", np.int64),
        ("low", np.float64),  # with the next, bounds on its step
        ("high", np.float64),
        ("parent", np.int32),
        ("depth", np.int32),
        ("slot", np.int32),  # where its histogram is kept, or -1
    ],
    align=True,
)
_DIVERGED = 1e140  # sums beyond it would overflow the loss and the gains
_SUM_BITS = 50  # sums must convert to floats exactly, with room for rounding


class FixedPoint(NamedTuple):
    """How one tree's derivatives become integers, whose sums do not depend on order.

    Sums come in pairs: `gradient * gradient_scale`, and `hessian * hessian_scale` shifted left
    by `count_bits`, with the number of rows in the bits below it.
    """

    gradient_scale: float
    hessian_scale: float
    count_bits: int


class TreeLimits(NamedTuple):
    max_leaves: int
    max_depth: int
    min_rows: int
    min_hessian: float
    min_level_rows: int  # a level with fewer rows in a node stays with the rest
    level_l2: float  # added to l2 when levels are ordered and their splits are judged
    feature_share: float  # of the features, that each node may choose from
    l2: float
    max_step: float  # the bound on a leaf's Newton step, before the learning rate
    learning_rate: float
    l1: float | None = None
    min_gain: float = 0.0
    depthwise: bool = False
    random_cuts: bool = False  # whether a numeric feature offers one, in place of its best


def checked_sizes(sizes: Floats) -> Floats:
    if not sizes.max() < _DIVERGED:
        raise ValueError(
            "The loss's gradients or hessians are not finite, or absurd. If the fit has "
            "diverged, lower learning_rate."
        )
    return sizes


def scales_for(sizes: Floats, count_bits: int) -> Floats:
    """Powers of two, so that the rounding of the sums all but never shows in them."""
    if sizes[:, 0].any() and not sizes[:, 1].any():
        raise ValueError("The loss's hessian is 0 in every row. Return 1 where it has none.")
    bits = _SUM_BITS, min(_SUM_BITS, 62 - count_bits)
    return np.ldexp(1.0, np.minimum(bits - np.frexp(sizes)[1], 1000))
