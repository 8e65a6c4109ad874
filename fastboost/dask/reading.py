"""From Dask collections to a dataset on the workers, which make the checks of a local fit."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from numbers import Number
from typing import Any

import dask.dataframe as dd
import numpy as np
from dask.delayed import Delayed

from fastboost.arrays import Array, Floats, Ints
from fastboost.dask import dataset
from fastboost.dask.alignment import check_aligned, is_shuffled, split_columns
from fastboost.dask.cluster import Cluster, task
from fastboost.dask.dataset import ClusterDataset, ClusterTable, InputPartition, Partition
from fastboost.dask.partitions import aligned, bounds_of, gather_rows, held
from fastboost.data import reader
from fastboost.data.dataset import Dataset, weigh_classes
from fastboost.data.inputs import Input
from fastboost.data.reader import Arguments, Reader, TargetReader
from fastboost.data.schema import Description, Schema, describe, schema_of
from fastboost.data.table import Table
from fastboost.data.targets import read_groups, read_offsets, read_weights


class ClusterReader(Reader):
    def __init__(self, local: Reader, cluster: Cluster) -> None:
        super().__init__(**vars(local))
        self._cluster = cluster

    def aligned(self, arguments: Arguments) -> Arguments:
        """With columns in place of their names, and with rows that pair by position."""
        X, per_row = arguments.X, arguments.per_row
        check_aligned(X, per_row, self._cluster.client)
        if isinstance(X, dd.DataFrame) and is_shuffled(X):
            X = held(self._cluster, X)
        if X is not None:
            X, per_row = split_columns(X, per_row)
        return Arguments._make([X, *per_row.values(), arguments.suffix])

    def read(
        self,
        arguments: Arguments,
        schema: Schema | None = None,
        classes: Array | None = None,
        class_weights: Floats | None = None,
    ) -> Dataset:
        describer = partial(describe, categorical_features=self.categorical_features)
        name, look = f"X{arguments.suffix}", describer if schema is None else None
        inputs, descriptions = dataset.find_partitions(self._cluster, arguments.X, name, look)
        whole = self._read_rows(arguments, inputs, classes)
        data = self._weighed(whole, class_weights, f"sample_weight{arguments.suffix}")
        encode: Callable[[Input], Table]
        if schema is not None:
            encode = partial(schema.encode, estimator=self.estimator)
        else:
            if data.n_rows < whole.n_rows:  # levels count only in rows that have weight
                kept = {p.input.first_row: p.rows for p in data.table.partitions}
                work = partial(_describe_kept, describer)
                tasks = (
                    task(partial(work, p.open), p.source, kept.get(p.first_row)) for p in inputs
                )
                descriptions = self._cluster.run(tasks)
            schema = schema_of(descriptions)
            encode = schema.encode_part
        table = replace(data.table, is_categorical=schema.is_categorical, encode=encode)
        return data.replace(table=table, schema=schema)

    def rows_of(self, values: Any, rows: Ints | None) -> Any:
        return gather_rows(self._cluster, values, rows)

    def _read_rows(
        self, arguments: Arguments, inputs: list[InputPartition], classes: Array | None
    ) -> ClusterDataset:
        """With the user's own weights. The classes and the groups come from all partitions."""
        cluster, sizes = self._cluster, [partition.n_rows for partition in inputs]
        bounds = bounds_of(sizes)
        columns = [aligned(cluster, v, bounds, name) for name, v in arguments.per_row.items()]
        by_partition = zip(sizes, *columns, strict=True)
        bundles = cluster.start(task(_bundle, arguments.suffix, *own) for own in by_partition)

        def tasks(works: list[Any]) -> Iterator[Delayed]:
            for work, partition, own in zip(works, inputs, bundles, strict=True):
                yield task(partial(_naming_partition, work, partition.first_row), own)

        found = cluster.run(tasks([partial(_look, self.read_targets, classes)] * len(sizes)))
        own_classes, numbers = map(list, zip(*found, strict=True))
        if classes is None and own_classes[0] is not None:
            labels = np.concatenate(own_classes)
            classes = self.read_targets(labels, len(labels), "y", None)[0]
        if numbers[0] is not None:
            ids = np.unique(np.concatenate(numbers))
            numbers = [np.searchsorted(ids, own) for own in numbers]
        readers = [partial(_read, self.read_targets, classes, own) for own in numbers]
        rows = cluster.start(tasks(readers))
        partitions = [Partition(own, p.n_rows, p) for own, p in zip(rows, inputs, strict=True)]
        table = ClusterTable(cluster, partitions, np.empty(0, bool), None)
        return ClusterDataset(table, np.empty(0), classes=classes).with_rows(rows)

    def _weighed(
        self, data: ClusterDataset, factors: Floats | None, argument: str
    ) -> ClusterDataset:
        """With scaled weights, and without the rows that have none."""
        if factors is None and self.class_weight is not None and data.classes is not None:
            labels, totals = data.targets, None  # which is refused, if a row has several
            if data.has_one_label:  # one row for each class, with that class's whole weight
                labels = np.arange(len(data.classes))
                (totals,) = data.total(partial(weigh_classes, len(labels)))
            if totals is None or totals.any():
                factors = reader.class_factors(self.class_weight, data.classes, labels, totals)
        if data.weights is None and factors is None:
            return data
        if (largest := max(data.each(partial(_largest_weight, factors)))) == 0:
            raise ValueError(
                f"{argument} is zero in every row; at least one weight must be positive."
            )
        data = data.changed(partial(_with_scaled_weights, factors, largest))
        unit = reader.scale_weights(np.array([largest])).unit
        return data.replace(class_weights=factors, weight_unit=unit)


def _bundle(suffix: str, n_rows: int, *per_row: Any) -> tuple[int, Arguments]:
    return n_rows, Arguments._make([None, *per_row, suffix])


def _look(
    read_targets: TargetReader, classes: Array | None, bundle: tuple[int, Arguments]
) -> tuple[Array | None, Array | None]:
    """A partition's classes, and the ids of its groups."""
    n_rows, given = bundle
    groups = read_groups(given.groups, n_rows, f"groups{given.suffix}")
    ids = None if groups is None else np.ravel(given.groups)[np.unique(groups, True)[1]]
    return read_targets(given.y, n_rows, f"y{given.suffix}", classes)[0], ids


def _read(
    read_targets: TargetReader,
    classes: Array | None,
    group_numbers: Ints | None,
    bundle: tuple[int, Arguments],
) -> Dataset:
    (n_rows, given), suffix = bundle, bundle[1].suffix
    targets = read_targets(given.y, n_rows, f"y{suffix}", classes)[1]
    if given.sample_weight is not None and _is_all_zero(given.sample_weight):
        weights: Floats | None = np.zeros(n_rows)  # other partitions may have some
    else:
        weights = read_weights(given.sample_weight, n_rows, f"sample_weight{suffix}")
    offsets, groups = read_offsets(given.offset, n_rows, f"offset{suffix}"), None
    if group_numbers is not None:
        groups = group_numbers[read_groups(given.groups, n_rows, f"groups{suffix}")]
    return Dataset(dataset.no_columns(n_rows), targets, weights, offsets, groups, classes=classes)


def _is_all_zero(weights: Any) -> bool:
    values = np.asarray(weights)
    if values.dtype == object:  # as Parquet's decimals are
        return all(isinstance(value, Number) and value == 0 for value in values.flat)
    return values.dtype.kind in "biuf" and not values.any()


def _naming_partition(work: Callable[..., Any], first_row: int, *arguments: Any) -> Any:
    try:
        return work(*arguments)
    except ValueError as error:
        error.add_note(f"This is in the partition that starts at row {first_row:,}.")
        raise


def _describe_kept(
    describer: Any, opener: Callable[[Any], Input], X: Any, partition: Dataset | None
) -> Description:
    rows = np.empty(0, np.int64) if partition is None else partition.origins
    return describer(opener(X), rows=rows)


def _times_factors(factors: Floats | None, partition: Dataset) -> Floats:
    if factors is not None and not (factors[partition.targets] * partition.row_weights).any():
        return np.zeros(partition.n_rows)  # no error, as other partitions may have weight
    return np.asarray(reader.times_factors(partition.row_weights, factors, partition.targets))


def _largest_weight(factors: Floats | None, partition: Dataset) -> float:
    return float(_times_factors(factors, partition).max())


def _with_scaled_weights(factors: Floats | None, largest: float, partition: Dataset) -> Dataset:
    weights = reader.scale_weights(_times_factors(factors, partition), largest)
    partition = partition.replace(weights=weights.values)
    return partition if weights.kept is None else partition.take(weights.kept)
