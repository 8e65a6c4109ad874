"""Other libraries' estimators as learners."""

from contextlib import nullcontext
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from fastboost.data.sample import Sample
from fastboost.data.table import Table
from fastboost.jit import Team
from fastboost.losses import Loss
from fastboost.model.committee import Committee, ask
from fastboost.model.forest import Forest
from fastboost.records import Array, Floats
from fastboost.rows.scored import ScoredRows
from fastboost.training.gradient import Settings


def weight_argument(estimator: Any) -> str | None:
    """The name under which the estimator's `fit` takes weights, if it does."""
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        return f"{name}__{inner}" if (inner := weight_argument(last)) else None
    return "sample_weight" if has_fit_parameter(estimator, "sample_weight") else None


def fit_copy(estimator: Any, table: Table, y: Array, weights: Floats | None, seed: int) -> Any:
    """Fit a clone, with its own seed."""
    learner = clone(estimator)
    seeded = [name for name in learner.get_params() if name.split("__")[-1] == "random_state"]
    learner.set_params(**dict.fromkeys(seeded, seed))
    arguments = {} if weights is None else {str(weight_argument(learner)): weights}
    learner.fit(table.given, y, **arguments)
    return learner


class ForeignLearners:
    """AdaBoost's `Learners`. With `repeats`, weights are counts, and rows are repeated."""

    team = nullcontext()

    def __init__(
        self, estimator: Any, samples: list[Sample], classes: Array | None, repeats: bool, seed: int
    ) -> None:
        self._estimator, self._samples, self._classes = estimator, samples, classes
        self._repeats, self._seeds = repeats, np.random.RandomState(seed)
        self._learners: list[Any] = []

    def fit(self, weights: Floats) -> Array:
        train, seed = self._samples[0], int(self._seeds.randint(2**31 - 1))
        table, y = train.table, train.targets
        if self._repeats:
            rows = np.repeat(np.arange(len(y)), weights.astype(np.int64))
            table, y = table.take(rows), y[rows]
        y = y if self._classes is None else self._classes[y]
        # Weights average 1, so that the first round is the estimator's own fit.
        scaled = None if self._repeats else weights / weights.mean()
        try:
            learner = fit_copy(self._estimator, table, y, scaled, seed)
        except ValueError:
            # A resample may miss all classes but one, and most classifiers refuse that.
            if self._classes is None or not self._repeats or (y != y[0]).any():
                raise
            learner = fit_copy(DummyClassifier(), table, y, None, seed)
        self._learners.append(learner)
        return ask(self._learners[-1], train.table, self._classes)

    def predict_held_out(self) -> Array:
        return ask(self._learners[-1], self._samples[1].table, self._classes)

    def model(self) -> Committee:
        n_features = self._samples[0].table.n_features
        return Committee.of(self._learners, np.zeros(1), n_features, self._classes)


class ForeignRegressors:
    """Gradient boosting's `Regressors`: a copy for each output learns its negative gradient."""

    may_reverse = True

    def __init__(
        self, estimator: Any, samples: list[Sample], loss: Loss, settings: Settings
    ) -> None:
        if samples[0].weights is not None and weight_argument(estimator) is None:
            raise ValueError(f"The rows have weights, but the estimator {estimator!r} takes none.")
        self._estimator, self._samples, self._settings = estimator, samples, settings
        self._learners: list[Any] = []
        self.rows = ScoredRows(samples, loss, Team(1))

    def resume(self, earlier: Forest, n_threads: int) -> None:
        self.rows.resume(earlier, n_threads)

    def add_round(self, round_: int, subsample: Any) -> None:
        if subsample != 1:
            self.rows.sample(self._settings.seed, round_, subsample)
        rows, train = self.rows.sampled_rows(), self._samples[0]
        rows = rows if len(rows) else np.arange(self.rows.n_train)
        train = train if len(rows) == self.rows.n_train else train.take(rows)
        weights = None if train.weights is None else train.weights / train.weights.mean()
        seeds = np.random.RandomState([self._settings.seed, round_])
        for output, gradients in enumerate(self.rows.derivatives()[0]):
            y, seed = -gradients[rows] / train.row_weights, int(seeds.randint(2**31 - 1))
            self._learners.append(fit_copy(self._estimator, train.table, y, weights, seed))
            for k, sample in enumerate(self._samples):
                answers = ask(self._learners[-1], sample.table, None)
                self.rows.scores(k)[:, output] += self._settings.learning_rate * answers

    def model(self, base: Floats, n_rounds: int) -> Committee:
        committee = Committee.of(
            self._learners[: n_rounds * len(base)], base, self._samples[0].table.n_features
        )
        return committee.scaled(np.full(committee.n_rounds, self._settings.learning_rate))
