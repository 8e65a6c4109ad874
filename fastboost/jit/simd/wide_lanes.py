"""Sixteen lanes in an array's own type, so that 32-bit numbers fill the widest vectors.

The operators and `where` are those of `lanes`. Indices are flat, and nothing is checked.
"""

from typing import Any

from llvmlite import ir
from numba import boolean, float32, int64, uint64, void
from numba.extending import intrinsic

from fastboost.jit.llvm import I64, Lanes, instruction, vector_at
from fastboost.jit.simd.lanes import where

__all__ = ["where"]

LANES = 16


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return vector_at(builder, data, values[1], LANES)


@intrinsic
def load(_: Any, array: Any, start: Any) -> Any:
    """`array[start : start + LANES]`, of a contiguous array."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=1)

    return Lanes(array.dtype, LANES)(array, int64), generate


@intrinsic
def store(_: Any, array: Any, start: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        builder.store(given[2], _address(context, builder, signature, given), align=1)
        return context.get_dummy_value()

    return void(array, int64, Lanes(array.dtype, LANES)), generate


@intrinsic
def to_float32(_: Any, integers: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.sitofp(values[0], ir.VectorType(ir.FloatType(), LANES))

    return Lanes(float32, LANES)(integers), generate


@instruction(uint64, Lanes(boolean, LANES))
def mask_of(builder: Any, flags: Any) -> Any:
    """Bit i is lane i."""
    return builder.zext(builder.bitcast(flags, ir.IntType(LANES)), I64)
