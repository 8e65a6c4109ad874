"""Log loss: one score through a sigmoid for two classes, a softmax for any other number."""

import numpy as np

from fastboost.kernels.derivatives import Targets, over_blocks
from fastboost.kernels.elementary import exp_negative, log
from fastboost.losses.base import Loss
from fastboost.records import Array, Floats

# A leaf that holds a row whose class has probability p asks for a step near 1 / p. On a rare
# class that overshoots by orders of magnitude, and the next step is larger still.
MAX_STEP = 10.0
_LEAST_SHARE = 1e-15  # for a class whose rows all have weight 0


@over_blocks
def _sigmoid_loss(rows: Targets, start: int, stop: int, losses: Floats, odds: Floats) -> None:
    labels, scores = rows.targets[start:stop], rows.scores[0, start:stop]
    derivatives = rows.derivatives[0, 2 * start :]
    for row in range(len(labels)):
        odds[row] = exp_negative(-abs(scores[row]))
    for row in range(len(labels)):
        sign = 1.0 if labels[row] else -1.0
        margin, likelier = sign * scores[row], 1 / (1 + odds[row])
        rarer = odds[row] * likelier
        derivatives[2 * row] = -sign * (rarer if margin > 0 else likelier)
        derivatives[2 * row + 1] = rarer * likelier
        losses[row] = max(-margin, 0.0) + log(1 + odds[row])


@over_blocks
def _softmax_loss(rows: Targets, start: int, stop: int, losses: Floats, shares: Floats) -> None:
    labels, n_classes = rows.targets[start:stop], len(rows.scores)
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
            odds = exp_negative(scores[row] - tops[row])
            derivatives[2 * row] = derivatives[2 * row + 1] = odds
            totals[row] += odds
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


def _log_shares(labels: Array, weights: Floats | None, n_classes: int) -> Floats:
    totals = np.bincount(labels, weights, n_classes)
    return np.log(np.maximum(totals / totals.sum(), _LEAST_SHARE))


class BinaryLogLoss(Loss):
    max_step = MAX_STEP
    differentiate = staticmethod(_sigmoid_loss)

    def best_constant(self, targets: Array, weights: Floats | None) -> Floats:
        return np.diff(_log_shares(targets, weights, 2))


class MulticlassLogLoss(Loss):
    max_step = MAX_STEP
    differentiate = staticmethod(_softmax_loss)

    def __init__(self, n_classes: int) -> None:
        self.n_outputs = n_classes

    def best_constant(self, targets: Array, weights: Floats | None) -> Floats:
        log_shares = _log_shares(targets, weights, self.n_outputs)
        return log_shares - log_shares.mean()
