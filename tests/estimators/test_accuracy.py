"""Held-out loss on real data, beside scikit-learn's in the same run, and against fixed marks."""

import numpy as np
import pytest
from sklearn import datasets, ensemble
from sklearn.base import is_classifier
from sklearn.model_selection import KFold, cross_val_score

import fastboost


def held_out_loss(model, X, y):
    scoring = "neg_log_loss" if is_classifier(model) else "neg_root_mean_squared_error"
    folds = KFold(4, shuffle=True, random_state=0)
    return -cross_val_score(model, X, y, scoring=scoring, cv=folds).mean()


def friedman_with_gaps(return_X_y):
    X, y = datasets.make_friedman1(6000, noise=1, random_state=0)
    X[(X > 0.9) | (np.random.default_rng(0).random(X.shape) < 0.05)] = np.nan
    return X, y


@pytest.mark.parametrize(
    ("load", "kind", "mark"),
    [
        (datasets.load_breast_cancer, "Classifier", 0.113),
        (datasets.load_digits, "Classifier", 0.098),
        (datasets.load_diabetes, "Regressor", 61),
        (friedman_with_gaps, "Regressor", 2.13),
    ],
)
def test_gradient_boosting(load, kind, mark):
    X, y = load(return_X_y=True)
    ours = held_out_loss(getattr(fastboost, f"GradientBoosting{kind}")(), X, y)
    theirs = held_out_loss(getattr(ensemble, f"HistGradientBoosting{kind}")(), X, y)
    assert ours < mark
    assert ours < 1.1 * theirs  # on a few hundred rows, its own versions differ by 3%


@pytest.mark.parametrize(
    ("load", "mark"), [(datasets.load_breast_cancer, 0.96), (datasets.load_digits, 0.82)]
)
def test_adaboost(load, mark):
    folds = KFold(4, shuffle=True, random_state=0)
    model = fastboost.AdaBoostClassifier(n_estimators=200)
    assert cross_val_score(model, *load(return_X_y=True), cv=folds).mean() > mark


@pytest.mark.parametrize("min_rows", [3, 20])
def test_fewer_bins_for_mostly_zero_features_keep_their_long_tails(min_rows, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.lognormal(size=(14_000, 80)) * (rng.random((14_000, 80)) < 0.08)
    y = X[:, :5].sum(axis=1) + 0.3 * rng.normal(size=len(X))
    model = fastboost.GradientBoostingRegressor(n_estimators=60, min_samples_leaf=min_rows)

    def error():
        return np.mean((model.fit(X[:4000], y[:4000]).predict(X[4000:]) - y[4000:]) ** 2)

    reduced = error()
    monkeypatch.setattr("fastboost.data.binning._SPARSE_SHARE", 0.0)
    assert reduced < 1.05 * error()
