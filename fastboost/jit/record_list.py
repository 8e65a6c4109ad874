"""A list of records that compiled code reaches through one address.

Each thread can then have arrays of its own, and a job passes a word instead of every array's
description. Numba's typed list would do the same at the cost of reference counts.
"""

import operator
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, Generic, TypeVar

import numpy as np
from numba import int64, typeof, types
from numba.extending import NativeValue, lower_builtin, models, register_model, type_callable, unbox

from fastboost.jit.llvm import I64, array_at

Record = TypeVar("Record")


class RecordList(Generic[Record]):
    """Records of one type: tuples of C-ordered arrays, numbers, None, such lists and tuples."""

    def __init__(self, records: Iterable[Record]) -> None:
        self._records = list(records)  # keeps the arrays alive
        (kind,) = {typeof(record) for record in self._records}
        words = [word for record in self._records for word in to_words(record)]
        self._words = np.array([len(self._records), *words], np.int64)
        self.address = self._words.__array_interface__["data"][0]
        self._numba_type_ = RecordListType(kind, len(words) // len(self._records))

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, index: int) -> Record:
        return self._records[index]


def to_words(value: Any) -> Iterator[int]:
    if isinstance(value, tuple):
        for field in value:
            yield from to_words(field)
    elif isinstance(value, np.ndarray):
        assert value.flags.c_contiguous
        yield from (value.__array_interface__["data"][0], *value.shape)
    elif isinstance(value, RecordList):
        yield value.address
    elif value is not None:
        yield int(np.float64(value).view(np.int64) if isinstance(value, float) else value)


def from_words(context: Any, builder: Any, kind: Any, words: Iterator[Any], space: int = 0) -> Any:
    """`space` is LLVM's number for the memory that the arrays lie in."""
    if isinstance(kind, types.BaseTuple):
        fields = [from_words(context, builder, field, words, space) for field in kind]
        return context.make_tuple(builder, kind, fields)
    if isinstance(kind, types.Array):
        address, *shape = islice(words, 1 + kind.ndim)
        return array_at(context, builder, kind, address, shape, space)
    if isinstance(kind, types.NoneType):
        return context.get_dummy_value()
    if isinstance(kind, RecordListType):
        return next(words)
    if isinstance(kind, types.Float):
        return builder.bitcast(next(words), context.get_value_type(kind))
    return context.cast(builder, next(words), int64, kind)


class RecordListType(types.Type):
    def __init__(self, record: Any, n_words: int) -> None:
        self.record, self.n_words = record, n_words
        super().__init__(f"RecordList({record})")

    @property
    def key(self) -> Any:
        return self.record  # not the name, which two records can share

    @property
    def mangling_args(self) -> tuple[str, tuple[Any]]:
        return "RecordList", (self.record,)


@register_model(RecordListType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: RecordListType) -> None:
        super().__init__(manager, kind, I64)


@unbox(RecordListType)
def _unbox(_: RecordListType, instance: Any, c: Any) -> Any:
    address = c.pyapi.object_getattr_string(instance, "address")
    value = c.pyapi.long_as_longlong(address)
    c.pyapi.decref(address)
    return NativeValue(value)


@type_callable(len)
def _type_len(_: Any) -> Any:
    return lambda records: int64 if isinstance(records, RecordListType) else None


@lower_builtin(len, RecordListType)
def _len(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.load(builder.inttoptr(values[0], I64.as_pointer()))


@type_callable(operator.getitem)
def _type_getitem(_: Any) -> Any:
    return lambda records, index: records.record if isinstance(records, RecordListType) else None


@lower_builtin(operator.getitem, RecordListType, types.Integer)
def _getitem(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    records, index = signature.args[0], context.cast(builder, values[1], signature.args[1], int64)
    words = builder.inttoptr(values[0], I64.as_pointer())
    first = builder.gep(words, [builder.mul(index, I64(records.n_words))])
    loads = (builder.load(builder.gep(first, [I64(1 + k)])) for k in range(records.n_words))
    return from_words(context, builder, records.record, loads)
