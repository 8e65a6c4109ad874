"""scikit-learn's Bagging, Voting and Stacking estimators around ours."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble
from sklearn.base import clone
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import cross_val_predict
from tables import classes, plain

import fastboost

CLASSIFIERS = {
    "adaboost": fastboost.AdaBoostClassifier(n_estimators=20),
    "gradient": fastboost.GradientBoostingClassifier(n_estimators=20),
    "tree": fastboost.DecisionTreeClassifier(max_depth=4, random_state=0),
    "forest": fastboost.RandomForestClassifier(n_estimators=10, random_state=0),
}
REGRESSORS = {
    "adaboost": fastboost.AdaBoostRegressor(n_estimators=10, random_state=0),
    "gradient": fastboost.GradientBoostingRegressor(n_estimators=20, learning_rate=0.3),
    "tree": fastboost.DecisionTreeRegressor(max_depth=4, random_state=0),
    "forest": fastboost.RandomForestRegressor(n_estimators=10, random_state=0),
}
VOTERS, ESTIMATES = list(CLASSIFIERS.items()), list(REGRESSORS.items())


def flats(seed):
    """A frame whose target takes its text, its missing values and its dates to predict."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "city": rng.choice(["Oslo", "Rome", "Lima", None], 400),
            "area": np.where(rng.random(400) < 0.3, np.nan, rng.normal(size=400)),
            "built": pd.to_datetime(rng.integers(0, 1000, 400), unit="D"),
        }
    )
    return X, 1.0 * (X["city"] == "Oslo") + X["area"].isna() + (X["built"] > "1971-06-01")


@pytest.mark.parametrize("name", REGRESSORS)
def test_bagging_averages_members_fitted_to_bootstrap_counts(name):
    X, y = plain()
    bag = ensemble.BaggingRegressor(REGRESSORS[name], n_estimators=3, random_state=0).fit(X, y)
    twins = [
        clone(member).fit(X, y, np.bincount(rows, minlength=len(X)))
        for member, rows in zip(bag.estimators_, bag.estimators_samples_, strict=True)
    ]
    assert_allclose(bag.predict(X), np.mean([twin.predict(X) for twin in twins], axis=0))


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_out_of_bag_score_is_near_the_test_score(name):
    X, y = plain(2000)
    bag = ensemble.BaggingClassifier(CLASSIFIERS[name], 30, oob_score=True, random_state=0)
    bag.fit(X[:1000], y[:1000] > 0)
    assert bag.oob_score_ == pytest.approx(bag.score(X[1000:], y[1000:] > 0), abs=0.04)
    assert bag.oob_score_ > 0.8


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_member_that_never_drew_a_class_gives_it_no_probability(name):
    X, y = plain(100)
    y = np.append(0, classes(y)[1:] + 1)
    bag = ensemble.BaggingClassifier(CLASSIFIERS[name], random_state=0).fit(X, y)
    pairs = zip(bag.estimators_, bag.estimators_samples_, strict=True)
    blind = [member for member, rows in pairs if 0 not in rows]
    assert max(member.predict_proba(X)[:, 0].max() for member in blind) < 1e-3
    assert_allclose(bag.predict_proba(X).sum(axis=1), 1)


def test_bagging_in_other_processes_gives_the_same_model():
    X, y = plain()
    bag = ensemble.BaggingRegressor(REGRESSORS["gradient"], 4, max_features=3, random_state=0)
    assert_allclose(clone(bag).set_params(n_jobs=2).fit(X, y).predict(X), bag.fit(X, y).predict(X))


@pytest.mark.parametrize("weights", [None, [4, 3, 2, 1]])
def test_voting_is_the_mean_of_the_members(weights):
    X, y = flats(0)
    row_weights = np.arange(len(y)) % 3
    alone = [clone(m).fit(X, y, row_weights).predict(X) for m in REGRESSORS.values()]
    vote = ensemble.VotingRegressor(ESTIMATES, weights=weights)
    assert_allclose(
        vote.fit(X, y, sample_weight=row_weights).predict(X), np.average(alone, 0, weights)
    )

    alone = [clone(m).fit(X, y).predict_proba(X) for m in CLASSIFIERS.values()]
    vote = ensemble.VotingClassifier(VOTERS, voting="soft", weights=weights).fit(X, y)
    assert_allclose(vote.predict_proba(X), np.average(alone, 0, weights))


def test_hard_voting_takes_the_majority():
    X, y = plain()
    labels = np.where(y > 0, "up", "down")
    ups = sum(clone(m).fit(X, labels).predict(X) == "up" for _, m in VOTERS[:3])
    assert set(ups) == {0, 1, 2, 3}
    vote = ensemble.VotingClassifier(VOTERS[:3]).fit(X, labels)
    assert_array_equal(vote.predict(X) == "up", ups >= 2)


def test_linear_blending_learns_from_held_out_predictions():
    X, y = plain()
    held_out = np.column_stack([cross_val_predict(m, X, y, cv=3) for m in REGRESSORS.values()])
    blend = ensemble.StackingRegressor(ESTIMATES, LinearRegression(), cv=3).fit(X, y)
    assert_allclose(blend.final_estimator_.coef_, LinearRegression().fit(held_out, y).coef_)


def test_conditional_blending_learns_where_to_trust_whom():
    X = np.random.default_rng(0).normal(size=(3000, 3))
    y = np.where(X[:, 0] > 0, X[:, 1], X[:, 2]) > 0
    experts = [
        (f"on {k}", fastboost.DecisionTreeClassifier(max_depth=1).fit(X, X[:, k] > 0))
        for k in (1, 2)
    ]

    def accuracy(judge):
        stack = ensemble.StackingClassifier(experts, judge, cv="prefit", passthrough=True)
        return stack.fit(X[:2000], y[:2000]).score(X[2000:], y[2000:])

    assert accuracy(LogisticRegression()) < 0.8
    assert accuracy(CLASSIFIERS["gradient"]) > 0.97


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas], ids=["pandas", "polars"])
@pytest.mark.parametrize(
    "model",
    [
        ensemble.BaggingClassifier(CLASSIFIERS["gradient"], 3, random_state=0),
        ensemble.BaggingRegressor(REGRESSORS["tree"], 3, random_state=0),
        ensemble.VotingClassifier(VOTERS),
        ensemble.VotingRegressor(ESTIMATES),
        ensemble.StackingClassifier(VOTERS, cv=2),
        ensemble.StackingRegressor(ESTIMATES, REGRESSORS["gradient"], cv=2, passthrough=True),
    ],
    ids=lambda model: type(model).__name__,
)
def test_text_dates_and_missing_values_pass_through_and_pickle(model, library):
    (X, y), (X_test, y_test) = flats(0), flats(1)
    model = pickle.loads(pickle.dumps(clone(model).fit(library(X), y)))
    assert model.score(library(X_test), y_test) > 0.9


def test_bagging_forgets_that_numbers_were_categories():
    X, y = flats(0)
    X["zone"] = pd.Categorical(np.arange(len(X)) % 5)

    def categorical(**parameters):
        member = fastboost.GradientBoostingRegressor(n_estimators=1, **parameters)
        return (
            ensemble.BaggingRegressor(member, 1).fit(X, y).estimators_[0].is_categorical_.tolist()
        )

    assert categorical() == [True, False, False, False]
    assert categorical(categorical_features=[3]) == [True, False, False, True]
