"""The fast path gives the reference's model, on tables made to be awkward."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from tables import awkward, classes, some_weights, with_levels

import fastboost
from fastboost import reference

pytestmark = [pytest.mark.kernels, pytest.mark.filterwarnings("ignore::UserWarning")]


def probe(X, seed, weights, parameters):
    """The training rows, and new ones that lie between, beyond and missing."""
    if "categorical_features" in parameters:  # the reference does not know a level as unseen
        return X if weights is None else X[weights > 0]
    rng = np.random.default_rng(seed)
    new = rng.permuted(X, axis=0) + rng.choice([0, 0, 0.03, -5, np.nan], X.shape)
    return np.vstack([X, new])


def assert_same_adaboost(X, y, seed, store=np.asarray, **parameters):
    weights = some_weights(seed, len(y))
    slow = reference.AdaBoostClassifier(**parameters).fit(X, y, weights)
    fast = fastboost.AdaBoostClassifier(**parameters)
    if not slow.estimators_:
        with pytest.raises(ValueError, match="no better than chance"):
            fast.fit(store(X), y, weights)
        return
    fast.fit(store(X), y, weights)
    for name in "epsilon", "alpha", "bound":
        assert_allclose(fast.history_[name], slow.history_[name], atol=1e-9, err_msg=name)
    new = probe(X, seed, weights, parameters)
    assert_allclose(fast.decision_function(store(new)), slow.decision_function(new), atol=1e-9)
    assert_allclose(fast.predict_proba(store(new)), slow.predict_proba(new), atol=1e-9)


def assert_same_gradient(X, y, seed, store=np.asarray, **fixed):
    rng = np.random.default_rng(seed)
    choices = {
        "learning_rate": [0.1, 0.5],
        "max_leaf_nodes": [2, 5, 12, None],
        "max_depth": [2, 4],
        "min_samples_leaf": [1, 3, 12],
        "l2_regularization": [0.0, 0.0, 2.5],
        "max_features": [1.0, 1.0, 0.5],
        "subsample": [1.0, 1.0, 0.7],
        "max_bins": [2, 7, 32, 255],
        "init": [None, "zero"],
    }
    parameters = {name: values[rng.integers(len(values))] for name, values in choices.items()}
    parameters |= {"n_estimators": 3, "random_state": seed} | fixed
    n_classes, weights = (
        rng.choice([0, 2] if "monotonic_cst" in fixed else [0, 2, 3]),
        some_weights(seed, len(y)),
    )
    name = "GradientBoostingClassifier" if n_classes else "GradientBoostingRegressor"
    y, method = (classes(y, n_classes), "decision_function") if n_classes else (y, "predict")
    slow = getattr(reference, name)(**parameters).fit(X, y, weights)
    fast = getattr(fastboost, name)(**parameters).fit(store(X), y, weights)
    new = probe(X, seed, weights, parameters)
    assert_allclose(getattr(fast, method)(store(new)), getattr(slow, method)(new), atol=1e-8)


@pytest.mark.parametrize("criterion", ["gini", "error"])
@pytest.mark.parametrize("seed", range(30))
def test_adaboost(seed, criterion):
    X, y = awkward(seed)
    rate = 0.5 if seed % 4 == 0 else 1.0
    y = classes(y, 2 + seed % 5 // 2)
    assert_same_adaboost(X, y, seed, n_estimators=12, criterion=criterion, learning_rate=rate)


@pytest.mark.parametrize("criterion", ["gini", "error"])
@pytest.mark.parametrize("seed", range(10))
def test_adaboost_on_sparse_tables(seed, criterion):
    X, y = awkward(seed)
    X[np.random.default_rng(seed).random(X.shape) < 0.6] = 0
    y = classes(y, 2 + seed % 2)
    assert_same_adaboost(X, y, seed, sparse.csr_array, n_estimators=12, criterion=criterion)


@pytest.mark.parametrize("seed", range(15))
def test_adaboost_on_categories(seed):
    X, y = with_levels(*awkward(seed), seed, n_levels=[4, 30][seed % 2])
    assert_same_adaboost(
        X, classes(y, 2 + seed % 4 // 2), seed, n_estimators=8, categorical_features=[0]
    )


def test_adaboost_keeps_its_sums_over_a_long_fit():
    X, y = awkward(1, n_rows=40)
    assert_same_adaboost(X, classes(y), seed=0, n_estimators=600)


@pytest.mark.parametrize("seed", range(9))
def test_adaboost_train_error(seed):
    X, y = awkward(seed, n_rows=150)
    y, weights = classes(y, 2 + seed % 2), np.random.default_rng(seed).uniform(1, 2, len(y))
    slow = reference.AdaBoostClassifier(n_estimators=10).fit(X, y, weights)
    fast = fastboost.AdaBoostClassifier(n_estimators=10).fit(X, y, weights)
    assert_allclose(fast.history_["train_error"], slow.history_["train_error"], atol=1e-12)


@pytest.mark.parametrize("seed", range(80))
def test_gradient_boosting(seed):
    assert_same_gradient(*awkward(seed), seed)


@pytest.mark.parametrize("seed", range(20))
def test_gradient_boosting_on_sparse_tables(seed):
    X, y = awkward(seed, n_rows=300)
    rng = np.random.default_rng(seed)
    X[rng.random(X.shape) < rng.choice([0.5, 0.9], X.shape[1])] = 0
    assert_same_gradient(X, y, seed, sparse.csc_array)


@pytest.mark.parametrize("seed", range(20))
def test_gradient_boosting_on_categories(seed):
    X, y = with_levels(*awkward(seed, n_rows=250), seed, n_levels=[5, 60][seed % 2])
    assert_same_gradient(X, y, seed, categorical_features=[0])


@pytest.mark.parametrize("seed", range(4))
def test_gradient_boosting_on_more_levels_than_a_byte_holds(seed):
    X, y = with_levels(*awkward(seed, n_rows=3000), seed, n_levels=500)
    assert_same_gradient(
        X, y, seed, categorical_features=[0], min_samples_leaf=2, max_bins=16, max_depth=2
    )


@pytest.mark.parametrize("seed", range(4))
def test_gradient_boosting_on_bundled_features_and_several_feature_groups(seed):
    rng = np.random.default_rng(seed)
    one_hot = np.eye(12)[rng.integers(12, size=1500)]
    X = np.column_stack([one_hot, rng.integers(0, 3, (1500, 6)), rng.integers(0, 140, (1500, 66))])
    y = X @ (rng.normal(size=X.shape[1]) / X.std(axis=0)) + rng.normal(size=1500)
    assert_same_gradient(
        X[:, : 18 if seed else None], y, seed, max_bins=255, max_leaf_nodes=4, n_estimators=1 + seed
    )


@pytest.mark.parametrize(("n_features", "min_rows"), [(64, 20), (65, 20), (65, 7), (65, 60)])
def test_gradient_boosting_on_many_features_that_are_mostly_zero(n_features, min_rows):
    rng = np.random.default_rng(n_features)
    X = np.zeros((1600, n_features))
    for column, n_nonzero in enumerate([19, 20, 90, 200, 201]):
        X[rng.permutation(1600)[:n_nonzero], column] = rng.exponential(size=n_nonzero)
    y = X.sum(axis=1) + (X > 0).sum(axis=1) + rng.normal(size=1600) / 9
    assert_same_gradient(
        X,
        y,
        0,
        max_bins=255,
        max_leaf_nodes=12,
        max_depth=None,
        min_samples_leaf=min_rows,
        n_estimators=2,
    )


@pytest.mark.parametrize("seed", range(40))
def test_gradient_boosting_with_constraints_and_penalties(seed):
    rng = np.random.default_rng(seed)
    assert_same_gradient(
        *awkward(seed),
        seed,
        monotonic_cst={0: rng.choice([-1, 1]), 1: rng.choice([-1, 0, 1]), 2: 1},
        interaction_cst=[[], [[0, 1], [1, 2]]][seed % 2],
        l1_regularization=rng.choice([0.01, 0.77]),
        min_split_gain=rng.choice([0, 0.31]),
        grow_policy=["best_first", "depthwise"][seed // 2 % 2],
    )
