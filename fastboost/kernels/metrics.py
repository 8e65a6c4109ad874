"""Weighted means that early stopping can watch. Predictions are [row, output]."""

import math
from collections.abc import Callable

from fastboost.jit import inner, kernel
from fastboost.kernels.ranking import rank_query
from fastboost.records import Floats, Ints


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
