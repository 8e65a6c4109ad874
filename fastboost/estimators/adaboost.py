"""AdaBoost for classes and for numbers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import softmax
from sklearn.metrics import accuracy_score, r2_score

from fastboost import parameters as p
from fastboost.arrays import Array, Floats
from fastboost.backends import backend_for
from fastboost.backends.base import check_backend
from fastboost.backends.cpu.stumps import CpuStumps
from fastboost.boosting.adaboost import ROW_LOSSES, WEAK_DEPTH, AdaBoostParameters, fit_adaboost
from fastboost.boosting.weak_learners import WeakTreeShape, compiled_shape
from fastboost.data.inputs import Input, on_host
from fastboost.data.reader import Arguments, Reader
from fastboost.data.table import Table
from fastboost.data.targets import (
    check_scale,
    encode_classes,
    read_classes,
    read_numbers,
    read_weights,
)
from fastboost.estimators.base import (
    BoostedClassifier,
    Regressor,
    features_of,
    fitted_model,
    threads_of,
)
from fastboost.estimators.explaining import Explainable
from fastboost.model.ensemble import EstimatorEnsemble
from fastboost.model.forest import weighted_medians
from fastboost.model.model import Model
from fastboost.objectives import Need
from fastboost.parameters import check_parameters, parameter, refuse_beside_estimator
from fastboost.tree.impurity import ERROR, VARIANCE


@dataclass(eq=False, repr=False)
class AdaBoost(Explainable, AdaBoostParameters):
    _history_names = frozenset({"epsilon", "alpha"})
    _read_targets: ClassVar[Any]

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Fit to a frame, an array or a sparse matrix. A weight acts as a repeat count.

        Validation rows are scored after each round, and early stopping watches them.
        """
        check_parameters(self)
        if self.estimator is not None:
            refuse_beside_estimator(self, "max_depth", "criterion")
        shape = self._shape()
        stumps = self._stump_rows(shape)
        if shape is None:
            refuse_beside_estimator(self, "categorical_features")
        name, is_external = type(self).__name__, shape is None
        reader = Reader(self._read_targets, name, self.categorical_features, None, is_external)
        data = reader.read(Arguments(X, y, sample_weight))
        held_out = Arguments(X_val, y_val, sample_weight_val, suffix="_val")
        validation, loss = reader.read_validation(held_out, data), getattr(self, "loss", None)
        self._model = fit_adaboost(data, validation, self, shape, loss, stumps)
        return self

    @property
    def estimators_(self) -> list[Any]:
        forest = fitted_model(self).forest
        if isinstance(forest, EstimatorEnsemble):
            return list(forest.learners)
        are_stumps = np.diff(forest.trees.roots).max() <= 3
        return [(Stump if are_stumps else WeakTree)(self._model, k) for k in range(forest.n_trees)]

    @property
    def estimator_errors_(self) -> Floats:
        return fitted_model(self).record.history["epsilon"].copy()

    @property
    def estimator_weights_(self) -> Floats:
        return 2 * fitted_model(self).record.history["alpha"]

    def _shape(self) -> WeakTreeShape | None:
        """That of the trees, or None if the learner is an external estimator."""
        if self.estimator is not None:
            return compiled_shape(self.estimator)
        by_error = getattr(self, "criterion", None) == "error"
        return WeakTreeShape(int(self.max_depth), impurity=ERROR if by_error else VARIANCE)

    def _stump_rows(self, shape: WeakTreeShape | None) -> type[CpuStumps]:
        if getattr(self, "device", "cpu") == "cpu":
            return CpuStumps
        backend = backend_for("cuda")
        is_stump = shape is not None and shape.is_plain_stump
        needs = {"learners other than stumps": not is_stump, "resample": bool(self.resample)}
        check_backend(backend, {what: [Need.HOST_TABLE] for what in needs if needs[what]})
        from fastboost.backends.cuda.stumps import GpuStumps

        return GpuStumps


@dataclass(eq=False, repr=False)
class AdaBoostClassifier(BoostedClassifier, AdaBoost, public="fastboost"):
    """Discrete AdaBoost; SAMME for more than two classes.

    Parameters
    ----------
    estimator : classifier, default=None
        The learner, in place of `max_depth` and `criterion`. A plain decision tree is compiled.
    max_depth : int, default=1
        The most splits from a tree's root to a leaf. Stumps are exact; deeper trees, and those
        fitted to a resample, split between bins.
    criterion : "gini" or "error", default="gini"
        What a split minimises: Gini impurity, as in scikit-learn, or the weighted error.
    resample : bool, default=False
        Fit each learner to rows drawn in proportion to their weights. An estimator that takes no
        weights always is.
    n_estimators : int, default=50
        The most rounds. A perfect learner, or a useless one, ends the fit sooner.
    learning_rate : float, default=1.0
        Scales each vote, before the rows are reweighted.
    early_stopping : "auto" or bool, default="auto"
        Stop when the validation rows stop improving, and keep the best round. "auto" does so
        only if `fit` is given `X_val`.
    validation_fraction : float or int, default=0.1
        The share or number of rows to set aside when stopping early without `X_val`.
    n_iter_no_change : int, default=20
        Rounds without improvement before an early stop.
    categorical_features : "from_dtype", None or list, default="from_dtype"
        Numeric columns to treat as unordered categories: by default those of a categorical type,
        or else a list of names, indices or booleans. Text always is.
    device : {"cpu", "cuda"}, default="cpu"
        Where to fit, and to predict large batches. A machine without a GPU still predicts.
    n_jobs : int, default=None
        Threads; by default, every core that the process may use. It never changes the model.
    random_state : int or RandomState, default=None
        Seeds every random choice.
    verbose : int, default=0
        Above 0, shows a progress bar.

    Attributes
    ----------
    estimators_ : list
        Each round's learner.
    estimator_errors_, estimator_weights_ : ndarray
        Each learner's weighted error on all rows, and its vote: twice the history's `alpha`.
    history_ : dict of ndarray
        For each round, `epsilon`, `alpha`, `bound`, `train_error`, and any `validation_error`.

    Examples
    --------
    >>> from fastboost import AdaBoostClassifier
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> AdaBoostClassifier().fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9
    True
    """

    estimator: Any = parameter(None, p.CLASSIFIER | p.NONE, positional=True)
    criterion: str = parameter("gini", p.one_of("gini", "error"))
    device: str = parameter("cpu", p.DEVICE)

    _read_targets = staticmethod(partial(read_classes, several=False))

    def staged_score(self, X: Any, y: Any, sample_weight: Any = None) -> Iterator[float]:
        """The accuracy after each round."""
        y, sample_weight = on_host(y), on_host(sample_weight)
        for labels in self.staged_predict(X):
            yield accuracy_score(y, labels, sample_weight=sample_weight)

    def margins(self, X: Any, y: Any) -> Floats:
        """The true class's share of the votes, less the largest other: from -1 to 1."""
        scores = self._scores(X)
        return self._margins(scores, self._labels_of(y, len(scores)), self.estimator_weights_)

    def staged_margins(self, X: Any, y: Any) -> Iterator[Floats]:
        """`margins` after each round."""
        labels, votes = self._labels_of(y, Input(X).n_rows), self.estimator_weights_
        stages = enumerate(self._staged_scores(X), 1)
        return (self._margins(scores, labels, votes[:end]) for end, scores in stages)

    def row_weights(self, X: Any, y: Any, sample_weight: Any = None) -> Floats:
        """Each row's share of the weight after the last round. Mislabelled rows are heavy."""
        return self._reweigher(X, y, sample_weight)(self._scores(X))

    def staged_row_weights(self, X: Any, y: Any, sample_weight: Any = None) -> Iterator[Floats]:
        """`row_weights` after each round."""
        return map(self._reweigher(X, y, sample_weight), self._staged_scores(X))

    def _reweigher(self, X: Any, y: Any, sample_weight: Any) -> Callable[[Floats], Floats]:
        labels = self._labels_of(y, Input(X).n_rows)
        weights = read_weights(sample_weight, len(labels), "sample_weight")
        with np.errstate(divide="ignore"):
            logs = 0 if weights is None else np.log(weights)
        # Each mistake has multiplied the row's weight by the exponential of a vote.
        return lambda scores: softmax(logs - self._by_class(scores)[np.arange(len(labels)), labels])

    def _margins(self, scores: Floats, labels: Array, votes: Floats) -> Floats:
        scores, is_true = self._by_class(scores), labels[:, None] == np.arange(self.n_classes_)
        leads = scores[is_true] - np.where(is_true, -np.inf, scores).max(axis=1)
        return (leads / (np.abs(votes).sum() or 1)).clip(-1, 1)

    def _by_class(self, scores: Floats) -> Floats:
        return np.hstack([-scores, scores]) if self.n_classes_ == 2 else scores

    def _labels_of(self, y: Any, n_rows: int) -> Array:
        return encode_classes(y, n_rows, self.classes_, "y")


@dataclass(eq=False, repr=False)
class AdaBoostRegressor(Regressor, AdaBoost, public="fastboost"):
    """AdaBoost.R2: it predicts the weighted median of its learners.

    Parameters
    ----------
    estimator : regressor, default=None
        The learner, in place of `max_depth`. A plain decision tree is compiled.
    max_depth : int, default=3
        The most splits from a tree's root to a leaf; at most 16.
    loss : "linear", "square" or "exponential", default="linear"
        Of each row's error as a share of the largest.
    resample : bool, default=True
        Fit each learner to rows drawn in proportion to their weights, as scikit-learn does. If
        False, a learner that takes weights gets them.
    n_estimators : int, default=50
        The most rounds. A perfect learner, or a useless one, ends the fit sooner.
    learning_rate : float, default=1.0
        Scales each vote, before the rows are reweighted.
    early_stopping : "auto" or bool, default="auto"
        Stop when the validation rows stop improving, and keep the best round. "auto" does so
        only if `fit` is given `X_val`.
    validation_fraction : float or int, default=0.1
        The share or number of rows to set aside when stopping early without `X_val`.
    n_iter_no_change : int, default=20
        Rounds without improvement before an early stop.
    categorical_features : "from_dtype", None or list, default="from_dtype"
        Numeric columns to treat as unordered categories: by default those of a categorical type,
        or else a list of names, indices or booleans. Text always is.
    n_jobs : int, default=None
        Threads; by default, every core that the process may use. It never changes the model.
    random_state : int or RandomState, default=None
        Seeds every random choice.
    verbose : int, default=0
        Above 0, shows a progress bar.

    Attributes
    ----------
    estimators_ : list
        Each round's learner.
    estimator_errors_, estimator_weights_ : ndarray
        Each learner's weighted error on all rows, and its vote: twice the history's `alpha`.
    history_ : dict of ndarray
        For each round, `epsilon`, `alpha`, and any `validation_loss`.

    Examples
    --------
    >>> from fastboost import AdaBoostRegressor
    >>> from sklearn.datasets import make_friedman1
    >>> X, y = make_friedman1(1000, random_state=0)
    >>> model = AdaBoostRegressor(random_state=0).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.7
    True
    """

    estimator: Any = parameter(None, p.REGRESSOR | p.NONE, positional=True)
    max_depth: int = parameter(3, WEAK_DEPTH)
    resample: bool = parameter(True, p.BOOLEAN)
    loss: str = parameter("linear", p.one_of(*ROW_LOSSES))

    def predict(self, X: Any) -> Floats:
        """The weighted median of the learners' predictions, as (rows,)."""
        return fitted_model(self).predict(features_of(self, X), None, threads_of(self))[:, 0]

    def staged_predict(self, X: Any) -> Iterator[Floats]:
        """`predict` after each round."""
        votes, n_threads = self.estimator_weights_, threads_of(self)
        answers = self._model.forest.predictions(features_of(self, X), n_threads)
        for end in range(1, len(votes) + 1):
            yield weighted_medians(answers[:, :end].copy(), votes[:end], n_threads)

    def staged_score(self, X: Any, y: Any, sample_weight: Any = None) -> Iterator[float]:
        """R^2 after each round."""
        for predictions in self.staged_predict(X):
            yield r2_score(y, predictions, sample_weight=sample_weight)

    @staticmethod
    def _read_targets(y: Any, n_rows: int, argument: str, classes: None) -> tuple[None, Array]:
        return None, check_scale(read_numbers(y, n_rows, argument), argument)


class WeakTree:
    """One round's tree."""

    def __init__(self, model: Model, number: int) -> None:
        self._schema, self._forest = model.schema, model.forest.tree(number)
        values = self._forest.trees.values
        self.answers = values[:, 0]
        if model.classes is not None:
            votes = -values if model.record.history["alpha"][number] < 0 else values
            self.answers = model.classes[
                (votes[:, 0] > 0).astype(int) if len(model.classes) == 2 else votes.argmax(axis=1)
            ]

    @property
    def feature_importances_(self) -> Floats:
        return self._forest.importances()

    def predict(self, X: Any) -> Array:
        return self.answer(self._schema.encode(Input(X), type(self).__name__))

    def answer(self, table: Table) -> Array:
        return self.answers[self._forest.leaves(table, n_threads=1)[:, 0]]

    def __repr__(self) -> str:
        return f"WeakTree(n_leaves={(len(self.answers) + 1) // 2})"


class Stump(WeakTree):
    """A tree of one split. `feature` is None for a constant.

    A row goes left if its value is at most `threshold`, or for categories, is in `levels`.
    `votes` holds the predictions of the left and of the right.
    """

    def __init__(self, model: Model, number: int) -> None:
        super().__init__(model, number)
        root = self._forest.trees.nodes[0]
        self.feature = int(root["feature"]) if root["left"] else None
        self.threshold = float(root["threshold"]) if root["left"] and not root["n_words"] else None
        self.missing_left = bool(root["missing_left"])
        self.votes = tuple(self.answers[[root["left"], -1]].tolist())
        self.levels = None
        if root["n_words"]:
            known = self._schema.columns[root["feature"]].levels or ()
            self.levels = [known[number] for number in self._forest.left_levels(0)]

    def __repr__(self) -> str:
        shown = {name: getattr(self, name) for name in ("feature", "threshold", "levels", "votes")}
        return f"Stump({', '.join(f'{k}={v!r}' for k, v in shown.items() if v is not None)})"
