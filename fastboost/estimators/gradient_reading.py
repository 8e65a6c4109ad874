"""From the arguments of gradient boosting's `fit` to samples and a loss."""

from typing import Any, ClassVar

import numpy as np

from fastboost.data.inputs import Input
from fastboost.data.sample import Sample
from fastboost.data.schema import learn_schema
from fastboost.data.targets import read_groups, read_offsets, read_weights
from fastboost.estimators.gradient_parameters import GradientParameters
from fastboost.estimators.reading import Given, Training, scale_weights, times_factors
from fastboost.losses import LOSSES, Loss, Task
from fastboost.losses.custom import Custom
from fastboost.model.committee import Committee
from fastboost.model.fitted import Fitted
from fastboost.records import Array, Floats
from fastboost.training.newton_trees import Holder

_WIDEST_LOG_OFFSETS = 50


class GradientReading(GradientParameters):
    _kind: ClassVar[str]  # which of LOSSES
    _default_loss: ClassVar[str]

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

    def _holder(self) -> Holder:
        return Holder()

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
            earlier.schema.check_listed(self.categorical_features, opened)
            schema = earlier.schema
            table = schema.encode(opened, type(self).__name__, foreign)
        else:
            schema, table = learn_schema(opened, self.categorical_features, weights.kept, foreign)
        sample = weights.sample(table, targets, **extra_columns(given, opened.n_rows, loss))
        return Training(schema, classes, sample, weights.unit), loss, factors

    def _read_validation(
        self, given: Given, training: Training, loss: Loss, factors: Floats | None
    ) -> Sample:
        opened = Input.for_validation(given.X)
        if self._kind == "ranker" and given.groups is None and training.sample.groups is not None:
            raise ValueError("Give groups_val, the query of each row of X_val.")
        targets = self._read_targets(given.y, opened.n_rows, "y_val", training.classes)[1]
        check_like_training(given, targets.shape, training.sample)
        loss.check_targets(targets, "y_val")
        raw_weights = read_weights(given.sample_weight, opened.n_rows, "sample_weight_val")
        table = training.schema.encode(opened, type(self).__name__, self.estimator is not None)
        weights = scale_weights(times_factors(raw_weights, factors, targets))
        return weights.sample(table, targets, **extra_columns(given, opened.n_rows, loss))

    def _check_continuation(self, earlier: Fitted, loss: Loss) -> None:
        if (loss.link, loss.n_outputs) != (earlier.link, len(earlier.forest.base)):
            raise ValueError(
                "The fit so far has another loss or other targets, so it cannot go on."
            )
        if isinstance(earlier.forest, Committee) != (self.estimator is not None):
            raise ValueError("The fit so far has another kind of learner, so it cannot go on.")


def check_like_training(given_val: Given, shape: tuple[int, ...], train: Sample) -> None:
    """`shape` is that of the validation targets."""
    if (given_val.offset is None) != (train.offsets is None):
        raise ValueError("Give offset and offset_val together, or neither.")
    if shape[1:] != train.targets.shape[1:]:
        raise ValueError(f"y_val has shape {shape}, with other columns than y.")


def extra_columns(given: Given, n_rows: int, loss: Loss) -> dict[str, Any]:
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
