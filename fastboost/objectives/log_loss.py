"""Log loss: a sigmoid for two classes or for each of several labels, else a softmax."""

from functools import partial
from typing import Any

import numpy as np

from fastboost.arrays import Array, Floats
from fastboost.data.dataset import Dataset, weigh_classes
from fastboost.data.targets import read_classes
from fastboost.numeric.elementary import exp, log
from fastboost.objectives.base import Objective, Task
from fastboost.objectives.derivatives import RowArrays, elementwise, over_blocks
from fastboost.objectives.output import LABELS, LOGIT, SOFTMAX

_LEAST_SHARE = 1e-15  # for a class whose rows all have weight 0


@elementwise
def _sigmoid_loss(label: float, score: float, a: float, b: float) -> tuple[float, ...]:
    sign, odds = 2 * label - 1, exp(-abs(score))
    margin, likelier = sign * score, 1 / (1 + odds)
    rarer = odds * likelier
    gradient = -sign * (rarer if margin > 0 else likelier)
    return max(-margin, 0.0) + log(1 + odds), gradient, rarer * likelier


@over_blocks
def _softmax_loss(rows: RowArrays, start: int, stop: int, scratch: Floats) -> None:
    labels, n_classes = rows.targets[0, start:stop], len(rows.scores)
    losses, shares = scratch[0], scratch[1]
    tops, totals = losses[: len(labels)], shares[: len(labels)]
    for row in range(len(labels)):
        tops[row], totals[row] = -np.inf, 0.0
    for k in range(n_classes):
        scores = rows.scores[k, start:stop]
        for row in range(len(labels)):
            tops[row] = max(tops[row], scores[row])
    for k in range(n_classes):
        scores, derivatives = rows.scores[k, start:stop], rows.derivatives[k, 2 * start :]
        for row in range(len(labels)):
            odds = exp(scores[row] - tops[row])
            derivatives[2 * row] = derivatives[2 * row + 1] = odds
        for row in range(len(labels)):
            totals[row] += derivatives[2 * row]
    for row in range(len(labels)):
        losses[row] = tops[row] - rows.scores[labels[row], start + row]
    for row in range(len(labels)):
        losses[row] += log(totals[row])
    for row in range(len(labels)):
        totals[row] = 1 / totals[row]
    for k in range(n_classes):
        derivatives = rows.derivatives[k, 2 * start :]
        for row in range(len(labels)):
            p = derivatives[2 * row] * shares[row]
            derivatives[2 * row] = p - (1.0 if labels[row] == k else 0.0)
            derivatives[2 * row + 1] = p * (1 - p)


def log_shares(train: Dataset, n_classes: int) -> Floats:
    """[column of the targets, class]."""
    totals = train.total(partial(weigh_classes, n_classes))
    return np.log(np.maximum(totals / totals.sum(axis=1, keepdims=True), _LEAST_SHARE))


class Classification(Objective):
    needs = ()

    @classmethod
    def read_targets(
        cls, y: Any, n_rows: int, argument: str, classes: Array | None
    ) -> tuple[Array, Array]:
        return read_classes(y, n_rows, argument, classes)

    def least_loss(self, data: Dataset) -> float:
        return 0.0


class LogLoss(Classification, kind="classifier", name="log_loss"):
    # A leaf that holds a row whose class has probability p asks for a step near 1 / p. On a rare
    # class that overshoots by orders of magnitude, and the next step is larger still.
    max_step = 10.0
    n_scratch_rows = 2

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.output, self.differentiate = LOGIT if task.n_targets == 1 else LABELS, _sigmoid_loss
        if task.n_classes != 2:
            self.output, self.differentiate, self.n_outputs = SOFTMAX, _softmax_loss, task.n_classes

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.task,)  # a pickled kernel would be compiled anew

    def best_constant(self, train: Dataset) -> Floats:
        if not self.output.is_coupled:
            return np.diff(log_shares(train, 2)).ravel()
        (shares,) = log_shares(train, self.n_outputs)
        return shares - shares.mean()
