"""Half the squared error."""

from fastboost.arrays import Floats
from fastboost.data.dataset import Dataset, mean
from fastboost.objectives.base import Objective
from fastboost.objectives.derivatives import elementwise


@elementwise
def _squared_error(target: float, score: float, a: float, b: float) -> tuple[float, ...]:
    error = score - target
    return error * error / 2, error, 1.0


class Squared(Objective, kind="regressor", name="squared_error"):
    differentiate = staticmethod(_squared_error)
    needs = ()

    def best_constant(self, train: Dataset) -> Floats:
        return mean(train)

    def least_loss(self, data: Dataset) -> float:
        return 0.0
