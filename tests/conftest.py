from functools import partial

import pytest
from sklearn.base import is_classifier

from fastboost import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from fastboost.jit import threads

threads._THREADS_PER_CORE = 64  # so that any machine tests the ways of sharing work among many

MAKERS = {
    "adaboost": partial(AdaBoostClassifier, n_estimators=20),
    "adaboost trees": partial(AdaBoostClassifier, n_estimators=5, max_depth=3),
    "adaboost regressor": partial(AdaBoostRegressor, n_estimators=5, random_state=0),
    "forest classifier": partial(RandomForestClassifier, n_estimators=5, random_state=0),
    "forest regressor": partial(RandomForestRegressor, n_estimators=5, random_state=0),
    "classifier": partial(GradientBoostingClassifier, n_estimators=10, random_state=0),
    "regressor": partial(GradientBoostingRegressor, n_estimators=10, random_state=0),
}


class Kind:
    """One of the estimators, fitted to a numeric target or to its sign."""

    def __init__(self, make):
        self.make = make

    def target(self, y):
        return y > 0 if is_classifier(self.make()) else y

    def accepted(self, **parameters):
        return {name: v for name, v in parameters.items() if name in self.make().get_params()}

    def fit(self, X, y, sample_weight=None, **parameters):
        return self.make(**parameters).fit(X, self.target(y), sample_weight)

    @staticmethod
    def scores(model, X):
        if hasattr(model, "decision_function"):
            return model.decision_function(X)
        return model.predict_proba(X)[:, -1] if is_classifier(model) else model.predict(X)

    def fit_scores(self, X, y, sample_weight=None, **parameters):
        return self.scores(self.fit(X, y, sample_weight, **parameters), X)


@pytest.fixture(params=MAKERS)
def kind(request):
    return Kind(MAKERS[request.param])


@pytest.fixture(params=["classifier", "regressor"])
def gradient(request):
    return Kind(MAKERS[request.param])


@pytest.fixture(params=["adaboost", "adaboost trees", "forest classifier", "classifier"])
def classifier(request):
    return MAKERS[request.param]
