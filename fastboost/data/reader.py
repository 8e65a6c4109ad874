"""From the arguments of any estimator's `fit` to a checked dataset."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastboost.arrays import Array, Floats, Ints
from fastboost.data.dataset import Dataset
from fastboost.data.inputs import Input
from fastboost.data.schema import Schema, learn_schema
from fastboost.data.table import rows_of
from fastboost.data.targets import read_groups, read_offsets, read_weights
from fastboost.numeric.sums import weights_by_class

# (y, its rows, its name, the classes if they are known) gives (the classes or None, the targets).
TargetReader = Callable[[Any, int, str, Array | None], tuple[Array | None, Array]]


class Arguments(NamedTuple):
    """The user's arguments for one set of rows."""

    X: Any
    y: Any
    sample_weight: Any = None
    offset: Any = None
    groups: Any = None
    suffix: str = ""  # of their names

    @property
    def per_row(self) -> dict[str, Any]:
        """Those beside X, by the names that the user knows."""
        names = "y", "sample_weight", "offset", "groups"
        return {name + self.suffix: getattr(self, name) for name in names}


@dataclass(frozen=True)
class Reader:
    read_targets: TargetReader
    estimator: str  # its name, for messages
    categorical_features: Any = "from_dtype"
    class_weight: Any = None
    keeps_input: bool = False  # whether an external estimator will want the user's own table

    def read(
        self,
        arguments: Arguments,
        schema: Schema | None = None,
        classes: Array | None = None,
        class_weights: Floats | None = None,
    ) -> Dataset:
        """The schema, the classes and their weights are learned, unless they are given."""
        X, suffix = Input(arguments.X, f"X{arguments.suffix}"), arguments.suffix
        classes, targets = self.read_targets(arguments.y, X.n_rows, f"y{suffix}", classes)
        weights = read_weights(arguments.sample_weight, X.n_rows, f"sample_weight{suffix}")
        if class_weights is None and self.class_weight is not None and classes is not None:
            class_weights = class_factors(self.class_weight, classes, targets, weights)
        weights, unit, kept = scale_weights(times_factors(weights, class_weights, targets))
        if schema is None:
            schema, table = learn_schema(X, self.categorical_features, kept, self.keeps_input)
        else:
            if not suffix:
                schema.check_listed(self.categorical_features, X)
            table = schema.encode(X, self.estimator, self.keeps_input)
        data = Dataset(
            table,
            targets,
            weights,
            offsets=read_offsets(arguments.offset, X.n_rows, f"offset{suffix}"),
            groups=read_groups(arguments.groups, X.n_rows, f"groups{suffix}"),
            schema=schema,
            classes=classes,
            class_weights=class_weights,
            weight_unit=unit,
        )
        return data if kept is None else data.take(kept)

    def read_validation(self, arguments: Arguments, train: Dataset) -> Dataset | None:
        """None if no validation argument is given."""
        if arguments.X is None:
            if any(value is not None for value in arguments.per_row.values()):
                raise ValueError("An argument for validation rows was given without X_val.")
            return None
        if (arguments.offset is None) != (train.offsets is None):
            raise ValueError("Give offset and offset_val together, or neither.")
        data = self.read(arguments, train.schema, train.classes, train.class_weights)
        if data.targets.shape[1:] != train.targets.shape[1:]:
            shape = data.n_rows, *data.targets.shape[1:]
            raise ValueError(f"y_val has shape {shape}, with other columns than y.")
        return data

    def rows_of(self, values: Any, rows: Ints | None) -> Any:
        """These rows, or all, of one of the user's arguments."""
        return values if rows is None else rows_of(values, rows)


class Weights(NamedTuple):
    values: Floats | None  # the largest is near 1
    unit: float  # the power of two that they were divided by
    kept: Ints | None  # the rows whose weight is not 0; None if that is all


def scale_weights(weights: Floats | None, largest: float | None = None) -> Weights:
    """`largest` is that of the whole table, if these are the weights of a part."""
    if weights is None:
        return Weights(None, 1.0, None)
    exponent = int(np.frexp(largest or weights.max())[1]) - 1
    weights = np.ldexp(weights, -exponent)
    return Weights(weights, 2.0**exponent, None if weights.all() else np.flatnonzero(weights))


def class_factors(
    class_weight: Any, classes: Array, labels: Array, weights: Floats | None
) -> Floats:
    """What `class_weight` multiplies each class's rows by."""
    if labels.ndim > 1:
        raise ValueError("class_weight needs one label a row. With several, use sample_weight.")
    if isinstance(class_weight, str):
        totals = weights_by_class(labels, scale_weights(weights).values, len(classes)).astype(float)
        even = totals.sum() / np.count_nonzero(totals)
        return np.divide(even, totals, out=np.zeros(len(classes)), where=totals > 0)
    unknown = [label for label in class_weight if label not in classes.tolist()]
    # A fold may lack a rare class, so extra keys are an error only beside a class without one.
    if unknown and any(label not in class_weight for label in classes.tolist()):
        raise ValueError(
            f"class_weight has {unknown[0]!r}, but the classes are {classes.tolist()}."
        )
    factors = [class_weight.get(label, 1.0) for label in classes.tolist()]
    checked = read_weights(factors, len(classes), "class_weight")
    assert checked is not None
    return checked


def times_factors(weights: Floats | None, factors: Floats | None, labels: Array) -> Floats | None:
    if factors is None or labels.ndim > 1:
        return weights
    product = factors[labels] * (1 if weights is None else weights)
    return read_weights(product, len(labels), "sample_weight times class_weight")
