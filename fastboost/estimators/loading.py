"""Read a saved model."""

import os
from typing import Any

from fastboost.estimators.adaboost import AdaBoostClassifier
from fastboost.estimators.classifier import GradientBoostingClassifier
from fastboost.estimators.parameters import from_json
from fastboost.estimators.ranker import GradientBoostingRanker
from fastboost.estimators.regressor import GradientBoostingRegressor
from fastboost.model.file import read_state

ESTIMATORS = (
    AdaBoostClassifier,
    GradientBoostingClassifier,
    GradientBoostingRanker,
    GradientBoostingRegressor,
)


def load(path: str | os.PathLike[str]) -> Any:
    """Return the fitted estimator that `save` wrote. No code in the file is run.

    Raises ValueError if the file is damaged or comes from a later fastboost.
    """
    state = read_state(path)
    try:
        (kind,) = (kind for kind in ESTIMATORS if kind.__name__ == state["estimator"])
        estimator = kind(**from_json(state["parameters"]))
        model = {key: state[key] for key in ("format", "model", "arrays")}
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"{os.fspath(path)!r} is damaged, or needs a later fastboost: {error!r}."
        ) from error
    estimator.__setstate__(model | {"attributes": vars(estimator)})
    return estimator
