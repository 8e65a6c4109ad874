"""Random forests, their bootstrap samples, and their out-of-bag estimates."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import balanced_accuracy_score, r2_score
from tables import awkward, classes, plain, with_levels

from fastboost import DecisionTreeRegressor, RandomForestClassifier, RandomForestRegressor, load
from fastboost.data.dataset import Dataset
from fastboost.estimators.base import features_of
from fastboost.model import forest
from fastboost.tree.cart.random_forest import Bootstrap


def bags_of(model, y):
    bags = Bootstrap(Dataset(None, y, None), len(y), model._model.record.seed)
    return np.array([bags.counts(tree) for tree in range(model.n_estimators)])


def test_a_tree_is_the_tree_of_its_bootstrap_counts():
    X, y = plain(3000)
    model = RandomForestRegressor(3, max_depth=4, max_bins=None, random_state=0).fit(X, y)
    for tree, counts in zip(model.estimators_, bags_of(model, y), strict=True):
        expected = DecisionTreeRegressor(max_depth=4).fit(X, y, counts).predict(X[counts > 0])
        assert_allclose(tree.predict(X[counts > 0]), expected, atol=1e-12)
    assert_allclose(model.predict(X), np.mean([t.predict(X) for t in model.estimators_], axis=0))


@pytest.mark.parametrize("max_bins", [2, 256])
def test_bins_leave_no_two_values_together_for_good(max_bins):
    X, y = plain(20_000, 1)
    model = RandomForestRegressor(1, bootstrap=False, max_bins=max_bins).fit(X, y)
    assert_array_equal(model.predict(X), y)


@pytest.mark.parametrize("seed", range(4))
def test_rows_are_drawn_in_proportion_to_their_weights(seed):
    weights = np.random.default_rng(seed).exponential(size=40) ** (2 * seed)
    bags = Bootstrap(Dataset(None, weights, weights), 1000, seed)
    counts = np.array([bags.counts(tree) for tree in range(1000)])
    expected = weights / weights.sum() * 10**6
    spread = np.maximum(np.sqrt(expected), counts.std(axis=0) * np.sqrt(1000))
    assert (abs(counts.sum(axis=0) - expected) <= 4.5 * spread + 1).all()
    is_heavy = weights > 4 * weights.mean()  # left out as often as a row of an even bootstrap
    assert_allclose((counts[:, is_heavy] == 0).mean(axis=0), np.exp(-1), atol=0.06)


def test_out_of_bag_predictions_come_from_the_trees_that_never_saw_the_row(tmp_path):
    X, y = plain()
    model = RandomForestRegressor(40, oob_score=True, random_state=0).fit(X, y)
    answers = [tree.predict(X) for tree in model.estimators_]
    expected = np.average(answers, axis=0, weights=bags_of(model, y) == 0)
    model.save(tmp_path / "forest")
    for kept in model, load(tmp_path / "forest"), pickle.loads(pickle.dumps(model)):
        assert_allclose(kept.oob_prediction_, expected)
        assert kept.oob_score_ == pytest.approx(r2_score(y, expected))


def test_rows_without_an_out_of_bag_answer_are_left_out():
    X, y = plain()
    labels, weights = np.array(["no", "yes"])[(y > 0) * 1], np.arange(500) % 50 > 0
    model = RandomForestClassifier(4, oob_score=balanced_accuracy_score, random_state=0)
    with pytest.warns(UserWarning, match="Every tree drew"):
        shares = model.fit(X, labels, weights).oob_decision_function_
    known = ~np.isnan(shares[:, 0])
    assert not known[::50].any()
    answers = model.classes_[shares[known].argmax(axis=1)]
    assert model.oob_score_ == balanced_accuracy_score(labels[known], answers)


def test_shuffling_a_column_costs_what_it_explains():
    X = plain(4000)[0]
    model = RandomForestRegressor(30, oob_importance=True, random_state=0)
    # Shuffling a term of variance v adds 2v to the squared error.
    found = model.fit(X, X[:, 0] + 2 * X[:, 1]).oob_importances_
    assert_allclose(found, [2, 8, 0, 0], rtol=0.06, atol=0.01)
    model = RandomForestClassifier(30, oob_importance=True, max_features=None, random_state=0)
    assert_allclose(model.fit(X, X[:, 2] > 0).oob_importances_, [0, 0, 1, 0], atol=0.02)


def test_out_of_bag_estimates_must_be_asked_for_and_need_a_bag():
    assert not hasattr(RandomForestRegressor(2).fit(*plain()), "oob_score_")
    with pytest.raises(ValueError, match="need bootstrap=True"):
        RandomForestRegressor(bootstrap=False, oob_score=True).fit(*plain())


def test_a_warm_start_grows_the_same_forest():
    X, y = with_levels(*plain(), 0, 12)
    settings = {"random_state": 0, "oob_score": True, "categorical_features": [0]}
    grown = RandomForestClassifier(30, warm_start=True, **settings).fit(X, y > 0)
    grown.set_params(n_estimators=50).fit(X, y > 0)
    whole = RandomForestClassifier(50, **settings).fit(X, y > 0)
    assert_allclose(grown.predict_proba(X), whole.predict_proba(X), atol=1e-12)
    assert_allclose(grown.oob_decision_function_, whole.oob_decision_function_, atol=1e-12)
    with pytest.raises(ValueError, match="less than the 50 trees"):
        grown.set_params(n_estimators=5).fit(X, y > 0)


@pytest.mark.parametrize("class_weight", ["balanced", "balanced_subsample"])
def test_balanced_classes(class_weight):
    X, y = plain(2000)
    model = RandomForestClassifier(class_weight=class_weight, ccp_alpha=1, random_state=0)
    assert_allclose(model.fit(X, y > 1).predict_proba(X[:1]), [[0.5, 0.5]], atol=0.01)


def test_max_samples_and_max_features():
    X, y = plain(1000)
    model = RandomForestRegressor(200, max_samples=0.1, max_features=1, max_depth=1, random_state=0)
    roots = [tree.tree_ for tree in model.fit(X, y).estimators_]
    assert all(85 < root.n_node_samples[0] <= 100 for root in roots)
    assert_allclose(np.bincount([root.feature[0] for root in roots]), 50, atol=20)


def test_copies_of_a_column_share_its_importance():
    X, y = plain()
    model = RandomForestRegressor(random_state=0).fit(X[:, [0, 0, 0]], y)
    assert_allclose(model.feature_importances_, 1 / 3, atol=0.12)


@pytest.mark.parametrize("seed", range(12))
def test_the_walk_and_the_vectorised_predictor_reach_the_same_leaves(seed, monkeypatch):
    X, y = awkward(seed, 1500)
    X, y = with_levels(X, y, seed, 300) if seed % 2 else (sparse.csr_array(X), y)
    model = RandomForestClassifier(
        12,
        max_leaf_nodes=[3, 60, 256][seed % 3],
        categorical_features=[0] * (seed % 2) or None,
        random_state=seed,
    )
    model.fit(X, classes(y, 3))
    results = []
    for fewest in 1, 10**9:
        monkeypatch.setattr(forest, "_FEWEST_VECTORISED_ROWS", fewest)
        assert model._model.forest.is_vectorised(features_of(model, X)) == (fewest == 1)
        results.append(np.hstack([model.apply(X), model.predict_proba(X)]))
    assert_array_equal(*results)


@pytest.mark.filterwarnings("ignore:Every tree drew")
def test_a_warm_start_has_out_of_bag_estimates_only_for_the_same_draws():
    X, y = plain()
    model = RandomForestRegressor(20, warm_start=True, random_state=0).fit(X, y)
    expected = RandomForestRegressor(20, oob_score=True, random_state=0).fit(X, y).oob_score_
    assert model.set_params(oob_score=True).fit(X, y).oob_score_ == expected
    with pytest.raises(ValueError, match="other rows"):
        model.fit(X[::-1], y[::-1])
    with pytest.raises(ValueError, match="other settings"):
        model.set_params(max_samples=0.1).fit(X, y)


@pytest.mark.parametrize("by_class", [True, False])
def test_heavy_rows_have_out_of_bag_predictions(by_class):
    X, y = plain(8000)
    y = y > np.quantile(y, 0.97)
    weighting = {"class_weight": "balanced"} if by_class else {}
    model = RandomForestClassifier(min_samples_leaf=20, oob_score=True, random_state=0, **weighting)
    model.fit(X[:4000], y[:4000], None if by_class else 1 + 31 * y[:4000])
    assert np.isfinite(model.oob_decision_function_).all()
    assert model.oob_score_ == pytest.approx(model.score(X[4000:], y[4000:]), abs=0.015)
    recalls = model.oob_decision_function_[y[:4000], 1] > 0.5, model.predict(X[4000:])[y[4000:]]
    assert recalls[1].mean() > 0.7  # so the weights still count
    assert recalls[0].mean() == pytest.approx(recalls[1].mean(), abs=0.1)
