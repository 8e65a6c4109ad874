"""Eight numbers that compiled code treats as one, for loops too short to be vectorised for it.

Arithmetic, comparisons, `min`, `max` and the arithmetic intrinsics of `simd` work lane by lane,
and a plain number stands for eight copies. Array indices are flat, and nothing is checked: a
load may reach seven items past the last one that is wanted.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import boolean, int64, types, void
from numba.core.cgutils import pack_array
from numba.extending import (
    intrinsic,
    lower_builtin,
    lower_cast,
    models,
    register_model,
    type_callable,
)

from fastboost.jit import llvm
from fastboost.jit.llvm import ARRAY, I32, I64, N_LANES, Lanes

__all__ = ["N_LANES"]

_INTS = Lanes(int64)
_WORDS = ir.VectorType(I64, N_LANES)


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        item = manager.lookup(kind.item).get_value_type()
        super().__init__(manager, kind, ir.VectorType(item, kind.count))


@lower_cast(types.Number, Lanes)
@lower_cast(types.Boolean, Lanes)
def _copies(context: Any, builder: Any, given: Any, wanted: Lanes, value: Any) -> Any:
    return llvm.splat(builder, context.cast(builder, value, given, wanted.item), wanted.count)


def _common(*kinds: Any) -> Lanes | None:
    return next((kind for kind in kinds if isinstance(kind, Lanes)), None)


def _define(function: Any, emit: Callable[..., Any], compares: bool = False) -> None:
    """`emit(builder, a, b, are_floats)`."""

    def result(a: Any, b: Any) -> Lanes | None:
        kind = _common(a, b)
        return Lanes(boolean, kind.count) if kind and compares else kind

    type_callable(function)(lambda _: result)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind, pairs = _common(*signature.args), zip(values, signature.args, strict=True)
        are_floats = kind and isinstance(kind.item, types.Float)
        return emit(builder, *(context.cast(builder, *pair, kind) for pair in pairs), are_floats)

    for other in types.Number, types.Boolean:
        lower_builtin(function, Lanes, other)(lower)
        lower_builtin(function, other, Lanes)(lower)
    lower_builtin(function, Lanes, Lanes)(lower)


def _arithmetic(on_ints: str, on_floats: str) -> Callable[..., Any]:
    return lambda builder, a, b, floats: getattr(builder, on_floats if floats else on_ints)(a, b)


def _comparison(sign: str) -> Callable[..., Any]:
    return lambda builder, a, b, floats: (builder.fcmp_ordered if floats else builder.icmp_signed)(
        sign, a, b
    )


def _extreme(sign: str) -> Callable[..., Any]:
    return lambda builder, a, b, floats: builder.select(
        _comparison(sign)(builder, a, b, floats), a, b
    )


for _name, _on_ints, _on_floats in [
    ("add", "add", "fadd"),
    ("sub", "sub", "fsub"),
    ("mul", "mul", "fmul"),
    ("truediv", "", "fdiv"),
    ("and", "and_", ""),
    ("or", "or_", ""),
    ("xor", "xor", ""),
    ("lshift", "shl", ""),
    ("rshift", "ashr", ""),
]:
    for _form in f"__{_name}__", f"__i{_name}__":
        _define(getattr(operator, _form), _arithmetic(_on_ints, _on_floats))
for _name, _sign in {"lt": "<", "le": "<=", "eq": "==", "ge": ">=", "gt": ">"}.items():
    _define(getattr(operator, _name), _comparison(_sign), compares=True)
_define(min, _extreme("<"))
_define(max, _extreme(">"))


@intrinsic
def where(_: Any, flags: Any, chosen: Any, other: Any) -> Any:
    kind = _common(chosen, other) or Lanes(types.unliteral(chosen), flags.count)
    signature = kind(Lanes(boolean, kind.count), kind, kind)
    return signature, lambda context, builder, _, values: builder.select(*values)


@llvm.instruction(_INTS, int64)
def counting_from(builder: Any, start: Any) -> Any:
    return builder.add(llvm.splat(builder, start, N_LANES), _WORDS(list(range(N_LANES))))


@llvm.instruction(_INTS, ARRAY, int64)
def load(builder: Any, data: Any, start: Any) -> Any:
    """`data[start : start + 8]`, of int64 or of unsigned integers."""
    return builder.zext(
        builder.load(llvm.vector_at(builder, data, start, N_LANES), align=1), _WORDS
    )


@llvm.instruction(void, ARRAY, int64, _INTS)
def store(builder: Any, data: Any, start: Any, values: Any) -> None:
    address = llvm.vector_at(builder, data, start, N_LANES)
    builder.store(builder.trunc(values, address.type.pointee), address, align=1)


@llvm.instruction(types.UniTuple(_INTS, 2), ARRAY, int64)
def take_pairs(builder: Any, data: Any, start: Any) -> Any:
    """The even and the odd items of `data[start : start + 16]`, which are set to 0."""
    address = llvm.vector_at(builder, data, start, 2 * N_LANES)
    pairs = builder.load(address, align=1)
    builder.store(pairs.type(None), address, align=1)
    halves = (ir.VectorType(I32, N_LANES)(list(range(k, 2 * N_LANES, 2))) for k in range(2))
    return pack_array(builder, [builder.shuffle_vector(pairs, pairs, half) for half in halves])


@llvm.instruction(_INTS, ARRAY, ARRAY, int64)
def take(builder: Any, data: Any, indices: Any, start: Any) -> Any:
    """`data[indices[start : start + 8]]`, both unsigned."""
    places = (builder.gep(indices, [builder.add(start, I64(k))]) for k in range(N_LANES))
    items = (builder.gep(data, [builder.zext(builder.load(place), I64)]) for place in places)
    return builder.zext(llvm.vector(builder, *map(builder.load, items)), _WORDS)


def _moved(builder: Any, values: Any, sources: list[int]) -> Any:
    """A source of N_LANES gives 0."""
    return builder.shuffle_vector(values, _WORDS(None), ir.VectorType(I32, N_LANES)(sources))


@llvm.instruction(_INTS, _INTS)
def running_sums(builder: Any, values: Any) -> Any:
    for step in 1, 2, 4:
        sources = [lane - step if lane >= step else N_LANES for lane in range(N_LANES)]
        values = builder.add(values, _moved(builder, values, sources))
    return values


@llvm.instruction(_INTS, _INTS)
def last(builder: Any, values: Any) -> Any:
    """Eight copies of the last lane."""
    return _moved(builder, values, [N_LANES - 1] * N_LANES)


@llvm.instruction(int64, _INTS)
def highest(builder: Any, values: Any) -> Any:
    for step in 4, 2, 1:
        others = _moved(builder, values, [lane ^ step for lane in range(N_LANES)])
        values = _extreme(">")(builder, values, others, False)
    return builder.extract_element(values, I32(0))
