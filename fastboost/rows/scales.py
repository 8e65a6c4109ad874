"""The fixed-point units of a tree, from the sums [output, (|gradient|, hessian)] of its rows."""

import numpy as np

from fastboost.records import Floats

_DIVERGED = 1e140  # sums beyond it would overflow the loss and the gains
_SUM_BITS = 50  # sums must convert to floats exactly, with room for rounding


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
