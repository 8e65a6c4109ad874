"""What every estimator shares: showing its model, predicting from it, and being kept."""

import copy
import inspect
import os
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score

from fastboost import parameters as p
from fastboost.arrays import Array, Bools, Floats, Ints
from fastboost.backends import pays_on_gpu
from fastboost.conformal import calibrated, predict_interval, read_truth
from fastboost.data.inputs import on_host
from fastboost.data.reader import Arguments, Reader
from fastboost.data.table import Table
from fastboost.features.base import credited
from fastboost.jit import thread_count
from fastboost.model.io.file import read_state, save_model
from fastboost.model.io.migrations import migrated_parameters
from fastboost.model.io.state import FORMAT, check_format, checksum, from_state, to_state
from fastboost.model.model import Model, squeezed
from fastboost.parameters import Parameters, from_json, to_json

_PUBLIC: dict[tuple[str, str], type["Estimator"]] = {}  # by the module and name that users import


class Estimator(BaseEstimator, Parameters):
    """A fit ends by setting `_model`, so one that fails leaves the estimator as it was."""

    _history_names: ClassVar[frozenset[str]] = frozenset()
    _model: Model
    _known: tuple[Any, Floats] | None = None  # a table and its scores, in the copy for a scorer

    def __init_subclass__(cls, public: str = "", **options: Any) -> None:
        super().__init_subclass__(**options)
        if public:
            _PUBLIC[public, cls.__name__] = cls

    @property
    def n_features_in_(self) -> int:
        """The number of columns of X at fit."""
        return fitted_model(self).schema.n_features

    @property
    def feature_names_in_(self) -> Array:
        """The column names at fit; absent unless they were all text."""
        if not fitted_model(self).schema.has_names:
            raise AttributeError("feature_names_in_: the fit had no column names.")
        return np.array(self._model.schema.labels, object)

    @property
    def is_categorical_(self) -> Bools:
        """For each column, whether the fit took it as unordered categories."""
        return fitted_model(self).schema.is_categorical.copy()

    @property
    def feature_importances_(self) -> Floats:
        """Each feature's share of the gain of all splits; for AdaBoost, of the votes."""
        return credited(fitted_model(self).forest.importances(), self._model.transforms)

    @property
    def history_(self) -> dict[str, Floats]:
        """Arrays with a value for each round, which `pandas.DataFrame` accepts."""
        return {name: values.copy() for name, values in fitted_model(self).record.history.items()}

    def apply(self, X: Any) -> Ints:
        """The leaf that each row ends in, as (rows, trees); trees go round by round."""
        return fitted_model(self).forest.leaves(features_of(self, X), threads_of(self))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one file, which `fastboost.load` reads. It holds no code."""
        if type(self) not in _PUBLIC.values():
            name = type(self).__name__
            raise ValueError(f"A model file cannot hold the subclass {name}. Pickle it.")
        if fitted_model(self).is_external:
            raise ValueError(
                "A model file holds no code, so it cannot hold this model's learners, which are "
                "copies of its estimator. Pickle it."
            )
        save_model(self._model, path, self._file_header())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__ = dict(vars(self))
        return twin

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A pickle names its class as users do, so that it outlives any change of layout."""
        for name in (name for name, kind in _PUBLIC.items() if kind is type(self)):
            return new_estimator, name, self.__getstate__()
        return super().__reduce_ex__(protocol)

    def __getstate__(self) -> dict[str, Any]:
        attributes = {name: value for name, value in vars(self).items() if name != "_model"}
        model = to_state(self._model) if self.__sklearn_is_fitted__() else {}
        state = {"format": FORMAT, "attributes": attributes, **model}
        return state | {"checksum": checksum(state)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_format(state.get("format"))
        if "checksum" in state and state["checksum"] != checksum(state):
            raise ValueError("The pickle is damaged: it fails its checksum.")
        if "model" in state:
            model = from_state(state)
            lacking = self._history_names - model.record.history.keys()
            if lacking or (model.classes is not None) != isinstance(self, ClassifierMixin):
                raise ValueError(f"The model is damaged: it is not a {type(self).__name__}.")
            self._model = model
        # A parameter that is newer than the model takes its default.
        defaults = getattr(type(self).__init__, "__kwdefaults__", None) or {}
        attributes = migrated_parameters(state["attributes"], state["format"])
        for name, value in (defaults | attributes).items():
            setattr(self, name, value)

    def _file_header(self) -> dict[str, Any]:
        return {
            "estimator": type(self).__name__,
            "parameters": to_json(self.get_params(deep=False)),
        }

    def _scores(self, X: Any, offset: Any = None) -> Floats:
        if self._known is not None and X is self._known[0] and offset is None:
            return self._known[1].copy()
        model, name = fitted_model(self), type(self).__name__
        if getattr(self, "device", None) == "cuda" and not model.is_external and pays_on_gpu(X):
            from fastboost.backends.cuda.prediction import scores_on_gpu

            return scores_on_gpu(model, X, offset, threads_of(self), name)
        p.N_JOBS.check("n_jobs", self.n_jobs)
        return model.scores(X, offset, self.n_jobs, name)

    def _staged_scores(self, X: Any, offset: Any = None) -> Iterator[Floats]:
        table = features_of(self, X)
        offsets = self._model.offsets(offset, table.n_rows)
        return self._model.forest.staged_scores(table, threads_of(self), offsets)


class Calibratable(Estimator):
    """A calibration is part of `_model`, so it is saved with it and replaced with it."""

    predict: Any

    def calibrate(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> Self:
        """Prepare `predict_interval` or `predict_set`, for any coverage. `predict` is unchanged.

        Parameters
        ----------
        X, y
            Rows that the fit has not seen, drawn like those to be predicted.
        sample_weight : array-like, optional
            Makes coverage a share of the weight. Only ratios count, and 0 removes a row.
        offset : array-like, optional
            As in `predict`. It is then needed in each later call.
        """
        model, name = fitted_model(self), type(self).__name__
        if offset is not None and "offset" not in inspect.signature(self.predict).parameters:
            raise ValueError(f"{name} takes no offset.")
        reader = Reader(partial(read_truth, model), name, keeps_input=model.is_external)
        data = reader.read(Arguments(X, y, sample_weight, offset), model.schema, model.classes)
        self._model = calibrated(model, data, threads_of(self))
        return self

    def _predict_calibrated(
        self, X: Any, coverage: Any, offset: Any
    ) -> tuple[Table, Floats, Floats]:
        """The features, the predictions, and the worst score that this coverage admits."""
        p.PART.check("coverage", coverage)
        if (calibration := fitted_model(self).calibration) is None:
            raise NotFittedError(
                f"This {type(self).__name__} is not calibrated. After each fit, call calibrate "
                "with rows that the fit has not seen."
            )
        if calibration.has_offsets != (offset is not None):
            raise ValueError("Give offset both to calibrate and here, or to neither.")
        worst, table = calibration.worst_admitted(float(coverage)), features_of(self, X)
        offsets = self._model.offsets(offset, table.n_rows)
        return table, self._model.predict(table, offsets, threads_of(self)), worst


class Regressor(RegressorMixin, Calibratable):
    def predict_interval(self, X: Any, coverage: float = 0.9, *, offset: Any = None) -> Floats:
        """Bounds that hold a new row's target with at least this probability. Needs `calibrate`.

        As (rows, 2), lower then upper; for several targets, (rows, targets, 2).
        """
        table, predictions, worst = self._predict_calibrated(X, coverage, offset)
        return squeezed(predict_interval(self._model, table, predictions, worst, threads_of(self)))


class Classifier(ClassifierMixin, Calibratable):
    @property
    def classes_(self) -> Array:
        """The class labels, sorted; with several labels, the numbers of y's columns."""
        return np.array(fitted_model(self).classes)

    @property
    def n_classes_(self) -> int:
        """The length of `classes_`."""
        return len(self.classes_)

    def predict_proba(self, X: Any) -> Floats:
        """Probabilities, as (rows, classes) in the order of `classes_`."""
        return fitted_model(self).output.apply(self._scores(X))

    def predict_log_proba(self, X: Any) -> Floats:
        """The natural logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def predict(self, X: Any) -> Array:
        """The most probable class of each row; with several labels, a 0 or 1 for each."""
        return fitted_model(self).labels(self.predict_proba(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows that are predicted rightly."""
        return super().score(X, on_host(y), on_host(sample_weight))

    def predict_set(self, X: Any, coverage: float = 0.9, *, offset: Any = None) -> Bools:
        """Sets that hold a new row's class with at least this probability. Needs `calibrate`.

        As a (rows, classes) mask in the order of `classes_`. With several labels, a set holds all
        of a row's labels with that probability.
        """
        _, probabilities, worst = self._predict_calibrated(X, coverage, offset)
        return -probabilities <= worst


class BoostedClassifier(Classifier):
    """In each method, `offset` is added to the raw scores."""

    def decision_function(self, X: Any, *, offset: Any = None) -> Floats:
        """Raw scores: (rows,) for two classes, positive for the second; else (rows, classes)."""
        return squeezed(self._scores(X, offset))

    def predict_proba(self, X: Any, *, offset: Any = None) -> Floats:
        """Probabilities, as (rows, classes) in the order of `classes_`."""
        return fitted_model(self).output.apply(self._scores(X, offset))

    def predict_log_proba(self, X: Any, *, offset: Any = None) -> Floats:
        """The natural logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X, offset=offset))

    def predict(self, X: Any, *, offset: Any = None) -> Array:
        """The most probable class of each row; with several labels, a 0 or 1 for each."""
        return fitted_model(self).labels(self.predict_proba(X, offset=offset))

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """The share of rows that are predicted rightly."""
        labels = self.predict(X, offset=offset)
        return accuracy_score(on_host(y), labels, sample_weight=on_host(sample_weight))

    def staged_decision_function(self, X: Any, *, offset: Any = None) -> Iterator[Floats]:
        """`decision_function` after each round."""
        return map(squeezed, self._staged_scores(X, offset))

    def staged_predict_proba(self, X: Any, *, offset: Any = None) -> Iterator[Floats]:
        """`predict_proba` after each round."""
        return map(fitted_model(self).output.apply, self._staged_scores(X, offset))

    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[Array]:
        """`predict` after each round."""
        return map(fitted_model(self).labels, self.staged_predict_proba(X, offset=offset))


def fitted_model(estimator: Estimator) -> Model:
    if (model := vars(estimator).get("_model")) is None:
        raise NotFittedError(f"This {type(estimator).__name__} is not fitted yet. Call fit first.")
    return model


def showing(estimator: Any, model: Model, known: tuple[Any, Floats] | None = None) -> Any:
    """A copy that has this model. For the very table of `known`, it gives the scores there."""
    twin = copy.copy(estimator)
    vars(twin).update({"_model": model} if known is None else {"_model": model, "_known": known})
    return twin


def threads_of(estimator: Estimator) -> int:
    p.N_JOBS.check("n_jobs", estimator.n_jobs)
    return thread_count(estimator.n_jobs)


def features_of(estimator: Estimator, X: Any, argument: str = "X") -> Table:
    """X as the estimator's forest reads it."""
    name = type(estimator).__name__
    return fitted_model(estimator).table(X, threads_of(estimator), name, argument)


def new_estimator(module: str, name: str) -> Any:
    """For a pickle to fill."""
    import_module(module)
    return object.__new__(_PUBLIC[module, name])


def load(path: str | os.PathLike[str]) -> Any:
    """Return the fitted estimator that `save` wrote. No code in the file is run.

    Raises ValueError if the file is damaged or comes from a later fastboost.
    """
    state = read_state(path)
    try:
        if state["estimator"] == "CascadeDetector":  # from a layer above, so only on demand
            import_module("fastboost.vision")
        kinds = {name: kind for (module, name), kind in _PUBLIC.items() if "dask" not in module}
        estimator = kinds[state["estimator"]](**from_json(state["parameters"], kinds))
        model = {key: state[key] for key in ("format", "model", "arrays")}
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"{os.fspath(path)!r} is damaged, or needs a later fastboost: {error!r}."
        ) from error
    estimator.__setstate__(model | {"attributes": vars(estimator)})
    return estimator
