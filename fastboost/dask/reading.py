"""From Dask collections to a spread sample. The workers make the checks of a local fit."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fastboost.dask.cluster import Cluster, task
from fastboost.dask.partitions import aligned, bounds_of, gather_rows
from fastboost.dask.sample import Piece, SpreadSample, SpreadTable, no_columns
from fastboost.dask.tables import find_partitions
from fastboost.data.inputs import Input
from fastboost.data.sample import Sample
from fastboost.data.schema import Description, Schema, describe, schema_of
from fastboost.data.sums import weights_by_class
from fastboost.data.table import Table
from fastboost.data.targets import read_groups, read_weights
from fastboost.estimators.gradient_reading import (
    GradientReading,
    check_like_training,
    extra_columns,
)
from fastboost.estimators.reading import Given, Training, scale_weights, times_factors
from fastboost.losses import Loss
from fastboost.model.fitted import Fitted
from fastboost.records import Array, Floats, Ints

_PER_ROW = "y", "sample_weight", "offset", "groups"


class GivenOnCluster(Given):
    cluster: Cluster

    @classmethod
    def of(cls, given: Given, cluster: Cluster) -> "GivenOnCluster":
        placed = cls._make(given)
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
    factors = _class_factors(local, reader.classes, sample)
    sample, unit = _weighed(sample, factors, "sample_weight")
    if earlier:
        schema, encode = earlier.schema, partial(earlier.schema.encode, estimator=_name(local))
    else:
        schema = schema_of(reader.descriptions(sample))
        encode = partial(schema.encode_part)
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
    sample = _weighed(reader.sample(loss), factors, "sample_weight_val")[0]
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
        self._describe = partial(describe, categorical_features=local.categorical_features)
        self._partitions, self._descriptions = find_partitions(
            self._cluster, given.X, f"X{suffix}", self._describe if describes else None
        )
        sizes = [partition.n_rows for partition in self._partitions]
        self.n_rows, bounds = sum(sizes), bounds_of(sizes)
        columns = [aligned(self._cluster, getattr(given, k), bounds, k + suffix) for k in _PER_ROW]
        by_partition = zip(sizes, *columns, strict=True)
        self._arguments = self._cluster.start(task(_bundle, suffix, *own) for own in by_partition)
        look = partial(_look, local, classes)
        found = self._cluster.run(task(look, own) for own in self._arguments)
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
        pairs = zip(numbers, self._arguments, strict=True)
        rows = self._cluster.start(task(partial(read, own), given) for own, given in pairs)
        pieces = [Piece(own, p.n_rows, p) for own, p in zip(rows, self._partitions, strict=True)]
        return SpreadSample.of(SpreadTable(self._cluster, pieces, np.empty(0, bool), None), rows)

    def descriptions(self, sample: SpreadSample) -> list[Description]:
        """Levels count only in rows that have weight. If some have none, X is read again."""
        if sample.n_rows == self.n_rows:
            return self._descriptions
        kept = {piece.partition.first_row: piece.rows for piece in sample.table.pieces}
        return self._cluster.run(
            task(partial(_describe_kept, self._describe, p.open), p.source, kept.get(p.first_row))
            for p in self._partitions
        )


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
    if given.sample_weight is not None and np.all(np.asarray(given.sample_weight, object) == 0):
        weights: Floats | None = np.zeros(n_rows)  # other partitions may have some
    else:
        weights = read_weights(given.sample_weight, n_rows, f"sample_weight{given.suffix}")
    piece = Sample(no_columns(n_rows), targets, weights, **extra_columns(given, n_rows, loss))
    return piece if group_numbers is None else piece._replace(groups=group_numbers[piece.groups])


def _class_factors(local: GradientReading, classes: Array | None, sample: Sample) -> Floats | None:
    """From one row for each class, which has that class's whole weight."""
    if classes is None or vars(local)["class_weight"] is None or sample.targets.ndim > 1:
        return local._class_factors(classes, sample.targets, None)
    totals = sample.total(partial(_weigh_classes, len(classes)))
    return local._class_factors(classes, np.arange(len(classes)), totals) if totals.any() else None


def _weigh_classes(n_classes: int, piece: Sample) -> Array:
    return weights_by_class(piece.targets, piece.weights, n_classes)


def _weighed(
    sample: SpreadSample, factors: Floats | None, argument: str
) -> tuple[SpreadSample, float]:
    """With scaled weights and without the rows that have none; and what a weight of 1 is."""
    if sample.weights is None and factors is None:
        return sample, 1.0
    largest = max(sample.each(partial(_largest_weight, factors)))
    if largest == 0:
        raise ValueError(f"{argument} is zero in every row; at least one weight must be positive.")
    unit = scale_weights(np.array([largest])).unit
    return sample.changed(partial(_with_scaled_weights, factors, largest)), unit


def _times_factors(factors: Floats | None, piece: Sample) -> Floats:
    if factors is None:
        return piece.row_weights
    product = factors[piece.targets] * piece.row_weights
    return (
        np.asarray(times_factors(piece.weights, factors, piece.targets))
        if product.any()
        else product
    )


def _largest_weight(factors: Floats | None, piece: Sample) -> float:
    return float(_times_factors(factors, piece).max())


def _with_scaled_weights(factors: Floats | None, largest: float, piece: Sample) -> Sample:
    weights = scale_weights(_times_factors(factors, piece), largest)
    return weights.sample(piece.table, piece.targets, offsets=piece.offsets, groups=piece.groups)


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
