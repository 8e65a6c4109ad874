"""Discrete AdaBoost, and SAMME for more than two classes."""

import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastboost.data.sample import Sample
from fastboost.kernels.stumps import TIE
from fastboost.model.forest import Forest
from fastboost.records import Array, Floats
from fastboost.rows.sorted import MAX_LOG_BOOST
from fastboost.training.stopping import Stopping
from fastboost.training.weak_learners import Learners, Series

History = dict[str, Floats]

_ABSENT_SCORE = -40.0  # of a class with no weight: a probability of about 0


class Settings(NamedTuple):
    n_rounds: int
    learning_rate: float
    resamples: bool  # a learner may then be worse than chance, and the next one better
    stopping: Stopping | None
    seed: int
    n_threads: int


class Voters(Series, Protocol):
    """Learners together with the rows' weights."""

    def fit_next(self) -> float:
        """Add a learner, and return its weighted error on all training rows."""

    def is_perfect(self) -> bool:
        """Whether the latest learner gets every row right, however light."""

    def reweight(self, log_boost: float) -> None:
        """Multiply the weights of its mistakes by exp(log_boost)."""


class Reweighted:
    """`Voters` made of any `Learners`."""

    def __init__(self, learners: Learners, train: Sample) -> None:
        self._fit, self._labels = learners.fit, train.targets
        self._weights = train.row_weights / train.total_weight
        self.team, self.model = learners.team, learners.model
        self.predict_held_out = learners.predict_held_out

    def fit_next(self) -> float:
        self._wrong = self._fit(self._weights) != self._labels
        return float((self._weights * self._wrong).sum())

    def is_perfect(self) -> bool:
        return not self._wrong.any()

    def reweight(self, log_boost: float) -> None:
        boost = math.exp(max(-MAX_LOG_BOOST, min(log_boost, MAX_LOG_BOOST)))
        self._weights *= np.array([1, boost]).take(self._wrong)
        self._weights /= self._weights.sum()


class Tally:
    """The vote so far on some rows."""

    def __init__(self, sample: Sample, base: Floats) -> None:
        self._sample, self._votes = sample, np.tile(base, (sample.table.n_rows, 1))

    def add(self, choices: Array, alpha: float) -> float:
        """Count a learner's votes, and return the error rate."""
        self._votes[np.arange(len(choices)), choices] += 2 * alpha
        wrong = self._votes.argmax(axis=1) != self._sample.targets
        return float(np.average(wrong, weights=self._sample.weights))


def boost(
    voters: Voters,
    samples: list[Sample],
    n_classes: int,
    settings: Settings,
    after_round: Callable[..., bool | None],
) -> tuple[Forest, History]:
    """Return the model and its history. `after_round` gets the figures, and may end the fit."""
    is_present = np.bincount(samples[0].targets, minlength=n_classes) > 0  # else its rows weigh 0
    n_present, base = int(is_present.sum()), np.where(is_present, 0.0, _ABSENT_SCORE)
    held_out = Tally(samples[1], base) if len(samples) > 1 else None
    rounds: list[dict[str, float]] = []
    with voters.team:
        while len(rounds) < settings.n_rounds:
            error = voters.fit_next()
            is_decisive = error <= TIE and (voters.is_perfect() or not rounds)
            is_useless = error >= 1 - 1 / n_present - TIE and not settings.resamples
            if is_decisive:  # its true vote is infinite; this one is finite, and still decides
                alpha = sum(abs(done["alpha"]) for done in rounds) + _vote(0, max(n_present, 2))
            elif error <= TIE or is_useless:
                _end_early(error, len(rounds))
                break
            else:
                alpha = settings.learning_rate * _vote(error, n_present)
                voters.reweight(2 * alpha)
            rounds.append({"epsilon": error, "alpha": alpha})
            if held_out:
                rounds[-1]["validation_error"] = held_out.add(voters.predict_held_out(), alpha)
            is_stalled = settings.stopping and settings.stopping.ends_with(rounds)
            if after_round(**rounds[-1]) or is_decisive or is_stalled:
                break

    history = history_of(rounds, settings.stopping)
    alphas = history["alpha"]
    model = voters.model().first_rounds(len(alphas)).voting(2 * alphas, n_classes)
    history["bound"] = _bound(history["epsilon"], alphas)
    history["train_error"] = _staged_errors(model, samples[0], settings.n_threads)
    return replace(model, base=base) if n_classes > 2 else model, history


def history_of(rounds: list[dict[str, float]], stopping: Stopping | None) -> History:
    kept = rounds[: stopping.best_round] if stopping else rounds
    return {name: np.array([figures[name] for figures in kept]) for name in rounds[0]}


def _vote(error: float, n_classes: int) -> float:
    error = min(max(error, TIE), 1 - TIE)
    return math.log((1 - error) / error * (n_classes - 1)) / 2


def _end_early(error: float, n_learners: int) -> None:
    if n_learners == 0:
        raise ValueError(
            f"The base learner is no better than chance: its error is {error:.3g}. Give it more "
            "freedom, such as a larger max_depth."
        )
    cause = "the learner is no better than chance on the reweighted rows"
    if error <= TIE:
        cause = "a few rows hold all the weight; use a lower learning_rate"
    warnings.warn(
        f"AdaBoost ended after {n_learners} rounds: {cause}.", ConvergenceWarning, stacklevel=2
    )


def _bound(epsilon: Floats, alpha: Floats) -> Floats:
    """The total weight, had each round scaled mistakes by exp(alpha), the rest by exp(-alpha)."""
    with np.errstate(divide="ignore"):
        right = np.log1p(-np.minimum(epsilon, 1))
        steps = np.logaddexp(np.log(epsilon) + alpha, right - alpha)
    return np.exp(np.minimum(np.cumsum(steps), 700))


def _staged_errors(model: Forest, train: Sample, n_threads: int) -> Floats:
    if model.replays(train.table):
        return model.staged_errors(train.table, train.targets, train.row_weights, n_threads)
    stages = model.staged_scores(train.table, n_threads)
    choices = (s[:, 0] > 0 if s.shape[1] == 1 else s.argmax(axis=1) for s in stages)
    return np.array([np.average(top != train.targets, weights=train.weights) for top in choices])
