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
from fastboost.dask.partitions import bounds_of, split_rows, to_partitions
from fastboost.data import binning
from fastboost.data.binning import SAMPLE_ROWS, BinLimits, Binning, BinningSample
from fastboost.data.dataset import Dataset, Result
from fastboost.data.inputs import MAX_ROWS, Input
from fastboost.data.table import DenseTable, Table, rows_of
from fastboost.numeric.sums import stacked

_HASHED_ROWS = 64
TableStep = Callable[[Dataset], Table]


class InputPartition(NamedTuple):
    source: Delayed
    first_row: int
    n_rows: int
    open: Callable[[Any], Input]  # for the computed source


class Partition(NamedTuple):
    rows: Future  # of a Dataset without columns, whose origins count within the partition
    n_rows: int
    input: InputPartition
    steps: tuple[TableStep, ...] = ()  # each makes the next table from the partition so far


def find_partitions(
    cluster: Cluster, X: Any, argument: str, look: Callable[[Input], Any] | None
) -> tuple[list[InputPartition], list[Any]]:
    """Those that have rows, and what `look` makes of each."""
    if sparse.issparse(getattr(X, "_meta", X)):
        raise ValueError(f"{argument} is sparse, but training on Dask needs a dense table.")
    sources = to_partitions(X)
    tasks = (task(partial(_first_reading, argument, look), source) for source in sources)
    sizes, hashes, seen = zip(*cluster.run(tasks), strict=True)
    if not 0 < sum(sizes) <= MAX_ROWS:
        raise ValueError(f"{argument} has {sum(sizes):,} rows, but needs 1 to {MAX_ROWS:,}.")
    openers = (partial(_reopen, argument, expected) for expected in hashes)
    found = map(InputPartition, sources, bounds_of(sizes).tolist(), sizes, openers)
    return list(compress(found, sizes)), list(compress(seen, sizes))


@dataclass(frozen=True, eq=False)
class ClusterTable:
    """What the client knows of a table: its shape, and where the partitions are."""

    cluster: Cluster
    partitions: list[Partition]  # none is empty
    is_categorical: Bools
    encode: Callable[[Input], Table] | None  # None until there is a schema

    def task(
        self, partition: Partition, work: Callable[..., Any], *own: Any, reads: bool
    ) -> Delayed:
        """For `work(the partition as a Dataset, *own)`. If it `reads`, that has its columns."""
        if not reads:
            return task(partial(_with_rows, work, own), partition.rows)
        read = partial(_read, partition.input.open, self.encode, partition.steps)
        return task(partial(_with_table, work, own, read), partition.rows, partition.input.source)

    def with_rows(self, rows: list[Future]) -> "ClusterTable":
        pairs = zip(self.partitions, rows, strict=True)
        return replace(self, partitions=[partition._replace(rows=own) for partition, own in pairs])

    @property
    def bounds(self) -> Ints:
        return bounds_of([partition.n_rows for partition in self.partitions])

    @property
    def n_rows(self) -> int:
        return sum(partition.n_rows for partition in self.partitions)

    @property
    def n_features(self) -> int:
        return len(self.is_categorical)

    @property
    def n_entries(self) -> Ints:
        return np.full(self.n_features, self.n_rows)


@dataclass(frozen=True, eq=False)
class ClusterDataset(Dataset):
    """Its arrays have no rows. They only show which fields the partitions have, and their types."""

    table: Any  # a ClusterTable

    is_local = False

    def with_rows(self, rows: list[Future]) -> Self:
        """The table's partitions with these rows, less those that are empty."""
        table = self.table
        sizes, outlines = zip(*table.cluster.run(task(_outline, own) for own in rows), strict=True)
        found = zip(table.partitions, rows, sizes, strict=True)
        partitions = [p._replace(rows=own, n_rows=size) for p, own, size in found if size]
        return self.replace(table=replace(table, partitions=partitions), **outlines[0].per_row)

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
        assert result.n_rows == self.n_rows or not self.table.partitions[0].steps  # they count rows
        return result

    def divided(self, mark: Callable[..., Bools], *own: Iterable[Any]) -> list[Dataset]:
        return [self.changed(partial(_marked_as, side, mark), *own) for side in (False, True)]

    def take(self, rows: Ints) -> Dataset:
        return self.changed(Dataset.take, split_rows(rows, self.first_rows))

    def select(self, features: Ints) -> Dataset:
        steps = [partial(_selected, features)] * len(self.table.partitions)
        return self._with_steps(steps, self.table.is_categorical[features])

    def with_columns(self, count: int, compute: Iterable[Callable[[Dataset], Array]]) -> Dataset:
        steps = [partial(_widened, own) for own in compute]
        return self._with_steps(steps, np.pad(self.table.is_categorical, (0, count)))

    def fit_bins(self, limits: BinLimits, n_threads: int) -> Binning:
        return binning.choose_bins(_binning_sample(self), limits, n_threads)

    def _with_steps(self, steps: Iterable[TableStep], is_categorical: Bools) -> "ClusterDataset":
        """With a further step for each partition. No rows can be taken from the result."""
        pairs = zip(self.table.partitions, steps, strict=True)
        partitions = [p._replace(steps=(*p.steps, step)) for p, step in pairs]
        table = replace(self.table, partitions=partitions, is_categorical=is_categorical)
        return self.replace(table=table)

    def gathered(self) -> Dataset:
        first_origins = [partition.input.first_row for partition in self.table.partitions]
        partitions = self.each(_portable, first_origins, reads_table=True)
        columns = np.hstack([columns for columns, _ in partitions])
        table = DenseTable.of_columns(list(columns), self.table.is_categorical)
        per_row = joined([rows for _, rows in partitions]).per_row
        return Dataset(**vars(self)).replace(table=table, **per_row)

    def _tasks(
        self, work: Callable[..., Any], own: tuple[Iterable[Any], ...], reads_table: bool
    ) -> list[Delayed]:
        found = zip(self.table.partitions, *own, strict=True)
        return [self.table.task(p, work, *args, reads=reads_table) for p, *args in found]


def no_columns(n_rows: int) -> Table:
    """Any other table points into this process's memory, and must not leave the task."""
    return DenseTable.of_matrix(np.empty((n_rows, 0)))


def without_columns(partition: Dataset) -> Dataset:
    return partition.replace(table=no_columns(partition.n_rows))


def joined(partitions: list[Dataset]) -> Dataset:
    """End to end, without their columns."""
    names = [name for name, values in partitions[0].per_row.items() if values is not None]
    per_row: Any = {name: np.concatenate([getattr(p, name) for p in partitions]) for name in names}
    return Dataset(no_columns(sum(partition.n_rows for partition in partitions)), **per_row)


def columns_of(table: Table) -> Any:
    """[feature, row]."""
    return table.columns(0, table.n_features).values.reshape(table.n_features, -1)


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


def _with_rows(work: Callable[..., Result], own: tuple[Any, ...], partition: Dataset) -> Result:
    return work(partition, *own)


def _with_table(
    work: Callable[..., Result], own: tuple[Any, ...], read: Any, partition: Dataset, X: Any
) -> Result:
    return work(read(partition, X), *own)


def _read(
    open_: Any, encode: Any, steps: tuple[TableStep, ...], partition: Dataset, X: Any
) -> Dataset:
    table = encode(open_(X))
    table = table if partition.origins is None else table.take(partition.origins)
    partition = partition.replace(table=table)
    for step in steps:
        partition = partition.replace(table=step(partition))
    return partition


def _changed(change: Callable[..., Dataset], partition: Dataset, *own: Any) -> Dataset:
    return without_columns(change(partition, *own))


def _outline(partition: Dataset) -> tuple[int, Dataset]:
    return partition.n_rows, partition.take(np.empty(0, np.int64))


def _marked_as(side: bool, mark: Callable[..., Bools], partition: Dataset, *own: Any) -> Dataset:
    return partition.take(np.flatnonzero(mark(partition, *own) == side))


def _selected(features: Ints, partition: Dataset) -> Table:
    return partition.table.select(features)


def _portable(partition: Dataset, first_origin: int) -> tuple[Any, Dataset]:
    origins = np.arange(partition.n_rows) if partition.origins is None else partition.origins
    rows = without_columns(partition).replace(origins=first_origin + origins)
    return columns_of(partition.table), rows


def _widened(compute: Callable[[Dataset], Array], partition: Dataset) -> Table:
    return partition.table.with_columns(compute(partition))


def _binning_sample(train: ClusterDataset) -> BinningSample:
    rows = split_rows(binning.even_sample(train.n_rows), train.first_rows)
    samples = train.each(_sample_partition, rows, reads_table=True)
    columns, weights, extremes, counts = zip(*samples, strict=True)
    ends: Any = np.column_stack([np.min(extremes, axis=0)[:, 0], np.max(extremes, axis=0)[:, 1]])
    return BinningSample(
        DenseTable.of_columns(list(np.hstack(columns)), train.table.is_categorical),
        None if train.weights is None else np.concatenate(weights),
        ends if train.n_rows > SAMPLE_ROWS else np.empty((len(ends), 0)),
        {feature: stacked([own[feature] for own in counts]).sum(axis=0) for feature in counts[0]},
    )


def _sample_partition(partition: Dataset, rows: Ints) -> tuple[Array, Any, Floats, dict[int, Ints]]:
    taken, table = partition.take(rows), partition.table
    return (
        columns_of(taken.table),
        taken.weights,
        binning.extremes_of(table, 1),
        binning.count_levels(table),
    )
