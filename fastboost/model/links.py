"""From raw scores [row, output] to predictions or probabilities."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from fastboost.records import Floats


class Link(NamedTuple):
    apply: Callable[[Floats], Floats]
    gives_probabilities: bool


def _two_classes(log_odds: Floats) -> Floats:
    return expit(np.concatenate((-log_odds, log_odds), axis=1))


def _softmax(scores: Floats) -> Floats:
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


LINKS = {
    "identity": Link(lambda scores: scores, False),
    "log": Link(lambda scores: np.exp(np.minimum(scores, 700)), False),
    "sorted": Link(lambda scores: np.sort(scores, axis=1), False),  # quantiles must not cross
    "logit": Link(_two_classes, True),
    "half_logit": Link(lambda scores: _two_classes(2 * scores), True),
    "softmax": Link(_softmax, True),
    "labels": Link(expit, True),
    "shares": Link(lambda scores: scores / scores.sum(axis=1, keepdims=True), True),
    "label_shares": Link(lambda scores: scores.clip(0, 1), True),
    "median": Link(lambda scores: scores, False),  # of the trees' values, in place of their sum
}
