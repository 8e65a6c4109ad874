import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble
from sklearn.datasets import load_digits, load_iris
from sklearn.exceptions import ConvergenceWarning
from tables import classes, plain

from fastboost import AdaBoostClassifier


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("learning_rate", [1.0, 0.3])
@pytest.mark.parametrize("weighted", [False, True])
def test_it_is_scikit_learns_model(n_classes, learning_rate, weighted):
    X, y = plain(2000, 6)
    X, y = X.astype(np.float32), classes(y + X[:, 1] * X[:, 2] + X[:, 3], n_classes)
    weights = np.random.default_rng(0).uniform(0.5, 2, 1500) if weighted else None
    ours, theirs = (
        make(n_estimators=60, learning_rate=learning_rate).fit(X[:1500], y[:1500], weights)
        for make in (AdaBoostClassifier, ensemble.AdaBoostClassifier)
    )
    assert_allclose(ours.estimator_errors_, theirs.estimator_errors_, rtol=1e-9)
    assert_allclose(ours.estimator_weights_, theirs.estimator_weights_, rtol=1e-7)
    assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-9)
    assert_array_equal(ours.predict(X), theirs.predict(X))
    assert_allclose(list(ours.staged_score(X, y)), list(theirs.staged_score(X, y)))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_history_is_true_to_the_model(n_classes):
    X, y = plain(5000)
    y = classes(y, n_classes)
    model = AdaBoostClassifier().fit(X, y)
    history = pd.DataFrame(model.history_)
    assert list(history) == ["epsilon", "alpha", "bound", "train_error"]
    assert_allclose(history.train_error, [np.mean(stage != y) for stage in model.staged_predict(X)])
    assert (history.train_error <= history.bound).all()


@pytest.mark.parametrize("learning_rate", [3, 10, 1000])
def test_a_wild_learning_rate_stays_finite_and_says_why_it_ended(learning_rate):
    X, y = load_iris(return_X_y=True)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = AdaBoostClassifier(n_estimators=500, learning_rate=learning_rate).fit(X, y)
        for values in *model.history_.values(), model.predict_proba(X):
            assert np.isfinite(values).all()
    assert len(model.estimators_) < 500
    assert [warning.category for warning in caught] == [ConvergenceWarning]
    assert "learning_rate" in str(caught[0].message)


@pytest.mark.filterwarnings("error")
def test_a_perfect_stump_decides_alone():
    X = np.arange(100)[:, None]
    model = AdaBoostClassifier().fit(X, X[:, 0] >= 50)
    assert [stump.threshold for stump in model.estimators_] == [49.5]
    assert 0 < model.estimator_weights_[0] < np.inf
    assert_allclose(model.predict_proba(X)[:, 1], X[:, 0] >= 50, atol=1e-9)


@pytest.mark.parametrize("criterion", ["gini", "error"])
def test_xor_is_no_better_than_chance(criterion):
    X = np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], (16, 1))
    with pytest.raises(ValueError, match="no better than chance"):
        AdaBoostClassifier(criterion=criterion).fit(X, X[:, 0] ^ X[:, 1])


def test_a_stuck_fit_ends_with_a_warning():
    with pytest.warns(
        ConvergenceWarning, match="after 1 rounds: the learner is no better than chance"
    ):
        AdaBoostClassifier().fit(np.zeros((9, 1)), np.arange(9) < 3)


def test_probabilities_are_confident_and_agree_with_predict():
    X = plain()[0]
    y = (X[:, 0] + X[:, 1] > 0).astype(int)
    model = AdaBoostClassifier(n_estimators=200).fit(X, y)
    assert model.predict_proba(X)[np.arange(500), y].mean() > 0.8

    X, y = load_digits(return_X_y=True)
    model.fit(X, y)
    assert_array_equal(model.predict(X), model.predict_proba(X).argmax(axis=1))


@pytest.mark.parametrize("criterion", ["gini", "error"])
def test_rounding_does_not_decide_ties(criterion):
    """A mirrored copy makes the same cuts, from sums that round differently."""
    X, y = plain(3000, 1)
    weights = np.random.default_rng(0).uniform(0.1, 1, 3000)
    model = AdaBoostClassifier(n_estimators=300, criterion=criterion)
    assert model.fit(np.hstack([X, -X]), y > 0, weights).feature_importances_[1] == 0


def test_a_categorical_stump_shows_its_levels():
    frame = pd.DataFrame({"colour": ["red", "green", "blue", "grey"] * 10})
    (stump,) = AdaBoostClassifier().fit(frame, frame.colour.isin(["red", "blue"])).estimators_
    assert sorted(stump.levels) == (["blue", "red"] if stump.votes[0] else ["green", "grey"])
