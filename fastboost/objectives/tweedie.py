"""Poisson, gamma and Tweedie losses: half the deviance, less the part that no model can change."""

from typing import Any, ClassVar

import numpy as np
from scipy.special import xlogy

from fastboost.arrays import Array, Floats
from fastboost.data.dataset import Dataset, by_column, mean
from fastboost.data.targets import read_regression, refuse
from fastboost.numeric.elementary import exp
from fastboost.objectives.base import Objective, Task
from fastboost.objectives.derivatives import elementwise
from fastboost.objectives.output import LOG


@elementwise
def _poisson(target: float, score: float, a: float, b: float) -> tuple[float, ...]:
    expected = exp(score)
    return expected - target * score, expected - target, expected


@elementwise
def _gamma(target: float, score: float, a: float, b: float) -> tuple[float, ...]:
    ratio = target * exp(-score)
    return ratio + score, 1 - ratio, ratio


@elementwise
def _tweedie(target: float, score: float, low: float, high: float) -> tuple[float, ...]:
    pull, push = target * exp(low * score), exp(high * score)  # 1 - power and 2 - power
    return push / high - pull / low, push - pull, high * push - low * pull


class Poisson(Objective, kind="regressor", name="poisson"):
    output, needs = LOG, ()
    # A Newton step grows with the ratio of target to mean, the right step only with its log.
    max_step = 2.0
    differentiate = staticmethod(_poisson)
    _power = 1.0

    @classmethod
    def read_targets(cls, y: Any, n_rows: int, argument: str, classes: Any) -> tuple[None, Array]:
        targets = read_regression(y, n_rows, argument)[1]
        if cls._power == 2:
            refuse(targets <= 0, targets, argument, "the gamma loss needs targets above 0")
        refuse(targets < 0, targets, argument, "this loss needs targets of at least 0")
        return None, targets

    def best_constant(self, train: Dataset) -> Floats:
        means = mean(train)
        if not means.all():
            raise ValueError("y is 0 in every training row, but this loss predicts above 0.")
        return np.log(means)

    def least_loss(self, data: Dataset) -> float:
        y, power = by_column(data.targets), self._power
        if power in (1, 2):
            losses = y - xlogy(y, y) if power == 1 else 1 + np.log(y)
        else:
            losses = y ** (2 - power) / ((2 - power) * (power - 1))
        return float(np.average(losses.mean(axis=0), weights=data.weights))

    def hessian_unit(self, train: Dataset) -> float:
        return float(mean(train).min()) ** (2 - self._power)


class Gamma(Poisson, kind="regressor", name="gamma"):
    differentiate = staticmethod(_gamma)
    _power = 2.0


class Tweedie(Poisson, kind="regressor", name="tweedie"):
    differentiate = staticmethod(_tweedie)
    defaults: ClassVar = {"power": 1.5}

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._power = float(self.options["power"])

    def parameters(self, datasets: list[Dataset]) -> Floats:
        return np.full((self.n_outputs, 2), (1 - self._power, 2 - self._power))
