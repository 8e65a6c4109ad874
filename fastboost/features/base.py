"""The one way to add columns to a table. Derived columns follow the table's own, in order."""

import copy
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from fastboost.arrays import Array, Floats, Ints
from fastboost.data.dataset import Dataset
from fastboost.data.schema import Schema
from fastboost.data.table import Table
from fastboost.jit import map_threads, spans

TRANSFORMS: dict[str, type["FeatureTransform"]] = {}  # by the kind that a model file names
_CELLS_PER_SPAN = 2**16


class FeatureTransform(Protocol):
    """Some derived columns of one kind, each computed from one or two of the user's columns."""

    kind: ClassVar[str]
    column_type: ClassVar[np.dtype]  # it has the field "sources": two, or the same one twice
    # A kernel (record, source, span of rows, out[column, row]), which a GPU can compile too.
    compute: ClassVar[Callable[..., None]]
    columns: Array  # [column] of column_type

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        TRANSFORMS[cls.kind] = cls

    def __len__(self) -> int:
        return len(self.columns)

    @property
    def record(self) -> Any:
        """What `compute` takes."""
        return self.columns

    def fit(self, train: Dataset, n_threads: int) -> "TrainingColumns":
        """Learn from training rows, which have residuals."""
        return TrainingColumns(self, n_threads)

    def transform(self, table: Table, n_threads: int) -> Array:
        """[column, row], as float32."""
        out, record = np.empty((len(self), table.n_rows), np.float32), self.record
        compute, step = type(self).compute, max(_CELLS_PER_SPAN // len(self), 256)
        work = spans(table.n_rows, step)
        map_threads(lambda span: compute(record, table.source, span, out), work, n_threads)
        return out

    def with_columns(self, columns: Array) -> Self:
        """Such as some of its own, or those with their sources renumbered."""
        twin = copy.copy(self)
        twin.columns = columns
        return twin

    def names(self, own: Sequence[str], n_outputs: int) -> list[str]:
        """Given those of the table's own columns."""

    def state(self) -> dict[str, Array]:
        """What a model file keeps beside `columns`."""
        return {}

    @classmethod
    def from_state(cls, columns: Array, read: Callable[[str, str], Array], schema: Schema) -> Self:
        """`read(name, type)` gives an array of `state`. Check all that `compute` relies on."""

    def to_onnx(self, column: int, features: Any) -> str:
        """Add a column to `features.graph`, and return its name there."""


class TrainingColumns:
    """A fitted transform, and its columns for the very rows that it has learned from."""

    def __init__(self, fitted: FeatureTransform, n_threads: int) -> None:
        self.fitted, self._n_threads = fitted, n_threads

    def added_to(self, parts: list[Dataset], seed: int) -> list[Dataset]:
        """For those rows, as training rows and any validation rows; `origins` says which."""
        return [self.added_to_other(part) for part in parts]

    def added_to_other(self, data: Dataset) -> Dataset:
        """For rows from outside, as in prediction."""
        compute = partial(_transform, self.fitted, self._n_threads if data.is_local else 1)
        return data.with_columns(len(self.fitted), [compute] * len(data.first_rows))


def with_derived(table: Table, transforms: Sequence[FeatureTransform], n_threads: int) -> Table:
    columns = [transform.transform(table, n_threads) for transform in transforms]
    return reduce(lambda wider, more: wider.with_columns(more), columns, table)


def sources_of(transforms: Sequence[FeatureTransform]) -> Ints:
    """[derived column, 2]."""
    return np.concatenate([np.empty((0, 2), np.int64), *(t.columns["sources"] for t in transforms)])


def credited(amounts: Floats, transforms: Sequence[FeatureTransform], axis: int = -1) -> Floats:
    """Share each derived column's amount equally between the columns that it comes from."""
    amounts, sources = np.moveaxis(amounts, axis, 0), sources_of(transforms)
    own, derived = np.split(amounts, [len(amounts) - len(sources)])
    own = own.copy()
    for (first, second), amount in zip(sources, derived, strict=True):
        own[first] += amount / 2
        own[second] += amount / 2
    return np.moveaxis(own, 0, axis)


def _transform(transform: FeatureTransform, n_threads: int, partition: Dataset) -> Array:
    return transform.transform(partition.table, n_threads)
