"""Gradient-boosted trees on histograms."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import check_random_state

from fastboost.data.inputs import Input
from fastboost.data.sample import Sample
from fastboost.data.table import stored_like
from fastboost.data.targets import encode_classes, read_numbers, read_weights
from fastboost.estimators import parameters as p
from fastboost.estimators.base import ForestClassifier, ForestEstimator, Training, scale_weights
from fastboost.losses import BinaryLogLoss, Loss, MulticlassLogLoss, SquaredError
from fastboost.model.fitted import Fitted
from fastboost.records import MAX_BINS, MAX_LEAVES, Array, Floats, TreeLimits
from fastboost.training.gradient import Settings, boost
from fastboost.training.progress import Progress
from fastboost.training.stopping import Stopping, split_off

_MIN_LEVEL_ROWS = 10
_LEAST_ROW_HESSIAN = 5e-5  # leaves of rows surer than this only make the model overconfident

_PARAMETERS = """
    n_estimators : int, default=100
        Rounds. Each grows one tree, or one for each class if there are more than two.
    learning_rate : float, default=0.1
        Scales each leaf's Newton step.
    max_leaf_nodes : int or None, default=31
        Leaves are split best first, up to this many. None means the limit, 65,536.
    max_depth : int or None, default=None
    min_samples_leaf : int, default=20
        It counts rows, whatever their weight.
    l2_regularization : float, default=0.0
        Added to each leaf's sum of hessians.
    max_features : float, default=1.0
        The share of the features that each node chooses from.
    subsample : float, default=1.0
        The chance that a row takes part in a round.
    max_bins : int, default=255
        For each numeric feature; missing values have a bin of their own.
    categorical_features : "from_dtype", None, or list of names, indices or booleans
        Numeric columns to treat as unordered levels. Text always is.
    init : None or "zero", default=None
        Start from the best constant, or from 0.
    early_stopping : "auto" or bool, default="auto"
        Stop when the validation loss stalls, and keep the best round. "auto" does so only if
        `fit` is given `X_val`.
    validation_fraction : float, int or None, default=0.1
        The share or number of rows to set aside when stopping early without `X_val`. None
        watches the training loss.
    n_iter_no_change : int, default=10
    tol : "auto" or float, default="auto"
        The least fall in loss that counts. "auto" is 1e-7, times the initial loss if below 1.
    n_jobs : int, default=None
        Threads; by default, every core that the process may use. It never changes the model.
    random_state : int or RandomState, default=None
        Seeds row sampling, feature sampling and the validation split.
    verbose : int, default=0
        1 prints about ten rounds, 2 every round.

    Attributes
    ----------
    n_iter_ : int
        The rounds in the model.
    train_score_, validation_score_ : ndarray
        The negative mean loss before the first round and after each. The second is empty
        without validation rows.
    history_ : dict of ndarray
        `train_loss`, and `validation_loss` if there is one, for each round.
    """


@dataclass(kw_only=True, eq=False, repr=False)
class GradientBoosting(ForestEstimator):
    loss: str
    n_estimators: int = 100
    learning_rate: float = 0.1
    max_leaf_nodes: int | None = 31
    max_depth: int | None = None
    min_samples_leaf: int = 20
    l2_regularization: float = 0.0
    max_features: float = 1.0
    subsample: float = 1.0
    max_bins: int = 255
    categorical_features: Any = "from_dtype"
    init: str | None = None
    early_stopping: bool | str = "auto"
    validation_fraction: float | None = 0.1
    n_iter_no_change: int = 10
    tol: float | str = "auto"
    n_jobs: int | None = None
    random_state: int | np.random.RandomState | None = None
    verbose: int = 0

    _history_names = frozenset({"train_loss"})
    _rules: ClassVar[dict[str, p.Rule]] = {
        "max_leaf_nodes": p.integer(2, MAX_LEAVES) | p.NONE,
        "max_depth": p.integer(1) | p.NONE,
        "min_samples_leaf": p.integer(1),
        "l2_regularization": p.NON_NEGATIVE,
        "max_features": p.FLOAT_SHARE,
        "subsample": p.SHARE,
        "max_bins": p.integer(2, MAX_BINS),
        "init": p.one_of(None, "zero"),
        "early_stopping": p.BOOLEAN | p.one_of("auto"),
        "validation_fraction": p.PART | p.integer(1) | p.NONE,
        "n_iter_no_change": p.integer(1),
        "tol": p.NON_NEGATIVE | p.one_of("auto"),
    }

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

        `X_val` and `y_val` are scored after each round, and early stopping watches them.
        """
        training = self._read_training(X, y, sample_weight)
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        stops = X_val is not None if self.early_stopping == "auto" else self.early_stopping
        samples = [training.sample]
        if X_val is not None:
            samples.append(self._read_validation(training, X_val, y_val, sample_weight_val))
        elif y_val is not None or sample_weight_val is not None:
            raise ValueError("y_val or sample_weight_val was given without X_val.")
        elif stops and self.validation_fraction is not None:
            samples = self._split_off(training, self.validation_fraction, seed)

        loss = self._make_loss(training.classes)
        tol = None if self.tol == "auto" else float(self.tol)
        settings = Settings(
            n_rounds=self.n_estimators,
            limits=self._limits(samples[0], training.weight_unit, loss),
            max_bins=int(self.max_bins),
            subsample=float(self.subsample),
            start_at_zero=self.init == "zero",
            stopping=Stopping(self.n_iter_no_change, tol) if stops else None,
            seed=seed,
            n_threads=self._n_threads,
        )
        forest, losses = boost(samples, loss, settings, Progress(self.verbose, self.n_estimators))
        curves = dict(
            zip(["train_loss", "validation_loss"][: len(samples)], losses.T, strict=False)
        )
        history = {name: curve[1:].copy() for name, curve in curves.items()}
        initial = {name: float(curve[0]) for name, curve in curves.items()}
        self._model = Fitted(training.schema, forest, training.classes, history, initial)
        return self

    @property
    def n_iter_(self) -> int:
        return self._fitted.forest.n_trees // self.n_trees_per_iteration_

    @property
    def n_trees_per_iteration_(self) -> int:
        return self._fitted.forest.trees_per_round

    @property
    def train_score_(self) -> Floats:
        return self._score_curve("train_loss")

    @property
    def validation_score_(self) -> Floats:
        return self._score_curve("validation_loss")

    def _score_curve(self, name: str) -> Floats:
        history, initial = self._fitted.history, self._fitted.initial
        return -np.append(initial[name], history[name]) if name in history else np.empty(0)

    def _make_loss(self, classes: Array | None) -> Loss:
        if classes is None:
            return SquaredError()
        return BinaryLogLoss() if len(classes) == 2 else MulticlassLogLoss(len(classes))

    def _limits(self, train: Sample, weight_unit: float, loss: Loss) -> TreeLimits:
        n_rows = train.table.n_rows
        mean_weight = train.total_weight / n_rows
        min_rows = int(min(self.min_samples_leaf, n_rows))
        min_level_rows = min(min_rows, _MIN_LEVEL_ROWS)
        max_depth = int(min(self.max_depth or MAX_LEAVES, MAX_LEAVES))
        most_leaves = self.max_leaf_nodes or MAX_LEAVES, 2 ** min(max_depth, 32), n_rows // min_rows
        return TreeLimits(
            max_leaves=int(min(most_leaves)),
            max_depth=max_depth,
            min_rows=min_rows,
            min_level_rows=min_level_rows,
            min_hessian=(min_rows - 1) * _LEAST_ROW_HESSIAN * mean_weight,
            level_l2=(min_level_rows - 1) * mean_weight,
            feature_share=float(self.max_features),
            l2=float(self.l2_regularization) / weight_unit,
            max_step=loss.max_step,
            learning_rate=float(self.learning_rate),
        )

    def _read_validation(self, training: Training, X: Any, y: Any, sample_weight: Any) -> Sample:
        opened = Input(X, "X_val")
        if training.classes is None:
            targets = read_numbers(y, opened.n_rows, "y_val")
        else:
            targets = encode_classes(y, opened.n_rows, training.classes, "y_val")
        weights, _, rows = scale_weights(
            read_weights(sample_weight, opened.n_rows, "sample_weight_val")
        )
        table = training.schema.encode(opened, type(self).__name__)
        sample = Sample(stored_like(table, training.sample.table), targets, weights)
        return sample if rows is None else sample.take(rows)

    def _split_off(self, training: Training, size: float, seed: int) -> list[Sample]:
        sample = training.sample
        n_rows = sample.table.n_rows
        strata = np.zeros(n_rows, np.uint8) if training.classes is None else sample.targets
        train, validation = split_off(strata, size if size >= 1 else np.ceil(size * n_rows), seed)
        if size >= n_rows or len(validation) == 0:
            raise ValueError(
                f"validation_fraction={size} cannot be split off from n_samples={n_rows}. Pass "
                "X_val, or set early_stopping=False."
            )
        return [sample.take(train), sample.take(validation)]


@dataclass(kw_only=True, eq=False, repr=False)
class GradientBoostingClassifier(ForestClassifier, GradientBoosting):
    __doc__ = f"""Gradient-boosted trees for two or more classes.

    Parameters
    ----------
    loss : {{"log_loss"}}, default="log_loss"{_PARAMETERS}"""

    loss: str = "log_loss"

    _rules: ClassVar[dict[str, p.Rule]] = GradientBoosting._rules | {"loss": p.one_of("log_loss")}


@dataclass(kw_only=True, eq=False, repr=False)
class GradientBoostingRegressor(RegressorMixin, GradientBoosting):
    __doc__ = f"""Gradient-boosted trees for a numeric target.

    Parameters
    ----------
    loss : {{"squared_error"}}, default="squared_error"{_PARAMETERS}"""

    loss: str = "squared_error"

    _rules: ClassVar[dict[str, p.Rule]] = GradientBoosting._rules | {
        "loss": p.one_of("squared_error")
    }

    def predict(self, X: Any) -> Floats:
        """The predicted target of each row."""
        return self._scores(X)[:, 0]

    def staged_predict(self, X: Any) -> Iterator[Floats]:
        """`predict` after each round."""
        return (scores[:, 0] for scores in self._staged_scores(X))
