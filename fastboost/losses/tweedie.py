"""Poisson, gamma and Tweedie losses: half the deviance, less the part that no model can change."""

import numpy as np
from scipy.special import xlogy

from fastboost.data.sample import Sample
from fastboost.data.targets import refuse
from fastboost.kernels.derivatives import elementwise
from fastboost.kernels.elementary import exp
from fastboost.losses.base import Loss, Task, by_column, mean
from fastboost.records import Array, Floats

USUAL_POWER = 1.5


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


class Poisson(Loss, kind="regressor", name="poisson"):
    link = "log"
    # A Newton step grows with the ratio of target to mean, the right step only with its log.
    max_step = 2.0
    differentiate = staticmethod(_poisson)
    _power = 1.0

    def check_targets(self, targets: Array, argument: str) -> None:
        refuse(targets < 0, targets, argument, "this loss needs targets of at least 0")

    def best_constant(self, train: Sample) -> Floats:
        means = mean(train)
        if not means.all():
            raise ValueError("y is 0 in every training row, but this loss predicts above 0.")
        return np.log(means)

    def least_loss(self, sample: Sample) -> float:
        y, power = by_column(sample.targets), self._power
        if power in (1, 2):
            losses = y - xlogy(y, y) if power == 1 else 1 + np.log(y)
        else:
            losses = y ** (2 - power) / ((2 - power) * (power - 1))
        return float(np.average(losses.mean(axis=0), weights=sample.weights))

    def hessian_unit(self, train: Sample) -> float:
        return float(mean(train).min()) ** (2 - self._power)


class Gamma(Poisson, kind="regressor", name="gamma"):
    differentiate = staticmethod(_gamma)
    _power = 2.0

    def check_targets(self, targets: Array, argument: str) -> None:
        refuse(targets <= 0, targets, argument, "the gamma loss needs targets above 0")


class Tweedie(Poisson, kind="regressor", name="tweedie"):
    differentiate = staticmethod(_tweedie)

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._power = float(task.options["power"] or USUAL_POWER)

    def parameters(self, samples: list[Sample]) -> Floats:
        return np.full((self.n_outputs, 2), (1 - self._power, 2 - self._power))
