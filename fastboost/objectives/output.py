"""What a model's raw scores mean: the link to its predictions, and what follows from it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit

from fastboost.arrays import Floats

OUTPUTS: dict[str, "Output"] = {}  # by the name that a model file has


@dataclass(frozen=True)
class Output:
    """Making one registers it, so that a saved model finds it again."""

    name: str
    activation: Callable[[Floats], Floats] | None = None  # of raw scores [row, output]
    scale: float = 1.0  # of the scores, before that
    is_binary: bool = False  # the one score is the second class's, and the first has its negative
    gives_probabilities: bool = False
    has_several_labels: bool = False
    is_linear: bool = False  # the mean prediction is that of the mean score
    is_additive: bool = True  # the score is the sum of the trees; otherwise their weighted median
    is_coupled: bool = False  # each score moves every prediction
    is_log: bool = False
    is_quantiles: bool = False  # the outputs are quantiles of one target

    def __post_init__(self) -> None:
        OUTPUTS[self.name] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return output_named, (self.name,)

    def apply(self, scores: Floats) -> Floats:
        """[row, target, quantile or class]."""
        if self.scale != 1:
            scores = self.scale * scores
        if self.is_binary:
            scores = np.concatenate((-scores, scores), axis=1)
        return scores if self.activation is None else self.activation(scores)


def output_named(name: str) -> Output:
    return OUTPUTS[name]


def exponential(scores: Floats) -> Floats:
    return np.exp(np.minimum(scores, 700))


def in_order(scores: Floats) -> Floats:
    return np.sort(scores, axis=1)


def softmax(scores: Floats) -> Floats:
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def normalised(scores: Floats) -> Floats:
    return scores / scores.sum(axis=1, keepdims=True)


def clipped(scores: Floats) -> Floats:
    return scores.clip(0, 1)


_of_classes = partial(Output, gives_probabilities=True)
IDENTITY = Output("identity", is_linear=True)
LOG = Output("log", exponential, is_log=True)
SORTED = Output("sorted", in_order, is_quantiles=True)  # so that they never cross
MEDIAN = Output("median", is_additive=False)
LOGIT = _of_classes("logit", expit, is_binary=True)
HALF_LOGIT = _of_classes("half_logit", expit, scale=2.0, is_binary=True)
SOFTMAX = _of_classes("softmax", softmax, is_coupled=True)
LABELS = _of_classes("labels", expit, has_several_labels=True)
SHARES = _of_classes("shares", normalised, is_linear=True)
LABEL_SHARES = _of_classes("label_shares", clipped, is_linear=True, has_several_labels=True)
