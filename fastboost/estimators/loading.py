"""Read a saved model."""

import os
from importlib import import_module
from typing import Any

from fastboost.estimators.adaboost_classifier import AdaBoostClassifier
from fastboost.estimators.adaboost_regressor import AdaBoostRegressor
from fastboost.estimators.classifier import GradientBoostingClassifier
from fastboost.estimators.decision_tree import DecisionTreeClassifier, DecisionTreeRegressor
from fastboost.estimators.parameters import from_json
from fastboost.estimators.random_forest import RandomForestClassifier, RandomForestRegressor
from fastboost.estimators.ranker import GradientBoostingRanker
from fastboost.estimators.regressor import GradientBoostingRegressor
from fastboost.model.file import read_state

ESTIMATORS = (
    AdaBoostClassifier,
    AdaBoostRegressor,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    GradientBoostingClassifier,
    GradientBoostingRanker,
    GradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)


def load(path: str | os.PathLike[str]) -> Any:
    """Return the fitted estimator that `save` wrote. No code in the file is run.

    Raises ValueError if the file is damaged or comes from a later fastboost.
    """
    state = read_state(path)
    try:
        kinds = {kind.__name__: kind for kind in ESTIMATORS}
        if state["estimator"] == "CascadeDetector":  # from a layer above, so only on demand
            kinds["CascadeDetector"] = import_module("fastboost.vision").CascadeDetector
        estimator = kinds[state["estimator"]](**from_json(state["parameters"], kinds))
        model = {key: state[key] for key in ("format", "model", "arrays")}
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"{os.fspath(path)!r} is damaged, or needs a later fastboost: {error!r}."
        ) from error
    estimator.__setstate__(model | {"attributes": vars(estimator)})
    return estimator
