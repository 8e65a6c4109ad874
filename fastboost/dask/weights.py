"""A spread sample's weights, scaled as a local fit scales them."""

from functools import partial

import numpy as np

from fastboost.dask.sample import SpreadSample
from fastboost.data.sample import Sample
from fastboost.estimators.gradient_reading import GradientReading
from fastboost.estimators.reading import scale_weights, times_factors
from fastboost.losses.log_loss import weigh_classes
from fastboost.records import Array, Floats


def class_factors(local: GradientReading, classes: Array | None, sample: Sample) -> Floats | None:
    """From one row for each class, which has that class's whole weight."""
    if classes is None or vars(local)["class_weight"] is None or sample.targets.ndim > 1:
        return local._class_factors(classes, sample.targets, None)
    (totals,) = sample.total(partial(weigh_classes, len(classes)))
    return local._class_factors(classes, np.arange(len(classes)), totals) if totals.any() else None


def weighed(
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
    if factors is not None and not (factors[piece.targets] * piece.row_weights).any():
        return np.zeros(piece.n_rows)  # no error, as other pieces may have weight
    return np.asarray(times_factors(piece.row_weights, factors, piece.targets))


def _largest_weight(factors: Floats | None, piece: Sample) -> float:
    return float(_times_factors(factors, piece).max())


def _with_scaled_weights(factors: Floats | None, largest: float, piece: Sample) -> Sample:
    weights = scale_weights(_times_factors(factors, piece), largest)
    return weights.sample(piece.table, piece.targets, offsets=piece.offsets, groups=piece.groups)
