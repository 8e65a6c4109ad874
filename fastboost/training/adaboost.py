"""Discrete AdaBoost, and SAMME for more than two classes."""

import math
import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastboost.data.sample import Sample, without_idle_features
from fastboost.kernels.stumps import TIE
from fastboost.model.forest import Forest, attach_level_sets
from fastboost.records import NODE, Floats, Trees
from fastboost.rows.sorted import Cut, SortedRows
from fastboost.training.progress import Progress

_ABSENT_SCORE = -40.0  # of a class with no weight: a probability of about 0


class Settings(NamedTuple):
    n_rounds: int
    learning_rate: float
    gini: bool
    n_threads: int


def boost(
    sample: Sample, n_classes: int, settings: Settings, progress: Progress
) -> tuple[Forest, dict[str, Floats]]:
    """Return the forest and its history."""
    n_features = sample.table.n_features
    (sample,), features = without_idle_features([sample], 1)
    rows = SortedRows(sample, n_classes, settings.gini, settings.n_threads)
    is_present = np.bincount(sample.targets, minlength=n_classes) > 0  # else its rows weigh 0
    n_present = int(is_present.sum())
    stumps: list[Cut] = []
    alphas: list[float] = []
    with rows.team:
        for round_ in range(settings.n_rounds):
            stump = rows.best_stump()
            if stump.error <= TIE and (rows.is_perfect(stump) or not stumps):
                # Its true vote is infinite. This one is finite, and still decides alone.
                stumps.append(stump)
                alphas.append(sum(alphas) + _vote(TIE, max(n_present, 2)))
                break
            if stump.error <= TIE or stump.error >= 1 - 1 / n_present - TIE:
                _end_early(stump.error, round_)
                break
            stumps.append(stump)
            alphas.append(settings.learning_rate * _vote(stump.error, n_present))
            rows.reweight(stump, 2 * alphas[-1])
            progress(epsilon=stump.error, alpha=alphas[-1])

    epsilon, alpha = np.array([stump.error for stump in stumps]), np.array(alphas)
    forest = _assemble(rows, stumps, alpha, sample, n_classes)
    del rows
    train_error = forest.staged_errors(
        sample.table, sample.targets, sample.row_weights, settings.n_threads
    )
    history = {
        "epsilon": epsilon,
        "alpha": alpha,
        "bound": _bound(epsilon, alpha),
        "train_error": train_error,
    }
    if n_classes > 2:
        forest = replace(forest, base=np.where(is_present, 0.0, _ABSENT_SCORE))
    return forest.renumbered(features, n_features), history


def _vote(error: float, n_classes: int) -> float:
    return math.log((1 - error) / error * (n_classes - 1)) / 2


def _end_early(error: float, n_stumps: int) -> None:
    if n_stumps == 0:
        raise ValueError(
            f"The base learner is no better than chance: the best stump's error is {error:.3g}. "
            "No single feature tells the classes apart; GradientBoostingClassifier grows deeper "
            "trees."
        )
    cause = "no stump is better than chance on the reweighted rows"
    if error <= TIE:
        cause = "a few rows hold all the weight; use a lower learning_rate"
    warnings.warn(
        f"AdaBoost ended after {n_stumps} rounds: {cause}.", ConvergenceWarning, stacklevel=2
    )


def _bound(epsilon: Floats, alpha: Floats) -> Floats:
    """The total weight, had each round scaled mistakes by exp(alpha), the rest by exp(-alpha)."""
    with np.errstate(divide="ignore"):
        steps = np.logaddexp(np.log(epsilon) + alpha, np.log1p(-epsilon) - alpha)
    return np.exp(np.minimum(np.cumsum(steps), 700))


def _assemble(
    rows: SortedRows, stumps: list[Cut], alpha: Floats, sample: Sample, n_classes: int
) -> Forest:
    fields = ((s.feature, s.rank, s.missing_left, s.votes, s.n_left) for s in stumps)
    feature, rank, missing_left, votes, n_left = map(np.array, zip(*fields, strict=True))
    n_rows, is_split = sample.table.n_rows, rank >= 0
    by_level = is_split & sample.table.is_categorical[feature]
    by_value = is_split & ~by_level

    nodes = np.zeros((len(stumps), 3), NODE)
    roots = nodes[:, 0]
    roots["left"], roots["feature"], roots["missing_left"] = is_split, feature, missing_left
    roots["threshold"][by_value] = rows.thresholds(feature[by_value], rank[by_value])
    left_levels = [stump.left_levels for stump in stumps if stump.left_levels is not None]
    level_sets = attach_level_sets(roots, np.flatnonzero(by_level), left_levels)
    roots["gain"] = alpha * is_split  # importance goes by votes, as in scikit-learn
    nodes["n_rows"] = np.column_stack([np.full(len(stumps), n_rows), n_left, n_rows - n_left])

    # A vote is 2 * alpha for one class, centred on 0. Two classes need only the second's score.
    chosen = votes[:, [1, 0, 1], None] == np.arange(n_classes)
    values = 2 * alpha[:, None, None] * (chosen - 1 / n_classes)
    values = values[..., 1:] if n_classes == 2 else values

    kept = np.column_stack([np.ones_like(is_split), is_split, is_split])  # a constant is one leaf
    first_nodes = np.append(0, np.cumsum(kept.sum(axis=1)))
    trees = Trees(
        nodes[kept],
        np.ascontiguousarray(values[kept]),
        first_nodes,
        np.zeros_like(rank),
        level_sets,
    )
    return Forest(np.zeros(values.shape[2]), trees, 1, sample.table.n_features)
