"""Decision trees: the reference's on awkward tables, and scikit-learn's on plain ones."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import sklearn.tree
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from tables import awkward, classes, plain, some_weights

from fastboost import DecisionTreeClassifier, DecisionTreeRegressor, load, reference

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("seed", range(40))
def test_the_tree_is_the_reference_tree(seed, store):
    rng, (X, y) = np.random.default_rng(seed), awkward(seed)
    settings = {
        "criterion": ["gini", "entropy", "squared_error", "poisson"][seed % 4],
        "max_depth": [None, 3][rng.integers(2)],
        "min_samples_leaf": int(rng.choice([1, 1, 4])),
        "ccp_alpha": rng.choice([0, 0, 0.0123]),
    }
    weights = some_weights(seed // 4, len(y))
    new = np.vstack([X, rng.permuted(X, axis=0) + rng.choice([0, 0.03, np.nan], X.shape)])
    if seed % 4 < 2:
        y = np.unique(classes(y, rng.integers(2, 6)), return_inverse=True)[1]
        found = (
            DecisionTreeClassifier(**settings).fit(store(X), y, weights).predict_proba(store(new))
        )
        y = np.eye(y.max() + 1)[y]
    else:
        y = y.clip(0)[:, None] if seed % 4 == 3 else np.column_stack([y, y**2])[:, : 1 + seed % 3]
        found = (
            DecisionTreeRegressor(**settings)
            .fit(store(X), y.squeeze(), weights)
            .predict(store(new))
        )
    expected = reference.DecisionTree(**settings).fit(X, y, weights).predict(new)
    assert_allclose(found.reshape(expected.shape), expected, atol=1e-9)


@pytest.mark.parametrize(
    "settings",
    [
        {"max_leaf_nodes": 25},
        {"min_impurity_decrease": 0.002},
        {"min_samples_split": 0.05},
        {"min_samples_leaf": 0.02},
        {"min_weight_fraction_leaf": 0.03},
        {"ccp_alpha": 0.001},
        {"max_depth": 5, "criterion": "friedman_mse"},
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_each_limit_means_what_it_does_in_scikit_learn(settings):
    X, y = plain(3000)
    X, weights = X.astype(np.float32), np.random.default_rng(0).uniform(0.5, 2, 3000)
    ours = DecisionTreeRegressor(**settings).fit(X, y, weights)
    theirs = sklearn.tree.DecisionTreeRegressor(**settings).fit(X, y, weights)
    assert (ours.get_n_leaves(), ours.get_depth()) == (theirs.get_n_leaves(), theirs.get_depth())
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-9)


@pytest.mark.parametrize("criterion", ["gini", "entropy"])
def test_the_pruning_path_is_scikit_learns(criterion):
    X, y = plain()
    X, y, weights = X.astype(np.float32), classes(y, 3), np.random.default_rng(0).uniform(1, 2, 500)
    settings = {"criterion": criterion, "max_depth": 5}
    ours = DecisionTreeClassifier(**settings).cost_complexity_pruning_path(X, y, weights)
    theirs = sklearn.tree.DecisionTreeClassifier(**settings).cost_complexity_pruning_path(
        X, y, weights
    )
    assert_allclose(ours.ccp_alphas, theirs.ccp_alphas, atol=1e-9)
    assert_allclose(ours.impurities, theirs.impurities, atol=1e-9)
    trees = [
        DecisionTreeClassifier(**settings, ccp_alpha=a).fit(X, y, weights) for a in ours.ccp_alphas
    ]
    sizes = [tree.get_n_leaves() for tree in trees]
    assert (np.diff(sizes) < 0).all()
    assert sizes[-1] == 1


@pytest.mark.parametrize("splitter", ["best", "random"])
def test_a_full_tree_gives_its_targets_back(splitter):
    X, y = plain(70_000, 2)
    y[0] = 1e9
    model = DecisionTreeRegressor(splitter=splitter, random_state=0).fit(X, y)
    assert_array_equal(model.predict(X), y)


def test_a_split_that_gains_nothing_is_made_for_those_below_it():
    X = np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], (16, 1))
    assert DecisionTreeClassifier().fit(X, X[:, 0] ^ X[:, 1]).get_n_leaves() == 4


@pytest.mark.parametrize("seed", range(8))
def test_a_categorical_split_is_the_best_set_of_levels(seed):
    rng = np.random.default_rng(seed)
    names = np.array(["a", "b", "c", "d", "e", "f", None], object)
    codes = rng.integers(7, size=200)
    frame, y = (
        pd.DataFrame({"level": names[codes]}),
        rng.normal(size=7)[codes] + rng.normal(size=200),
    )
    sets = (np.isin(codes, s) for size in (1, 2, 3) for s in combinations(range(7), size))
    least = min(y[s].var() * s.sum() + y[~s].var() * (~s).sum() for s in sets)
    stump = DecisionTreeRegressor(max_depth=1).fit(frame, y)
    assert ((stump.predict(frame) - y) ** 2).sum() == pytest.approx(least)
    means = pd.Series(y).groupby(codes).transform("mean")
    assert_allclose(DecisionTreeRegressor().fit(frame, y).predict(frame), means)


def test_levels_are_ordered_by_the_class_that_they_tell_apart():
    rng = np.random.default_rng(0)
    codes = rng.integers(8, size=2000)
    y = np.where(rng.random(2000) < 0.5, 0, 1 + codes % 2)
    stump = DecisionTreeClassifier(max_depth=1, categorical_features=[0]).fit(codes[:, None], y)
    assert len(set(zip(codes % 2, stump.apply(codes[:, None]), strict=True))) == 2


def test_many_levels_of_noise_do_not_beat_a_weak_signal():
    X, y = plain(5000, 1)
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"noise": pd.Categorical(rng.integers(300, size=5000)), "x": X[:, 0]})
    stump = DecisionTreeRegressor(max_depth=1).fit(frame, y + 5 * rng.normal(size=5000))
    assert stump.tree_.feature[0] == 1


def test_paths_lead_through_the_nodes_to_the_leaves():
    X, y = plain()
    model = DecisionTreeClassifier(max_depth=4).fit(X, classes(y, 3))
    tree, paths = model.tree_, model.decision_path(X).toarray()
    assert_array_equal(paths.sum(axis=0), tree.n_node_samples)
    assert_allclose(tree.value[model.apply(X), 0], model.predict_proba(X))
    for node in np.flatnonzero(tree.children_left > 0):
        goes_left = X[:, tree.feature[node]] <= tree.threshold[node]
        assert_array_equal(paths[:, tree.children_left[node]], paths[:, node] & goes_left)


def test_several_labels_and_class_weights(tmp_path):
    X, y = plain()
    labels = np.column_stack([y > 0, X[:, 1] > 1])
    DecisionTreeClassifier().fit(X, labels).save(tmp_path / "tree")
    assert_array_equal(load(tmp_path / "tree").predict(X), labels)
    root = DecisionTreeClassifier(class_weight="balanced", ccp_alpha=1).fit(X, y > 1)
    assert_allclose(root.predict_proba(X[:1]), [[0.5, 0.5]])


def test_the_poisson_criterion_refuses_a_negative_target():
    with pytest.raises(ValueError, match="in row 1; the Poisson"):
        DecisionTreeRegressor(criterion="poisson").fit([[0], [1]], [1, -1])


def test_a_textbook_table_of_lone_levels_is_fitted():
    frame, y = pd.DataFrame({"sky": ["sun", "rain", "fog", "sun"]}), [1, 0, 2, 1]
    assert_array_equal(DecisionTreeClassifier().fit(frame, y).predict(frame), y)
