"""Helpers for writing intrinsics: the instructions that Numba has no spelling for."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.extending import intrinsic

I1, I8, I32, I64, F64 = *map(ir.IntType, (1, 8, 32, 64)), ir.DoubleType()
ARRAY = object()  # stands for any contiguous array; the intrinsic gets a pointer to its data
N_LANES = 8


class Lanes(types.Type):
    """Numba's type for the values of the `lanes` module."""

    def __init__(self, item: Any, count: int = N_LANES) -> None:
        self.item, self.count = item, count
        super().__init__(f"Lanes({item}, {count})")

    def can_convert_from(self, context: Any, other: Any) -> Any:
        return Conversion.safe if isinstance(other, types.Number | types.Boolean) else None

    def unify(self, context: Any, other: Any) -> Any:
        return self if self.can_convert_from(context, other) else None


def instruction(result: Any, *parameters: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make `emit(builder, *values)` callable from compiled code, with these Numba types.

    Given lanes where it wants a number, it takes and returns lanes throughout.
    """

    def widened(given: Any) -> list[Any]:
        pairs = zip(parameters, given, strict=True)
        if any(isinstance(a, types.Number) and isinstance(b, Lanes) for a, b in pairs):
            return [Lanes(kind) for kind in (result, *parameters)]
        return [result, *parameters]

    def decorate(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            values = [
                context.make_array(given)(context, builder, value).data
                if wanted is ARRAY
                else context.cast(builder, value, given, wanted)
                for wanted, given, value in zip(
                    widened(signature.args[0])[1:],
                    signature.args[0],
                    cgutils.unpack_tuple(builder, packed[0]),
                    strict=True,
                )
            ]
            value = emit(builder, *values)
            return context.get_dummy_value() if value is None else value

        def define(_: Any, *given: Any) -> Any:
            for wanted, kind in zip(parameters, given, strict=True):
                if wanted is ARRAY and kind.layout != "C":
                    raise TypeError(f"{emit.__name__} needs contiguous arrays")
            return widened(given)[0](types.StarArgTuple.from_types(given)), generate

        define.__name__, define.__doc__ = emit.__name__, emit.__doc__
        return intrinsic(define)

    return decorate


def call_named(builder: Any, name: str, result: Any, *values: Any) -> Any:
    """Call an LLVM intrinsic or a function of the C library."""
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def shaped(item: Any, model: Any) -> Any:
    """The type `item`, or a vector of it if the value `model` is a vector."""
    return ir.VectorType(item, model.type.count) if isinstance(model.type, ir.VectorType) else item


def vector_at(builder: Any, data: Any, index: Any, lanes: int) -> Any:
    """The address of `data[index : index + lanes]`, as one vector."""
    kind = ir.VectorType(data.type.pointee, lanes)
    return builder.bitcast(builder.gep(data, [index]), kind.as_pointer())


def vector(builder: Any, *values: Any) -> Any:
    result = ir.VectorType(values[0].type, len(values))(ir.Undefined)
    for lane, value in enumerate(values):
        result = builder.insert_element(result, value, I32(lane))
    return result


def splat(builder: Any, value: Any, lanes: int) -> Any:
    first = vector(builder, value)
    return builder.shuffle_vector(first, first, ir.VectorType(I32, lanes)(None))


def array_at(
    context: Any, builder: Any, kind: Any, address: Any, shape: list[Any], space: int = 0
) -> Any:
    """A C-ordered Numba array over memory that something else owns."""
    array = context.make_array(kind)(context, builder)
    data = builder.inttoptr(address, array.data.type.pointee.as_pointer(space))
    data = builder.addrspacecast(data, array.data.type) if space else data
    strides = [I64(context.get_abi_sizeof(data.type.pointee))]
    for length in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    layout = {"shape": shape, "strides": strides, "itemsize": strides[-1]}
    context.populate_array(array, data=data, meminfo=None, **layout)
    return array._getvalue()
