"""Check the model that an export is given."""

from dataclasses import replace
from typing import Any

from fastboost.estimators.explaining import Explainable
from fastboost.estimators.parameters import FINITE, NONE
from fastboost.model.fitted import Fitted


def read_exportable(model: Any) -> Fitted:
    if not isinstance(model, Explainable):
        kind = type(model)
        hint = " Pass its last step." if hasattr(model, "steps") else ""
        raise ValueError(
            "Only fastboost's classifiers, regressors and ranker can be exported; got "
            f"{kind.__module__.partition('.')[0]}'s {kind.__name__}.{hint}"
        )
    if model._is_foreign:
        raise ValueError(
            "This model's learners are copies of its estimator, so it has no trees to export."
        )
    if "" in (labels := model._fitted.schema.labels or ()):
        raise ValueError(
            f"Column {labels.index('')} has an empty name, which neither ONNX nor LightGBM can "
            "hold. Name it and fit again."
        )
    return model._fitted


def with_offset(fitted: Fitted, offset: float | None) -> Fitted:
    """Neither format takes an offset for each row, so one for all rows becomes part of the base."""
    (FINITE | NONE).check("offset", offset)
    if offset is not None and not fitted.has_offsets:
        raise ValueError("offset is for a model that was fitted with one.")
    if offset is not None:
        return fitted._replace(forest=replace(fitted.forest, base=fitted.forest.base + offset))
    if fitted.has_offsets:
        raise ValueError(
            "This model was fitted with an offset, which an export cannot take for each row. Pass "
            "offset=0 to export the rate per unit of exposure, and apply the exposure afterwards."
        )
    return fitted
