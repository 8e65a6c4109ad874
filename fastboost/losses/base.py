"""What gradient boosting needs of a loss."""

import math
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastboost.data.sample import Sample
from fastboost.data.sums import exact_sums
from fastboost.kernels.derivatives import Targets
from fastboost.kernels.quantile import weighted_quantile
from fastboost.records import Array, Floats, Ints

BLOCK_ROWS = 512

LOSSES: dict[str, dict[str, type["Loss"]]] = defaultdict(dict)  # by kind of estimator, then name


class Task(NamedTuple):
    n_targets: int  # columns of y
    n_classes: int  # 0 unless it is a classification
    options: dict[str, Any]  # the estimator's parameters


class Loss:
    """Subclass it with `kind=` and `name=`, and the estimator of that kind accepts the name."""

    link = "identity"
    max_step = math.inf  # the bound on a leaf's Newton step
    leaf_quantiles: Floats | None = None  # [output]: what leaves take instead of that step
    trims_leaves = False  # see `Refit.trims`
    n_scratch_rows = 1

    differentiate: Callable[..., None]  # from `elementwise` or `over_blocks`

    def __init_subclass__(cls, kind: str = "", name: str = "") -> None:
        if name:
            LOSSES[kind][name] = cls

    def __init__(self, task: Task) -> None:
        self.task, self.n_outputs = task, task.n_targets

    def check_targets(self, targets: Array, argument: str) -> None:
        """Raise ValueError for a target that the loss cannot take."""

    def best_constant(self, train: Sample) -> Floats:
        """The score for each output that minimises the loss."""
        raise NotImplementedError

    def least_loss(self, sample: Sample) -> float | None:
        """The mean loss of perfect predictions; None if it is unknown."""
        return 0.0

    def step_bound(self, train: Sample) -> float:
        return self.max_step

    def hessian_unit(self, train: Sample) -> float:
        """What guards that are stated in hessians scale by, so that y's unit cannot matter."""
        return 1.0

    def parameters(self, samples: list[Sample]) -> Floats:
        """`Targets.parameters`, for a fit to these samples."""
        return np.zeros((self.n_outputs, 2))

    def prepare(self, rows: Targets, n_train: int) -> None:
        """Called before each `differentiate`."""

    def block_starts(self, sample: Sample) -> Ints:
        return np.arange(0, len(sample.targets), BLOCK_ROWS)

    def total_weight(self, sample: Sample) -> float:
        """What the sum of the rows' losses is divided by."""
        return sample.total_weight


def by_column(targets: Array) -> Array:
    return targets.reshape(len(targets), -1).T


def mean(sample: Sample, field: str = "targets") -> Floats:
    """Of each column, weighted. It is kept within their range, so a constant comes back exactly."""
    sums, lows, highs = zip(*sample.each(partial(_sum_and_range, field)), strict=True)
    means = np.asarray(sum(sums), np.float64) / sample.total_weight
    return means.clip(np.min(lows, axis=0), np.max(highs, axis=0))


def _sum_and_range(field: str, piece: Sample) -> tuple[Array, Floats, Floats]:
    columns = by_column(getattr(piece, field))
    sums = exact_sums(columns if piece.weights is None else columns * piece.weights)
    return sums, columns.min(axis=1), columns.max(axis=1)


def quantile_of(values: Floats, weights: Floats | None, quantile: float) -> float:
    masses = np.ones(len(values)) if weights is None else weights.copy()
    return weighted_quantile(values.copy(), masses, float(quantile))
