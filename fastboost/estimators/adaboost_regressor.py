"""AdaBoost for a numeric target."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from fastboost.data.sample import Sample
from fastboost.data.table import Table
from fastboost.data.targets import check_scale, read_numbers
from fastboost.estimators import parameters as p
from fastboost.estimators.adaboost import PARAMETERS, AdaBoost
from fastboost.estimators.conformal import Intervals
from fastboost.estimators.learner import REGRESSOR
from fastboost.jit import spans
from fastboost.kernels.weak_fits import ROW_LOSSES
from fastboost.model.forest import Forest, weighted_medians
from fastboost.records import Array, Floats
from fastboost.training.adaboost import History, Settings
from fastboost.training.adaboost_r2 import boost
from fastboost.training.progress import Progress

_ANSWERS_AT_ONCE = 2**22


@dataclass(kw_only=True, eq=False, repr=False)
class AdaBoostRegressor(RegressorMixin, Intervals, AdaBoost):
    __doc__ = f"""AdaBoost.R2: it predicts the weighted median of its learners.

    Parameters
    ----------
    estimator : regressor, default=None
        The learner, in place of `max_depth`. A plain decision tree is compiled.
    max_depth : int, default=3
    loss : "linear", "square" or "exponential", default="linear"
        Of each row's error as a share of the largest.
    resample : bool, default=True
        Fit each learner to rows drawn in proportion to their weights, as scikit-learn does. If
        False, a learner that takes weights gets them.{PARAMETERS}
    history_ : dict of ndarray
        For each round, `epsilon`, `alpha`, and `validation_loss` if there are validation rows.
    """

    max_depth: int = 3
    resample: bool = True
    loss: str = "linear"

    _rules: ClassVar[dict[str, p.Rule]] = AdaBoost._rules | {
        "estimator": REGRESSOR | p.NONE,
        "loss": p.one_of(*ROW_LOSSES),
    }

    def predict(self, X: Any) -> Floats:
        return self._predictions(self._table(X), None)[:, 0]

    def _predictions(self, table: Table, offsets: Floats | None) -> Floats:
        votes = self.estimator_weights_
        pieces = spans(table.n_rows, _ANSWERS_AT_ONCE // len(votes) + 1)
        parts = [table] if len(pieces) == 1 else (table.take(np.arange(*s)) for s in pieces)
        medians = (weighted_medians(self._answers(part), votes, self._n_threads) for part in parts)
        return np.concatenate(list(medians))[:, None]

    def staged_predict(self, X: Any) -> Iterator[Floats]:
        """`predict` after each round."""
        answers, votes = self._answers(self._table(X)), self.estimator_weights_
        for end in range(1, len(votes) + 1):
            yield weighted_medians(answers[:, :end].copy(), votes[:end], self._n_threads)

    def staged_score(self, X: Any, y: Any, sample_weight: Any = None) -> Iterator[float]:
        """R^2 after each round."""
        for predictions in self.staged_predict(X):
            yield r2_score(y, predictions, sample_weight=sample_weight)

    def _answers(self, table: Table) -> Floats:
        return self._fitted.forest.predictions(table, self._n_threads)

    def _read_targets(
        self, y: Any, n_rows: int, argument: str, classes: Array | None
    ) -> tuple[None, Array]:
        return None, check_scale(read_numbers(y, n_rows, argument), argument)

    def _boost(
        self, samples: list[Sample], classes: Array | None, settings: Settings, progress: Progress
    ) -> tuple[Forest, str, History]:
        learners = self._learners(samples, None, settings)
        forest, history = boost(learners, samples, self.loss, settings, progress)
        return forest, "median", history
