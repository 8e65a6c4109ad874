"""A trial loss with two outputs for one target: a normal distribution's mean and log deviation."""

import numpy as np

from fastboost.arrays import Floats
from fastboost.numeric.elementary import exp
from fastboost.objectives.base import Objective, Task
from fastboost.objectives.derivatives import RowArrays, over_blocks
from fastboost.objectives.output import Output


@over_blocks
def _normal(rows: RowArrays, start: int, stop: int, scratch: Floats) -> None:
    for row in range(start, stop):
        error, log_deviation = rows.scores[0, row] - rows.targets[0, row], rows.scores[1, row]
        precision = exp(-2 * log_deviation)
        square = error * error * precision
        scratch[0, row - start] = log_deviation + square / 2
        rows.derivatives[0, 2 * row] = error * precision
        rows.derivatives[1, 2 * row] = 1 - square
        rows.derivatives[0, 2 * row + 1] = precision  # the hessians are Fisher's information
        rows.derivatives[1, 2 * row + 1] = 2.0


def _mean_and_deviation(scores: Floats) -> Floats:
    return np.column_stack([scores[:, 0], np.exp(scores[:, 1])])


class Normal(Objective, kind="regressor", name="trial_normal"):
    output = Output("trial_normal", _mean_and_deviation, is_coupled=True)
    differentiate = staticmethod(_normal)
    needs = ()

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.n_outputs = 2
