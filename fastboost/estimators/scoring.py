"""The score that `scoring` asks for after each round."""

import copy
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer, get_scorer_names

from fastboost.data.sample import Sample
from fastboost.estimators.reading import Given
from fastboost.losses import Loss
from fastboost.losses.metrics import compiled_metric
from fastboost.model.fitted import Fitted
from fastboost.model.links import LINKS
from fastboost.records import Floats


def make_scorer(
    estimator: Any,
    loss: Loss,
    sample: Sample,
    given: Given,
    snapshot: Callable[[], Fitted],
) -> Callable[[Floats], float] | None:
    """A function of the sample's raw scores. `given` is the user's X and y that it came from."""
    scoring = estimator.scoring
    if isinstance(scoring, str) and scoring == "loss":
        return None
    sample, rows_of = sample.gathered(), given.rows_of
    if isinstance(scoring, str):
        if metric := compiled_metric(scoring, sample, loss):
            return lambda scores: metric(np.ascontiguousarray(LINKS[loss.link].apply(scores)))
        if scoring not in get_scorer_names():
            raise ValueError(
                f"scoring must be 'loss', a scorer's name or a callable; got {scoring!r}."
            )

    scorer = get_scorer(scoring)
    X, y = rows_of(given.X, sample.origins), rows_of(given.y, sample.origins)
    extras = {}
    takes = inspect.signature(getattr(scorer, "_score_func", scorer)).parameters
    for name in "sample_weight", "groups":
        if name in takes and (values := getattr(given, name)) is not None and np.ndim(values):
            extras[name] = np.asarray(rows_of(values, sample.origins))

    def score(scores: Floats) -> float:
        so_far = copy.copy(estimator)
        so_far._model, so_far._known = snapshot(), (X, scores)
        return float(scorer(so_far, X, y, **extras))

    return score
