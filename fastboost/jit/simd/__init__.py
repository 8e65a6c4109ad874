"""Intrinsics for the hot loops. They are portable: LLVM fits each to the processor's vectors.

A *mask* is a uint64 whose bit i stands for the i-th of 64 consecutive rows. Array indices here
are flat, and nothing is checked.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import float64, int64, types, uint8, uint32, uint64, void
from numba.core.cgutils import pack_array

from fastboost.jit import llvm
from fastboost.jit.llvm import ARRAY, F64, I1, I8, I32, I64, Lanes

MAX_GROUP_WIDTH = 64
CELLS_PER_COLUMN = 260  # not 256: columns 4 KiB apart would evict each other from the cache

# Adding this to a float under 2**51 leaves the nearest integer in the low bits of the sum.
# Unlike a conversion instruction, that vectorises on every processor.
ROUNDER = 1.5 * 2.0**52


def _prefetch(builder: Any, address: Any) -> None:
    pointer = builder.inttoptr(address, I8.as_pointer())
    llvm.call_named(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(3), I32(1))


prefetch_address = llvm.instruction(void, int64)(_prefetch)


@llvm.instruction(void, ARRAY, int64)
def prefetch(builder: Any, array: Any, index: Any) -> None:
    """Start loading `array[index]` into the cache."""
    _prefetch(builder, builder.ptrtoint(builder.gep(array, [index]), I64))


@llvm.instruction(int64, uint64)
def count_bits(builder: Any, mask: Any) -> Any:
    return builder.ctpop(mask)


@llvm.instruction(int64, uint64)
def lowest_bit(builder: Any, mask: Any) -> Any:
    """The position of the lowest set bit, or 64."""
    return builder.cttz(mask, I1(0))


@llvm.instruction(int64, int64)
def as_int(builder: Any, value: Any) -> Any:
    """A plain int64. Numba compiles a callee again for each literal or narrower type it gets."""
    return value


@llvm.instruction(int64, float64)
def float_bits(builder: Any, value: Any) -> Any:
    """Non-negative floats order as their bits do, and an integer maximum vectorises."""
    return builder.bitcast(value, llvm.shaped(I64, value))


@llvm.instruction(float64, int64)
def float_of_bits(builder: Any, bits: Any) -> Any:
    return builder.bitcast(bits, llvm.shaped(F64, bits))


@llvm.instruction(float64, float64, float64, float64)
def multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, rounded once."""
    return llvm.call_named(
        builder, "llvm.fma." + ("f64" if a.type == F64 else "v8f64"), a.type, a, b, c
    )


@llvm.instruction(float64, float64, float64)
def add_in_any_order(builder: Any, total: Any, term: Any) -> Any:
    """`total + term`, in a loop that the compiler may split among vector lanes."""
    return builder.fadd(total, term, flags=("reassoc",))


@llvm.instruction(float64, int64)
def small_int_to_float(builder: Any, value: Any) -> Any:
    """`float(value)`, for magnitudes under 2**51."""
    rounder = llvm.shaped(F64, value)(ROUNDER)
    bits = builder.add(value, builder.bitcast(rounder, value.type))
    return builder.fsub(builder.bitcast(bits, rounder.type), rounder)


def number_reader(dtypes: Sequence[np.dtype]) -> Any:
    """An intrinsic `(address, k)` that reads a `dtypes[k]` as a float64."""

    @llvm.instruction(float64, int64, int64)
    def read_number(builder: Any, address: Any, position: Any) -> Any:
        done, cases = builder.append_basic_block(), [builder.append_basic_block() for _ in dtypes]
        choice = builder.switch(position, cases[0])
        builder.position_at_end(done)
        result = builder.phi(F64)
        for k, (dtype, case) in enumerate(zip(dtypes, cases, strict=True)):
            choice.add_case(I64(k), case)
            builder.position_at_end(case)
            kind = ir.IntType(8 * dtype.itemsize)
            if dtype.kind == "f":
                kind = F64 if dtype.itemsize == 8 else ir.FloatType()
            value = builder.load(builder.inttoptr(address, kind.as_pointer()), align=1)
            widen = {"f": builder.fpext, "i": builder.sitofp, "u": builder.uitofp}[dtype.kind]
            result.add_incoming(widen(value, F64), case)
            builder.branch(done)
        builder.position_at_end(done)
        return result

    return read_number


@llvm.instruction(uint64, ARRAY, int64, uint8, uint8)
def bytes_within(builder: Any, data: Any, start: Any, low: Any, high: Any) -> Any:
    """The mask of `low <= data[start : start + 64] <= high`."""
    values = builder.load(llvm.vector_at(builder, data, start, 64), align=1)
    above_low = builder.sub(values, llvm.splat(builder, low, 64))
    span = llvm.splat(builder, builder.sub(high, low), 64)
    return builder.bitcast(builder.icmp_unsigned("<=", above_low, span), I64)


@llvm.instruction(uint64, ARRAY, int64, float64)
def floats_at_most(builder: Any, data: Any, start: Any, limit: Any) -> Any:
    """The mask of `data[start : start + 64] <= limit`; NaN is never in it."""
    values = builder.load(llvm.vector_at(builder, data, start, 64), align=8)
    return builder.bitcast(builder.fcmp_ordered("<=", values, llvm.splat(builder, limit, 64)), I64)


@llvm.instruction(int64, ARRAY, int64, uint32)
def count_lower(builder: Any, data: Any, start: Any, limit: Any) -> Any:
    """As `count_below`, for uint32."""
    values = builder.load(llvm.vector_at(builder, data, start, 16), align=4)
    return _count_lanes(builder, builder.icmp_unsigned("<", values, llvm.splat(builder, limit, 16)))


def _count_lanes(builder: Any, flags: Any) -> Any:
    return builder.ctpop(builder.zext(builder.bitcast(flags, ir.IntType(16)), I64))


@llvm.instruction(int64, ARRAY, int64, float64)
def count_below(builder: Any, data: Any, start: Any, limit: Any) -> Any:
    """How many of `data[start : start + 16]` are less than `limit`."""
    values = builder.load(llvm.vector_at(builder, data, start, 16), align=8)
    return _count_lanes(builder, builder.fcmp_ordered("<", values, llvm.splat(builder, limit, 16)))


def _update_where(builder: Any, data: Any, start: Any, mask: Any, update: Any) -> None:
    address = llvm.vector_at(builder, data, start, 64)
    old = builder.load(address, align=1)
    chosen = builder.bitcast(mask, ir.VectorType(I1, 64))
    builder.store(builder.select(chosen, update(old), old), address, align=1)


@llvm.instruction(void, ARRAY, int64, uint64, int64)
def fill_where(builder: Any, data: Any, start: Any, mask: Any, value: Any) -> None:
    """`data[start : start + 64][mask] = value`, for an array of narrow integers."""
    filler = llvm.splat(builder, builder.trunc(value, data.type.pointee), 64)
    _update_where(builder, data, start, mask, lambda _: filler)


@llvm.instruction(void, ARRAY, int64, uint64, float64)
def add_where(builder: Any, data: Any, start: Any, mask: Any, value: Any) -> None:
    """`data[start : start + 64][mask] += value`."""
    terms = llvm.splat(builder, value, 64)
    _update_where(builder, data, start, mask, lambda old: builder.fadd(old, terms))


def _fixed_point(builder: Any, derivatives: Any, row: Any, *units: Any) -> Any:
    gradient_scale, hessian_scale, count_bits = units
    pair = builder.load(llvm.vector_at(builder, derivatives, builder.shl(row, I64(1)), 2), align=8)
    rounder, integers = llvm.splat(builder, F64(ROUNDER), 2), ir.VectorType(I64, 2)
    pair = builder.fadd(
        builder.fmul(pair, llvm.vector(builder, gradient_scale, hessian_scale)), rounder
    )
    pair = builder.sub(builder.bitcast(pair, integers), builder.bitcast(rounder, integers))
    pair = builder.shl(pair, llvm.vector(builder, I64(0), count_bits))
    return builder.or_(pair, integers([0, 1]))


@llvm.instruction(types.UniTuple(int64, 2), ARRAY, int64, float64, float64, int64)
def fixed_point(builder: Any, derivatives: Any, row: Any, *units: Any) -> Any:
    """One row's sums, given the fields of a `FixedPoint`.

    gradient, hessian = rint(derivatives[row] * (gradient_scale, hessian_scale))
    return gradient, (hessian << count_bits) + 1
    """
    pair = _fixed_point(builder, derivatives, row, *units)
    return pack_array(builder, [builder.extract_element(pair, I32(lane)) for lane in range(2)])


@llvm.instruction(void, ARRAY, ARRAY, int64, ARRAY, int64, float64, float64, int64)
def add_row(
    builder: Any, cells: Any, codes: Any, width: Any, derivatives: Any, row: Any, *units: Any
) -> None:
    """Add one row to the histogram of each of `width` columns, with a 128-bit add for each.

        for column in range(width):
            cell = column * CELLS_PER_COLUMN + codes[row * width + column]
            cells[cell] += fixed_point(derivatives, row, *units)

    The loop is written out MAX_GROUP_WIDTH times, and entered part of the way through.
    """
    pair = _fixed_point(builder, derivatives, row, *units)
    codes = builder.gep(codes, [builder.mul(row, width)])
    done = builder.append_basic_block()
    entrance = builder.switch(width, done)
    for column in reversed(range(MAX_GROUP_WIDTH)):
        step = builder.append_basic_block()
        entrance.add_case(I64(column + 1), step)
        if not builder.block.is_terminated:
            builder.branch(step)
        builder.position_at_end(step)
        code = builder.zext(builder.load(builder.gep(codes, [I64(column)])), I64)
        column_cells = builder.gep(cells, [I64(2 * column * CELLS_PER_COLUMN)])
        cell = llvm.vector_at(builder, column_cells, builder.shl(code, I64(1)), 2)
        builder.store(builder.add(builder.load(cell, align=8), pair), cell, align=8)
    builder.branch(done)
    builder.position_at_end(done)


RELABELLED, COUNTED = 256, 64  # rows at a time
_LABELS, _COUNTS = Lanes(uint8, RELABELLED), Lanes(uint8, COUNTED)


@llvm.instruction(_LABELS, _LABELS, ARRAY, int64, uint8, uint8, uint8, uint8)
def relabelled(builder: Any, labels: Any, data: Any, start: Any, *scalars: Any) -> Any:
    """Of (low, high, old, new): `new` where labels are `old` and `low <= data[start:] <= high`."""
    low, high, old, new = (llvm.splat(builder, scalar, RELABELLED) for scalar in scalars)
    values = builder.load(llvm.vector_at(builder, data, start, RELABELLED), align=1)
    is_within = builder.icmp_unsigned("<=", builder.sub(values, low), builder.sub(high, low))
    moves = builder.and_(is_within, builder.icmp_unsigned("==", labels, old))
    return builder.select(moves, new, labels)


@llvm.instruction(void, ARRAY, _LABELS)
def store_labels(builder: Any, data: Any, labels: Any) -> None:
    builder.store(labels, llvm.vector_at(builder, data, I64(0), RELABELLED), align=1)


def _ones_where(builder: Any, sign: str, data: Any, start: Any, limit: Any) -> Any:
    values = builder.load(llvm.vector_at(builder, data, start, COUNTED), align=8)
    flags = builder.fcmp_ordered(sign, values, llvm.splat(builder, limit, COUNTED))
    return builder.zext(flags, ir.VectorType(I8, COUNTED))


@llvm.instruction(_COUNTS, ARRAY, int64)
def count_present(builder: Any, data: Any, start: Any) -> Any:
    """1 where `data[start:]` is not NaN."""
    return _ones_where(builder, ">=", data, start, ir.DoubleType()(float("-inf")))


@llvm.instruction(_COUNTS, _COUNTS, ARRAY, int64, float64)
def count_exceeded(builder: Any, counts: Any, data: Any, start: Any, limit: Any) -> Any:
    """`counts + (data[start:] > limit)`."""
    return builder.add(counts, _ones_where(builder, ">", data, start, limit))


@llvm.instruction(void, ARRAY, int64, _COUNTS)
def store_counts(builder: Any, data: Any, start: Any, counts: Any) -> None:
    builder.store(counts, llvm.vector_at(builder, data, start, COUNTED), align=1)
