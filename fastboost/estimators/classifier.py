"""Gradient boosting for classes and labels."""

from dataclasses import dataclass
from typing import Any, ClassVar

from fastboost.data.targets import read_classes
from fastboost.estimators import parameters as p
from fastboost.estimators.base import BoostedClassifier
from fastboost.estimators.conformal import Sets
from fastboost.estimators.devices import DEVICE
from fastboost.estimators.explaining import Explainable
from fastboost.estimators.gradient_devices import GradientOnDevice
from fastboost.estimators.gradient_parameters import PARAMETERS
from fastboost.estimators.reading import class_factors
from fastboost.records import Array, Floats


@dataclass(kw_only=True, eq=False, repr=False)
class GradientBoostingClassifier(BoostedClassifier, Sets, GradientOnDevice, Explainable):
    __doc__ = f"""Gradient-boosted trees for two or more classes, or for a table of 0/1 labels.

    Parameters
    ----------
    loss : "log_loss", "exponential" or callable, default="log_loss"
        A callable takes (y, raw scores) and returns (gradient, hessian), and may add the loss.
    class_weight : "balanced" or dict, default=None
        Multiplies the weights of each class's rows.{DEVICE}{PARAMETERS}"""

    loss: Any = "log_loss"
    class_weight: Any = None

    _kind, _default_loss = "classifier", "log_loss"
    _rules: ClassVar[dict[str, p.Rule]] = GradientOnDevice._rules | {"class_weight": p.CLASS_WEIGHT}

    __metadata_request__predict_proba: ClassVar[dict[str, bool]] = {"offset": True}
    __metadata_request__predict_log_proba: ClassVar[dict[str, bool]] = {"offset": True}
    __metadata_request__decision_function: ClassVar[dict[str, bool]] = {"offset": True}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = self.loss != "exponential"
        tags.classifier_tags.multi_class = self.loss != "exponential"
        return tags

    def _read_targets(
        self, y: Any, n_rows: int, argument: str, classes: Array | None
    ) -> tuple[Array, Array]:
        return read_classes(y, n_rows, argument, classes)

    def _class_factors(
        self, classes: Array | None, targets: Array, weights: Floats | None
    ) -> Floats | None:
        if self.class_weight is None or classes is None:
            return None
        return class_factors(self.class_weight, classes, targets, weights)
