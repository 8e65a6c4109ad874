"""Validated tables of numbers, which kernels read in place. Categories are level numbers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.utils import _safe_indexing

from fastboost.arrays import Array, Bools, Floats, Ints
from fastboost.data.inputs import on_host
from fastboost.data.source import NUMBER_TYPES, Columns, Source, read_cells, read_columns
from fastboost.jit import spans

_CHUNK_CELLS = 2**20
GPU_CELLS_COPIED = 2**24  # at a time, within its memory
_LAYOUT = "addresses", "strides", "types"  # the fields of a Source that go by feature
_NO_INTS = np.empty(0, np.int64)
_NO_ENTRIES = _NO_INTS, np.empty(0, np.int32), np.empty(0)
_TYPE_NUMBERS = {dtype: k for k, dtype in enumerate(NUMBER_TYPES)}


@dataclass(frozen=True, eq=False)
class DenseTable:
    arrays: list[Array]  # keeps the memory alive
    source: Source
    n_rows: int
    is_categorical: Bools
    given: Any = None  # the same rows as the user gave them, for other libraries' estimators

    @classmethod
    def of_matrix(cls, matrix: Array) -> Self:
        matrix, (n_rows, n_features) = _readable(matrix), matrix.shape
        addresses = _address(matrix) + matrix.strides[1] * np.arange(n_features)
        strides = np.full(n_features, matrix.strides[0])
        types = np.full(n_features, _TYPE_NUMBERS[matrix.dtype])
        source = Source(addresses, strides, types, _NO_INTS, *_NO_ENTRIES)
        return cls([matrix], source, n_rows, np.zeros(n_features, np.bool_))

    @classmethod
    def of_columns(cls, columns: list[Array], is_categorical: Bools) -> Self:
        columns = [_readable(column) for column in columns]
        (n_rows,) = {len(column) for column in columns}
        layouts = [(_address(c), c.strides[0], _TYPE_NUMBERS[c.dtype]) for c in columns]
        source = Source(*np.array(layouts).T.copy(), _NO_INTS, *_NO_ENTRIES)  # type: ignore[call-arg]
        return cls(columns, source, n_rows, is_categorical)

    @property
    def n_features(self) -> int:
        return len(self.is_categorical)

    @property
    def n_entries(self) -> Ints:
        """For each feature, the length of its part of `columns`."""
        return np.full(self.n_features, self.n_rows)

    def take(self, rows: Ints) -> Self:
        """A view of these rows, of which there must be some."""
        absolute = (
            self.source.rows[rows]
            if len(self.source.rows)
            else np.array(rows, np.int64, copy=None, order="C")
        )
        source = self.source._replace(rows=absolute)
        return replace(self, source=source, n_rows=len(rows), given=rows_of(self.given, rows))

    def with_columns(self, columns: Array) -> Self:
        """Followed by these numeric ones, given as [column, row]."""
        if len(rows := self.source.rows):
            # The new columns are read through the same row numbers, unless a copy is smaller.
            n_gaps = (rows.max() - len(rows)) * len(columns)
            if n_gaps > 2 * len(rows) * self.n_features or (rows[1:] == rows[:-1]).any():
                own = self.columns(0, self.n_features).values.reshape(self.n_features, -1)
                copy = self.of_matrix(own.T).with_columns(columns)
                kinds = np.pad(self.is_categorical, (0, len(columns)))
                return replace(copy, is_categorical=kinds, given=self.given)
            columns, given = np.empty((len(columns), rows.max() + 1), columns.dtype), columns
            columns[:, rows] = given
        extra = self.of_matrix(columns.T)
        layouts = {n: np.append(getattr(self.source, n), getattr(extra.source, n)) for n in _LAYOUT}
        return replace(
            self,
            arrays=self.arrays + extra.arrays,
            source=self.source._replace(**layouts),
            is_categorical=np.append(self.is_categorical, extra.is_categorical),
        )

    def select(self, features: Ints) -> Self:
        source = self.source._replace(**{n: getattr(self.source, n)[features] for n in _LAYOUT})
        return replace(self, source=source, is_categorical=self.is_categorical[features])

    def columns(self, first: int, end: int) -> Columns:
        """A copy of these features. Its `rows` is empty: each feature has all, in order."""
        values = np.empty((end - first, self.n_rows))
        read_columns(self.source, first, values)
        return Columns(np.arange(end - first + 1) * self.n_rows, values.reshape(-1), _NO_INTS)

    def values_at(self, rows: Ints, features: Ints) -> Floats:
        values = np.empty(rows.shape)
        read_cells(self.source, rows.ravel(), features.ravel(), values.reshape(-1))
        return values


@dataclass(frozen=True, eq=False)
class SparseTable:
    matrix: Any  # a CSR array of float64 with no duplicate and no stored zero
    given: Any = None

    @property
    def n_rows(self) -> int:
        return self.matrix.shape[0]

    @property
    def n_features(self) -> int:
        return self.matrix.shape[1]

    @cached_property
    def is_categorical(self) -> Bools:
        return np.zeros(self.n_features, np.bool_)

    @cached_property
    def source(self) -> Source:
        types = {"indptr": np.int64, "indices": np.int32, "data": np.float64}
        entries = [
            np.require(getattr(self.matrix, name), types[name], ("C", "A", "W")) for name in types
        ]
        return Source(*[_NO_INTS] * 4, *entries)  # type: ignore[arg-type]

    @cached_property
    def by_column(self) -> Any:
        return self.matrix.tocsc()

    @property
    def n_entries(self) -> Ints:
        return np.minimum(np.diff(self.by_column.indptr).astype(np.int64) + 1, self.n_rows)

    def take(self, rows: Ints) -> Self:
        return replace(self, matrix=self.matrix[rows], given=rows_of(self.given, rows))

    def with_columns(self, columns: Array) -> Self:
        extra = sparse.csr_array(columns.T.astype(np.float64))
        return replace(self, matrix=sparse.hstack([self.matrix, extra], "csr"))

    def select(self, features: Ints) -> Self:
        return replace(self, matrix=self.matrix[:, features])

    def columns(self, first: int, end: int) -> Columns:
        bounds = self.by_column.indptr[first : end + 1].astype(np.int64)
        span, bounds = slice(bounds[0], bounds[-1]), bounds - bounds[0]
        has_zeros = np.diff(bounds) < self.n_rows
        values = np.insert(self.by_column.data[span], bounds[1:][has_zeros], 0.0)
        rows = np.insert(self.by_column.indices[span], bounds[1:][has_zeros], self.n_rows)
        return Columns(bounds + np.append(0, has_zeros.cumsum()), values, rows.astype(np.int64))

    def values_at(self, rows: Ints, features: Ints) -> Floats:
        """Row `n_rows` stands for the zeros."""
        values, stored = np.zeros(rows.shape), rows < self.n_rows
        if stored.any():
            values[stored] = self.matrix[rows[stored], features[stored]]
        return values


@dataclass(frozen=True, eq=False)
class GpuTable:
    """A matrix on a GPU. What only the processor can do is done on a copy, made when needed."""

    matrix: Any  # of floats
    rows: Ints | None = None  # which of its rows the table has; None for all
    given: Any = None

    @property
    def n_rows(self) -> int:
        return len(self.matrix if self.rows is None else self.rows)

    @property
    def n_features(self) -> int:
        return self.matrix.shape[1]

    @cached_property
    def is_categorical(self) -> Bools:
        return np.zeros(self.n_features, np.bool_)

    @property
    def n_entries(self) -> Ints:
        return np.full(self.n_features, self.n_rows)

    @property
    def source(self) -> Source:
        return self._copy.source

    def values(self, start: int, stop: int) -> Any:
        """[row, feature], on the GPU."""
        return self.matrix[slice(start, stop) if self.rows is None else self.rows[start:stop]]

    def extremes(self) -> Floats:
        """[feature, (lowest, highest)], without a copy of the table."""
        from fastboost.jit.gpu import to_host, xp

        lowest, highest = xp.full(self.n_features, np.inf), xp.full(self.n_features, -np.inf)
        for start, stop in spans(self.n_rows, max(GPU_CELLS_COPIED // self.n_features, 1)):
            values = self.values(start, stop)
            is_present = values == values
            lowest = xp.minimum(lowest, xp.where(is_present, values, np.inf).min(axis=0))
            highest = xp.maximum(highest, xp.where(is_present, values, -np.inf).max(axis=0))
        return to_host(xp.stack([lowest, highest], axis=1))

    def take(self, rows: Ints) -> Self:
        absolute = rows if self.rows is None else self.rows[rows]
        return replace(self, rows=absolute, given=rows_of(self.given, rows))

    def select(self, features: Ints) -> Self:
        return replace(self, matrix=self.matrix[:, features])

    def with_columns(self, columns: Array) -> DenseTable:
        return self._copy.with_columns(columns)

    def columns(self, first: int, end: int) -> Columns:
        return self._copy.columns(first, end)

    def values_at(self, rows: Ints, features: Ints) -> Floats:
        return self._copy.values_at(rows, features)

    @cached_property
    def _copy(self) -> DenseTable:
        copy = DenseTable.of_matrix(on_host(self.values(0, self.n_rows)))
        return replace(copy, given=self.given)


Table = DenseTable | SparseTable | GpuTable


def varies(table: Table) -> bool:
    """Whether any feature has two values, of which one may be missing."""
    stored = np.flatnonzero(table.n_entries > 1).tolist()
    return any(len(np.unique(table.columns(k, k + 1).values)) > 1 for k in stored)


def rows_of(given: Any, rows: Ints) -> Any:
    """These rows of something that the user gave."""
    if given is None:
        return None
    return _safe_indexing(given.tocsr() if hasattr(given, "tocsr") else given, rows)


def dense_chunks(table: Table) -> Iterator[DenseTable | GpuTable]:
    """The table's rows in order; of a sparse one, a few at a time."""
    if not isinstance(table, SparseTable):
        yield table
        return
    for start, stop in spans(table.n_rows, max(1, _CHUNK_CELLS // table.n_features)):
        yield DenseTable.of_matrix(table.matrix[start:stop].toarray())


def as_sparse(table: Table) -> SparseTable:
    if isinstance(table, SparseTable):
        return table
    values = table.columns(0, table.n_features).values
    return SparseTable(sparse.csr_array(values.reshape(table.n_features, -1).T))


def _readable(values: Array) -> Array:
    if values.dtype in _TYPE_NUMBERS:
        return values
    if values.dtype.itemsize > 8 or values.dtype.char == "e":
        return values.astype(np.float64 if values.dtype.itemsize > 8 else np.float32)
    if values.dtype == np.bool_:
        return values.view(np.uint8)
    return values.astype(values.dtype.newbyteorder("="))


def _address(values: Array) -> int:
    return values.__array_interface__["data"][0]
