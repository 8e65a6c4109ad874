"""Compiled metrics by their scikit-learn scoring names. Higher is better."""

import math
from collections.abc import Callable

import numpy as np

from fastboost.data.queries import query_starts
from fastboost.data.sample import Sample
from fastboost.data.targets import refuse
from fastboost.kernels import metrics
from fastboost.kernels.ranking import N_SCRATCH_ROWS
from fastboost.losses.base import Loss
from fastboost.losses.tweedie import USUAL_POWER
from fastboost.records import Floats

Metric = Callable[[Floats], float]  # of predictions or probabilities, as [row, output]

_DEVIANCE_POWERS = {"neg_mean_poisson_deviance": 1.0, "neg_mean_gamma_deviance": 2.0}


def compiled_metric(name: str, sample: Sample, loss: Loss) -> Metric | None:
    """None if there is no such metric for this kind of target."""
    y, weights = sample.targets.astype(np.float64), sample.row_weights
    if "ndcg_at" in loss.task.options:
        return ndcg_of(sample, loss.task.options["ndcg_at"]) if name == "ndcg" else None
    if not loss.task.n_classes:
        return _regression_metric(name, np.ascontiguousarray(y.reshape(len(y), -1)), weights, loss)
    if y.ndim == 1 and name == "roc_auc" and loss.task.n_classes == 2:
        if y.min() == y.max():
            raise ValueError("scoring='roc_auc' needs both classes among the validation rows.")
        return lambda p: metrics.roc_auc(y, p[:, 1].copy(), weights, p[:, 1].argsort())
    by_name: dict[str, Metric] = {
        "neg_log_loss": lambda p: -metrics.log_loss(y, p, weights),
        "accuracy": lambda p: metrics.accuracy(y, p, weights),
    }
    return by_name.get(name) if y.ndim == 1 else None


def _regression_metric(name: str, y: Floats, weights: Floats, loss: Loss) -> Metric | None:
    half = np.full(loss.n_outputs, 0.5)
    if name in (*_DEVIANCE_POWERS, "neg_mean_tweedie_deviance"):
        power = np.full(
            loss.n_outputs,
            float(_DEVIANCE_POWERS.get(name, loss.task.options["power"] or USUAL_POWER)),
        )
        if loss.link != "log":
            raise ValueError(f"scoring={name!r} needs the poisson, gamma or tweedie loss.")
        refuse((y <= 0) & (power[0] == 2), y, "y", "gamma deviance needs targets above 0")
        return lambda p: -metrics.deviance(y, p, weights, power)
    quantiles = half if loss.leaf_quantiles is None else loss.leaf_quantiles
    by_name: dict[str, Metric] = {
        "neg_mean_squared_error": lambda p: -metrics.squared_error(y, p, weights, half),
        "neg_mean_absolute_error": lambda p: -2 * metrics.pinball(y, p, weights, half),
        "neg_mean_pinball_loss": lambda p: -metrics.pinball(y, p, weights, quantiles),
    }
    if y.shape[1] == 1:  # scikit-learn averages the roots of several
        by_name["neg_root_mean_squared_error"] = lambda p: (
            -math.sqrt(metrics.squared_error(y, p, weights, half))
        )
    return by_name.get(name)


def ndcg_of(sample: Sample, cutoff: int) -> Metric:
    """For a sample that `by_query` has ordered."""
    bounds, weights = np.append(query_starts(sample), len(sample.targets)), sample.row_weights
    scratch, cutoff = np.empty((N_SCRATCH_ROWS, np.diff(bounds).max())), int(min(cutoff, 2**31))
    return lambda p: metrics.ndcg(sample.targets, p[:, 0].copy(), weights, bounds, cutoff, scratch)
