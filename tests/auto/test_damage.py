"""The default fit on tables with the damage that real ones have."""

import damage
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.metrics import log_loss, r2_score
from tables import plain

from fastboost import GradientBoostingClassifier, GradientBoostingRegressor


@pytest.mark.parametrize("number", range(4000, 4045))  # every mix of damage, and every task
def test_it_is_no_worse_than_a_constant_or_the_plain_model(number):
    table, description = damage.damaged_table(number)
    found = damage.judged(table)
    assert not any(is_worse for _, is_worse in found.values()), (description, found)


def coarse(n_rows, seed=0):
    """Columns of few values, so that rows also repeat by chance. Also the best log loss."""
    rng = np.random.default_rng(seed)
    X = rng.binomial([30, 4, 2, 2, 1, 1], 0.3, size=(n_rows, 6))
    chances = expit(X[:, 1] - X[:, 2] - 2)
    y = rng.random(n_rows) < chances
    return X, y, log_loss(y, chances)


def joined(X, y, n_values):
    added = np.random.default_rng(0).integers(n_values, size=4 * len(y))
    return np.column_stack([X.repeat(4, axis=0), added]), y.repeat(4)


def test_copies_are_found_among_rows_that_repeat_by_chance():
    (X, y, _), (new, truth, best) = coarse(1500), coarse(20_000, seed=1)
    model = GradientBoostingClassifier().fit(X.repeat(4, axis=0), y.repeat(4))
    assert log_loss(truth, model.predict_proba(new)) < 1.04 * best


def test_an_oversampled_class_is_like_a_weighted_one():
    (X, y, _), (new, truth, _) = coarse(1500), coarse(20_000, seed=1)
    rows = np.append(np.flatnonzero(~y), np.random.default_rng(0).choice(np.flatnonzero(y), 4000))
    weights = [1, 4000 / y.sum()]
    losses = [
        log_loss(truth, model.predict_proba(new), sample_weight=np.take(weights, truth))
        for model in (
            GradientBoostingClassifier().fit(X[rows], y[rows]),
            GradientBoostingClassifier().fit(X, y, np.take(weights, y)),
        )
    ]
    assert losses[0] < 1.05 * losses[1]


@pytest.mark.parametrize("n_values", [19, 10**5])
def test_copies_are_found_though_a_join_added_a_column(n_values):
    (X, y), (new, truth) = plain(800), plain(5000, seed=1)
    y, truth = (own + np.random.default_rng(0).normal(size=len(own)) > 0 for own in (y, truth))
    alone = log_loss(truth, GradientBoostingClassifier().fit(X, y).predict_proba(new))
    model, (new, truth) = GradientBoostingClassifier(), joined(new, truth, n_values)
    assert log_loss(truth, model.fit(*joined(X, y, n_values)).predict_proba(new)) < 1.05 * alone


def test_a_lookup_table_is_not_taken_for_copies():
    hours = np.arange(6000)[:, None] % 168
    y = np.random.default_rng(0).normal(size=168)[hours[:, 0] // 2]
    assert GradientBoostingRegressor().fit(hours, y).score(hours, y) > 0.99


def test_a_frequency_table_is_like_its_rows():
    (X, y, _), (new, truth, best) = coarse(20_000), coarse(20_000, seed=1)
    lines, counts = np.unique(np.column_stack([X, y]), axis=0, return_counts=True)
    model = GradientBoostingClassifier().fit(lines[:, :-1], lines[:, -1], counts)
    assert log_loss(truth, model.predict_proba(new)) < 1.01 * best


@pytest.mark.parametrize("n_wild", [1, 40])
@pytest.mark.parametrize("sign", [-1, 1])
def test_wild_targets_are_clipped_with_a_warning(n_wild, sign):
    (X, y), (new, truth) = plain(2000), plain(seed=1)
    clean = GradientBoostingRegressor().fit(X, y).score(new, truth)
    y[:n_wild] = sign * 1e6 * np.arange(1, n_wild + 1)
    with pytest.warns(UserWarning, match="clips y"):
        assert GradientBoostingRegressor().fit(X, y).score(new, truth) > clean - 0.02


def test_huge_targets_that_the_columns_explain_are_learned():
    X, y = plain(6000)
    X[:, 3] = np.arange(6000) % 250 == 0
    y += 1e4 * X[:, 3]
    assert GradientBoostingRegressor().fit(X, y).score(X, y) > 0.99


def test_a_target_in_small_units_is_learned_beside_one_in_large():
    (X, y), (new, truth) = plain(2000), plain(seed=1)
    both = np.column_stack([1e9 * np.random.default_rng(1).normal(size=2000), y])
    alone = GradientBoostingRegressor().fit(X, y).score(new, truth)
    predictions = GradientBoostingRegressor().fit(X, both).predict(new)
    assert r2_score(truth, predictions[:, 1]) > alone - 0.01


def test_an_irrelevant_category_gets_no_credit():
    X, y = plain(4000)
    codes = np.random.default_rng(1).integers(250, size=4000).astype(str)
    model = GradientBoostingRegressor().fit(pd.DataFrame(X).add_prefix("x").assign(code=codes), y)
    assert model.feature_importances_[-1] < 0.01


@pytest.mark.parametrize("settings", [{}, {"validation_split": "latest"}], ids=str)
def test_the_last_rows_are_learned(settings):
    X, y = plain(3000)
    X[:, 3] = np.arange(3000) >= 2800
    y += 5 * X[:, 3]
    predictions = GradientBoostingRegressor(**settings).fit(X, y).predict(X)
    assert (y - predictions)[2800:].mean() == pytest.approx(0, abs=0.3)


@pytest.mark.parametrize("n_others", [1, 3])
def test_one_group_may_hold_a_whole_class(n_others):
    (X, y), (new, truth) = plain(1000), plain(seed=1)
    groups = np.where(y > 0.5, -1, np.arange(1000) % n_others)
    assert (
        GradientBoostingClassifier().fit(X, y > 0.5, groups=groups).score(new, truth > 0.5) > 0.85
    )


def test_the_smaller_of_two_groups_is_learned():
    X, y = plain(1000)
    y += 5 * (groups := X[:, 3] > 1)
    assert GradientBoostingRegressor().fit(X, y, groups=groups).score(X, y) > 0.95


@pytest.mark.parametrize("loss", ["poisson", "tweedie"])
def test_predicted_counts_add_up(loss):
    X, y = plain(2000)
    counts = np.random.default_rng(0).poisson(np.exp(y / 2 - 2))
    model = GradientBoostingRegressor(loss=loss).fit(X, counts)
    assert model.predict(X).sum() == pytest.approx(counts.sum(), rel=1e-5)


def test_outer_quantiles_hold_their_share_of_new_rows():
    (X, y), (new, truth) = plain(4000), plain(20_000, seed=1)
    model = GradientBoostingRegressor(loss="quantile", quantile=[0.05, 0.95]).fit(X, y)
    assert_allclose((truth[:, None] < model.predict(new)).mean(axis=0), [0.05, 0.95], atol=0.02)


def test_the_validation_score_is_honest_on_copies():
    (X, y), (new, truth) = plain(2000), plain(20_000, seed=1)
    model = GradientBoostingRegressor().fit(X.repeat(3, axis=0), y.repeat(3))
    error = np.mean((model.predict(new) - truth) ** 2) / 2
    assert 0.9 * error < -model.validation_score_[-1] < 1.5 * error  # one booster's, so a bit more
    assert_array_equal(model.validation_score_[1:], -model.history_["validation_loss"])


@pytest.mark.parametrize("loss", ["huber", "absolute_error"])
@pytest.mark.filterwarnings("error")
def test_a_robust_loss_ignores_gross_errors_without_clipping(loss):
    (X, y), (new, truth) = plain(3000), plain(seed=1)
    clean = GradientBoostingRegressor(loss=loss).fit(X, y).score(new, truth)
    y[::33] = 1e7
    assert GradientBoostingRegressor(loss=loss).fit(X, y).score(new, truth) > clean - 0.02
