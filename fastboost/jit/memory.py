"""Arrays with cache lines to themselves.

A 64-byte load then touches one line and not two, and a thread that writes to its own small
array does not take a line away from another thread.
"""

import math
from typing import Any

import numpy as np
from numba import int64
from numba.extending import intrinsic
from numpy.typing import DTypeLike, NDArray

from fastboost.jit.llvm import I64, array_at

_LINE = 128  # two lines of 64 bytes, which processors fetch together


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 2 * _LINE, np.uint8)
    start = -raw.__array_interface__["data"][0] % _LINE
    return raw[start : start + size].view(dtype).reshape(shape)


@intrinsic
def matrix_at(_: Any, flat: Any, start: Any, n_rows: Any, n_columns: Any) -> Any:
    """In compiled code, view part of a flat array as a matrix."""
    matrix = flat.copy(ndim=2)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(flat)(context, builder, values[0]).data
        address = builder.ptrtoint(builder.gep(data, [values[1]]), I64)
        return array_at(context, builder, matrix, address, list(values[2:]))

    return matrix(flat, int64, int64, int64), generate
