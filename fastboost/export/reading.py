"""Check the model that an export is given."""

from typing import Any

from fastboost.estimators.explaining import Explainable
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
