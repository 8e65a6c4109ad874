"""What every estimator shares: reading a table, predicting from the forest, and being kept."""

import os
import warnings
from collections.abc import Iterator
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score
from sklearn.utils import check_random_state

from fastboost.data.card_arrays import on_host
from fastboost.data.derived import credited, extended
from fastboost.data.inputs import Input
from fastboost.data.plain import plain_matrix
from fastboost.data.sketch import RowSketch
from fastboost.data.table import DenseTable, Table
from fastboost.data.targets import read_offsets
from fastboost.estimators.parameters import COMMON, Rule, to_json
from fastboost.jit import thread_count
from fastboost.model.committee import Committee
from fastboost.model.file import write_state
from fastboost.model.fitted import Fitted
from fastboost.model.links import LINKS
from fastboost.model.state import (
    FORMAT,
    check_format,
    checksum,
    from_state,
    migrated_parameters,
    to_state,
)
from fastboost.records import Array, Bools, Floats, Ints


class ForestEstimator(BaseEstimator):
    """A fit ends by setting `_model`, so one that fails leaves the estimator as it was."""

    _rules: ClassVar[dict[str, Rule]]
    _history_names: ClassVar[frozenset[str]]
    _model: Fitted
    _known: tuple[Any, Floats] | None = None  # a table and its scores, in the copy for a scorer
    categorical_features: Any
    n_jobs: int | None
    random_state: Any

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
        return credited(self._fitted.forest.importances(), self._fitted.recipes)

    @property
    def history_(self) -> dict[str, Floats]:
        """Arrays with a value for each round, which `pandas.DataFrame` accepts."""
        return {name: values.copy() for name, values in self._fitted.history.items()}

    def apply(self, X: Any) -> Ints:
        """The leaf that each row ends in, as (rows, trees); trees go round by round."""
        return self._fitted.forest.leaves(self._table(X), self._n_threads)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one file, which `fastboost.load` reads. It holds no code."""
        if type(self).__module__ not in ("fastboost", "fastboost.vision"):
            name = type(self).__name__
            raise ValueError(f"A model file cannot hold the subclass {name}. Pickle it.")
        if self._is_foreign:
            raise ValueError(
                "A model file holds no code, so it cannot hold this model's learners, which are "
                "copies of its estimator. Pickle it."
            )
        self._write(self._fitted, path)

    def _write(self, fitted: Fitted, path: str | os.PathLike[str], **notes: Any) -> None:
        header = {"format": FORMAT, "estimator": type(self).__name__, **notes}
        write_state(
            header | {"parameters": to_json(self.get_params(deep=False))} | to_state(fitted), path
        )

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__ = dict(vars(self))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        attributes = {
            name: value for name, value in vars(self).items() if name not in ("_model", "_checked")
        }
        model = to_state(self._model) if self.__sklearn_is_fitted__() else {}
        state = {"format": FORMAT, "attributes": attributes, **model}
        return state | {"checksum": checksum(state)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_format(state.get("format"))
        if "checksum" in state and state["checksum"] != checksum(state):
            raise ValueError("The pickle is damaged: it fails its checksum.")
        if "model" in state:
            fitted = from_state(state)
            has_classes = fitted.classes is not None
            lacking = self._history_names - fitted.history.keys()
            if lacking or has_classes != isinstance(self, ClassifierMixin):
                raise ValueError(f"The model is damaged: it is not a {type(self).__name__}.")
            self._model = fitted
        attributes = migrated_parameters(state["attributes"], state["format"])
        # A parameter that is newer than the model takes its default.
        defaults = getattr(type(self).__init__, "__kwdefaults__", None) or {}
        for name, value in (defaults | attributes).items():
            setattr(self, name, value)

    @property
    def _n_threads(self) -> int:
        COMMON["n_jobs"].check("n_jobs", self.n_jobs)
        return thread_count(self.n_jobs)

    def _check_parameters(self) -> None:
        for name, rule in (COMMON | self._rules).items():
            if name in vars(self):
                rule.check(name, getattr(self, name))

    def _set_among(self, *names: str) -> list[str]:
        """Those of these parameters that the estimator has, and not at their defaults."""
        own = (name for name in names if name in vars(self))
        return [n for n in own if not np.array_equal(vars(self)[n], getattr(type(self), n))]

    def _refuse_beside_estimator(self, *names: str) -> None:
        for name in self._set_among(*names):
            raise ValueError(
                f"{name} shapes fastboost's own trees, so it cannot be set beside estimator. "
                "Set it on the estimator."
            )

    def _warn_unused(self, reason: str, *names: str) -> None:
        for name in self._set_among(*names):
            warn_of_no_effect(f"{name}={vars(self)[name]!r}", reason)

    def _check_warm_start(self, earlier: Fitted, n_estimators: int, sketch: RowSketch) -> None:
        if earlier.forest.n_rounds != n_estimators:
            return
        reason = f"the model already has n_estimators={n_estimators} rounds. Raise n_estimators"
        if earlier.seen and not sketch.matches(earlier.seen[0]):
            raise ValueError(f"A warm start would learn nothing from these new rows: {reason}.")
        warn_of_no_effect("This warm start", reason)

    def _draw_seed(self, by_chance: bool, earlier: Fitted | None = None) -> int:
        """Leave NumPy's global generator alone unless chance plays a part.

        A fit that goes on keeps its seed, unless `random_state` names another.
        """
        if earlier and earlier.seed and not isinstance(self.random_state, Integral):
            return earlier.seed
        if self.random_state is None and not by_chance:
            return 0
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    @property
    def _is_foreign(self) -> bool:
        return isinstance(self._fitted.forest, Committee)

    def _table(self, X: Any) -> Table:
        schema, recipes = self._fitted.schema, self._fitted.recipes
        if not self._is_foreign and (matrix := plain_matrix(X, schema)) is not None:
            table: Table = DenseTable.of_matrix(matrix)
        else:
            table = schema.encode(Input(X), type(self).__name__, self._is_foreign)
        return extended(table, recipes, self._n_threads) if len(recipes.columns) else table

    def _scores(self, X: Any, offset: Any = None) -> Floats:
        if self._known is not None and X is self._known[0] and offset is None:
            return self._known[1].copy()
        schema, forest = self._fitted[:2]
        self._check_offset(offset)
        is_bare = offset is None and not self._is_foreign and forest.n_features == schema.n_features
        if is_bare and (row := plain_matrix(X, schema, most_rows=1)) is not None:
            COMMON["n_jobs"].check("n_jobs", self.n_jobs)  # as for any other table
            return forest.row_scores(row)
        table, offsets = self._table_and_offsets(X, offset)
        return forest.scores(table, self._n_threads, offsets)

    def _staged_scores(self, X: Any, offset: Any = None) -> Iterator[Floats]:
        table, offsets = self._table_and_offsets(X, offset)
        return self._fitted.forest.staged_scores(table, self._n_threads, offsets)

    def _table_and_offsets(self, X: Any, offset: Any) -> tuple[Table, Floats | None]:
        self._check_offset(offset)
        table, n_outputs = self._table(X), len(self._fitted.forest.base)
        return table, read_offsets(offset, table.n_rows, n_outputs, "offset")

    def _check_offset(self, offset: Any) -> None:
        if offset is None and self._fitted.has_offsets:
            raise ValueError(
                "This model was fitted with an offset, so it needs one here: pass the rows' own "
                "as offset, or offset=0 for the rate per unit of exposure. In cross-validation "
                "and searches, leave scoring at None and turn on "
                "sklearn.set_config(enable_metadata_routing=True); named scorers cannot pass it."
            )

    def _predictions(self, table: Table, offsets: Floats | None) -> Floats:
        """[row, target, quantile or class]."""
        return self._linked(self._fitted.forest.scores(table, self._n_threads, offsets))

    def _linked(self, scores: Floats) -> Floats:
        return LINKS[self._fitted.link].apply(scores)


class ForestClassifier(ClassifierMixin, ForestEstimator):
    @property
    def classes_(self) -> Array:
        classes = self._fitted.classes
        assert classes is not None
        return classes.copy()

    @property
    def n_classes_(self) -> int:
        return len(self.classes_)

    def predict_proba(self, X: Any) -> Floats:
        """Probabilities, as (rows, classes) in the order of `classes_`."""
        return self._linked(self._scores(X))

    def predict_log_proba(self, X: Any) -> Floats:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def predict(self, X: Any) -> Array:
        """The most probable class of each row; with several labels, a 0 or 1 for each."""
        return self._labels(self.predict_proba(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows that are predicted rightly."""
        return super().score(X, on_host(y), on_host(sample_weight))

    def _labels(self, probabilities: Floats) -> Array:
        if self._fitted.has_several_labels:
            return (probabilities > 0.5).astype(np.int64)
        return self.classes_[probabilities.argmax(axis=1)]


class BoostedClassifier(ForestClassifier):
    """In each method, `offset` is added to the raw scores."""

    def decision_function(self, X: Any, *, offset: Any = None) -> Floats:
        """Raw scores: (rows,) for two classes, positive for the second; else (rows, classes)."""
        return squeezed(self._scores(X, offset))

    def predict_proba(self, X: Any, *, offset: Any = None) -> Floats:
        return self._linked(self._scores(X, offset))

    def predict(self, X: Any, *, offset: Any = None) -> Array:
        return self._labels(self.predict_proba(X, offset=offset))

    def predict_log_proba(self, X: Any, *, offset: Any = None) -> Floats:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X, offset=offset))

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """The share of rows that are predicted rightly."""
        labels = self.predict(X, offset=offset)
        return accuracy_score(on_host(y), labels, sample_weight=on_host(sample_weight))

    def staged_decision_function(self, X: Any, *, offset: Any = None) -> Iterator[Floats]:
        """`decision_function` after each round."""
        return (squeezed(scores) for scores in self._staged_scores(X, offset))

    def staged_predict_proba(self, X: Any, *, offset: Any = None) -> Iterator[Floats]:
        """`predict_proba` after each round."""
        return (self._linked(scores) for scores in self._staged_scores(X, offset))

    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[Array]:
        """`predict` after each round."""
        return (self._labels(stage) for stage in self.staged_predict_proba(X, offset=offset))


def warn_of_no_effect(argument: str, reason: str) -> None:
    warnings.warn(f"{argument} has no effect: {reason}.", stacklevel=2)


def squeezed(scores: Floats) -> Floats:
    return scores[:, 0] if scores.shape[1] == 1 else scores
