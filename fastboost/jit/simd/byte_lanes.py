"""A byte for each of many rows, held in registers. Indices are flat, and nothing is checked."""

from typing import Any

from llvmlite import ir
from numba import float64, int64, uint8, void

from fastboost.jit.llvm import ARRAY, I8, I64, Lanes, instruction, splat, vector_at

RELABELLED, COUNTED = 256, 64  # rows at a time
_LABELS, _COUNTS = Lanes(uint8, RELABELLED), Lanes(uint8, COUNTED)


@instruction(_LABELS, _LABELS, ARRAY, int64, uint8, uint8, uint8, uint8)
def relabelled(builder: Any, labels: Any, data: Any, start: Any, *scalars: Any) -> Any:
    """Of (low, high, old, new): `new` where labels are `old` and `low <= data[start:] <= high`."""
    low, high, old, new = (splat(builder, scalar, RELABELLED) for scalar in scalars)
    values = builder.load(vector_at(builder, data, start, RELABELLED), align=1)
    is_within = builder.icmp_unsigned("<=", builder.sub(values, low), builder.sub(high, low))
    moves = builder.and_(is_within, builder.icmp_unsigned("==", labels, old))
    return builder.select(moves, new, labels)


@instruction(void, ARRAY, _LABELS)
def store_labels(builder: Any, data: Any, labels: Any) -> None:
    builder.store(labels, vector_at(builder, data, I64(0), RELABELLED), align=1)


def _ones_where(builder: Any, sign: str, data: Any, start: Any, limit: Any) -> Any:
    values = builder.load(vector_at(builder, data, start, COUNTED), align=8)
    flags = builder.fcmp_ordered(sign, values, splat(builder, limit, COUNTED))
    return builder.zext(flags, ir.VectorType(I8, COUNTED))


@instruction(_COUNTS, ARRAY, int64)
def count_present(builder: Any, data: Any, start: Any) -> Any:
    """1 where `data[start:]` is not NaN."""
    return _ones_where(builder, ">=", data, start, ir.DoubleType()(float("-inf")))


@instruction(_COUNTS, _COUNTS, ARRAY, int64, float64)
def count_exceeded(builder: Any, counts: Any, data: Any, start: Any, limit: Any) -> Any:
    """`counts + (data[start:] > limit)`."""
    return builder.add(counts, _ones_where(builder, ">", data, start, limit))


@instruction(void, ARRAY, int64, _COUNTS)
def store_counts(builder: Any, data: Any, start: Any, counts: Any) -> None:
    builder.store(counts, vector_at(builder, data, start, COUNTED), align=1)
