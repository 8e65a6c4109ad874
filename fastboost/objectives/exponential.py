"""AdaBoost's loss, exp(-margin), for two classes."""

import numpy as np

from fastboost.arrays import Floats
from fastboost.data.dataset import Dataset
from fastboost.numeric.elementary import exp
from fastboost.objectives.base import Task
from fastboost.objectives.derivatives import elementwise
from fastboost.objectives.log_loss import Classification, log_shares
from fastboost.objectives.output import HALF_LOGIT


@elementwise
def _exponential(label: float, score: float, a: float, b: float) -> tuple[float, ...]:
    sign = 2 * label - 1
    loss = exp(-sign * score)
    return loss, -sign * loss, loss


class Exponential(Classification, kind="classifier", name="exponential"):
    output = HALF_LOGIT
    max_step = 1.0  # no Newton step of this loss is larger
    differentiate = staticmethod(_exponential)

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        if task.n_classes != 2 or task.n_targets != 1:
            raise ValueError("loss='exponential' needs one target with exactly two classes.")

    def best_constant(self, train: Dataset) -> Floats:
        return np.diff(log_shares(train, 2)[0]) / 2
