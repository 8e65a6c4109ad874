"""exp and log as straight-line arithmetic, so that loops over rows vectorise.

They give the same bits on every processor, which the C library's functions do not.
"""

import math

import numpy as np

from fastboost.jit import inner
from fastboost.jit.simd import ROUNDER, float_bits, float_of_bits, multiply_add, small_int_to_float

_LN2 = math.log(2)
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_EXP_SERIES = tuple(1 / math.factorial(n) for n in reversed(range(12)))
_ATANH_SERIES = tuple(2 / (2 * n + 1) for n in reversed(range(9)))


@inner
def exp(x: float) -> float:
    """exp(x) to 14 digits, with x held between -700 and 300."""
    x = min(max(x, -700.0), 300.0)
    rounded = multiply_add(x, 1 / _LN2, ROUNDER)
    remainder = multiply_add(rounded - ROUNDER, -_LN2, x)
    power_of_two = float_of_bits((float_bits(rounded) + 1023) << 52)
    return _polynomial(_EXP_SERIES, remainder) * power_of_two


@inner
def log(x: float) -> float:
    """log(x) for a finite x > 1e-300, to 15 digits."""
    bits = float_bits(x)
    exponent = (bits - _SQRT_HALF_BITS) >> 52
    near_one = float_of_bits(bits - (exponent << 52))
    s = (near_one - 1) / (near_one + 1)
    return multiply_add(small_int_to_float(exponent), _LN2, s * _polynomial(_ATANH_SERIES, s * s))


@inner
def _polynomial(coefficients: tuple[float, ...], x: float) -> float:
    total = coefficients[0]
    for power in range(1, len(coefficients)):
        total = multiply_add(total, x, coefficients[power])
    return total
