"""subsample="auto"."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from tables import awkward, classes, plain, with_levels
from test_reference import assert_same_gradient

from fastboost import GradientBoostingClassifier, GradientBoostingRegressor

AUTO = {"subsample": "auto", "n_estimators": 3, "max_leaf_nodes": 4, "random_state": 0}


@pytest.mark.parametrize("seed", range(3))
def test_it_is_the_references(seed):
    X, y = awkward(seed, n_rows=7_500)  # the last round needs too many rows to be sampled
    options = [
        {},
        {"monotonic_cst": {0: 1}, "l1_regularization": 3.0},
        {"categorical_features": [0]},
    ]
    X, y = with_levels(X, y, seed, 9) if seed == 2 else (X, y)
    assert_same_gradient(X, y, seed, **AUTO | options[seed], max_depth=None, max_bins=7)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("shape", [(60_001, 4), (20_000, 100)], ids=str)
def test_the_threads_never_change_the_model(shape, n_classes):
    X, y = plain(*shape)
    y, held_out = classes(y, n_classes), {"X_val": X[:999], "y_val": classes(y, n_classes)[:999]}
    models = [GradientBoostingClassifier(**AUTO, n_jobs=n).fit(X, y, **held_out) for n in (1, 2, 5)]
    assert len({model.decision_function(X).tobytes() for model in models}) == 1


@pytest.mark.parametrize(
    ("loss", "centre"), [("squared_error", np.mean), ("absolute_error", np.median)]
)
def test_a_sample_shapes_the_tree_and_all_rows_set_its_leaves(loss, centre):
    X, y = plain(50_000)
    settings = AUTO | {"loss": loss, "n_estimators": 1, "learning_rate": 1.0}
    model = GradientBoostingRegressor(**settings).fit(X, y)
    leaves, predictions = model.apply(X)[:, 0], model.predict(X)
    for leaf in np.unique(leaves):
        assert_allclose(predictions[leaves == leaf], centre(y[leaves == leaf]), atol=1e-9)
        assert model._model.forest.trees.nodes["n_rows"][leaf] == np.sum(leaves == leaf)
    other = GradientBoostingRegressor(**settings | {"random_state": 1}).fit(X, y)
    assert not np.array_equal(other.predict(X), predictions)


def test_it_costs_next_to_no_accuracy():
    X, y = plain(200_000, 6)
    y = y + X[:, 1] * X[:, 2] > 0
    settings = AUTO | {"n_estimators": 40, "max_leaf_nodes": 8}
    sampled, whole = (
        GradientBoostingClassifier(**settings | {"subsample": rate}).fit(X, y)
        for rate in ("auto", 1.0)
    )
    assert sampled.train_score_[-1] != whole.train_score_[-1]
    assert sampled.train_score_[-1] == pytest.approx(whole.train_score_[-1], rel=0.03)


def test_noise_among_many_levels_does_not_take_over_small_trees():
    X, y = plain(200_000, 3)
    rng = np.random.default_rng(0)
    X[:, 1], y = rng.random(len(y)) ** 2 * 2000 // 1, y + 8 * rng.normal(size=len(y))
    settings = AUTO | {"n_estimators": 60, "max_leaf_nodes": 2, "categorical_features": [1]}
    errors = [
        np.var(
            GradientBoostingRegressor(**settings | {"subsample": rate}).fit(X, y).predict(X)
            - X[:, 0]
        )
        for rate in ("auto", 1.0)
    ]
    assert errors[0] < 1.3 * errors[1]


def test_many_levels_enlarge_the_sample_as_in_the_reference():
    X, y = with_levels(*plain(9_000, 2), seed=0, n_levels=250)
    options = {
        "max_leaf_nodes": 2,
        "categorical_features": [0],
        "max_bins": 7,
        "min_samples_leaf": 3,
    }
    assert_same_gradient(X, y, 0, **AUTO | options)


def test_a_fit_goes_on_from_its_checkpoint_as_if_unbroken(tmp_path):
    X, y = plain(40_000)
    model = GradientBoostingRegressor(**AUTO, max_time=1e-9)
    assert model.fit(X, y, checkpoint=tmp_path / "kept").n_iter_ == 1
    model.set_params(max_time=None).fit(X, y, checkpoint=tmp_path / "kept")
    assert_array_equal(model.predict(X), GradientBoostingRegressor(**AUTO).fit(X, y).predict(X))


def test_a_warm_start_goes_on_as_one_fit_would():
    X, y = plain(40_000)
    model = GradientBoostingRegressor(**AUTO, warm_start=True).fit(X, y)
    whole = GradientBoostingRegressor(**AUTO | {"n_estimators": 6}).fit(X, y)
    assert_array_equal(model.set_params(n_estimators=6).fit(X, y).predict(X), whole.predict(X))


def test_a_constant_target_has_no_gradient_to_sample_by():
    X = plain(20_000)[0]
    assert_array_equal(GradientBoostingRegressor(**AUTO).fit(X, np.full(len(X), 3.0)).predict(X), 3)


@pytest.mark.parametrize(("n_rows", "learner"), [(3000, None), (50_000, Ridge())])
def test_small_tables_and_other_learners_keep_every_row(n_rows, learner):
    X, y = plain(n_rows)
    sampled, whole = (
        GradientBoostingRegressor(n_estimators=2, estimator=learner, subsample=rate).fit(X, y)
        for rate in ("auto", 1.0)
    )
    assert_array_equal(sampled.predict(X), whole.predict(X))
