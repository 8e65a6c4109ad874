"""Gradient boosting for classes, numbers and rankings."""

import os
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from numbers import Real
from statistics import fmean
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import get_config
from sklearn.metrics import d2_pinball_score, r2_score

from fastboost import parameters as p
from fastboost.arrays import Floats
from fastboost.auto.fit import Fit, check_resumption, check_warm_start
from fastboost.auto.plan import FitPlan, make_plan, unconstrained
from fastboost.backends import backend_for
from fastboost.backends.base import Backend, check_backend
from fastboost.boosting.callbacks import Callback, History, Progress, StopWhen
from fastboost.boosting.checkpoint import Checkpoint
from fastboost.boosting.continuation import as_initial, with_initial_scores
from fastboost.boosting.gbdt import Setup
from fastboost.boosting.parameters import TREE_PARAMETERS, GradientBoostingParameters, backend_needs
from fastboost.data.dataset import Dataset
from fastboost.data.inputs import on_host
from fastboost.data.reader import Arguments, Reader
from fastboost.estimators.base import (
    BoostedClassifier,
    Estimator,
    Regressor,
    fitted_model,
    load,
    threads_of,
)
from fastboost.estimators.explaining import Explainable
from fastboost.estimators.sklearn_hooks import (
    CallbackSupportMixin,
    SklearnCallbacks,
    make_scorer,
    with_callbacks,
)
from fastboost.features.base import with_derived
from fastboost.model.model import Model, squeezed
from fastboost.objectives import OBJECTIVES, Objective, Task, make_objective, objective_class
from fastboost.objectives.metrics import ndcg_of
from fastboost.parameters import (
    check_parameters,
    parameter,
    refuse_beside_estimator,
    set_among,
    warn_of_no_effect,
    warn_unused,
)

_OFFSET = {"offset": True}
_POWER = p.Rule("a number between 1 and 2", lambda v: isinstance(v, Real) and 1 < float(v) < 2)


@dataclass(eq=False, repr=False)
class GradientBoosting(CallbackSupportMixin, Explainable, GradientBoostingParameters):
    loss: Any = parameter(None, p.ANYTHING)

    _kind: ClassVar[str]  # which of OBJECTIVES
    _loss_parameters: ClassVar[tuple[str, ...]] = ()
    _history_names = frozenset({"train_loss"})
    # With metadata routing on, these follow their rows unasked: leaving them out is never right.
    __metadata_request__fit: ClassVar = _OFFSET | {"groups": True}
    __metadata_request__score: ClassVar = _OFFSET
    __metadata_request__predict: ClassVar = _OFFSET

    @with_callbacks
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        offset_val: Any = None,
        groups_val: Any = None,
        callback: Callable[[int, dict[str, float]], Any] | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        init_model: Any = None,
        plan: Any = None,
    ) -> Self:
        """Fit to a frame, an array or a sparse matrix.

        Parameters
        ----------
        X : frame, array or sparse matrix of shape (rows, columns)
            It may hold missing values, and if it is dense, text, categories and dates.
        y : array-like of shape (rows,) or (rows, targets)
            Classes, 0/1 labels or numbers; for a ranker, relevance.
        sample_weight : array-like, optional
            Acts as a repeat count.
        offset : array-like, optional
            Added to the raw scores, such as the log of an exposure.
        groups : array-like, optional
            Ids whose rows the validation split keeps together. For a ranker, the queries.
        X_val, y_val, sample_weight_val, offset_val, groups_val : optional
            Rows that are scored after each round, and that early stopping watches.
        callback : callable, optional
            Gets the round's number and a dict of its metrics. A true result ends the fit.
        checkpoint : path, optional
            Where to keep the fit as it goes. If the file exists, the fit resumes from it.
        init_model : fitted estimator or path, optional
            A boosted model to go on from, with `n_estimators` further rounds. It stays as it is.
        plan : fitted estimator or path, optional
            A model whose settings, features and number of rounds are used again, on all of these
            rows and with no search.
        """
        started, backend = time.monotonic(), self._checked_backend(checkpoint)
        (p.CALLABLE | p.NONE).check("callback", callback)
        kept = checkpoint and Checkpoint(checkpoint, self._file_header(), self.checkpoint_interval)
        resumed = kept.model if kept else None
        is_warm = self.warm_start and self.__sklearn_is_fitted__()
        earlier = resumed or (self._model if is_warm else None)
        initial = self._initial_model(init_model, goes_on=bool(kept or earlier))
        like = self._planned_model(plan)
        arguments = [
            Arguments(X, y, sample_weight, offset, groups),
            Arguments(X_val, y_val, sample_weight_val, offset_val, groups_val, "_val"),
        ]
        with self._opened(arguments) as (reader, arguments):
            data, validation, objective = self._read(reader, arguments, earlier or initial)
            setup = Setup.of(data, self, objective, backend, earlier)
            fit = self._prepare(data, validation, setup, earlier, initial, like)
            if kept:
                kept.bind(fit.datasets, fit.model, fit.plan.is_automatic)
            if earlier:
                (check_resumption if resumed else check_warm_start)(earlier, fit)
            score = make_scorer(self, objective, fit, reader, arguments[validation is not None])
            callbacks = self._callbacks(fit, earlier, arguments, started, callback)
            self._model = fit.run([kept, *callbacks] if kept else callbacks, score)
        return self

    @property
    def chosen_(self) -> dict[str, Any]:
        """What the parameters that may be "auto" came to, and the derived columns' names."""
        names = fitted_model(self).feature_names[self.n_features_in_ :]
        return {**self._model.record.chosen, "n_estimators": self.n_iter_, "derived_columns": names}

    @property
    def n_iter_(self) -> int:
        """The rounds in the model."""
        return fitted_model(self).forest.n_rounds

    @property
    def n_trees_per_iteration_(self) -> int:
        """For each bagged booster, one for each output, or one in all with vector leaves."""
        return fitted_model(self).forest.trees_per_round

    @property
    def train_score_(self) -> Floats:
        return -np.array(History(fitted_model(self).record).values["train_loss"])

    @property
    def validation_score_(self) -> Floats:
        values = History(fitted_model(self).record).values
        if "score" in values and "validation_loss" in values:
            return np.array(values["score"])
        return -np.array(values.get("validation_loss", []))

    def _backend(self) -> Backend:
        return backend_for(self.device)

    def _opened(self, arguments: list[Arguments]) -> AbstractContextManager[tuple[Reader, Any]]:
        """A reader for the arguments, and they in the form that it takes, while the fit lasts."""
        return nullcontext((self._reader(), arguments))

    def _reader(self) -> Reader:
        read_targets = objective_class(self._kind, self.loss).read_targets
        class_weight, is_external = getattr(self, "class_weight", None), self.estimator is not None
        name = type(self).__name__
        return Reader(read_targets, name, self.categorical_features, class_weight, is_external)

    def _checked_backend(self, checkpoint: Any) -> Backend:
        """Refuse, before the table is read, all that the parameters alone rule out."""
        check_parameters(self)
        if self.estimator is not None:
            refuse_beside_estimator(self, *TREE_PARAMETERS)
            if checkpoint is not None:
                raise ValueError(
                    "A checkpoint is a model file, which cannot hold an estimator's code."
                )
        if checkpoint is None:
            warn_unused(self, "fit is given no checkpoint", "checkpoint_interval")
        simplest = Task(1, 2 * (self._kind == "classifier"), self._loss_options())
        backend, objective = self._backend(), make_objective(self._kind, self.loss, simplest)
        check_backend(backend, backend_needs(self, objective))
        return backend

    def _initial_model(self, init_model: Any, goes_on: bool) -> Model | None:
        initial = _model_in(init_model, "init_model")
        if initial and (goes_on or self.estimator is not None):
            raise ValueError(
                "init_model cannot be given beside a checkpoint, a warm start or an estimator."
            )
        return initial

    def _planned_model(self, plan: Any) -> Model | None:
        like = _model_in(plan, "plan")
        if like and (like.is_external or "n_members" not in like.record.chosen):
            raise ValueError("plan must be gradient-boosted trees, of model format 2 or later.")
        if like and (self.warm_start or self.estimator is not None):
            raise ValueError("plan cannot be given beside warm_start or an estimator.")
        return like

    def _loss_options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._loss_parameters}

    def _read(
        self, reader: Reader, arguments: list[Arguments], earlier: Model | None
    ) -> tuple[Dataset, Dataset | None, Objective]:
        train, held_out = arguments
        data = reader.read(train, *((earlier.schema, earlier.classes) if earlier else ()))
        objective = make_objective(self._kind, self.loss, Task.of(data, self._loss_options()))
        objective.check_offsets(data, "offset")
        if validation := reader.read_validation(held_out, data):
            objective.check_offsets(validation, "offset_val")
            if objective.has_queries and validation.groups is None and data.groups is not None:
                raise ValueError("Give groups_val, the query of each row of X_val.")
        return data, validation, objective

    def _prepare(
        self,
        data: Dataset,
        validation: Dataset | None,
        setup: Setup,
        earlier: Model | None,
        initial: Model | None,
        like: Model | None,
    ) -> Fit:
        seed = earlier.record.seed if earlier else 0
        if initial:
            initial = as_initial(initial, setup.objective, data.offsets is not None)
            setup = replace(setup, from_zero=True, first_round=initial.forest.n_rounds)
            data = with_initial_scores(data, initial, setup.n_threads)
            validation = validation and with_initial_scores(validation, initial, setup.n_threads)
        plan = make_plan(data, validation is not None, setup, seed, like)
        self._warn_of_unused(plan, setup, data, validation)
        if plan.targets.bounds is not None:
            warnings.warn(
                "y has a few values far beyond all the others, which X does not explain. The fit "
                f"clips y to {plan.targets.bounds.T.squeeze().tolist()}. Check those rows; to "
                "learn them as they are, give n_estimators a number.",
                stacklevel=2,
            )
        return Fit(plan, data, validation, setup, earlier, initial)

    def _callbacks(
        self, fit: Fit, earlier: Model | None, arguments: list[Arguments], started: float, own: Any
    ) -> list[Callback]:
        n_rounds, n_done = fit.plan.choices.n_estimators, earlier.forest.n_rounds if earlier else 0
        callbacks: list[Callback] = [Progress(self.verbose, n_rounds, n_done)]
        if (max_time := self.max_time) is not None:
            callbacks.append(StopWhen(lambda *_: time.monotonic() - started >= max_time))
        if own is not None:
            callbacks.append(StopWhen(own))
        if getattr(self, "_skl_callbacks", None) or hasattr(self, "_parent_callback_ctx"):
            context = self._init_callback_context(max_subtasks=n_rounds - n_done)
            callbacks.append(SklearnCallbacks(self, context, arguments, fit.model))
        return callbacks

    def _warn_of_unused(
        self, plan: FitPlan, setup: Setup, data: Dataset, validation: Dataset | None
    ) -> None:
        derives, not_split = plan.choices.derived_columns, "this fit sets no rows aside"
        if not plan.stops:
            reason = "this fit does not stop early. Set early_stopping=True, or give X_val"
            warn_unused(self, reason, "n_iter_no_change", "tol")
        if not plan.holds_out:
            warn_unused(self, "X_val is given" if validation else not_split, "validation_split")
        if not plan.holds_out and self.validation_fraction is not None:
            warn_unused(self, "X_val is given" if validation else not_split, "validation_fraction")
        if not derives and not (plan.is_automatic and plan.stops):
            warn_unused(self, "this fit is one plain model", "effort")
        if derives and not unconstrained(data, setup.constraints).any():
            warn_unused(self, "every column is under a constraint", "derived_columns")
        if self.estimator is not None and self.subsample == "auto":
            warn_unused(self, "another library's estimator gets every row", "subsample")
        if setup.objective.has_queries or callable(self.scoring):
            return
        # Routed groups are there for the splitter, which has used them.
        are_used = plan.holds_out or derives or get_config()["enable_metadata_routing"]
        if data.groups is not None and not are_used:
            warn_of_no_effect("groups", not_split)
        if validation and validation.groups is not None:
            warn_of_no_effect("groups_val", "only a ranker or a scoring function reads it")


@dataclass(eq=False, repr=False)
class GradientBoostingClassifier(BoostedClassifier, GradientBoosting, public="fastboost"):
    """Gradient-boosted trees for two or more classes, or for a table of 0/1 labels.

    Parameters
    ----------
    loss : "log_loss", "exponential" or callable, default="log_loss"
        A callable takes (y, raw scores) and returns (gradient, hessian), and may add the loss.
    class_weight : "balanced" or dict, default=None
        Multiplies the weights of each class's rows.
    effort : 1, 2 or 3, default=2
        Trades time for accuracy, while `n_estimators` is "auto".
    n_estimators : int or "auto", default="auto"
        Rounds. "auto" finds them on rows that it sets aside, averages several fits, and chooses
        every other "auto" from the data. With a number, `early_stopping=False` or `warm_start`,
        the fit is one plain model, and each "auto" takes its plain value: here, 100.
    learning_rate : float or "auto", default="auto"
        Scales each leaf's Newton step. The plain value is 0.1.
    max_leaf_nodes : int, None or "auto", default="auto"
        The most leaves in a tree. None means the limit, 65,536. The plain value is 31.
    max_depth : int or None, default=None
        The most splits from a tree's root to a leaf. It does not lift `max_leaf_nodes`.
    min_samples_leaf : int or "auto", default="auto"
        The fewest training rows in a leaf, whatever their weight. The plain value is 20.
    l2_regularization : float or "auto", default="auto"
        Added to each leaf's sum of hessians. The plain value is 0.
    l1_regularization : float, default=0.0
        Taken from the size of each leaf's sum of gradients.
    min_split_gain : float, default=0.0
        A split must gain more than this: twice the fall in the summed loss that it promises.
    grow_policy : {"best_first", "depthwise"}, default="best_first"
        Leaf-wise, or level by level.
    monotonic_cst : list or dict, default=None
        For each feature, or by name or index: 1 if the score must not fall with it, -1 if it
        must not rise.
    interaction_cst : "pairwise", "no_interactions" or list of lists, default=None
        Groups of features, by name or index, that a branch may combine. The rest form a group.
    max_features : float or "auto", default="auto"
        The share of the features that each node chooses from. The plain value is 1.0.
    splitter : "best", "random" or "auto", default="auto"
        Try every cut of a numeric feature, or one at random. The plain value is "best".
    derived_columns : bool or "auto", default="auto"
        Add target encodings of categories, and the pairs of columns that pay in a trial fit.
        The plain value is False.
    subsample : float or "auto", default=1.0
        The chance that a row takes part in a round. "auto" speeds a large table up: each tree is
        shaped by rows drawn by the size of their gradients, and its leaves are set from all.
    max_bins : int or "auto", default="auto"
        The most ranges that a numeric feature's values are grouped into; splits fall between
        them. Missing values have a bin of their own. The plain value is 255.
    categorical_features : "from_dtype", None or list, default="from_dtype"
        Numeric columns to treat as unordered categories: by default those of a categorical type,
        or else a list of names, indices or booleans. Text always is.
    init : None or "zero", default=None
        Start from the best constant, or from 0.
    line_search : bool, default=False
        Scale each round by the step that minimises the loss over all training rows.
    estimator : regressor, default=None
        Fit copies of it to the negative gradient, in place of trees, with a line search.
    early_stopping : "auto" or bool, default="auto"
        Stop when the validation loss stalls, and keep the best round. "auto" does so if
        `n_estimators` is "auto", or if `fit` is given `X_val`.
    validation_fraction : float, int, None or "auto", default="auto"
        The share or number of rows to set aside when stopping early without `X_val`. None
        watches the training loss. The plain value is 0.1.
    validation_split : {"random", "latest"}, default="random"
        Which rows to set aside. Either way, `groups` stay whole.
    scoring : "loss", a scorer's name or a callable, default="loss"
        What early stopping watches. A callable takes (estimator, X, y); higher is better.
    n_iter_no_change : int or "auto", default="auto"
        Rounds without improvement before an early stop. The plain value is 10.
    tol : "auto" or float, default="auto"
        The least fall in loss that counts. "auto" is 1e-7, times the initial loss if below 1.
    warm_start : bool, default=False
        Go on from the fitted model, up to `n_estimators` rounds in all.
    max_time : float, default=None
        End with the first round that finishes after this many seconds.
    checkpoint_interval : float, default=60.0
        Seconds between writes of the `checkpoint` given to `fit`.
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
    chosen_ : dict
        What each parameter that may be "auto" came to.
    n_iter_ : int
        The rounds in the model.
    train_score_, validation_score_ : ndarray
        The negative mean loss before the first round and after each. The second is empty
        without validation rows, and holds the score if there is a `scoring`.
    history_ : dict of ndarray
        For each round, `train_loss`, and `validation_loss`, `score` and `step` if there are such.

    Examples
    --------
    >>> from fastboost import GradientBoostingClassifier
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> GradientBoostingClassifier().fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9
    True
    """

    loss: Any = parameter("log_loss", p.ANYTHING)
    class_weight: Any = parameter(None, p.CLASS_WEIGHT)

    _kind = "classifier"
    __metadata_request__predict_proba: ClassVar = _OFFSET
    __metadata_request__predict_log_proba: ClassVar = _OFFSET
    __metadata_request__decision_function: ClassVar = _OFFSET

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = self.loss != "exponential"
        tags.classifier_tags.multi_class = self.loss != "exponential"
        return tags


@dataclass(eq=False, repr=False)
class GradientBoostingRegressor(Regressor, GradientBoosting, public="fastboost"):
    """Gradient-boosted trees for one or several numeric targets.

    Parameters
    ----------
    loss : str or callable, default="squared_error"
        Or "absolute_error", "huber", "quantile", "poisson", "gamma" or "tweedie". A callable takes
        (y, raw scores) and returns (gradient, hessian), and may add the loss.
    quantile : float or rising list of floats, default=None
        For the quantile loss. Several give a column each, and never cross.
    alpha : float, default=None
        For the Huber loss: the share of the residuals that count as squared. None means 0.9.
    power : float, default=None
        For the Tweedie loss: between 1 (Poisson) and 2 (gamma). None means 1.5.
    effort : 1, 2 or 3, default=2
        Trades time for accuracy, while `n_estimators` is "auto".
    n_estimators : int or "auto", default="auto"
        Rounds. "auto" finds them on rows that it sets aside, averages several fits, and chooses
        every other "auto" from the data. With a number, `early_stopping=False` or `warm_start`,
        the fit is one plain model, and each "auto" takes its plain value: here, 100.
    learning_rate : float or "auto", default="auto"
        Scales each leaf's Newton step. The plain value is 0.1.
    max_leaf_nodes : int, None or "auto", default="auto"
        The most leaves in a tree. None means the limit, 65,536. The plain value is 31.
    max_depth : int or None, default=None
        The most splits from a tree's root to a leaf. It does not lift `max_leaf_nodes`.
    min_samples_leaf : int or "auto", default="auto"
        The fewest training rows in a leaf, whatever their weight. The plain value is 20.
    l2_regularization : float or "auto", default="auto"
        Added to each leaf's sum of hessians. The plain value is 0.
    l1_regularization : float, default=0.0
        Taken from the size of each leaf's sum of gradients.
    min_split_gain : float, default=0.0
        A split must gain more than this: twice the fall in the summed loss that it promises.
    grow_policy : {"best_first", "depthwise"}, default="best_first"
        Leaf-wise, or level by level.
    monotonic_cst : list or dict, default=None
        For each feature, or by name or index: 1 if the score must not fall with it, -1 if it
        must not rise.
    interaction_cst : "pairwise", "no_interactions" or list of lists, default=None
        Groups of features, by name or index, that a branch may combine. The rest form a group.
    max_features : float or "auto", default="auto"
        The share of the features that each node chooses from. The plain value is 1.0.
    splitter : "best", "random" or "auto", default="auto"
        Try every cut of a numeric feature, or one at random. The plain value is "best".
    derived_columns : bool or "auto", default="auto"
        Add target encodings of categories, and the pairs of columns that pay in a trial fit.
        The plain value is False.
    subsample : float or "auto", default=1.0
        The chance that a row takes part in a round. "auto" speeds a large table up: each tree is
        shaped by rows drawn by the size of their gradients, and its leaves are set from all.
    max_bins : int or "auto", default="auto"
        The most ranges that a numeric feature's values are grouped into; splits fall between
        them. Missing values have a bin of their own. The plain value is 255.
    categorical_features : "from_dtype", None or list, default="from_dtype"
        Numeric columns to treat as unordered categories: by default those of a categorical type,
        or else a list of names, indices or booleans. Text always is.
    init : None or "zero", default=None
        Start from the best constant, or from 0.
    line_search : bool, default=False
        Scale each round by the step that minimises the loss over all training rows.
    estimator : regressor, default=None
        Fit copies of it to the negative gradient, in place of trees, with a line search.
    early_stopping : "auto" or bool, default="auto"
        Stop when the validation loss stalls, and keep the best round. "auto" does so if
        `n_estimators` is "auto", or if `fit` is given `X_val`.
    validation_fraction : float, int, None or "auto", default="auto"
        The share or number of rows to set aside when stopping early without `X_val`. None
        watches the training loss. The plain value is 0.1.
    validation_split : {"random", "latest"}, default="random"
        Which rows to set aside. Either way, `groups` stay whole.
    scoring : "loss", a scorer's name or a callable, default="loss"
        What early stopping watches. A callable takes (estimator, X, y); higher is better.
    n_iter_no_change : int or "auto", default="auto"
        Rounds without improvement before an early stop. The plain value is 10.
    tol : "auto" or float, default="auto"
        The least fall in loss that counts. "auto" is 1e-7, times the initial loss if below 1.
    warm_start : bool, default=False
        Go on from the fitted model, up to `n_estimators` rounds in all.
    max_time : float, default=None
        End with the first round that finishes after this many seconds.
    checkpoint_interval : float, default=60.0
        Seconds between writes of the `checkpoint` given to `fit`.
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
    chosen_ : dict
        What each parameter that may be "auto" came to.
    n_iter_ : int
        The rounds in the model.
    train_score_, validation_score_ : ndarray
        The negative mean loss before the first round and after each. The second is empty
        without validation rows, and holds the score if there is a `scoring`.
    history_ : dict of ndarray
        For each round, `train_loss`, and `validation_loss`, `score` and `step` if there are such.

    Examples
    --------
    >>> from fastboost import GradientBoostingRegressor
    >>> from sklearn.datasets import make_friedman1
    >>> X, y = make_friedman1(1000, random_state=0)
    >>> GradientBoostingRegressor().fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9
    True
    """

    loss: Any = parameter("squared_error", p.ANYTHING)
    quantile: Any = parameter(None, p.PART | p.QUANTILES | p.NONE)
    alpha: float | None = parameter(None, p.PART | p.NONE)
    power: float | None = parameter(None, _POWER | p.NONE)

    _kind, _loss_parameters = "regressor", ("quantile", "alpha", "power")

    def predict(self, X: Any, *, offset: Any = None) -> Floats:
        """As (rows,), or (rows, targets or quantiles). `offset` is added to the raw scores."""
        return squeezed(fitted_model(self).output.apply(self._scores(X, offset)))

    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[Floats]:
        """`predict` after each round."""
        return map(squeezed, map(fitted_model(self).output.apply, self._staged_scores(X, offset)))

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """R^2; for several quantiles, the mean share of pinball loss that they explain."""
        y, sample_weight = on_host(y), on_host(sample_weight)
        predictions = self.predict(X, offset=offset)
        if not self._model.output.is_quantiles:
            return r2_score(y, predictions, sample_weight=sample_weight)
        pairs = zip(predictions.T, self.quantile, strict=True)
        return fmean(
            d2_pinball_score(y, own, sample_weight=sample_weight, alpha=q) for own, q in pairs
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.target_tags.positive_only = self.loss in ("poisson", "gamma", "tweedie")
        return tags

    def _checked_backend(self, checkpoint: Any) -> Backend:
        backend = super()._checked_backend(checkpoint)
        read = () if callable(self.loss) else objective_class(self._kind, self.loss).defaults
        for name in set_among(self, *self._loss_parameters):
            if name in read or (name, self.scoring) == ("power", "neg_mean_tweedie_deviance"):
                continue
            owner = next(
                loss for loss, kind in OBJECTIVES[self._kind].items() if name in kind.defaults
            )
            reason = f"is a parameter of loss={owner!r}, but loss is {self.loss!r}"
            if name != "alpha":  # which scikit-learn's checks set in any regressor
                raise ValueError(
                    f"{name}={getattr(self, name)!r} {reason}. Set that loss, or leave {name} out."
                )
            warn_unused(self, f"it {reason}", name)
        return backend


@dataclass(eq=False, repr=False)
class GradientBoostingRanker(GradientBoosting, public="fastboost"):
    """LambdaMART. `y` is relevance from 0 to 31, and `groups` is each row's query id.

    Parameters
    ----------
    loss : "lambdarank", default="lambdarank"
        The logistic loss of pairs of rows, weighed by what swapping them would do to NDCG.
    ndcg_at : int, default=10
        How many places of each query count.
    effort : 1, 2 or 3, default=2
        Trades time for accuracy, while `n_estimators` is "auto".
    n_estimators : int or "auto", default="auto"
        Rounds. "auto" finds them on rows that it sets aside, averages several fits, and chooses
        every other "auto" from the data. With a number, `early_stopping=False` or `warm_start`,
        the fit is one plain model, and each "auto" takes its plain value: here, 100.
    learning_rate : float or "auto", default="auto"
        Scales each leaf's Newton step. The plain value is 0.1.
    max_leaf_nodes : int, None or "auto", default="auto"
        The most leaves in a tree. None means the limit, 65,536. The plain value is 31.
    max_depth : int or None, default=None
        The most splits from a tree's root to a leaf. It does not lift `max_leaf_nodes`.
    min_samples_leaf : int or "auto", default="auto"
        The fewest training rows in a leaf, whatever their weight. The plain value is 20.
    l2_regularization : float or "auto", default="auto"
        Added to each leaf's sum of hessians. The plain value is 0.
    l1_regularization : float, default=0.0
        Taken from the size of each leaf's sum of gradients.
    min_split_gain : float, default=0.0
        A split must gain more than this: twice the fall in the summed loss that it promises.
    grow_policy : {"best_first", "depthwise"}, default="best_first"
        Leaf-wise, or level by level.
    monotonic_cst : list or dict, default=None
        For each feature, or by name or index: 1 if the score must not fall with it, -1 if it
        must not rise.
    interaction_cst : "pairwise", "no_interactions" or list of lists, default=None
        Groups of features, by name or index, that a branch may combine. The rest form a group.
    max_features : float or "auto", default="auto"
        The share of the features that each node chooses from. The plain value is 1.0.
    splitter : "best", "random" or "auto", default="auto"
        Try every cut of a numeric feature, or one at random. The plain value is "best".
    derived_columns : bool or "auto", default="auto"
        Add target encodings of categories, and the pairs of columns that pay in a trial fit.
        The plain value is False.
    subsample : float or "auto", default=1.0
        The chance that a row takes part in a round. "auto" speeds a large table up: each tree is
        shaped by rows drawn by the size of their gradients, and its leaves are set from all.
    max_bins : int or "auto", default="auto"
        The most ranges that a numeric feature's values are grouped into; splits fall between
        them. Missing values have a bin of their own. The plain value is 255.
    categorical_features : "from_dtype", None or list, default="from_dtype"
        Numeric columns to treat as unordered categories: by default those of a categorical type,
        or else a list of names, indices or booleans. Text always is.
    init : None or "zero", default=None
        Start from the best constant, or from 0.
    line_search : bool, default=False
        Scale each round by the step that minimises the loss over all training rows.
    estimator : regressor, default=None
        Fit copies of it to the negative gradient, in place of trees, with a line search.
    early_stopping : "auto" or bool, default="auto"
        Stop when the validation loss stalls, and keep the best round. "auto" does so if
        `n_estimators` is "auto", or if `fit` is given `X_val`.
    validation_fraction : float, int, None or "auto", default="auto"
        The share or number of rows to set aside when stopping early without `X_val`. None
        watches the training loss. The plain value is 0.1.
    validation_split : {"random", "latest"}, default="random"
        Which rows to set aside. Either way, `groups` stay whole.
    scoring : "loss", a scorer's name or a callable, default="loss"
        What early stopping watches. A callable takes (estimator, X, y); higher is better.
    n_iter_no_change : int or "auto", default="auto"
        Rounds without improvement before an early stop. The plain value is 10.
    tol : "auto" or float, default="auto"
        The least fall in loss that counts. "auto" is 1e-7, times the initial loss if below 1.
    warm_start : bool, default=False
        Go on from the fitted model, up to `n_estimators` rounds in all.
    max_time : float, default=None
        End with the first round that finishes after this many seconds.
    checkpoint_interval : float, default=60.0
        Seconds between writes of the `checkpoint` given to `fit`.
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
    chosen_ : dict
        What each parameter that may be "auto" came to.
    n_iter_ : int
        The rounds in the model.
    train_score_, validation_score_ : ndarray
        The negative mean loss before the first round and after each. The second is empty
        without validation rows, and holds the score if there is a `scoring`.
    history_ : dict of ndarray
        For each round, `train_loss`, and `validation_loss`, `score` and `step` if there are such.

    Examples
    --------
    >>> import numpy as np
    >>> from fastboost import GradientBoostingRanker
    >>> X, queries = np.random.default_rng(0).random((600, 3)), np.arange(600) // 20
    >>> y = (3 * X[:, 0]).astype(int)
    >>> GradientBoostingRanker().fit(X, y, groups=queries).score(X, y, queries) > 0.95
    True
    """

    loss: Any = parameter("lambdarank", p.one_of("lambdarank"))
    ndcg_at: int = parameter(10, p.integer(1))

    _kind, _loss_parameters = "ranker", ("ndcg_at",)
    __metadata_request__score: ClassVar = _OFFSET | {"groups": True}

    def predict(self, X: Any, *, offset: Any = None) -> Floats:
        """A score for each row. Within a query, higher comes first."""
        return self._scores(X, offset)[:, 0]

    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[Floats]:
        """`predict` after each round."""
        return (scores[:, 0] for scores in self._staged_scores(X, offset))

    def score(
        self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None, *, offset: Any = None
    ) -> float:
        """The mean NDCG at `ndcg_at`. Ties get the worse order; no relevant row counts as 1."""
        check_parameters(self)
        if groups is None and fitted_model(self).record.has_groups:
            raise ValueError(
                "This ranker was fitted to queries, so score needs groups. Cross-validation "
                "passes them on only with sklearn.set_config(enable_metadata_routing=True)."
            )
        model, n_threads = fitted_model(self), threads_of(self)
        data = self._reader().read(Arguments(X, y, sample_weight, offset, groups), model.schema)
        model.check_offsets(data.offsets)
        data = make_objective(self._kind, self.loss, Task()).arrange(data)
        table = with_derived(data.table, model.transforms, n_threads)
        return ndcg_of(data, self.ndcg_at)(model.forest.scores(table, n_threads, data.offsets))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.positive_only = True
        return tags


def _model_in(given: Any, argument: str) -> Model | None:
    given = load(given) if isinstance(given, str | os.PathLike) else given
    if given is not None and not isinstance(given, Estimator):
        raise ValueError(
            f"{argument} must be a fitted fastboost estimator or its file; got {given!r:.80}."
        )
    return None if given is None else fitted_model(given)
