import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_blobs
from sklearn.metrics import log_loss, mean_squared_error
from tables import awkward, classes, plain

import fastboost
from fastboost import GradientBoostingClassifier, GradientBoostingRegressor
from fastboost.backends.cpu import grower as builders
from fastboost.data.dataset import Dataset
from fastboost.data.splits import split_off
from fastboost.data.table import DenseTable


@pytest.mark.parametrize("sizes", [[2000, 200, 5, 5, 2], [5000, 3]], ids=str)
@pytest.mark.parametrize(
    "settings",
    [{"n_estimators": 100}, {"n_estimators": 200, "learning_rate": 0.5, "min_samples_leaf": 1}],
    ids=["defaults", "bold"],
)
@pytest.mark.parametrize("seed", range(3))
def test_rare_classes_never_make_the_loss_diverge(sizes, settings, seed):
    X, y = make_blobs(sizes, center_box=(-1, 1), random_state=seed)
    model = GradientBoostingClassifier(**settings).fit(X, y)
    assert (model.train_score_[1:] > model.train_score_[0]).all()
    assert log_loss(y, model.predict_proba(X)) < -model.train_score_[0] / 2


def test_the_tree_limits_hold():
    X, y = plain(3000)
    for limits, n_leaves in [({"max_leaf_nodes": 7}, 7), ({"max_depth": 2}, 4), ({}, 31)]:
        leaves = GradientBoostingRegressor(n_estimators=5, **limits).fit(X, y).apply(X)
        assert leaves.shape == (3000, 5)
        for tree in leaves.T:
            sizes = np.unique(tree, return_counts=True)[1]
            assert len(sizes) == n_leaves
            assert sizes.min() >= 20


def test_a_tree_with_no_leaf_limit_fits_every_row():
    X, y = plain(250)
    model = GradientBoostingRegressor(
        n_estimators=1, learning_rate=1, max_leaf_nodes=None, min_samples_leaf=1
    )
    assert_allclose(model.fit(X, y).predict(X), y, atol=1e-4)


@pytest.mark.parametrize("n_histograms", [0, 1, 4])
def test_short_memory_for_histograms_changes_nothing(gradient, monkeypatch, n_histograms):
    X, y = plain(2000)
    expected = gradient.fit_scores(X, y)
    monkeypatch.setattr(builders, "HISTOGRAM_BYTES", n_histograms * 16 * 4 * 256)
    assert_array_equal(gradient.fit_scores(X, y), expected)


@pytest.mark.parametrize("sampling", ["subsample", "max_features"])
def test_the_seed_decides_the_sampling(gradient, sampling):
    X, y = plain()
    first, again, other = (
        gradient.fit_scores(X, y, random_state=s, **{sampling: 0.5}) for s in (1, 1, 2)
    )
    assert_array_equal(first, again)
    assert not np.array_equal(first, other)


def test_a_round_that_samples_no_row_adds_nothing():
    X, y = plain()
    assert_allclose(
        GradientBoostingRegressor(n_estimators=9, subsample=1e-12).fit(X, y).predict(X), y.mean()
    )


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_the_curves_are_the_losses_of_the_stages(n_classes):
    X, y = awkward(3, n_rows=1500)
    y, weights = (
        classes(y, n_classes) if n_classes else y,
        np.random.default_rng(0).integers(0, 4, 1500),
    )
    make = GradientBoostingClassifier if n_classes else GradientBoostingRegressor
    model = make(n_estimators=8, early_stopping=False, subsample=0.7)
    model.fit(
        X[:1000],
        y[:1000],
        weights[:1000],
        X_val=X[1000:],
        y_val=y[1000:],
        sample_weight_val=weights[1000:],
    )
    for name, rows in ("train", slice(1000)), ("validation", slice(1000, None)):
        if n_classes:
            losses = [
                log_loss(y[rows], p, sample_weight=weights[rows])
                for p in model.staged_predict_proba(X[rows])
            ]
        else:
            losses = [
                mean_squared_error(y[rows], p, sample_weight=weights[rows]) / 2
                for p in model.staged_predict(X[rows])
            ]
        assert_allclose(model.history_[f"{name}_loss"], losses, rtol=1e-11)
        assert_allclose(getattr(model, f"{name}_score_")[1:], np.negative(losses), rtol=1e-11)


def test_early_stopping_keeps_the_best_round(gradient):
    X, y = plain(1000)
    rows = {
        "X": X[:700],
        "y": gradient.target(y[:700]),
        "X_val": X[700:],
        "y_val": gradient.target(y[700:]),
    }
    stopped = gradient.make(n_estimators=1000, n_iter_no_change=30).fit(**rows)
    full = gradient.make(n_estimators=100, early_stopping=False).fit(**rows)
    assert full.n_iter_ == 100
    assert stopped.n_iter_ == full.validation_score_.argmax()
    assert_array_equal(stopped.predict(X), list(full.staged_predict(X))[stopped.n_iter_ - 1])


def test_an_early_stop_survives_keeping(gradient, tmp_path):
    X, y = plain()
    model = gradient.fit(X, y, n_estimators=1000, early_stopping=True)
    model.save(tmp_path / "model")
    assert model.n_iter_ < 1000
    for copy in pickle.loads(pickle.dumps(model)), fastboost.load(tmp_path / "model"):
        assert copy.n_iter_ == model.n_iter_
        assert_array_equal(gradient.scores(copy, X), gradient.scores(model, X))


def test_rounds_are_obeyed_unless_stopping_is_asked_for(gradient):
    model = gradient.fit(*plain(20_000), n_estimators=100)
    assert model.n_iter_ == 100
    assert len(model.validation_score_) == 0


def test_stopping_can_watch_the_training_loss():
    model = GradientBoostingRegressor(early_stopping=True, validation_fraction=None, tol=0.05)
    assert 10 <= model.fit(*plain()).n_iter_ < 50


def test_the_lone_row_of_a_class_is_trained_on():
    X = plain(12_000)[0]
    y = np.repeat([0, 1, 2], [6000, 5999, 1])
    model = GradientBoostingClassifier(early_stopping=True, random_state=0).fit(X, y)
    assert model.predict_proba(X).shape == (12_000, 3)
    assert model.predict_proba(X)[-1, 2] > 1e-5
    for seed in range(20):
        validation = split_off(
            Dataset(DenseTable.of_matrix(X), y, classes=np.unique(y)), 6000, seed
        )[1]
        assert_allclose(np.bincount(validation.targets), [3000, 3000], atol=1)


def test_validation_that_cannot_work_is_refused(gradient):
    X, y = plain()
    y = gradient.target(y)
    with pytest.raises(ValueError, match="y_val"):
        gradient.make().fit(X, y, X_val=X)
    with pytest.raises(ValueError, match="without X_val"):
        gradient.make().fit(X, y, y_val=y)
    with pytest.raises(ValueError, match="X_val has 3 features"):
        gradient.make().fit(X, y, X_val=X[:, :3], y_val=y)
    with pytest.raises(ValueError, match="y_val"):
        gradient.make().fit(X, y, X_val=X, y_val=["?"] * 500)
    with pytest.raises(ValueError, match="validation_fraction"):
        gradient.make(early_stopping=True).fit(X[:1], y[:1])


def test_importances_are_shares_of_the_gain():
    X = np.tile([[0, 0, 0], [0, 1, 0], [1, 0, 0], [1, 1, 0]], (25, 1))
    model = GradientBoostingRegressor(n_estimators=100).fit(X, X @ [3, 1, 0])
    assert_allclose(model.feature_importances_, [0.9, 0.1, 0])


def test_a_fit_that_diverges_says_so():
    with pytest.raises(ValueError, match="lower learning_rate"):
        GradientBoostingRegressor(learning_rate=10, n_estimators=200).fit(*plain())
