"""Arrays whose every item is a block of floats, one for each of several rows.

The width is part of the array's type, so a kernel written once is compiled for each width that
it is given. `load` and `store` also take plain floats, which stand for a block of copies. The
operators and `where` are those of `lanes`. Indices are flat, and nothing is checked.
"""

from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import boolean, float64, int64, uint64, void
from numba.extending import intrinsic

from fastboost.jit.llvm import I1, Lanes, call_named
from fastboost.jit.simd.lanes import where

__all__ = ["where"]


@cache
def block_type(width: int) -> np.dtype:
    return np.dtype([("lanes", np.float64, width)])


def _lanes(array: Any, item: Any = float64) -> Lanes:
    return Lanes(item, array.dtype.size // 8)


def _item(array: Any) -> Any:
    return float64 if array.dtype == float64 else _lanes(array)


def _address(context: Any, builder: Any, array: Any, values: Any) -> Any:
    data = context.make_array(array)(context, builder, values[0]).data
    kind = context.get_value_type(_item(array))
    return builder.gep(builder.bitcast(data, kind.as_pointer()), [values[1]])


@intrinsic
def width_of(_: Any, array: Any) -> Any:
    width = getattr(_item(array), "count", 1)
    return int64(array), lambda context, *_: context.get_constant(int64, width)


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, values), align=8)

    return _item(array)(array, int64), generate


@intrinsic
def store(_: Any, array: Any, index: Any, block: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _address(context, builder, array, values), align=8)
        return context.get_dummy_value()

    return void(array, int64, _item(array)), generate


@intrinsic
def flags(_: Any, array: Any, mask: Any) -> Any:
    """The low bits of a mask, as many as the array's blocks are wide."""
    kind = _lanes(array, boolean)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.trunc(values[1], ir.IntType(kind.count))
        return builder.bitcast(bits, ir.VectorType(I1, kind.count))

    return kind(array, uint64), generate


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, in one instruction where there is one. `b` is a block."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return call_named(builder, f"llvm.fmuladd.v{b.count}f64", values[1].type, *values)

    return b(b, b, b), generate
