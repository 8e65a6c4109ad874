"""AdaBoost's loss, exp(-margin), for two classes."""

import numpy as np

from fastboost.data.sample import Sample
from fastboost.kernels.derivatives import elementwise
from fastboost.kernels.elementary import exp
from fastboost.losses.base import Loss, Task
from fastboost.losses.log_loss import log_shares
from fastboost.records import Floats


@elementwise
def _exponential(label: float, score: float, a: float, b: float) -> tuple[float, ...]:
    sign = 2 * label - 1
    loss = exp(-sign * score)
    return loss, -sign * loss, loss


class Exponential(Loss, kind="classifier", name="exponential"):
    link = "half_logit"
    max_step = 1.0  # no Newton step of this loss is larger
    differentiate = staticmethod(_exponential)

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        if task.n_classes != 2 or task.n_targets != 1:
            raise ValueError("loss='exponential' needs one target with exactly two classes.")

    def best_constant(self, train: Sample) -> Floats:
        return np.diff(log_shares(train, 2)[0]) / 2
