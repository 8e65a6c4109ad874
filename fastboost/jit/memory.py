"""Arrays with cache lines to themselves.

A 64-byte load then touches one line and not two, and a thread that writes to its own small
array does not take a line away from another thread.
"""

import math

import numpy as np
from numpy.typing import DTypeLike, NDArray

_LINE = 128  # two lines of 64 bytes, which processors fetch together


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 2 * _LINE, np.uint8)
    start = -raw.__array_interface__["data"][0] % _LINE
    return raw[start : start + size].view(dtype).reshape(shape)
