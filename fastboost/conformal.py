"""Split-conformal prediction: intervals for regressors, and sets for classifiers."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from fastboost.arrays import Array, Floats
from fastboost.backends.base import TreeSettings
from fastboost.backends.cpu.backend import CpuBackend
from fastboost.boosting.callbacks import History
from fastboost.boosting.gbdt import Booster, train
from fastboost.boosting.init_scores import init_scores
from fastboost.boosting.learners import NewtonTrees
from fastboost.data.dataset import Dataset
from fastboost.data.sketch import row_hashes
from fastboost.data.table import Table
from fastboost.data.targets import encode_classes, read_label_sets, read_matrix, refuse
from fastboost.features.base import with_derived
from fastboost.model.calibration import MOST_LEAN, Calibration, ErrorScale, guided
from fastboost.model.model import Model
from fastboost.objectives import Task
from fastboost.objectives.tweedie import Gamma
from fastboost.tree.params import TreeLimits

_SCALE_ROWS = 50, 20_000  # the fewest that can show where errors grow, and the most needed
_ROUNDS, _RATE, _BINS = 40, 0.1, 32
_FLOOR = 0.02  # of the mean error; it keeps the scale above 0 where the model is exact


def read_truth(
    model: Model, y: Any, n_rows: int, argument: str, classes: Array | None
) -> tuple[Array | None, Array]:
    """A `TargetReader` for rows to calibrate on."""
    if classes is not None and not model.output.has_several_labels:
        return classes, encode_classes(y, n_rows, classes, "calibrate's y")
    read = read_matrix if classes is None else read_label_sets
    targets = read(y, n_rows, argument).reshape(n_rows, -1)
    if model.output.is_log:
        refuse(targets < 0, targets, argument, "this model's loss needs targets of at least 0")
    if targets.shape[1] != (n_columns := 1 if model.output.is_quantiles else model.n_outputs):
        raise ValueError(f"y has {targets.shape[1]} columns, but the fit's had {n_columns}.")
    return classes, targets


def calibrated(model: Model, data: Dataset, n_threads: int) -> Model:
    model.check_offsets(data.offsets)
    hashes = row_hashes(data)
    if share := min(sum(sketch.share_seen(hashes) for sketch in model.record.seen), 1):
        raise ValueError(
            f"The fit has seen about {share:.0%} of these rows, as training rows or as the "
            "X_val that stopped it. Its errors there are too small, so coverage would fall "
            "short. Calibrate on rows that were held out of the fit."
        )
    data = data.replace(table=with_derived(data.table, model.transforms, n_threads))
    predictions = model.predict(data.table, data.offsets, n_threads)
    if model.classes is None:
        calibration = _calibrate_intervals(model, data, predictions, n_threads)
    else:
        is_true = data.targets > 0
        if data.has_one_label:
            is_true = data.targets[:, None] == np.arange(len(model.classes))
        least = predictions.min(axis=1, where=is_true, initial=np.inf, keepdims=True)
        calibration = Calibration.of(-least, data.row_weights)
    return replace(model, calibration=calibration._replace(has_offsets=data.offsets is not None))


def predict_interval(
    model: Model, table: Table, predictions: Floats, worst: Floats, n_threads: int
) -> Floats:
    """[row, target, (lower, upper)], where `worst` is the highest score that is admitted."""
    scale = model.calibration.scale if model.calibration else None
    assert scale is not None
    centres, guides = guided(predictions, model.output)
    bounds = scale.bounds(centres, scale.logs(table, guides, n_threads), worst)
    return np.maximum(bounds, 0) if model.output.is_log else bounds


def _calibrate_intervals(
    model: Model, data: Dataset, predictions: Floats, n_threads: int
) -> Calibration:
    table, seed = data.table, model.record.seed
    centres, guides = guided(predictions, model.output)
    errors = data.targets - centres
    scale, is_scored = ErrorScale(None, np.zeros(errors.shape[1])), np.ones(len(errors), np.bool_)
    if (size := min(len(errors) // 3, _SCALE_ROWS[1])) >= _SCALE_ROWS[0]:
        # The guarantee rests on this: a row teaches the scale or is scored, never both.
        is_scored[np.random.RandomState(seed).permutation(len(errors))[:size]] = False
        rows = np.flatnonzero(~is_scored)
        scale = fit_error_scale(table.take(rows), guides[rows], errors[rows], seed, n_threads)
    scores = scale.scores(errors, scale.logs(table, guides, n_threads))
    return Calibration.of(scores[is_scored], data.row_weights[is_scored], scale)


def fit_error_scale(
    table: Table, guides: Floats, errors: Floats, seed: int, n_threads: int
) -> ErrorScale:
    """Boost a few small trees on the sizes of `errors` [row, target], with the gamma loss."""
    sizes = np.abs(errors)
    sizes = np.minimum(sizes, np.quantile(sizes, 0.99, axis=0))  # a wild row says little of others
    means = sizes.mean(axis=0)
    units = np.where(means > 0, means, 1)
    data = Dataset(table.with_columns(guides.T), sizes / units + _FLOOR)
    objective = Gamma(Task(len(units)))
    settings = TreeSettings(_limits(len(errors), objective.max_step), max_bins=_BINS, seed=seed)
    learner = NewtonTrees([data], objective, settings, CpuBackend(), n_threads)
    train(booster := Booster(learner, init_scores(data, objective)), _ROUNDS, History())
    forest = booster.forest()
    forest.base[:] += np.log(units)
    # Skewed errors crowd to one side, and a narrow interval does best to follow their middle half.
    scales = np.exp(forest.scores(data.table, n_threads))
    low, high = np.quantile(errors / scales, [0.25, 0.75], axis=0)
    leans = np.divide(high + low, high - low, out=np.zeros(len(units)), where=high > low)
    return ErrorScale(forest, leans.clip(-MOST_LEAN, MOST_LEAN))


def _limits(n_rows: int, max_step: float) -> TreeLimits:
    """Errors are mostly noise, so the trees are small, damped and cut at random."""
    n_leaves = min(max(round(math.sqrt(n_rows) / 4), 4), 16)
    return TreeLimits(
        max_leaves=n_leaves,
        max_depth=n_leaves,
        min_rows=20,
        min_level_rows=10,
        min_hessian=0.0,
        level_l2=10.0,
        feature_share=0.5,
        l2=10.0,
        max_step=max_step,
        learning_rate=_RATE,
        random_cuts=True,
    )
