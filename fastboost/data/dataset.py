"""What a fit learns from: rows with their targets, whoever reads or holds them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from fastboost.arrays import Array, Bools, Floats, Ints
from fastboost.data.binning import WIDE_FEATURES, BinLimits, Binning, even_sample, fit_bins
from fastboost.data.schema import NO_SCHEMA, Schema
from fastboost.data.sorting import batches
from fastboost.data.table import SparseTable, Table
from fastboost.numeric.sums import exact_sum, exact_sums, weights_by_class

Result = TypeVar("Result")
_PER_ROW = "targets", "weights", "offsets", "groups", "origins", "residuals", "hessians"


@dataclass(frozen=True, eq=False)
class Dataset:
    """Rows with their targets and positive weights. A `Reader` makes one of the user's arguments.

    A dataset consists of partitions, each a dataset itself: here one, and on a cluster many. Code
    that serves both reaches the rows only through the methods below, and combines the partitions'
    results in a way that does not depend on where they were cut.
    """

    table: Table
    targets: Array
    weights: Floats | None = None  # the largest is near 1
    offsets: Floats | None = None  # [row, output or 1]
    groups: Ints | None = None
    origins: Ints | None = None  # each row's place in the user's table; None if it is all of it
    residuals: Floats | None = None  # [row, output]: the weighted negative gradients at the start
    hessians: Floats | None = None  # [row]: those at the start, where offsets make them differ
    schema: Schema = NO_SCHEMA
    classes: Array | None = None
    class_weights: Floats | None = None  # [class]: already in `weights`
    weight_unit: float = 1.0  # what a weight of 1 stands for

    is_local: ClassVar[bool] = True  # whether its arrays hold all its rows

    @property
    def n_rows(self) -> int:
        return self.table.n_rows

    @property
    def has_one_label(self) -> bool:
        """Whether each row has exactly one class."""
        return self.classes is not None and self.targets.ndim == 1

    @property
    def first_rows(self) -> list[int]:
        """Where each partition starts."""
        return [0]

    @property
    def per_row(self) -> dict[str, Any]:
        """The fields that have a value for each row, the table aside."""
        return {name: getattr(self, name) for name in _PER_ROW}

    @property
    def total_weight(self) -> float:
        return self.n_rows if self.weights is None else float(self.total(_weight_of))

    @property
    def row_weights(self) -> Floats:
        """Of one partition."""
        return np.ones(len(self.targets)) if self.weights is None else self.weights

    def replace(self, **changes: Any) -> Self:
        return type(self)(**vars(self) | changes)

    def each(
        self, work: Callable[..., Result], *own: Iterable[Any], reads_table: bool = False
    ) -> list[Result]:
        """As `map(work, partitions, *own)`. Unless `reads_table`, they may lack their columns."""
        return list(map(work, [self], *own))

    def total(self, of_partition: Callable[["Dataset"], Any]) -> Floats:
        """Add the partitions' exact sums, and round once."""
        return np.asarray(sum(self.each(of_partition)), np.float64)

    def changed(
        self, change: Callable[..., "Dataset"], *own: Iterable[Any], reads_table: bool = False
    ) -> "Dataset":
        """With each partition replaced as by `each`. Its table may only lose rows."""
        return self.each(change, *own)[0]

    def divided(self, mark: Callable[..., Bools], *own: Iterable[Any]) -> list["Dataset"]:
        """The rows that `mark`, called as by `each`, leaves unmarked, and then the others."""
        is_marked = self.each(mark, *own)[0]
        return [self.take(np.flatnonzero(rows)) for rows in (~is_marked, is_marked)]

    def gathered(self) -> "Dataset":
        """As one partition, in this process."""
        return self

    def take(self, rows: Ints) -> "Dataset":
        """A view of these rows. Where there are several partitions, they must ascend."""
        taken = {name: v if v is None else v[rows] for name, v in self.per_row.items()}
        taken["origins"] = rows if self.origins is None else taken["origins"]
        return self.replace(table=self.table.take(rows), **taken)

    def select(self, features: Ints) -> "Dataset":
        return self.replace(table=self.table.select(features))

    def with_columns(
        self, count: int, compute: Iterable[Callable[["Dataset"], Array]]
    ) -> "Dataset":
        """With further features. A function for each partition gives them, as [column, row]."""
        (own,) = compute
        return self.replace(table=self.table.with_columns(own(self)))

    def sampled_values(self, field: str) -> Array:
        """Of all rows, or in a long table of as many as bins are chosen from."""
        return np.concatenate(self.take(even_sample(self.n_rows)).each(attrgetter(field)))

    def fit_bins(self, limits: BinLimits, n_threads: int) -> Binning:
        return fit_bins(self.table, self.weights, limits, n_threads)


def _weight_of(partition: Dataset) -> Any:
    return exact_sum(partition.row_weights)


def without_idle_features(
    datasets: list[Dataset], min_rows: int, allowed: Ints | None = None, needed: Ints | None = None
) -> tuple[list[Dataset], Ints]:
    """Keep the `allowed` features, or all, and return them too.

    A wide sparse table also loses those with too few entries to split on, unless they are
    `needed`: hashed text has a million columns, most of them empty.
    """
    train = datasets[0].table
    kept = np.arange(train.n_features) if allowed is None else allowed
    if isinstance(train, SparseTable) and len(kept) > WIDE_FEATURES:
        is_useful = np.bincount(train.matrix.indices, minlength=train.n_features)[kept] >= min_rows
        kept = kept[is_useful] if is_useful.any() else kept[:1]
    kept = kept if needed is None else np.union1d(kept, needed)
    if len(kept) == train.n_features:
        return datasets, kept
    return [data.select(kept) for data in datasets], kept


def by_query(data: Dataset) -> Dataset:
    """Rows by query, then by rising relevance, and then by their values.

    A query's rows all get the mean of their weights, since a pair's two pulls must balance.
    """
    assert data.groups is not None
    ordered = data.take(np.lexsort([row_fingerprints(data.table), data.targets, data.groups]))
    if ordered.weights is None:
        return ordered
    starts = query_starts(ordered)
    sizes = np.diff(starts, append=len(ordered.weights))
    return ordered.replace(
        weights=np.repeat(np.add.reduceat(ordered.weights, starts) / sizes, sizes)
    )


def query_starts(data: Dataset) -> Ints:
    assert data.groups is not None
    return np.flatnonzero(np.diff(data.groups, prepend=-1))


def row_fingerprints(table: Table) -> Floats:
    """A number for each row that equal rows share, and others almost never."""
    sums = np.zeros(table.n_rows + 1, np.uint64)
    for first, end in batches(table):
        columns = table.columns(first, end)
        bits = np.where(np.isnan(columns.values), np.pi, columns.values + 0.0).view(np.uint64)
        odd = (2 * np.arange(first, end, dtype=np.uint64) + 1) * np.uint64(0x9E3779B97F4A7C15)
        terms = (bits ^ bits >> 31) * np.repeat(odd, np.diff(columns.first))
        if isinstance(table, SparseTable):
            np.add.at(sums, columns.rows, terms)
        else:
            sums[:-1] += terms.reshape(end - first, -1).sum(axis=0)
    return sums[:-1].astype(np.float64)


def by_column(targets: Array) -> Array:
    return targets.reshape(len(targets), -1).T


def mean(data: Dataset, field: str = "targets") -> Floats:
    """Of each column, weighted. It is kept within their range, so a constant comes back exactly."""
    sums, lows, highs = zip(*data.each(partial(_sum_and_range, field)), strict=True)
    means = np.asarray(sum(sums), np.float64) / data.total_weight
    return means.clip(np.min(lows, axis=0), np.max(highs, axis=0))


def _sum_and_range(field: str, partition: Dataset) -> tuple[Array, Floats, Floats]:
    columns = by_column(getattr(partition, field))
    sums = exact_sums(columns if partition.weights is None else columns * partition.weights)
    return sums, columns.min(axis=1), columns.max(axis=1)


def weigh_classes(n_classes: int, partition: Dataset) -> Array:
    columns = by_column(partition.targets)
    return np.array([weights_by_class(labels, partition.weights, n_classes) for labels in columns])


def split_rows(rows: Ints, first_rows: Any) -> list[Ints]:
    """Ascending rows by partition, counted from its first."""
    parts = np.split(rows, np.searchsorted(rows, first_rows[1:]))
    return [own - first for own, first in zip(parts, first_rows, strict=True)]
