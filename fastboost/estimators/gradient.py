"""The fit that the gradient boosting estimators share."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import get_config

from fastboost.data.sketch import RowSketch
from fastboost.estimators.base import warn_of_no_effect
from fastboost.estimators.checkpoint import Checkpoint
from fastboost.estimators.gradient_plan import Plan
from fastboost.estimators.gradient_reading import GradientReading
from fastboost.estimators.parameters import CALLABLE, NONE, to_json
from fastboost.estimators.reading import Given
from fastboost.estimators.scoring import make_scorer
from fastboost.estimators.watching import CallbackSupportMixin, Hooks, watching, with_callbacks
from fastboost.model.fitted import Fitted
from fastboost.records import Floats
from fastboost.training.gradient import Curves, boost


@dataclass(kw_only=True, eq=False, repr=False)
class GradientBoosting(CallbackSupportMixin, GradientReading):
    # With metadata routing on, these follow their rows unasked: leaving them out is never right.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True, "offset": True}
    __metadata_request__score: ClassVar[dict[str, bool]] = {"offset": True}
    __metadata_request__predict: ClassVar[dict[str, bool]] = {"offset": True}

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
    ) -> Self:
        """Fit to a frame, an array or a sparse matrix.

        Parameters
        ----------
        sample_weight : array-like, optional
            Acts as a repeat count.
        offset : array-like, optional
            Added to the raw scores, such as the log of an exposure.
        groups : array-like, optional
            Ids whose rows the validation split keeps together. For a ranker, the queries.
        X_val, y_val, sample_weight_val, offset_val, groups_val : optional
            Rows that are scored after each round, and that early stopping watches.
        callback : callable, optional
            Gets the round's number and a dict of its figures. A true result ends the fit.
        checkpoint : path, optional
            Where to keep the fit as it goes. If the file exists, the fit resumes from it.
        """
        self._check_parameters()
        given = Given(X, y, sample_weight, offset, groups, "")
        given_val = Given(X_val, y_val, sample_weight_val, offset_val, groups_val, "_val")
        (CALLABLE | NONE).check("callback", callback)
        if checkpoint is None:
            self._warn_unused("fit is given no checkpoint", "checkpoint_interval")
        kept = None if checkpoint is None else Checkpoint(checkpoint, self)
        self._model = self._fit(given, given_val, Hooks(callback, kept, time.monotonic()))
        return self

    def _fit(self, given: Given, given_val: Given, hooks: Hooks) -> Fitted:
        earlier = hooks.checkpoint.fitted if hooks.checkpoint else None
        is_warm = earlier is None and self.warm_start and self.__sklearn_is_fitted__()
        earlier = self._model if is_warm else earlier
        if earlier and earlier.has_offsets and given.offset is None:
            raise ValueError("The fit so far had an offset, so going on needs one too.")
        training, loss, class_factors = self._read_training(given, earlier)
        validation = None
        if any(argument is not None for argument in given_val[:-1]):
            validation = self._read_validation(given_val, training, loss, class_factors)
        plan = Plan(self, training, validation, earlier, hooks.checkpoint is not None)
        self._warn_of_unused_groups(given, given_val, plan.uses_groups)
        sketches = [RowSketch.of(training.sample)]
        if validation is not None and plan.stopping():
            sketches.append(RowSketch.of(validation))
        if is_warm:
            self._check_warm_start(self._model, plan.choices.n_estimators, sketches[0])
        if hooks.checkpoint:
            hooks.checkpoint.bind(plan.pool, training.schema.n_features)
        curves, schema, classes = _curves(earlier), training.schema, training.classes

        def snapshot(n_rounds: int | None = None) -> Fitted:
            forest = fit.forest(n_rounds)
            history = {
                name: np.array(values[1 : forest.n_rounds + 1]) for name, values in curves.items()
            }
            initial = {name: float(values[0]) for name, values in curves.items()}
            model = Fitted(schema, forest, loss.link, classes, history, initial, plan.seed)
            return model.having_seen(sketches, earlier)._replace(
                recipes=plan.recipes,
                chosen=to_json(plan.choices._asdict()),
                has_offsets=given.offset is not None,
                has_groups=given.groups is not None,
            )

        watched = given if validation is None else given_val
        score = make_scorer(self, loss, plan.pool[-1], watched, snapshot)
        fit = plan.fit(earlier and earlier.forest, score)
        with watching(
            self, fit.settings.n_rounds, fit.n_rounds, snapshot, given, given_val, hooks
        ) as watcher:
            n_kept = boost(fit, curves, plan.stopping(), watcher)
        return snapshot(n_kept)

    def _warn_of_unused_groups(self, given: Given, given_val: Given, are_used: bool) -> None:
        if self._kind == "ranker" or callable(self.scoring):
            return
        # Routed groups are there for the splitter, which has used them.
        if given.groups is not None and not (are_used or get_config()["enable_metadata_routing"]):
            warn_of_no_effect("groups", "this fit sets no rows aside")
        if given_val.groups is not None:
            warn_of_no_effect("groups_val", "only a ranker or a scoring function reads it")

    @property
    def chosen_(self) -> dict[str, Any]:
        """What the parameters that may be "auto" came to, and the derived columns' names."""
        names = self._fitted.feature_names[self.n_features_in_ :]
        return {**self._fitted.chosen, "n_estimators": self.n_iter_, "derived_columns": names}

    @property
    def n_iter_(self) -> int:
        return self._fitted.forest.n_rounds

    @property
    def n_trees_per_iteration_(self) -> int:
        return self._fitted.forest.trees_per_round

    @property
    def train_score_(self) -> Floats:
        return -np.array(_curves(self._fitted)["train_loss"])

    @property
    def validation_score_(self) -> Floats:
        curves = _curves(self._fitted)
        if "score" in curves and "validation_loss" in curves:
            return np.array(curves["score"])
        return -np.array(curves.get("validation_loss", []))


def _curves(fitted: Fitted | None) -> Curves:
    if fitted is None:
        return {}
    return {
        name: [fitted.initial.get(name, np.nan), *values.tolist()]
        for name, values in fitted.history.items()
    }
