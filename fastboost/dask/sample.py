"""A sample whose pieces lie on the workers.

Their targets and weights stay in memory. Their columns are read from the user's Dask graph by each
task that needs them, so that a table need not fit in the cluster.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from dask.delayed import Delayed
from distributed import Future

from fastboost.dask.cluster import Cluster, task
from fastboost.dask.partitions import bounds_of, split_rows
from fastboost.dask.tables import Partition
from fastboost.data.inputs import Input
from fastboost.data.sample import Result, Sample
from fastboost.data.table import DenseTable, Table
from fastboost.records import Bools, Ints

Step = Callable[[Sample], Table]


class Piece(NamedTuple):
    rows: Future  # of a Sample without columns, whose origins count within the partition
    n_rows: int
    partition: Partition
    steps: tuple[Step, ...] = ()  # each makes the next table from the piece so far


@dataclass(frozen=True, eq=False)
class SpreadTable:
    """What the client knows of a table: its shape, and where the pieces are."""

    cluster: Cluster
    pieces: list[Piece]  # none is empty
    is_categorical: Bools
    encode: Callable[[Input], Table] | None  # None until there is a schema

    def task(self, piece: Piece, work: Callable[..., Any], *own: Any, reads: bool) -> Delayed:
        """For `work(the piece as a sample, *own)`. If it `reads`, that has its columns."""
        if not reads:
            return task(partial(_with_rows, work, own), piece.rows)
        read = partial(_read, piece.partition.open, self.encode, piece.steps)
        return task(partial(_with_table, work, own, read), piece.rows, piece.partition.source)

    def with_rows(self, rows: list[Future]) -> "SpreadTable":
        pairs = zip(self.pieces, rows, strict=True)
        return replace(self, pieces=[piece._replace(rows=own) for piece, own in pairs])

    @property
    def bounds(self) -> Ints:
        return bounds_of([piece.n_rows for piece in self.pieces])

    @property
    def n_rows(self) -> int:
        return sum(piece.n_rows for piece in self.pieces)

    @property
    def n_features(self) -> int:
        return len(self.is_categorical)

    @property
    def n_entries(self) -> Ints:
        return np.full(self.n_features, self.n_rows)


class SpreadSample(Sample):
    """Its arrays have no rows. They only show which fields the pieces have, and of what type."""

    table: Any  # a SpreadTable

    @classmethod
    def of(cls, table: SpreadTable, rows: list[Future]) -> "SpreadSample":
        """The table's pieces with these rows, less those that are empty."""
        sizes, outlines = zip(*table.cluster.run(task(_outline, own) for own in rows), strict=True)
        found = zip(table.pieces, rows, sizes, strict=True)
        pieces = [piece._replace(rows=own, n_rows=size) for piece, own, size in found if size]
        return cls._make([replace(table, pieces=pieces), *outlines[0][1:]])

    @property
    def first_rows(self) -> list[int]:
        return self.table.bounds[:-1].tolist()

    def each(
        self, work: Callable[..., Result], *own: Iterable[Any], reads_table: bool = False
    ) -> list[Result]:
        return self.table.cluster.run(self._tasks(work, own, reads_table))

    def changed(
        self, change: Callable[..., Sample], *own: Iterable[Any], reads_table: bool = False
    ) -> "SpreadSample":
        tasks = self._tasks(partial(_changed, change), own, reads_table)
        result = self.of(self.table, self.table.cluster.start(tasks))
        assert result.n_rows == self.n_rows or not self.table.pieces[0].steps  # they count rows
        return result

    def divided(self, mark: Callable[..., Bools], *own: Iterable[Any]) -> list[Sample]:
        return [self.changed(partial(_marked_as, side, mark), *own) for side in (False, True)]

    def take(self, rows: Ints) -> Sample:
        return self.changed(Sample.take, split_rows(rows, self.first_rows))

    def select(self, features: Ints) -> Sample:
        steps = [partial(_selected, features)] * len(self.table.pieces)
        return self.with_steps(steps, self.table.is_categorical[features])

    def with_steps(self, steps: Iterable[Step], is_categorical: Bools) -> "SpreadSample":
        """With a further step for each piece. No rows can be taken from the result."""
        pairs = zip(self.table.pieces, steps, strict=True)
        pieces = [piece._replace(steps=(*piece.steps, step)) for piece, step in pairs]
        return self._replace(
            table=replace(self.table, pieces=pieces, is_categorical=is_categorical)
        )

    def gathered(self) -> Sample:
        first_origins = [piece.partition.first_row for piece in self.table.pieces]
        pieces = self.each(_portable, first_origins, reads_table=True)
        columns = np.hstack([columns for columns, _ in pieces])
        table = DenseTable.of_columns(list(columns), self.table.is_categorical)
        return joined([rows for _, rows in pieces])._replace(table=table)

    def _tasks(
        self, work: Callable[..., Any], own: tuple[Iterable[Any], ...], reads_table: bool
    ) -> list[Delayed]:
        found = zip(self.table.pieces, *own, strict=True)
        return [self.table.task(piece, work, *args, reads=reads_table) for piece, *args in found]


def no_columns(n_rows: int) -> Table:
    """Any other table points into this process's memory, and must not leave the task."""
    return DenseTable.of_matrix(np.empty((n_rows, 0)))


def without_columns(piece: Sample) -> Sample:
    return piece._replace(table=no_columns(piece.n_rows))


def joined(pieces: list[Sample]) -> Sample:
    """End to end, without their columns."""
    fields = list(zip(*pieces, strict=True))[1:]
    per_row = [None if values[0] is None else np.concatenate(values) for values in fields]
    return Sample._make([no_columns(sum(piece.n_rows for piece in pieces)), *per_row])


def columns_of(table: Table) -> Any:
    """[feature, row]."""
    return table.columns(0, table.n_features).values.reshape(table.n_features, -1)


def _with_rows(work: Callable[..., Result], own: tuple[Any, ...], piece: Sample) -> Result:
    return work(piece, *own)


def _with_table(
    work: Callable[..., Result], own: tuple[Any, ...], read: Any, piece: Sample, X: Any
) -> Result:
    return work(read(piece, X), *own)


def _read(open_: Any, encode: Any, steps: tuple[Step, ...], piece: Sample, X: Any) -> Sample:
    table = encode(open_(X))
    piece = piece._replace(table=table if piece.origins is None else table.take(piece.origins))
    for step in steps:
        piece = piece._replace(table=step(piece))
    return piece


def _changed(change: Callable[..., Sample], piece: Sample, *own: Any) -> Sample:
    return without_columns(change(piece, *own))


def _outline(piece: Sample) -> tuple[int, Sample]:
    return piece.n_rows, piece.take(np.empty(0, np.int64))


def _marked_as(side: bool, mark: Callable[..., Bools], piece: Sample, *own: Any) -> Sample:
    return piece.take(np.flatnonzero(mark(piece, *own) == side))


def _selected(features: Ints, piece: Sample) -> Table:
    return piece.table.select(features)


def _portable(piece: Sample, first_origin: int) -> tuple[Any, Sample]:
    origins = np.arange(piece.n_rows) if piece.origins is None else piece.origins
    return columns_of(piece.table), without_columns(piece)._replace(origins=first_origin + origins)
