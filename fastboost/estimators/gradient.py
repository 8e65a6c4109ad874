"""The fit that the gradient boosting estimators share."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from fastboost.data.inputs import Input
from fastboost.data.sample import Sample
from fastboost.data.schema import learn_schema
from fastboost.data.targets import read_groups, read_offsets, read_weights
from fastboost.estimators.checkpoint import Checkpoint
from fastboost.estimators.constraints import read_constraints
from fastboost.estimators.gradient_parameters import TREE_PARAMETERS, GradientParameters
from fastboost.estimators.parameters import CALLABLE, NONE
from fastboost.estimators.reading import Given, Training, scale_weights, times_factors
from fastboost.estimators.scoring import make_scorer
from fastboost.estimators.validation import split_off
from fastboost.estimators.watching import CallbackSupportMixin, Hooks, watching, with_callbacks
from fastboost.losses import LOSSES, Loss, Task
from fastboost.losses.custom import Custom
from fastboost.model.committee import Committee
from fastboost.model.fitted import Fitted
from fastboost.records import Array, Floats
from fastboost.training import stopping
from fastboost.training.foreign import ForeignRegressors
from fastboost.training.gradient import Booster, Curves, Regressors, Settings, boost
from fastboost.training.newton_trees import NewtonTrees, TreeSettings

_WIDEST_LOG_OFFSETS = 50


@dataclass(kw_only=True, eq=False, repr=False)
class GradientBoosting(CallbackSupportMixin, GradientParameters):
    _kind: ClassVar[str]  # which of LOSSES
    _default_loss: ClassVar[str]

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
        kept = None if checkpoint is None else Checkpoint(checkpoint, self)
        self._model = self._fit(given, given_val, Hooks(callback, kept, time.monotonic()))
        return self

    def _fit(self, given: Given, given_val: Given, hooks: Hooks) -> Fitted:
        earlier = hooks.checkpoint.fitted if hooks.checkpoint else None
        if earlier is None and self.warm_start and self.__sklearn_is_fitted__():
            earlier = self._model
        training, loss, class_factors = self._read_training(given, earlier)

        has_validation = any(argument is not None for argument in given_val[:-1])
        stops = has_validation if self.early_stopping == "auto" else bool(self.early_stopping)
        splits = stops and not has_validation and self.validation_fraction is not None
        by_chance = min(self.subsample, self.max_features) < 1 or self.estimator is not None
        seed = (earlier and earlier.seed) or self._draw_seed(splits or by_chance)
        samples = [training.sample]
        if splits:
            by_class = training.classes is not None and training.sample.targets.ndim == 1
            part, latest = self.validation_fraction or 0, self.validation_split == "latest"
            samples = split_off(training.sample, part, by_class, seed, latest)
        if has_validation:
            samples.append(self._read_validation(given_val, training, loss, class_factors))
        samples = [self._arranged(sample) for sample in samples]
        settings = self._settings(seed)
        if hooks.checkpoint:
            hooks.checkpoint.bind(samples, Input(given.X).n_features)

        def snapshot(n_rounds: int | None = None) -> Fitted:
            forest, curves = booster.forest(), booster.curves.items()
            forest = forest if n_rounds is None else forest.first_rounds(n_rounds)
            history = {name: np.array(values[1 : forest.n_rounds + 1]) for name, values in curves}
            initial = {name: float(values[0]) for name, values in curves}
            schema, classes = training.schema, training.classes
            return Fitted(schema, forest, loss.link, classes, history, initial, seed)

        score = make_scorer(
            self, loss, samples[-1], given_val if has_validation else given, snapshot
        )
        tol = None if self.tol == "auto" else float(self.tol)
        rule = stopping.Stopping(self.n_iter_no_change, tol) if stops else None
        learners = self._learners(training, samples, loss, settings)
        booster = Booster(learners, samples, loss, settings, earlier and earlier.forest)
        with watching(self, booster.n_rounds, snapshot, given, given_val, hooks) as watcher:
            n_kept = boost(booster, _curves(earlier), score, rule, watcher)
        return snapshot(n_kept)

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

    def _read_targets(
        self, y: Any, n_rows: int, argument: str, classes: Array | None
    ) -> tuple[Array | None, Array]:
        """The classes, learned unless they are given, and the targets."""
        raise NotImplementedError

    def _class_factors(
        self, classes: Array | None, targets: Array, weights: Floats | None
    ) -> Floats | None:
        return None

    def _arranged(self, sample: Sample) -> Sample:
        return sample

    def _make_loss(self, classes: Array | None, targets: Array) -> Loss:
        n_classes = 0 if classes is None else len(classes) if targets.ndim == 1 else 2
        task = Task(1 if targets.ndim == 1 else targets.shape[1], n_classes, dict(vars(self)))
        by_name = LOSSES[self._kind]
        if callable(self.loss):
            return Custom(self.loss, by_name[self._default_loss](task))
        if isinstance(self.loss, str) and self.loss == "custom":
            raise ValueError("A model file cannot hold a loss function. Set loss to it again.")
        if not isinstance(self.loss, str) or self.loss not in by_name:
            raise ValueError(
                f"loss must be a callable or one of {sorted(by_name)}; got {self.loss!r}."
            )
        return by_name[self.loss](task)

    def _read_training(
        self, given: Given, earlier: Fitted | None
    ) -> tuple[Training, Loss, Floats | None]:
        opened = Input(given.X)
        classes, targets = self._read_targets(
            given.y, opened.n_rows, "y", earlier and earlier.classes
        )
        loss = self._make_loss(classes, targets)
        loss.check_targets(targets, "y")
        raw_weights = read_weights(given.sample_weight, opened.n_rows, "sample_weight")
        factors = self._class_factors(classes, targets, raw_weights)
        weights = scale_weights(times_factors(raw_weights, factors, targets))
        foreign = self.estimator is not None
        if earlier:
            self._check_continuation(earlier, loss)
            schema = earlier.schema
            table = schema.encode(opened, type(self).__name__, foreign)
        else:
            schema, table = learn_schema(opened, self.categorical_features, weights.kept, foreign)
        sample = weights.sample(table, targets, **_extra_columns(given, opened.n_rows, loss))
        return Training(schema, classes, sample, weights.unit), loss, factors

    def _read_validation(
        self, given: Given, training: Training, loss: Loss, factors: Floats | None
    ) -> Sample:
        opened = Input.for_validation(given.X)
        if (given.offset is None) != (training.sample.offsets is None):
            raise ValueError("Give offset and offset_val together, or neither.")
        targets = self._read_targets(given.y, opened.n_rows, "y_val", training.classes)[1]
        if targets.shape[1:] != training.sample.targets.shape[1:]:
            raise ValueError(f"y_val has shape {targets.shape}, with other columns than y.")
        loss.check_targets(targets, "y_val")
        raw_weights = read_weights(given.sample_weight, opened.n_rows, "sample_weight_val")
        table = training.schema.encode(opened, type(self).__name__, self.estimator is not None)
        weights = scale_weights(times_factors(raw_weights, factors, targets))
        return weights.sample(table, targets, **_extra_columns(given, opened.n_rows, loss))

    def _learners(
        self, training: Training, samples: list[Sample], loss: Loss, settings: Settings
    ) -> Regressors:
        if self.estimator is not None:
            self._refuse_beside_estimator(*TREE_PARAMETERS)
            return ForeignRegressors(self.estimator, samples, loss, settings)
        constraints = read_constraints(self.monotonic_cst, self.interaction_cst, training.schema)
        if constraints.directions is not None and loss.link == "softmax":
            raise ValueError(
                "monotonic_cst cannot order the probabilities of more than two classes."
            )
        limits = self._limits(samples[0], training.weight_unit, loss)
        trees = TreeSettings(limits, constraints, int(self.max_bins), settings.seed)
        return NewtonTrees(samples, loss, trees, settings.n_threads)

    def _settings(self, seed: int) -> Settings:
        return Settings(
            n_rounds=int(self.n_estimators),
            learning_rate=float(self.learning_rate),
            subsample=float(self.subsample),
            start_at_zero=self.init == "zero",
            line_search=bool(self.line_search) or self.estimator is not None,
            seed=seed,
            n_threads=self._n_threads,
        )

    def _check_continuation(self, earlier: Fitted, loss: Loss) -> None:
        if (loss.link, loss.n_outputs) != (earlier.link, len(earlier.forest.base)):
            raise ValueError(
                "The fit so far has another loss or other targets, so it cannot go on."
            )
        if isinstance(earlier.forest, Committee) != (self.estimator is not None):
            raise ValueError("The fit so far has another kind of learner, so it cannot go on.")
        if earlier.forest.n_rounds > self.n_estimators:
            raise ValueError(
                f"n_estimators={self.n_estimators} is less than the {earlier.forest.n_rounds} "
                "rounds of the fit so far."
            )


def _curves(fitted: Fitted | None) -> Curves:
    if fitted is None:
        return {}
    return {
        name: [fitted.initial.get(name, np.nan), *values.tolist()]
        for name, values in fitted.history.items()
    }


def _extra_columns(given: Given, n_rows: int, loss: Loss) -> dict[str, Any]:
    offsets = read_offsets(given.offset, n_rows, loss.n_outputs, f"offset{given.suffix}")
    if offsets is not None and loss.link == "log" and np.ptp(offsets) > _WIDEST_LOG_OFFSETS:
        raise ValueError(
            f"offset{given.suffix} spans {np.ptp(offsets):.4g}, but is added before the "
            "exponential. Pass the log of the exposure."
        )
    return {
        "offsets": offsets,
        "groups": read_groups(given.groups, n_rows, f"groups{given.suffix}"),
    }
