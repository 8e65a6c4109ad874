"""The fit that the gradient boosting estimators share."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import check_random_state

from fastboost.data.inputs import Input
from fastboost.data.sample import Sample
from fastboost.data.schema import learn_schema
from fastboost.data.targets import read_groups, read_offsets, read_weights
from fastboost.estimators.checkpoint import Checkpoint
from fastboost.estimators.constraints import read_constraints
from fastboost.estimators.gradient_parameters import GradientParameters
from fastboost.estimators.parameters import CALLABLE, NONE
from fastboost.estimators.reading import Given, Training, scale_weights
from fastboost.estimators.scoring import make_scorer
from fastboost.estimators.watching import CallbackSupportMixin, Hooks, watching, with_callbacks
from fastboost.losses import LOSSES, Loss, Task
from fastboost.losses.custom import Custom
from fastboost.model.fitted import Fitted
from fastboost.records import Array, Floats
from fastboost.training import stopping
from fastboost.training.gradient import Booster, Curves, Settings, boost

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
        seed = (earlier and earlier.seed) or self._draw_seed(splits)
        samples = self._split_off(training, seed) if splits else [training.sample]
        if has_validation:
            samples.append(self._read_validation(given_val, training, loss, class_factors))
        samples = [self._arranged(sample) for sample in samples]
        settings = self._settings(training, samples[0], loss, seed)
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
        booster = Booster(samples, loss, settings, earlier and earlier.forest)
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
        weights = scale_weights(_times(raw_weights, factors, targets))
        if earlier:
            self._check_continuation(earlier, loss)
            schema, table = earlier.schema, earlier.schema.encode(opened, type(self).__name__)
        else:
            schema, table = learn_schema(opened, self.categorical_features, weights.kept)
        sample = weights.sample(table, targets, **_extra_columns(given, opened.n_rows, loss))
        return Training(schema, classes, sample, weights.unit), loss, factors

    def _read_validation(
        self, given: Given, training: Training, loss: Loss, factors: Floats | None
    ) -> Sample:
        if given.X is None:
            raise ValueError("An argument for validation rows was given without X_val.")
        if (given.offset is None) != (training.sample.offsets is None):
            raise ValueError("Give offset and offset_val together, or neither.")
        opened = Input(given.X, "X_val")
        targets = self._read_targets(given.y, opened.n_rows, "y_val", training.classes)[1]
        if targets.shape[1:] != training.sample.targets.shape[1:]:
            raise ValueError(f"y_val has shape {targets.shape}, with other columns than y.")
        loss.check_targets(targets, "y_val")
        raw_weights = read_weights(given.sample_weight, opened.n_rows, "sample_weight_val")
        table = training.schema.encode(opened, type(self).__name__)
        weights = scale_weights(_times(raw_weights, factors, targets))
        return weights.sample(table, targets, **_extra_columns(given, opened.n_rows, loss))

    def _split_off(self, training: Training, seed: int) -> list[Sample]:
        sample, part = training.sample, self.validation_fraction or 0
        n_rows, latest = sample.table.n_rows, self.validation_split == "latest"
        size = int(part if part >= 1 else np.ceil(part * n_rows))
        by_class = training.classes is not None and sample.targets.ndim == 1
        if sample.groups is not None:
            held_out = stopping.by_group(sample.groups, size, seed, latest)
            if by_class and not latest:
                held_out = stopping.sparing_each_class(held_out, sample.groups, sample.targets)
        elif latest:
            held_out = np.arange(n_rows) >= n_rows - size
        else:
            held_out = stopping.at_random(
                sample.targets if by_class else np.zeros(n_rows, np.uint8), size, seed
            )
        if size >= n_rows or not held_out.any():
            raise ValueError(
                f"validation_fraction={part} cannot be split off from n_samples={n_rows} and "
                "their groups. Pass X_val, or set early_stopping=False."
            )
        return [sample.take(np.flatnonzero(rows)) for rows in (~held_out, held_out)]

    def _draw_seed(self, splits: bool) -> int:
        """Leave NumPy's global generator alone unless chance plays a part."""
        if self.random_state is None and not (splits or min(self.subsample, self.max_features) < 1):
            return 0
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _settings(self, training: Training, train: Sample, loss: Loss, seed: int) -> Settings:
        constraints = read_constraints(self.monotonic_cst, self.interaction_cst, training.schema)
        if constraints.directions is not None and loss.link == "softmax":
            raise ValueError(
                "monotonic_cst cannot order the probabilities of more than two classes."
            )
        return Settings(
            n_rounds=int(self.n_estimators),
            limits=self._limits(train, training.weight_unit, loss),
            constraints=constraints,
            max_bins=int(self.max_bins),
            subsample=float(self.subsample),
            start_at_zero=self.init == "zero",
            seed=seed,
            n_threads=self._n_threads,
        )

    def _check_continuation(self, earlier: Fitted, loss: Loss) -> None:
        if (loss.link, loss.n_outputs) != (earlier.link, len(earlier.forest.base)):
            raise ValueError(
                "The fit so far has another loss or other targets, so it cannot go on."
            )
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


def _times(weights: Floats | None, class_factors: Floats | None, labels: Array) -> Floats | None:
    if class_factors is None:
        return weights
    product = class_factors[labels] * (1 if weights is None else weights)
    return read_weights(product, len(labels), "sample_weight times class_weight")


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
