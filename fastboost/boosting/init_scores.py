"""The constant scores that gradient boosting starts from, and how things stand there."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastboost.arrays import Array, Floats
from fastboost.backends.cpu.scores import CpuScores
from fastboost.data.dataset import Dataset, mean
from fastboost.jit import ThreadPool
from fastboost.numeric.sums import exact_sums
from fastboost.objectives.base import Objective

_MOST_STEPS = 200


class Start(NamedTuple):
    base: Floats
    hessian: float  # the mean
    evenness: float  # the median row's over the mean, at most 1: a few may be very heavy
    reports_loss: bool  # a user's loss may give only derivatives


def init_scores(train: Dataset, objective: Objective) -> Floats:
    """The constant that, added to the rows' offsets, minimises the loss."""

    def sums_at(base: Floats) -> tuple[Floats, Floats]:
        gradients, hessians = train.total(partial(_sum_derivatives, objective, base))
        return gradients, hessians

    has_offsets, output = train.offsets is not None, objective.output
    if has_offsets and (output.is_linear or output.is_quantiles):
        if (base := objective.best_constant(train.changed(_less_offsets))) is not None:
            return base
    elif (base := objective.best_constant(train)) is not None and not has_offsets:
        return base
    start = np.zeros(objective.n_outputs) if base is None else base
    start = start - mean(train, "offsets") if has_offsets else start
    return find_root(sums_at, start, coupled=output.is_coupled)


def study_start(train: Dataset, objective: Objective) -> Start:
    base = init_scores(train, objective)
    hessians, reports = zip(*train.each(partial(_study, objective, base)), strict=True)
    sizes = np.ones(1) if train.weights is None else train.sampled_values("weights")
    if train.offsets is not None and not objective.has_queries:
        sizes = train.changed(partial(_with_residuals, objective, base)).sampled_values("hessians")
    evenness = min(float(np.median(sizes) / (sizes.mean() or 1)), 1)
    hessian = float(sum(hessians) / (train.n_rows * objective.n_outputs))
    return Start(base, hessian, evenness, all(reports))


def with_residuals(train: Dataset, objective: Objective) -> Dataset:
    return train.changed(partial(_with_residuals, objective, init_scores(train, objective)))


def _scored(objective: Objective, base: Floats, partition: Dataset) -> CpuScores:
    rows = CpuScores([partition], objective, ThreadPool(1))
    rows.set_scores(base)
    return rows


def _sum_derivatives(objective: Objective, base: Floats, partition: Dataset) -> Array:
    return np.array(list(map(exact_sums, _scored(objective, base, partition).derivatives())))


def _study(objective: Objective, base: Floats, partition: Dataset) -> tuple[Any, bool]:
    rows = _scored(objective, base, partition)
    reports_loss = not np.isnan(rows.compute_gradients().train)
    return exact_sums(rows.arrays.derivatives[:, 1 : 2 * partition.n_rows : 2]).sum(), reports_loss


def _with_residuals(objective: Objective, base: Floats, partition: Dataset) -> Dataset:
    arranged = objective.arrange(partition.replace(origins=None))
    gradients, hessians = _scored(objective, base, arranged).derivatives()
    if arranged.origins is not None:
        gradients, hessians = (own[:, arranged.origins.argsort()] for own in (gradients, hessians))
    by_row = None if partition.offsets is None else hessians.mean(axis=0)
    return partition.replace(residuals=(-gradients).T, hessians=by_row)


def _less_offsets(partition: Dataset) -> Dataset:
    targets = partition.targets.reshape(partition.n_rows, -1)
    return partition.replace(targets=targets - partition.offsets)


def find_root(
    sums_at: Callable[[Floats], tuple[Floats, Floats]],
    start: Floats,
    within: tuple[float, float] = (-np.inf, np.inf),
    coupled: bool = False,
) -> Floats:
    """Where each output's gradients sum to 0. `sums_at` gives those sums, and the hessians'.

    Newton's method, which falls back on doubling its reach until the root is bracketed, and then
    on bisection. Outputs that are `coupled`, as in a softmax, move each other's roots, so they
    only take short Newton steps.
    """
    at, reach, last = start, 1.0, np.inf * np.ones_like(start)
    low, high = (np.full_like(start, bound) for bound in within)
    for _ in range(_MOST_STEPS):
        gradients, hessians = sums_at(at)
        steps = -gradients / np.maximum(hessians, 1e-100)
        to = at + np.clip(steps, -reach, reach)
        if not coupled:
            low, high = np.where(gradients < 0, at, low), np.where(gradients > 0, at, high)
            is_settling = (abs(gradients) <= last / 2) & (low <= to) & (to <= high)
            widest = at - reach, at + reach
            halfway = (np.maximum(low, widest[0]) + np.minimum(high, widest[1])) / 2
            to = np.where(is_settling | (abs(steps) <= 1e-13 * abs(at)), to, halfway)
            reach, last = 2 * reach, abs(gradients)
        if (abs(to - at) <= 1e-13 * np.maximum(abs(at), 1e-3)).all():
            return to
        at = to
    return at
