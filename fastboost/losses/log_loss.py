"""Log loss: a sigmoid for two classes or for each of several labels, else a softmax."""

from functools import partial
from typing import Any

import numpy as np

from fastboost.data.sample import Sample
from fastboost.data.sums import weights_by_class
from fastboost.kernels.derivatives import Targets, elementwise, over_blocks
from fastboost.kernels.elementary import exp, log
from fastboost.losses.base import Loss, Task, by_column
from fastboost.records import Array, Floats

_LEAST_SHARE = 1e-15  # for a class whose rows all have weight 0


@elementwise
def _sigmoid_loss(label: float, score: float, a: float, b: float) -> tuple[float, ...]:
    sign, odds = 2 * label - 1, exp(-abs(score))
    margin, likelier = sign * score, 1 / (1 + odds)
    rarer = odds * likelier
    gradient = -sign * (rarer if margin > 0 else likelier)
    return max(-margin, 0.0) + log(1 + odds), gradient, rarer * likelier


@over_blocks
def _softmax_loss(rows: Targets, start: int, stop: int, scratch: Floats) -> None:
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


def log_shares(train: Sample, n_classes: int) -> Floats:
    """[column of the targets, class]."""
    totals = train.total(partial(weigh_classes, n_classes))
    return np.log(np.maximum(totals / totals.sum(axis=1, keepdims=True), _LEAST_SHARE))


def weigh_classes(n_classes: int, piece: Sample) -> Array:
    columns = by_column(piece.targets)
    return np.array([weights_by_class(labels, piece.weights, n_classes) for labels in columns])


class LogLoss(Loss, kind="classifier", name="log_loss"):
    # A leaf that holds a row whose class has probability p asks for a step near 1 / p. On a rare
    # class that overshoots by orders of magnitude, and the next step is larger still.
    max_step = 10.0
    n_scratch_rows = 2

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.link, self.differentiate = "logit" if task.n_targets == 1 else "labels", _sigmoid_loss
        if task.n_classes != 2:
            self.link, self.differentiate, self.n_outputs = "softmax", _softmax_loss, task.n_classes

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.task,)  # a pickled kernel would be compiled anew

    def best_constant(self, train: Sample) -> Floats:
        if self.link != "softmax":
            return np.diff(log_shares(train, 2)).ravel()
        (shares,) = log_shares(train, self.n_outputs)
        return shares - shares.mean()
