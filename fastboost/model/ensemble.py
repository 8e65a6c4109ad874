"""A model whose learners are other libraries' estimators."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from fastboost.arrays import Array, Floats, Ints
from fastboost.data.table import Table
from fastboost.model.forest import Forest, vote_values
from fastboost.model.trees import NO_TREES


@dataclass(frozen=True, eq=False)
class EstimatorEnsemble(Forest):
    """Learners stand in for trees: each adds its factor times its prediction, or its vote."""

    learners: list[Any]
    factors: Floats  # [learner]
    classes: Array | None  # what the learners vote for; None if they are regressors

    @classmethod
    def of(
        cls, learners: list[Any], base: Floats, n_features: int, classes: Array | None = None
    ) -> "EstimatorEnsemble":
        per_round = len(base) if classes is None else 1
        factors = np.ones(len(learners))
        return cls(base, NO_TREES, per_round, n_features, list(learners), factors, classes)

    @property
    def n_rounds(self) -> int:
        return len(self.learners) // self.trees_per_round

    def first_rounds(self, n_rounds: int) -> "EstimatorEnsemble":
        end = n_rounds * self.trees_per_round
        return replace(self, learners=self.learners[:end], factors=self.factors[:end])

    def followed_by(self, later: Forest) -> "EstimatorEnsemble":
        assert isinstance(later, EstimatorEnsemble)
        factors = np.append(self.factors, later.factors)
        return replace(self, learners=self.learners + later.learners, factors=factors)

    def scaled(self, factors: Floats) -> "EstimatorEnsemble":
        return replace(self, factors=self.factors * np.repeat(factors, self.trees_per_round))

    def weighed(self, votes: Floats) -> "EstimatorEnsemble":
        return replace(self, factors=votes)

    def voting(self, votes: Floats, n_classes: int) -> "EstimatorEnsemble":
        return replace(self.weighed(votes), base=np.zeros(1 if n_classes == 2 else n_classes))

    def predictions(self, table: Table, n_threads: int) -> Floats:
        return np.column_stack([ask(learner, table, self.classes) for learner in self.learners])

    def leaves(self, table: Table, n_threads: int) -> Ints:
        raise ValueError("This model's learners are not fastboost's trees, so it has no leaves.")

    def importances(self) -> Floats:
        shares = [learner.feature_importances_ for learner in self.learners]
        gains = np.abs(self.factors) @ np.array(shares)
        return gains / (gains.sum() or 1)

    def _add_rounds(
        self, table: Table, first: int, end: int, scores: Floats, n_threads: int
    ) -> None:
        for k in range(first * self.trees_per_round, end * self.trees_per_round):
            answers = ask(self.learners[k], table, self.classes)
            if self.classes is None:
                scores[:, k % self.trees_per_round] += self.factors[k] * answers
            else:
                scores += self.factors[k] * vote_values(answers, len(self.classes))


def ask(learner: Any, table: Table, classes: Array | None) -> Array:
    """A learner's prediction for each row: a number, or a position among the classes."""
    answers = np.reshape(learner.predict(table.given), table.n_rows)
    if classes is not None:
        return np.searchsorted(classes, answers)
    if not np.isfinite(answers).all():
        raise ValueError(f"The estimator {learner!r} predicts NaN or infinity.")
    return answers.astype(np.float64)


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
