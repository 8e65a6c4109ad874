"""What every estimator shares: reading a table, predicting from the forest, and being kept."""

import os
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError

from fastboost.data.inputs import Input
from fastboost.data.sample import Sample
from fastboost.data.schema import Schema, learn_schema
from fastboost.data.table import Table
from fastboost.data.targets import learn_classes, read_numbers, read_weights
from fastboost.estimators.parameters import COMMON, Rule
from fastboost.jit import thread_count
from fastboost.model.file import write_state
from fastboost.model.fitted import Fitted
from fastboost.model.state import FORMAT, check_format, from_state, to_state
from fastboost.records import Array, Bools, Floats, Ints


class Training(NamedTuple):
    schema: Schema
    classes: Array | None
    sample: Sample
    weight_unit: float  # what a weight of 1 in the sample stands for


class ForestEstimator(BaseEstimator):
    """A fit ends by setting `_model`, so one that fails leaves the estimator as it was."""

    _rules: ClassVar[dict[str, Rule]]
    _history_names: ClassVar[frozenset[str]]
    _model: Fitted
    categorical_features: Any
    n_jobs: int | None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    @property
    def _fitted(self) -> Fitted:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._model

    @property
    def n_features_in_(self) -> int:
        return self._fitted.schema.n_features

    @property
    def feature_names_in_(self) -> Array:
        """The column names at fit; absent unless they were all text."""
        if not self._fitted.schema.has_names:
            raise AttributeError("feature_names_in_: the fit had no column names.")
        return np.array(self._fitted.schema.labels, object)

    @property
    def is_categorical_(self) -> Bools:
        return self._fitted.schema.is_categorical.copy()

    @property
    def feature_importances_(self) -> Floats:
        """Each feature's share of the gain of all splits; for AdaBoost, of the votes."""
        return self._fitted.forest.importances()

    @property
    def history_(self) -> dict[str, Floats]:
        """Arrays with a value for each round, which `pandas.DataFrame` accepts."""
        return {name: values.copy() for name, values in self._fitted.history.items()}

    def apply(self, X: Any) -> Ints:
        """The leaf that each row ends in, as (rows, trees); trees go round by round."""
        return self._fitted.forest.leaves(self._table(X), self._n_threads)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one file, which `fastboost.load` reads. It holds no code."""
        fitted, kind = self._fitted, type(self)
        if kind.__module__ != "fastboost":
            raise ValueError(f"A model file cannot hold the subclass {kind.__name__}. Pickle it.")
        parameters = {name: _plain(value) for name, value in self.get_params().items()}
        header = {"format": FORMAT, "estimator": kind.__name__, "parameters": parameters}
        write_state(header | to_state(fitted), path)

    def __getstate__(self) -> dict[str, Any]:
        attributes = {name: value for name, value in vars(self).items() if name != "_model"}
        model = to_state(self._model) if self.__sklearn_is_fitted__() else {}
        return {"format": FORMAT, "attributes": attributes, **model}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_format(state.get("format"))
        if "model" in state:
            fitted = from_state(state)
            is_classifier = isinstance(self, ClassifierMixin)
            if (
                fitted.classes is not None
            ) != is_classifier or self._history_names - fitted.history.keys():
                raise ValueError(f"The model is damaged: it is not a {type(self).__name__}.")
            self._model = fitted
        # A parameter that is newer than the model takes its default.
        defaults = getattr(type(self).__init__, "__kwdefaults__", None) or {}
        for name, value in (defaults | state["attributes"]).items():
            setattr(self, name, value)

    @property
    def _n_threads(self) -> int:
        COMMON["n_jobs"].check("n_jobs", self.n_jobs)
        return thread_count(self.n_jobs)

    def _check_parameters(self) -> None:
        for name, rule in (COMMON | self._rules).items():
            rule.check(name, getattr(self, name))

    def _read_training(self, X: Any, y: Any, sample_weight: Any) -> Training:
        self._check_parameters()
        opened, classes = Input(X), None
        if isinstance(self, ClassifierMixin):
            classes, targets = learn_classes(y, opened.n_rows)
        else:
            targets = read_numbers(y, opened.n_rows, "y")
        weights, unit, rows = scale_weights(
            read_weights(sample_weight, opened.n_rows, "sample_weight")
        )
        schema, table = learn_schema(opened, self.categorical_features, rows)
        sample = Sample(table, targets, weights)
        return Training(schema, classes, sample if rows is None else sample.take(rows), unit)

    def _table(self, X: Any) -> Table:
        return self._fitted.schema.encode(Input(X), type(self).__name__)

    def _scores(self, X: Any) -> Floats:
        return self._fitted.forest.scores(self._table(X), self._n_threads)

    def _staged_scores(self, X: Any) -> Iterator[Floats]:
        return self._fitted.forest.staged_scores(self._table(X), self._n_threads)


class ForestClassifier(ClassifierMixin, ForestEstimator):
    _log_odds_per_score: ClassVar[float] = 1.0  # with two classes

    @property
    def classes_(self) -> Array:
        classes = self._fitted.classes
        assert classes is not None
        return classes

    @property
    def n_classes_(self) -> int:
        return len(self.classes_)

    def decision_function(self, X: Any) -> Floats:
        """Raw scores: (rows,) for two classes, positive for the second; else (rows, classes)."""
        return _squeezed(self._scores(X))

    def predict_proba(self, X: Any) -> Floats:
        """Probabilities, as (rows, classes) in the order of `classes_`."""
        return self._probabilities(self._scores(X))

    def predict(self, X: Any) -> Array:
        """The most probable class of each row."""
        return self._labels(self.predict_proba(X))

    def staged_decision_function(self, X: Any) -> Iterator[Floats]:
        """`decision_function` after each round."""
        return (_squeezed(scores) for scores in self._staged_scores(X))

    def staged_predict_proba(self, X: Any) -> Iterator[Floats]:
        """`predict_proba` after each round."""
        return (self._probabilities(scores) for scores in self._staged_scores(X))

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """`predict` after each round."""
        return (self._labels(stage) for stage in self.staged_predict_proba(X))

    def _probabilities(self, scores: Floats) -> Floats:
        if self.n_classes_ == 2:
            return expit(scores * (-self._log_odds_per_score, self._log_odds_per_score))
        return softmax(scores, axis=1)

    def _labels(self, probabilities: Floats) -> Array:
        return self.classes_[probabilities.argmax(axis=1)]


def scale_weights(weights: Floats | None) -> tuple[Floats | None, float, Ints | None]:
    """Return weights near 1, the power of two that they were divided by, and the rows to keep."""
    if weights is None:
        return None, 1.0, None
    exponent = int(np.frexp(weights.max())[1]) - 1
    weights = np.ldexp(weights, -exponent)
    return weights, 2.0**exponent, None if weights.all() else np.flatnonzero(weights)


def _squeezed(scores: Floats) -> Floats:
    return scores[:, 0] if scores.shape[1] == 1 else scores


def _plain(value: Any) -> Any:
    """A parameter as JSON. A generator's state is not a setting, and is not kept."""
    if isinstance(value, np.random.RandomState):
        return None
    return np.array(sorted(value) if isinstance(value, set) else value).tolist()
