"""Small fits that can be followed by hand, on the fast path and on the reference."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.tree import DecisionTreeRegressor

import fastboost
from fastboost import reference
from fastboost.reference.sampling import sample_rows

pytestmark = pytest.mark.quick

both = pytest.mark.parametrize("library", [fastboost, reference], ids=["fast", "reference"])


def points(n):
    return np.arange(1.0, n + 1)[:, None]


@both
def test_adaboost_on_six_points(library):
    y = [1, 1, -1, -1, 1, 1]
    model = library.AdaBoostClassifier(n_estimators=3, criterion="error").fit(points(6), y)

    assert_allclose(model.history_["epsilon"], [1 / 3, 1 / 4, 1 / 6])
    assert_allclose(model.history_["alpha"], [0.3466, 0.5493, 0.8047], atol=5e-5)
    assert_allclose(model.history_["bound"], [0.9428, 0.8165, 0.6086], atol=5e-5)
    assert_allclose(model.history_["train_error"], [1 / 3, 1 / 3, 0])
    scores = np.log(np.repeat([6 / 5, 2 / 15, 10 / 3], 2)) / 2
    assert_allclose(model.decision_function(points(6)), scores)
    assert_allclose(model.predict_proba(points(6))[:, 1], 1 / (1 + np.exp(-2 * scores)))
    assert np.exp(-scores * y).mean() == pytest.approx(model.history_["bound"][-1])


def test_the_stumps_on_six_points():
    model = fastboost.AdaBoostClassifier(n_estimators=3, criterion="error")
    model.fit(points(6), [1, 1, -1, -1, 1, 1])

    stumps = [(stump.threshold, stump.votes) for stump in model.estimators_]
    assert stumps == [(None, (1, 1)), (2.5, (1, -1)), (4.5, (-1, 1))]
    assert_array_equal(model.estimators_[1].predict(points(4)), [1, 1, -1, -1])
    assert_allclose(model.estimator_weights_, np.log([2, 3, 5]))


@both
def test_adaboost_on_five_points_breaks_a_tie_for_the_constant(library):
    model = library.AdaBoostClassifier(n_estimators=3, criterion="error")
    model.fit(points(5), [1, 1, -1, -1, 1])

    assert_allclose(model.history_["epsilon"], [1 / 5, 1 / 4, 1 / 6])
    assert_allclose(model.history_["alpha"], [0.693, 0.549, 0.805], atol=5e-4)
    assert_allclose(model.history_["bound"], [0.8, 0.693, 0.516], atol=5e-4)
    assert model.history_["train_error"][-1] == 0
    assert len(set(model.estimators_[1].predict(points(5)))) == 1


@both
@pytest.mark.parametrize(
    ("rounds", "scores", "error"),
    [
        (1, [2, 2, 2, 6], 1 / 2),
        (2, [1, 7 / 3, 7 / 3, 19 / 3], 1 / 6),
        (3, [4 / 3, 8 / 3, 2, 6], 1 / 18),
    ],
)
def test_gradient_boosting_on_four_points(library, rounds, scores, error):
    y = np.array([1, 3, 2, 6])
    model = library.GradientBoostingRegressor(
        n_estimators=rounds, init="zero", max_depth=1, learning_rate=1, min_samples_leaf=1
    )
    predictions = model.fit(points(4), y).predict(points(4))

    assert_allclose(predictions, scores, rtol=1e-12)
    assert np.mean((predictions - y) ** 2) == pytest.approx(error)


@pytest.mark.parametrize(
    "learner", [None, DecisionTreeRegressor(max_depth=1)], ids=["own", "external"]
)
def test_the_line_search_sees_the_row_that_the_tree_did_not(learner):
    y, tree = (
        np.array([1, 3, 2, 6]),
        {} if learner is not None else {"max_depth": 1, "min_samples_leaf": 1},
    )
    settings = {"n_estimators": 1, "init": "zero", "learning_rate": 1, "line_search": True, **tree}

    def rows_of(random_state):
        return sample_rows(4, 0.75, int(np.random.RandomState(random_state).randint(2**31 - 1)), 0)

    seed = next(seed for seed in range(100) if rows_of(seed) == [0, 2, 3])
    model = fastboost.GradientBoostingRegressor(
        **settings, estimator=learner, subsample=0.75, random_state=seed
    )
    predictions = model.fit(points(4), y).predict(points(4))

    assert_allclose(model.history_["step"], [20 / 19])
    assert_allclose(predictions, 20 / 19 * np.array([1.5, 1.5, 1.5, 6]))
    assert np.mean((predictions - y) ** 2) == pytest.approx(25 / 38)


class Recited(ClassifierMixin, BaseEstimator):
    """It takes no weights, and gives fixed answers for the points 1 to 5."""

    def __init__(self, answers):
        self.answers = answers

    def fit(self, X, y):
        return self

    def predict(self, X):
        return np.take(self.answers, X[:, 0].astype(int) - 1)


@pytest.mark.parametrize(
    ("answers", "alpha"), [([1] * 5, 0.549), ([1, 1, -1, -1, -1], 0), ([-1] * 5, -0.549)]
)
def test_the_three_signs_of_the_vote(answers, alpha):
    model = fastboost.AdaBoostClassifier(Recited(answers), n_estimators=2)
    model.fit(points(5), [1, 1, -1, -1, 1], [0.1, 0.1, 0.1, 0.1, 0.4])

    assert_allclose(model.history_["alpha"], [alpha, 0], atol=5e-4)
    assert_allclose(model.decision_function(points(5)), alpha * np.array(answers), atol=5e-4)
