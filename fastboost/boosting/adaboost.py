"""Discrete AdaBoost, SAMME for more than two classes, and AdaBoost.R2 (Drucker, 1997)."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastboost import parameters as p
from fastboost.arrays import Array, Floats
from fastboost.backends.cpu.stumps import CpuStumps
from fastboost.boosting.callbacks import Callback, Callbacks, EarlyStopping, History, Progress
from fastboost.boosting.weak_learners import (
    ExternalLearners,
    Stumps,
    WeakLearner,
    WeakTrees,
    WeakTreeShape,
)
from fastboost.data.dataset import Dataset
from fastboost.data.sketch import RowSketch
from fastboost.data.splits import split_off
from fastboost.jit import inner, kernel, thread_count
from fastboost.jit.simd import add_in_any_order, float_bits, float_of_bits
from fastboost.model.ensemble import weight_argument
from fastboost.model.forest import Forest, weighted_medians
from fastboost.model.model import FitRecord, Model
from fastboost.numeric.elementary import exp
from fastboost.objectives.output import HALF_LOGIT, MEDIAN, SOFTMAX
from fastboost.parameters import Parameters, draw_seed, is_auto, parameter, warn_unused
from fastboost.tree.impurity import ERROR
from fastboost.tree.stump.cuts import TIE

WEAK_DEPTH = p.integer(1, 16)
ROW_LOSSES = "linear", "square", "exponential"  # of a row's error as a share of the largest
_ABSENT_SCORE = -40.0  # of a class with no weight: a probability of about 0
_ROUNDING = 1e-13  # of the targets' range


@dataclass(eq=False, repr=False)
class AdaBoostParameters(Parameters):
    """Those of both estimators, whose docstrings describe them."""

    estimator: Any = parameter(None, p.ANYTHING, positional=True)
    max_depth: int = parameter(1, WEAK_DEPTH)
    resample: bool = parameter(False, p.BOOLEAN)
    n_estimators: int = parameter(50, p.integer(1))
    learning_rate: float = parameter(1.0, p.RATE)
    early_stopping: bool | str = parameter("auto", p.BOOLEAN | p.AUTO)
    validation_fraction: float = parameter(0.1, p.PART | p.integer(1))
    n_iter_no_change: int = parameter(20, p.integer(1))
    categorical_features: Any = parameter("from_dtype", p.ANYTHING)


class AdaBoostSettings(NamedTuple):
    n_rounds: int
    learning_rate: float
    n_threads: int
    resamples: bool = False  # a learner may then be worse than chance, and the next one better
    callbacks: Sequence[Callback] = ()
    stopping: EarlyStopping | None = None  # one of the callbacks


def fit_adaboost(
    data: Dataset,
    validation: Dataset | None,
    params: AdaBoostParameters,
    shape: WeakTreeShape | None,
    loss: str | None,
    stump_rows: type[CpuStumps] = CpuStumps,
) -> Model:
    """Without a `shape` of tree, it boosts `params.estimator`. A regression has a `loss`."""
    stops = bool(validation if is_auto(params.early_stopping) else params.early_stopping)
    holds_out = stops and validation is None
    resamples = bool(params.resample) or not (shape or weight_argument(params.estimator))
    if not stops:
        warn_unused(params, "this fit does not stop early", "n_iter_no_change")
    if not holds_out:
        warn_unused(params, "this fit sets no rows aside", "validation_fraction")
    if resamples and not params.resample:
        warn_unused(params, "the estimator takes no weights", "resample")
    seed = draw_seed(params.random_state, resamples or not shape or holds_out)
    datasets, n_threads = [data, validation] if validation else [data], thread_count(params.n_jobs)
    seen = tuple(map(RowSketch.of, datasets if stops else [data]))
    datasets = split_off(data, params.validation_fraction, seed) if holds_out else datasets

    learner: WeakLearner
    n_classes = 0 if data.classes is None else len(data.classes)
    if shape is None:
        learner = ExternalLearners(datasets, params.estimator, resamples, seed)
    elif n_classes and shape.is_plain_stump and not resamples:
        learner = Stumps(datasets, n_classes, shape.impurity != ERROR, n_threads, stump_rows)
    else:
        learner = WeakTrees(datasets, shape, seed if resamples else None, n_threads)
    stopping = EarlyStopping(params.n_iter_no_change, 0.0) if stops else None
    progress = Progress(params.verbose, params.n_estimators)
    callbacks, rate = [stopping, progress] if stopping else [progress], float(params.learning_rate)
    settings = AdaBoostSettings(
        params.n_estimators, rate, n_threads, resamples, callbacks, stopping
    )
    if loss is None:
        forest, history = boost_classes(learner, datasets, n_classes, settings)
        output, votes = HALF_LOGIT if n_classes == 2 else SOFTMAX, None
    else:
        forest, history = boost_regression(learner, datasets, loss, settings)
        output, votes = MEDIAN, 2 * history["alpha"]
    record = FitRecord(history, seen=seen)
    return Model(data.schema, forest, output, data.classes, votes=votes, record=record)


def boost_classes(
    learner: WeakLearner, datasets: list[Dataset], n_classes: int, settings: AdaBoostSettings
) -> tuple[Forest, dict[str, Floats]]:
    """Return the forest and its history."""
    is_present = np.bincount(datasets[0].targets, minlength=n_classes) > 0  # else its rows weigh 0
    n_present, base = int(is_present.sum()), np.where(is_present, 0.0, _ABSENT_SCORE)
    held_out = Tally(datasets[1], base) if len(datasets) > 1 else None
    history, alphas, is_decisive = History(), list[float](), False
    with learner.pool, Callbacks(settings.callbacks, history) as between:
        while len(alphas) < settings.n_rounds and not (is_decisive or between.should_stop):
            error = learner.fit_next()
            is_decisive = error <= TIE and (learner.is_perfect() or not alphas)
            is_useless = error >= 1 - 1 / n_present - TIE and not settings.resamples
            if is_decisive:  # its true vote is infinite; this one is finite, and still decides
                alpha = sum(map(abs, alphas)) + _vote(0, max(n_present, 2))
            elif error <= TIE or is_useless:
                _end_early(error, len(alphas))
                break
            else:
                alpha = settings.learning_rate * _vote(error, n_present)
                learner.reweight(2 * alpha)
            alphas.append(alpha)
            metrics = {"epsilon": error, "alpha": alpha}
            if held_out:
                metrics["validation_error"] = held_out.add(learner.predict_held_out(), alpha)
            between.after_round(len(alphas), metrics)

    n_kept = settings.stopping.best_round if settings.stopping else len(alphas)
    kept = history.by_round(n_kept)
    forest = learner.forest().first_rounds(n_kept).voting(2 * kept["alpha"], n_classes)
    kept["bound"] = _bound(kept["epsilon"], kept["alpha"])
    kept["train_error"] = _staged_errors(forest, datasets[0], settings.n_threads)
    return replace(forest, base=base) if n_classes > 2 else forest, kept


def boost_regression(
    learner: WeakLearner, datasets: list[Dataset], loss: str, settings: AdaBoostSettings
) -> tuple[Forest, dict[str, Floats]]:
    """The model is the weighted median of the forest's trees."""
    targets, kind = np.array(datasets[0].targets), ROW_LOSSES.index(loss)
    weights, losses = datasets[0].row_weights / datasets[0].total_weight, np.empty(len(targets))
    negligible = _ROUNDING * np.ptp(targets) + 2 * np.spacing(np.abs(targets).max())
    history, alphas, held_out, is_decisive = History(), list[float](), list[Floats](), False
    with learner.pool, Callbacks(settings.callbacks, history) as between:
        while len(alphas) < settings.n_rounds and not (is_decisive or between.should_stop):
            epsilon, largest = weigh_errors(learner.fit(weights), targets, weights, kind, losses)
            is_perfect = largest <= negligible
            epsilon *= not is_perfect
            if epsilon >= 0.5 and alphas:
                break
            if is_decisive := is_perfect or epsilon >= 0.5:
                alpha = sum(alphas) + 0.5
            else:
                alpha = settings.learning_rate * math.log((1 - epsilon) / max(epsilon, TIE)) / 2
                lighten(losses, 2 * alpha, weights)
            alphas.append(alpha)
            metrics = {"epsilon": epsilon, "alpha": alpha}
            if len(datasets) > 1:  # half the squared error, as in gradient boosting
                held_out.append(learner.predict_held_out())
                answers, votes = np.column_stack(held_out), np.array(alphas)
                errors = weighted_medians(answers, votes, settings.n_threads) - datasets[1].targets
                metrics["validation_loss"] = np.average(errors**2, weights=datasets[1].weights) / 2
            between.after_round(len(alphas), metrics)

    n_kept = settings.stopping.best_round if settings.stopping else len(alphas)
    kept = history.by_round(n_kept)
    return learner.forest().first_rounds(n_kept).weighed(kept["alpha"]), kept


class Tally:
    """The vote so far on some rows."""

    def __init__(self, data: Dataset, base: Floats) -> None:
        self._data, self._votes = data, np.tile(base, (data.table.n_rows, 1))

    def add(self, choices: Array, alpha: float) -> float:
        """Count a learner's votes, and return the error rate."""
        self._votes[np.arange(len(choices)), choices] += 2 * alpha
        wrong = self._votes.argmax(axis=1) != self._data.targets
        return float(np.average(wrong, weights=self._data.weights))


def _vote(error: float, n_classes: int) -> float:
    error = min(max(error, TIE), 1 - TIE)
    return math.log((1 - error) / error * (n_classes - 1)) / 2


def _end_early(error: float, n_learners: int) -> None:
    if n_learners == 0:
        raise ValueError(
            f"The base learner is no better than chance: its error is {error:.3g}. Give it more "
            "freedom, such as a larger max_depth."
        )
    cause = "the learner is no better than chance on the reweighted rows"
    if error <= TIE:
        cause = "a few rows hold all the weight; use a lower learning_rate"
    warnings.warn(
        f"AdaBoost ended after {n_learners} rounds: {cause}.", ConvergenceWarning, stacklevel=2
    )


def _bound(epsilon: Floats, alpha: Floats) -> Floats:
    """The total weight, had each round scaled mistakes by exp(alpha), the rest by exp(-alpha)."""
    with np.errstate(divide="ignore"):
        right = np.log1p(-np.minimum(epsilon, 1))
        steps = np.logaddexp(np.log(epsilon) + alpha, right - alpha)
    return np.exp(np.minimum(np.cumsum(steps), 700))


def _staged_errors(forest: Forest, train: Dataset, n_threads: int) -> Floats:
    if forest.is_vectorised(train.table):
        return forest.staged_errors(train.table, train.targets, train.row_weights, n_threads)
    stages = forest.staged_scores(train.table, n_threads)
    choices = (s[:, 0] > 0 if s.shape[1] == 1 else s.argmax(axis=1) for s in stages)
    return np.array([np.average(top != train.targets, weights=train.weights) for top in choices])


@kernel
def weigh_errors(
    answers: Floats, targets: Floats, weights: Floats, kind: int, losses: Floats
) -> tuple[float, float]:
    """Write each row's loss. Return their weighted sum, and the largest error."""
    top, total = 0, 0.0
    for row in range(len(losses)):
        top = max(top, float_bits(abs(answers[row] - targets[row])))
    unit = 1 / max(float_of_bits(top), 1e-300)
    for row in range(len(losses)):
        losses[row] = _row_loss(abs(answers[row] - targets[row]) * unit, kind)
        total = add_in_any_order(total, weights[row] * losses[row])
    return total, float_of_bits(top)


@inner
def _row_loss(share: float, kind: int) -> float:
    return share if kind == 0 else share * share if kind == 1 else 1 - exp(-share)


@kernel
def lighten(losses: Floats, vote: float, weights: Floats) -> None:
    """Multiply the weights by exp(vote * (loss - 1)), and make them sum to 1."""
    total = 0.0
    for row in range(len(weights)):
        weights[row] *= exp(max(vote * (losses[row] - 1), -600.0))
        total = add_in_any_order(total, weights[row])
    for row in range(len(weights)):
        weights[row] *= 1 / total
