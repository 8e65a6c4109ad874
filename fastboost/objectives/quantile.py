"""Pinball loss and absolute error. They have no curvature, so leaves take quantiles."""

from typing import ClassVar

import numpy as np

from fastboost.arrays import Floats
from fastboost.data.dataset import Dataset, by_column
from fastboost.numeric.quantile import quantile_of
from fastboost.objectives.base import Objective, Task
from fastboost.objectives.derivatives import elementwise
from fastboost.objectives.output import SORTED


@elementwise
def _pinball(target: float, score: float, over: float, under: float) -> tuple[float, ...]:
    error = score - target
    slope = over if error > 0 else -under if error < 0 else 0.0
    return slope * error, slope, 1.0


class Absolute(Objective, kind="regressor", name="absolute_error"):
    differentiate = staticmethod(_pinball)
    leaf_quantiles: Floats

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.leaf_quantiles = np.full(task.n_targets, 0.5)

    def parameters(self, datasets: list[Dataset]) -> Floats:
        return np.ones((self.n_outputs, 2))

    def best_constant(self, train: Dataset) -> Floats:
        columns = np.broadcast_to(by_column(train.targets), (self.n_outputs, train.n_rows))
        pairs = zip(columns, self.leaf_quantiles, strict=True)
        return np.array([quantile_of(column, train.weights, q) for column, q in pairs])

    def least_loss(self, data: Dataset) -> float:
        return 0.0


class Quantile(Absolute, kind="regressor", name="quantile"):
    defaults: ClassVar = {"quantile": None}

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        if self.options["quantile"] is None:
            raise ValueError("loss='quantile' needs quantile, such as 0.9 or [0.05, 0.5, 0.95].")
        quantiles = np.array(self.options["quantile"], float, ndmin=1)
        if len(quantiles) == 1:
            self.leaf_quantiles[:] = quantiles
        elif task.n_targets == 1:
            self.n_outputs, self.leaf_quantiles, self.output = len(quantiles), quantiles, SORTED
        else:
            raise ValueError(f"Several quantiles need one target, but y has {task.n_targets}.")

    def parameters(self, datasets: list[Dataset]) -> Floats:
        return np.column_stack([1 - self.leaf_quantiles, self.leaf_quantiles])
