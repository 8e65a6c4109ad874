"""Compiled metrics by their scikit-learn scoring names. Higher is better."""

import math
from collections.abc import Callable

import numpy as np

from fastboost.arrays import Floats, Ints
from fastboost.data.dataset import Dataset, query_starts
from fastboost.data.targets import refuse
from fastboost.jit import inner, kernel
from fastboost.objectives.base import Objective
from fastboost.objectives.lambdarank import N_SCRATCH_ROWS, rank_query
from fastboost.objectives.tweedie import Tweedie

Metric = Callable[[Floats], float]  # of predictions or probabilities, as [row, output]
_DEVIANCE_POWERS = {"neg_mean_poisson_deviance": 1.0, "neg_mean_gamma_deviance": 2.0}


def compiled_metric(name: str, data: Dataset, objective: Objective) -> Metric | None:
    """None if there is no such metric for this kind of target."""
    y, weights = data.targets.astype(np.float64), data.row_weights
    if objective.has_queries:
        return ndcg_of(data, objective.options["ndcg_at"]) if name == "ndcg" else None
    if not objective.task.n_classes:
        return _regression_metric(
            name, np.ascontiguousarray(y.reshape(len(y), -1)), weights, objective
        )
    if y.ndim == 1 and name == "roc_auc" and objective.task.n_classes == 2:
        if y.min() == y.max():
            raise ValueError("scoring='roc_auc' needs both classes among the validation rows.")
        return lambda p: roc_auc(y, p[:, 1].copy(), weights, p[:, 1].argsort())
    by_name: dict[str, Metric] = {
        "neg_log_loss": lambda p: -log_loss(y, p, weights),
        "accuracy": lambda p: accuracy(y, p, weights),
    }
    return by_name.get(name) if y.ndim == 1 else None


def _regression_metric(
    name: str, y: Floats, weights: Floats, objective: Objective
) -> Metric | None:
    half = np.full(objective.n_outputs, 0.5)
    if name in (*_DEVIANCE_POWERS, "neg_mean_tweedie_deviance"):
        power = np.full(
            objective.n_outputs,
            float(_DEVIANCE_POWERS.get(name, {**Tweedie.defaults, **objective.options}["power"])),
        )
        if not objective.output.is_log:
            raise ValueError(f"scoring={name!r} needs the poisson, gamma or tweedie loss.")
        refuse((y <= 0) & (power[0] == 2), y, "y", "gamma deviance needs targets above 0")
        return lambda p: -deviance(y, p, weights, power)
    quantiles = half if objective.leaf_quantiles is None else objective.leaf_quantiles
    by_name: dict[str, Metric] = {
        "neg_mean_squared_error": lambda p: -squared_error(y, p, weights, half),
        "neg_mean_absolute_error": lambda p: -2 * pinball(y, p, weights, half),
        "neg_mean_pinball_loss": lambda p: -pinball(y, p, weights, quantiles),
    }
    if y.shape[1] == 1:  # scikit-learn averages the roots of several
        by_name["neg_root_mean_squared_error"] = lambda p: (
            -math.sqrt(squared_error(y, p, weights, half))
        )
    return by_name.get(name)


def ndcg_of(data: Dataset, cutoff: int) -> Metric:
    """For rows that `by_query` has ordered."""
    bounds, weights = np.append(query_starts(data), len(data.targets)), data.row_weights
    scratch, cutoff = np.empty((N_SCRATCH_ROWS, np.diff(bounds).max())), int(min(cutoff, 2**31))
    return lambda p: ndcg(data.targets, p[:, 0].copy(), weights, bounds, cutoff, scratch)


def _mean_of(term: Callable[[float, float, float], float]) -> Callable[..., float]:
    """A kernel for the mean of `term(target, prediction, the output's parameter)`."""
    compute = inner(term)

    def mean(targets: Floats, predictions: Floats, weights: Floats, parameters: Floats) -> float:
        total = total_weight = 0.0
        for row in range(len(weights)):
            for k in range(predictions.shape[1]):
                target = targets[row, min(k, targets.shape[1] - 1)]
                total += weights[row] * compute(target, predictions[row, k], parameters[k])
                total_weight += weights[row]
        return total / total_weight

    mean.__qualname__ = f"{term.__name__}.mean"
    return kernel(mean)


@_mean_of
def squared_error(target: float, prediction: float, _: float) -> float:
    return (target - prediction) ** 2


@_mean_of
def pinball(target: float, prediction: float, quantile: float) -> float:
    return max(quantile * (target - prediction), (1 - quantile) * (prediction - target))


@_mean_of
def deviance(target: float, mean: float, power: float) -> float:
    if power == 1:
        return 2 * ((target * math.log(target / mean) if target else 0.0) - target + mean)
    if power == 2:
        return 2 * (math.log(mean / target) + target / mean - 1)
    low, high = 1 - power, 2 - power
    return 2 * (target**high / (low * high) - target * mean**low / low + mean**high / high)


@kernel
def log_loss(labels: Floats, probabilities: Floats, weights: Floats) -> float:
    total = total_weight = 0.0
    for row in range(len(weights)):
        total -= weights[row] * math.log(max(probabilities[row, int(labels[row])], 2.0**-52))
        total_weight += weights[row]
    return total / total_weight


@kernel
def accuracy(labels: Floats, probabilities: Floats, weights: Floats) -> float:
    total = total_weight = 0.0
    for row in range(len(weights)):
        top = 0
        for k in range(1, probabilities.shape[1]):
            top = k if probabilities[row, k] > probabilities[row, top] else top
        total += weights[row] * (top == labels[row])
        total_weight += weights[row]
    return total / total_weight


@kernel
def roc_auc(labels: Floats, scores: Floats, weights: Floats, order: Ints) -> float:
    """`order` sorts the scores. A tied pair counts as half."""
    area = negatives = positives = tied_negatives = tied_positives = 0.0
    for k in range(len(order)):
        row = order[k]
        tied_positives += weights[row] * labels[row]
        tied_negatives += weights[row] * (1 - labels[row])
        if k + 1 == len(order) or scores[order[k + 1]] != scores[row]:
            area += tied_positives * (negatives + tied_negatives / 2)
            negatives, positives = negatives + tied_negatives, positives + tied_positives
            tied_negatives = tied_positives = 0.0
    return area / (negatives * positives)


@kernel
def ndcg(
    relevance: Floats, scores: Floats, weights: Floats, bounds: Ints, cutoff: int, scratch: Floats
) -> float:
    total = total_weight = 0.0
    for query in range(len(bounds) - 1):
        span, weight = slice(bounds[query], bounds[query + 1]), weights[bounds[query]]
        total += weight * rank_query(relevance[span], scores[span], cutoff, scratch)[0]
        total_weight += weight
    return total / total_weight
