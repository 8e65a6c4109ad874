"""Add floats without rounding."""

import numpy as np

from fastboost.jit import kernel
from fastboost.records import Ints

N_EXPONENTS = 2**11
LOW_BITS = 26  # a significand is summed in two halves, so that 2**36 of them cannot overflow
_FRACTION_BITS = 52


@kernel
def add_by_exponent(bits: Ints, sums: Ints) -> None:
    """Add each float's significand to `sums[its biased exponent, (high half, low half)]`."""
    for word in bits:
        exponent = word >> _FRACTION_BITS & N_EXPONENTS - 1
        significand = word & (1 << _FRACTION_BITS) - 1 | min(exponent, 1) << _FRACTION_BITS
        signed, place = -significand if word < 0 else significand, np.uint64(max(exponent, 1))
        sums[place, 0] += signed >> LOW_BITS
        sums[place, 1] += signed & (1 << LOW_BITS) - 1
