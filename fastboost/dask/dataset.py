"""The partitions of a user's X. Each is read several times, and must come out the same.

Their targets and weights stay in memory. Their columns are read from the user's Dask graph by each
task that needs them, so that a table need not fit in the cluster.
"""

import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Any, NamedTuple, Self

import numpy as np
from dask.delayed import Delayed
from distributed import Future
from scipy import sparse

from fastboost.arrays import Array, Bools, Floats, Ints
from fastboost.dask.cluster import Cluster, task
from fastboost.dask.partitions import bounds_of, partitions
from fastboost.data.binning import (
    SAMPLE_ROWS,
    BinLimits,
    Binning,
    Survey,
    choose_bins,
    count_levels,
    even_sample,
    extremes_of,
)
from fastboost.data.dataset import Dataset, Result, split_rows
from fastboost.data.inputs import MAX_ROWS, Input
from fastboost.data.table import DenseTable, Table, rows_of
from fastboost.numeric.sums import stacked

_HASHED_ROWS = 64
Step = Callable[[Dataset], Table]


class Partition(NamedTuple):
    source: Delayed
    first_row: int
    n_rows: int
    open: Callable[[Any], Input]  # for the computed source


class Piece(NamedTuple):
    rows: Future  # of a Sample without columns, whose origins count within the partition
    n_rows: int
    partition: Partition
    steps: tuple[Step, ...] = ()  # each makes the next table from the piece so far


def find_partitions(
    cluster: Cluster, X: Any, argument: str, look: Callable[[Input], Any] | None
) -> tuple[list[Partition], list[Any]]:
    """Those that have rows, and what `look` makes of each."""
    if sparse.issparse(getattr(X, "_meta", X)):
        raise ValueError(f"{argument} is sparse, but training on Dask needs a dense table.")
    sources = partitions(X)
    tasks = (task(partial(_first_reading, argument, look), source) for source in sources)
    sizes, hashes, seen = zip(*cluster.run(tasks), strict=True)
    if not 0 < sum(sizes) <= MAX_ROWS:
        raise ValueError(f"{argument} has {sum(sizes):,} rows, but needs 1 to {MAX_ROWS:,}.")
    openers = (partial(_reopen, argument, expected) for expected in hashes)
    found = map(Partition, sources, bounds_of(sizes).tolist(), sizes, openers)
    return list(compress(found, sizes)), list(compress(seen, sizes))


def _first_reading(
    argument: str, look: Callable[[Input], Any] | None, X: Any
) -> tuple[int, int, Any]:
    if np.shape(X)[:1] == (0,):
        return 0, 0, None
    opened = Input(X, argument)
    return opened.n_rows, _hash(X), look and look(opened)


def _reopen(argument: str, expected: int, X: Any) -> Input:
    if _hash(X) != expected:
        raise ValueError(
            f"A partition of {argument} came out differently when it was computed again, as can "
            "happen after a shuffle or a merge. Persist the table first, or write it to Parquet."
        )
    return Input(X, argument)


def _hash(X: Any) -> int:
    """Of the number of rows, and of a few of them."""
    few = np.asarray(rows_of(X, np.arange(0, len(X), len(X) // _HASHED_ROWS + 1)))
    content = repr(few.tolist()).encode() if few.dtype == object else few.tobytes()
    return zlib.crc32(content, len(X))


@dataclass(frozen=True, eq=False)
class ClusterTable:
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

    def with_rows(self, rows: list[Future]) -> "ClusterTable":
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


@dataclass(frozen=True, eq=False)
class ClusterDataset(Dataset):
    """Its arrays have no rows. They only show which fields the pieces have, and of what type."""

    table: Any  # a SpreadTable

    is_local = False

    def with_rows(self, rows: list[Future]) -> Self:
        """The table's pieces with these rows, less those that are empty."""
        table = self.table
        sizes, outlines = zip(*table.cluster.run(task(_outline, own) for own in rows), strict=True)
        found = zip(table.pieces, rows, sizes, strict=True)
        pieces = [piece._replace(rows=own, n_rows=size) for piece, own, size in found if size]
        return self.replace(table=replace(table, pieces=pieces), **outlines[0].per_row)

    @property
    def first_rows(self) -> list[int]:
        return self.table.bounds[:-1].tolist()

    def each(
        self, work: Callable[..., Result], *own: Iterable[Any], reads_table: bool = False
    ) -> list[Result]:
        return self.table.cluster.run(self._tasks(work, own, reads_table))

    def changed(
        self, change: Callable[..., Dataset], *own: Iterable[Any], reads_table: bool = False
    ) -> "ClusterDataset":
        tasks = self._tasks(partial(_changed, change), own, reads_table)
        result = self.with_rows(self.table.cluster.start(tasks))
        assert result.n_rows == self.n_rows or not self.table.pieces[0].steps  # they count rows
        return result

    def divided(self, mark: Callable[..., Bools], *own: Iterable[Any]) -> list[Dataset]:
        return [self.changed(partial(_marked_as, side, mark), *own) for side in (False, True)]

    def take(self, rows: Ints) -> Dataset:
        return self.changed(Dataset.take, split_rows(rows, self.first_rows))

    def select(self, features: Ints) -> Dataset:
        steps = [partial(_selected, features)] * len(self.table.pieces)
        return self._with_steps(steps, self.table.is_categorical[features])

    def with_columns(self, count: int, compute: Iterable[Callable[[Dataset], Array]]) -> Dataset:
        steps = [partial(_widened, own) for own in compute]
        return self._with_steps(steps, np.pad(self.table.is_categorical, (0, count)))

    def fit_bins(self, limits: BinLimits, n_threads: int) -> Binning:
        return choose_bins(_survey(self), limits, n_threads)

    def _with_steps(self, steps: Iterable[Step], is_categorical: Bools) -> "ClusterDataset":
        """With a further step for each piece. No rows can be taken from the result."""
        pairs = zip(self.table.pieces, steps, strict=True)
        pieces = [piece._replace(steps=(*piece.steps, step)) for piece, step in pairs]
        return self.replace(table=replace(self.table, pieces=pieces, is_categorical=is_categorical))

    def gathered(self) -> Dataset:
        first_origins = [piece.partition.first_row for piece in self.table.pieces]
        pieces = self.each(_portable, first_origins, reads_table=True)
        columns = np.hstack([columns for columns, _ in pieces])
        table = DenseTable.of_columns(list(columns), self.table.is_categorical)
        per_row = joined([rows for _, rows in pieces]).per_row
        return Dataset(**vars(self)).replace(table=table, **per_row)

    def _tasks(
        self, work: Callable[..., Any], own: tuple[Iterable[Any], ...], reads_table: bool
    ) -> list[Delayed]:
        found = zip(self.table.pieces, *own, strict=True)
        return [self.table.task(piece, work, *args, reads=reads_table) for piece, *args in found]


def no_columns(n_rows: int) -> Table:
    """Any other table points into this process's memory, and must not leave the task."""
    return DenseTable.of_matrix(np.empty((n_rows, 0)))


def without_columns(piece: Dataset) -> Dataset:
    return piece.replace(table=no_columns(piece.n_rows))


def joined(pieces: list[Dataset]) -> Dataset:
    """End to end, without their columns."""
    names = [name for name, values in pieces[0].per_row.items() if values is not None]
    per_row: Any = {
        name: np.concatenate([getattr(piece, name) for piece in pieces]) for name in names
    }
    return Dataset(no_columns(sum(piece.n_rows for piece in pieces)), **per_row)


def columns_of(table: Table) -> Any:
    """[feature, row]."""
    return table.columns(0, table.n_features).values.reshape(table.n_features, -1)


def _with_rows(work: Callable[..., Result], own: tuple[Any, ...], piece: Dataset) -> Result:
    return work(piece, *own)


def _with_table(
    work: Callable[..., Result], own: tuple[Any, ...], read: Any, piece: Dataset, X: Any
) -> Result:
    return work(read(piece, X), *own)


def _read(open_: Any, encode: Any, steps: tuple[Step, ...], piece: Dataset, X: Any) -> Dataset:
    table = encode(open_(X))
    piece = piece.replace(table=table if piece.origins is None else table.take(piece.origins))
    for step in steps:
        piece = piece.replace(table=step(piece))
    return piece


def _changed(change: Callable[..., Dataset], piece: Dataset, *own: Any) -> Dataset:
    return without_columns(change(piece, *own))


def _outline(piece: Dataset) -> tuple[int, Dataset]:
    return piece.n_rows, piece.take(np.empty(0, np.int64))


def _marked_as(side: bool, mark: Callable[..., Bools], piece: Dataset, *own: Any) -> Dataset:
    return piece.take(np.flatnonzero(mark(piece, *own) == side))


def _selected(features: Ints, piece: Dataset) -> Table:
    return piece.table.select(features)


def _portable(piece: Dataset, first_origin: int) -> tuple[Any, Dataset]:
    origins = np.arange(piece.n_rows) if piece.origins is None else piece.origins
    return columns_of(piece.table), without_columns(piece).replace(origins=first_origin + origins)


def _widened(compute: Callable[[Dataset], Array], piece: Dataset) -> Table:
    return piece.table.with_columns(compute(piece))


def _survey(train: ClusterDataset) -> Survey:
    rows = split_rows(even_sample(train.n_rows), train.first_rows)
    columns, weights, extremes, counts = zip(
        *train.each(_survey_piece, rows, reads_table=True), strict=True
    )
    ends: Any = np.column_stack([np.min(extremes, axis=0)[:, 0], np.max(extremes, axis=0)[:, 1]])
    return Survey(
        DenseTable.of_columns(list(np.hstack(columns)), train.table.is_categorical),
        None if train.weights is None else np.concatenate(weights),
        ends if train.n_rows > SAMPLE_ROWS else np.empty((len(ends), 0)),
        {feature: stacked([own[feature] for own in counts]).sum(axis=0) for feature in counts[0]},
    )


def _survey_piece(piece: Dataset, rows: Ints) -> tuple[Array, Any, Floats, dict[int, Ints]]:
    taken, table = piece.take(rows), piece.table
    return columns_of(taken.table), taken.weights, extremes_of(table, 1), count_levels(table)
