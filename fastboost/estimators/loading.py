"""Read a saved model."""

import os
from typing import Any

from fastboost.estimators.adaboost import AdaBoostClassifier
from fastboost.estimators.gradient import GradientBoostingClassifier, GradientBoostingRegressor
from fastboost.model.file import read_state

_ESTIMATORS = AdaBoostClassifier, GradientBoostingClassifier, GradientBoostingRegressor


def load(path: str | os.PathLike[str]) -> Any:
    """Return the fitted estimator that `save` wrote. No code in the file is run.

    Raises ValueError if the file is damaged or comes from a later fastboost.
    """
    state = read_state(path)
    try:
        (kind,) = (kind for kind in _ESTIMATORS if kind.__name__ == state["estimator"])
        estimator = kind(**state["parameters"])
        model = {key: state[key] for key in ("format", "model", "arrays")}
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"{os.fspath(path)!r} is damaged, or needs a later fastboost: {error!r}."
        ) from error
    estimator.__setstate__(model | {"attributes": vars(estimator)})
    return estimator
