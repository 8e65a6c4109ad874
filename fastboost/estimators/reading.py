"""From the arguments of `fit` to checked samples."""

from typing import Any, NamedTuple

import numpy as np

from fastboost.data.sample import Sample
from fastboost.data.schema import Schema
from fastboost.data.sums import weights_by_class
from fastboost.data.table import Table, rows_of
from fastboost.data.targets import read_weights
from fastboost.records import Array, Floats, Ints


class Given(NamedTuple):
    """The user's arguments for one set of rows."""

    X: Any
    y: Any
    sample_weight: Any
    offset: Any
    groups: Any
    suffix: str  # of their names

    def rows_of(self, values: Any, rows: Ints | None) -> Any:
        """These rows, or all, of one of the arguments."""
        return values if rows is None else rows_of(values, rows)


class Training(NamedTuple):
    schema: Schema
    classes: Array | None
    sample: Sample
    weight_unit: float  # what a weight of 1 in the sample stands for


class Weights(NamedTuple):
    values: Floats | None  # the largest is near 1
    unit: float  # the power of two that they were divided by
    kept: Ints | None  # the rows whose weight is not 0; None if that is all

    def sample(self, table: Table, targets: Array, **columns: Any) -> Sample:
        whole = Sample(table, targets, self.values, **columns)
        return whole if self.kept is None else whole.take(self.kept)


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
    if factors is None:
        return weights
    product = factors[labels] * (1 if weights is None else weights)
    return read_weights(product, len(labels), "sample_weight times class_weight")
