"""From Dask collections to a spread sample. The workers make the checks of a local fit."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from numbers import Number
from typing import Any

import dask.dataframe as dd
import numpy as np
from dask.delayed import Delayed

from fastboost.dask.alignment import check_aligned, is_shuffled, split_columns
from fastboost.dask.cluster import Cluster, task
from fastboost.dask.partitions import aligned, bounds_of, gather_rows, held
from fastboost.dask.sample import Piece, SpreadSample, SpreadTable, no_columns
from fastboost.dask.tables import find_partitions
from fastboost.dask.weights import class_factors, weighed
from fastboost.data.inputs import Input
from fastboost.data.sample import Sample
from fastboost.data.schema import Description, Schema, describe, schema_of
from fastboost.data.table import Table
from fastboost.data.targets import read_groups, read_weights
from fastboost.estimators.gradient_reading import (
    GradientReading,
    check_like_training,
    extra_columns,
)
from fastboost.estimators.reading import Given, Training
from fastboost.losses import Loss
from fastboost.losses.custom import Custom
from fastboost.model.fitted import Fitted
from fastboost.records import Array, Floats, Ints

_PER_ROW = "y", "sample_weight", "offset", "groups"
_PROBED_ROWS = 1000


class GivenOnCluster(Given):
    cluster: Cluster

    @classmethod
    def of(cls, given: Given, cluster: Cluster) -> "GivenOnCluster":
        """With columns in place of their names, and with rows that pair by position."""
        X, arguments = given.X, {k + given.suffix: getattr(given, k) for k in _PER_ROW}
        check_aligned(X, arguments, cluster.client)
        if isinstance(X, dd.DataFrame) and is_shuffled(X):
            X = held(cluster, X)
        if X is not None:
            X, arguments = split_columns(X, arguments)
        placed = cls._make([X, *arguments.values(), given.suffix])
        placed.cluster = cluster
        return placed

    def rows_of(self, values: Any, rows: Ints | None) -> Any:
        return gather_rows(self.cluster, values, rows)


def read_training(
    local: GradientReading, given: GivenOnCluster, earlier: Fitted | None
) -> tuple[Training, Loss, Floats | None]:
    """As `local._read_training`."""
    reader = _Reader(local, given, earlier and earlier.classes, describes=earlier is None)
    loss = local._make_loss(reader.classes, reader.targets)
    if earlier:
        local._check_continuation(earlier, loss)
    sample = reader.sample(loss)
    if isinstance(loss, Custom) and not loss.is_compiled and sample.n_rows > 1:
        _check_by_row(loss, sample)
    factors = class_factors(local, reader.classes, sample)
    sample, unit = weighed(sample, factors, "sample_weight")
    encode: Callable[[Input], Table]
    if earlier:
        schema, encode = earlier.schema, partial(earlier.schema.encode, estimator=_name(local))
    else:
        schema = schema_of(reader.descriptions(sample))
        encode = schema.encode_part
    return Training(schema, reader.classes, _encoded(sample, schema, encode), unit), loss, factors


def read_validation(
    local: GradientReading,
    given: GivenOnCluster,
    training: Training,
    loss: Loss,
    factors: Floats | None,
) -> Sample:
    """As `local._read_validation`."""
    reader, schema = _Reader(local, given, training.classes), training.schema
    shape = reader.n_rows, *reader.targets.shape[1:]
    check_like_training(given, shape, training.sample)
    sample = weighed(reader.sample(loss), factors, "sample_weight_val")[0]
    return _encoded(sample, schema, partial(schema.encode, estimator=_name(local)))


class _Reader:
    """`classes` and the numbers of the groups come from all partitions. `targets` has no rows."""

    def __init__(
        self,
        local: GradientReading,
        given: GivenOnCluster,
        classes: Array | None,
        describes: bool = False,
    ) -> None:
        self._local, self._cluster, suffix = local, given.cluster, given.suffix
        self._suffix = suffix
        self._describe = partial(describe, categorical_features=local.categorical_features)
        self._partitions, self._descriptions = find_partitions(
            self._cluster, given.X, f"X{suffix}", self._describe if describes else None
        )
        sizes = [partition.n_rows for partition in self._partitions]
        self.n_rows, bounds = sum(sizes), bounds_of(sizes)
        columns = [aligned(self._cluster, getattr(given, k), bounds, k + suffix) for k in _PER_ROW]
        by_partition = zip(sizes, *columns, strict=True)
        self._arguments = self._cluster.start(task(_bundle, suffix, *own) for own in by_partition)
        found = self._cluster.run(self._tasks([partial(_look, local, classes)] * len(sizes)))
        own_classes, targets, self._own_ids = zip(*found, strict=True)
        self.classes, self.targets = classes, targets[0]
        if classes is None and own_classes[0] is not None:
            labels = np.concatenate(own_classes)
            self.classes = local._read_targets(labels, len(labels), "y", None)[0]

    def sample(self, loss: Loss) -> SpreadSample:
        """With the user's own weights, and as yet without a schema."""
        numbers: Any = self._own_ids
        if numbers[0] is not None:
            ids = np.unique(np.concatenate(numbers))
            numbers = [np.searchsorted(ids, own) for own in numbers]
        read = partial(_read, self._local, self.classes, loss)
        rows = self._cluster.start(self._tasks([partial(read, own) for own in numbers]))
        pieces = [Piece(own, p.n_rows, p) for own, p in zip(rows, self._partitions, strict=True)]
        sample = SpreadSample.of(SpreadTable(self._cluster, pieces, np.empty(0, bool), None), rows)
        if sample.offsets is not None:
            _check_offsets(sample, loss, self._suffix)
        return sample

    def descriptions(self, sample: SpreadSample) -> list[Description]:
        """Levels count only in rows that have weight. If some have none, X is read again."""
        if sample.n_rows == self.n_rows:
            return self._descriptions
        kept = {piece.partition.first_row: piece.rows for piece in sample.table.pieces}
        return self._cluster.run(
            task(partial(_describe_kept, self._describe, p.open), p.source, kept.get(p.first_row))
            for p in self._partitions
        )

    def _tasks(self, works: list[Any]) -> Iterator[Delayed]:
        for work, partition, own in zip(works, self._partitions, self._arguments, strict=True):
            yield task(partial(_naming_partition, work, partition.first_row), own)


def _bundle(suffix: str, n_rows: int, *per_row: Any) -> tuple[int, Given]:
    return n_rows, Given._make([None, *per_row, suffix])


def _look(
    local: GradientReading, classes: Array | None, arguments: tuple[int, Given]
) -> tuple[Array | None, Array, Array | None]:
    """A partition's classes, the shape of its targets, and the ids of its groups."""
    n_rows, given = arguments
    classes, targets = local._read_targets(given.y, n_rows, f"y{given.suffix}", classes)
    groups = read_groups(given.groups, n_rows, f"groups{given.suffix}")
    ids = None if groups is None else np.ravel(given.groups)[np.unique(groups, True)[1]]
    return classes, targets[:0], ids


def _read(
    local: GradientReading,
    classes: Array | None,
    loss: Loss,
    group_numbers: Ints | None,
    arguments: tuple[int, Given],
) -> Sample:
    n_rows, given = arguments
    targets = local._read_targets(given.y, n_rows, f"y{given.suffix}", classes)[1]
    loss.check_targets(targets, f"y{given.suffix}")
    if given.sample_weight is not None and _is_all_zero(given.sample_weight):
        weights: Floats | None = np.zeros(n_rows)  # other partitions may have some
    else:
        weights = read_weights(given.sample_weight, n_rows, f"sample_weight{given.suffix}")
    piece = Sample(no_columns(n_rows), targets, weights, **extra_columns(given, n_rows, loss))
    return piece if group_numbers is None else piece._replace(groups=group_numbers[piece.groups])


def _is_all_zero(weights: Any) -> bool:
    values = np.asarray(weights)
    if values.dtype == object:  # as Parquet's decimals are
        return all(isinstance(value, Number) and value == 0 for value in values.flat)
    return values.dtype.kind in "biuf" and not values.any()


def _check_offsets(sample: Sample, loss: Loss, suffix: str) -> None:
    """Their span may be too wide only across partitions."""
    ends = np.concatenate(sample.each(_offset_ends))
    extra_columns(Given(None, None, None, ends, None, suffix), len(ends), loss)


def _offset_ends(piece: Sample) -> Floats:
    offsets = np.asarray(piece.offsets)
    return np.array([offsets.min(), offsets.max()])


def _naming_partition(work: Callable[..., Any], first_row: int, *arguments: Any) -> Any:
    try:
        return work(*arguments)
    except ValueError as error:
        error.add_note(f"This is in the partition that starts at row {first_row:,}.")
        raise


def _check_by_row(loss: Custom, sample: Sample) -> None:
    """A function that gives a row other results in other company would give another model."""
    y = sample.spread_values("targets")[:_PROBED_ROWS]
    raw = np.random.default_rng(0).random((len(y), loss.n_outputs))
    message = "This loss function cannot be distributed exactly: it must treat each row alone."
    try:
        halves = [loss.results(y[own], raw[own]) for own in np.array_split(np.arange(len(y)), 2)]
        whole = loss.results(y, raw)
    except ValueError as error:
        raise ValueError(f"{message} On a few rows it failed: {error}") from error
    for together, *apart in zip(whole, *halves, strict=True):
        if not np.array_equal(together, np.concatenate(apart), equal_nan=True):
            raise ValueError(message)


def _describe_kept(
    describer: Any, opener: Callable[[Any], Input], partition: Any, piece: Sample | None
) -> Description:
    rows = np.empty(0, np.int64) if piece is None else piece.origins
    return describer(opener(partition), rows=rows)


def _encoded(sample: SpreadSample, schema: Schema, encode: Callable[[Input], Table]) -> Sample:
    table = replace(sample.table, is_categorical=schema.is_categorical, encode=encode)
    return sample._replace(table=table)


def _name(local: GradientReading) -> str:
    return type(local).__name__
