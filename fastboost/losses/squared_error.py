"""Half the squared error."""

from fastboost.data.sample import Sample
from fastboost.kernels.derivatives import elementwise
from fastboost.losses.base import Loss, mean
from fastboost.records import Floats


@elementwise
def _squared_error(target: float, score: float, a: float, b: float) -> tuple[float, ...]:
    error = score - target
    return error * error / 2, error, 1.0


class Squared(Loss, kind="regressor", name="squared_error"):
    differentiate = staticmethod(_squared_error)

    def best_constant(self, train: Sample) -> Floats:
        return mean(train)
