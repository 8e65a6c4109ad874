"""AdaBoost and gradient boosting with learners other than their defaults."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn.ensemble
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_moons
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from tables import awkward, classes, plain, some_weights, with_levels, with_quantile

import fastboost
from fastboost import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    reference,
)
from fastboost.objectives.base import OBJECTIVES


def coarse(n_rows=600):
    """Few enough values for a bin each, and weights that leave no ties."""
    X, y = plain(n_rows)
    return X.round(1).astype(np.float32), y, np.random.default_rng(0).uniform(1, 2, n_rows)


@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize(
    "settings",
    [
        {"max_depth": 1},
        {"max_depth": 3},
        {"max_depth": 2, "criterion": "entropy"},
        {"max_leaf_nodes": 5, "min_samples_leaf": 30},
    ],
    ids=str,
)
def test_a_plain_tree_is_compiled_and_gives_scikit_learns_fit(settings, n_classes, tmp_path):
    X, y, weights = coarse()
    y, tree = classes(y, n_classes), DecisionTreeClassifier(**settings)
    theirs = sklearn.ensemble.AdaBoostClassifier(tree, n_estimators=8).fit(X, y, weights)
    AdaBoostClassifier(tree, n_estimators=8).fit(X, y, weights).save(tmp_path / "model")
    ours = fastboost.load(tmp_path / "model")
    assert_allclose(ours.estimator_errors_, theirs.estimator_errors_, atol=1e-9)
    assert_array_equal(ours.predict(X), theirs.predict(X))
    assert_array_equal(ours.estimators_[3].predict(X), theirs.estimators_[3].predict(X))
    assert_allclose(ours.fit(X, y, weights).estimator_weights_, theirs.estimator_weights_)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("seed", range(12))
def test_a_round_of_trees_is_the_reference_tree(seed, store):
    X, y = awkward(seed)
    y, weights = classes(y, 2 + seed % 3), some_weights(seed, len(y))
    kept = slice(None) if weights is None else weights > 0
    shares = reference.DecisionTree("gini", 3).fit(X, np.eye(4)[y], weights).predict(X[kept])
    model = AdaBoostClassifier(max_depth=3, n_estimators=1).fit(store(X), y, weights)
    assert_array_equal(model.predict(X[kept]), shares.round(9).argmax(axis=1))


def test_depth_two_solves_xor():
    X = np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], (16, 1))
    y = X[:, 0] ^ X[:, 1]
    assert AdaBoostClassifier(max_depth=2).fit(X, y).score(X, y) == 1


def test_trees_split_levels_and_can_minimise_the_error():
    X, y = with_levels(*plain(2000), 0, 12)
    settings = {"max_depth": 2, "n_estimators": 20, "categorical_features": [0]}
    for criterion in "gini", "error":
        model = AdaBoostClassifier(criterion=criterion, **settings).fit(X, classes(y, 3))
        assert model.history_["train_error"][-1] == pytest.approx(1 - model.score(X, classes(y, 3)))
        assert model.history_["train_error"][-1] < 0.25
    x, y = np.arange(1.0, 9)[:, None], [0, 0, 0, 1, 0, 0, 1, 0]
    model = AdaBoostClassifier(criterion="error", max_depth=2, n_estimators=1).fit(x, y)
    assert model.estimator_errors_ == pytest.approx(2 / 8)  # no cut lowers it, so the first is made


def test_a_setting_that_the_grower_lacks_is_left_to_the_tree_itself(tmp_path):
    X, y, _ = coarse()
    model = AdaBoostClassifier(DecisionTreeClassifier(max_depth=2, max_features=1)).fit(X, y > 0)
    assert type(model.estimators_[0]) is DecisionTreeClassifier
    assert model.feature_importances_.sum() == pytest.approx(1)
    with pytest.raises(ValueError, match="max_depth shapes fastboost's own trees"):
        AdaBoostClassifier(DecisionTreeClassifier(), max_depth=2).fit(X, y > 0)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "learner", [SVC(), LogisticRegression(), KNeighborsClassifier(25)], ids=repr
)
def test_any_classifier_is_boosted_by_the_textbook(learner, tmp_path):
    X, y = make_moons(300, noise=0.3, random_state=0)
    names = np.array(["down", "up"])[y]
    model = AdaBoostClassifier(learner, n_estimators=6, random_state=0).fit(X, names)
    weights, scores = np.full(300, 1 / 300), np.zeros(300)
    for fitted, epsilon in zip(model.estimators_, model.estimator_errors_, strict=True):
        signs = np.where(fitted.predict(X) == "up", 1, -1)
        assert weights[signs != 2 * y - 1].sum() == pytest.approx(epsilon)
        scores += signs * np.log(1 / epsilon - 1) / 2
        weights = np.exp(scores * (1 - 2 * y)) / np.exp(scores * (1 - 2 * y)).sum()
    assert_allclose(pickle.loads(pickle.dumps(model)).decision_function(X), scores)
    assert_allclose(model.row_weights(X, names), weights)
    assert_allclose(
        model.margins(X, names), scores * (2 * y - 1) / abs(model.history_["alpha"]).sum()
    )
    assert 1 - model.history_["train_error"][-1] == pytest.approx(model.score(X, names))
    assert model.score(X, names) > 0.8
    with pytest.raises(ValueError, match=r"holds no code.*Pickle it"):
        model.save(tmp_path / "model")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("make", [AdaBoostClassifier, AdaBoostRegressor, GradientBoostingRegressor])
def test_a_pipeline_gets_the_frame_with_its_columns_in_order(make):
    X, y = plain()
    frame = pd.DataFrame({"x": X[:, 0], "side": np.where(X[:, 1] > 0, "up", "down"), "z": X[:, 2]})
    y, last = y + 2 * (X[:, 1] > 0), LinearRegression()
    y, last = (y > 1, LogisticRegression()) if make is AdaBoostClassifier else (y, last)
    encoder = make_column_transformer((OneHotEncoder(), ["side"]), remainder="passthrough")
    model = make(estimator=make_pipeline(encoder, last), early_stopping=True, random_state=0)
    assert model.set_params(n_estimators=20).fit(frame, y).score(frame.iloc[:, ::-1], y) > 0.8


@pytest.mark.parametrize("max_depth", [1, 2])
def test_resampling_is_seeded_and_its_errors_are_on_all_rows(max_depth):
    X, y = plain(60)
    y = X[:, 1] + 3 * np.sin(50 * y) > 0
    make = lambda seed: AdaBoostClassifier(  # noqa: E731
        max_depth=max_depth, n_estimators=300, resample=True, random_state=seed
    )
    model = make(0).fit(X, y)
    before = [np.full(60, 1 / 60), *model.staged_row_weights(X, y)]
    errors = [w[e.predict(X) != y].sum() for e, w in zip(model.estimators_, before, strict=False)]
    assert_allclose(model.estimator_errors_, errors, atol=1e-9)
    assert max_depth > 1 or model.estimator_weights_.min() < 0
    assert_array_equal(make(0).fit(X, y).estimator_errors_, model.estimator_errors_)
    assert not np.array_equal(make(1).fit(X, y).estimator_errors_, model.estimator_errors_)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_the_heaviest_rows_are_the_mislabelled_ones(n_classes):
    X = plain()[0]
    y, flipped = classes(X[:, 0], n_classes), np.argsort(X[:, 0])[[20, 50, 80]]
    y[flipped] = n_classes - 1
    model = AdaBoostClassifier(n_estimators=30).fit(X, y)
    assert set(np.argsort(model.row_weights(X, y))[-3:]) == set(flipped)
    assert_array_equal(model.margins(X, y) > 0, model.predict(X) == y)
    assert_array_equal(list(model.staged_margins(X, y))[-1], model.margins(X, y))


@pytest.mark.parametrize(
    "settings", [{}, {"max_depth": 2}, {"estimator": KNeighborsClassifier()}], ids=str
)
def test_early_stopping_keeps_the_round_with_the_least_error(settings):
    X, y = plain(800)
    y, held = classes(y, 3), {"X_val": X[500:], "y_val": classes(y, 3)[500:]}
    model = AdaBoostClassifier(n_estimators=60, n_iter_no_change=8, random_state=0, **settings)
    stopped = model.fit(X[:500], y[:500], **held).history_["validation_error"]
    model.set_params(early_stopping=False).fit(X[:500], y[:500], **held)
    errors = model.history_["validation_error"]
    assert_allclose(1 - errors, list(model.staged_score(X[500:], y[500:])))
    assert len(stopped) == errors[: len(stopped) + 8].argmin() + 1 < 60


@pytest.mark.parametrize("loss", ["linear", "square", "exponential"])
def test_r2_by_the_textbook(loss):
    X, y, given = coarse()
    model = AdaBoostRegressor(n_estimators=7, loss=loss, learning_rate=0.7, resample=False)
    model.fit(X, y, given)
    weights, answers, votes = given / given.sum(), [], []
    for _ in range(7):
        answers.append(
            reference.DecisionTree(max_depth=3).fit(X, y[:, None], weights).predict(X)[:, 0]
        )
        share = abs(answers[-1] - y) / abs(answers[-1] - y).max()
        losses = {"linear": share, "square": share**2, "exponential": 1 - np.exp(-share)}[loss]
        beta = weights @ losses / (1 - weights @ losses)
        votes.append(-0.7 * np.log(beta))
        weights = weights * beta ** (0.7 * (1 - losses))
        weights /= weights.sum()
    assert_allclose(model.estimator_weights_, votes)
    medians = np.quantile(answers, 0.5, axis=0, weights=np.array(votes), method="inverted_cdf")
    assert_allclose(model.predict(X), medians)


def test_r2_validates_on_the_median():
    X, y = plain(800)
    model = AdaBoostRegressor(DecisionTreeRegressor(max_depth=2), random_state=0)
    model.fit(X[:500], y[:500], X_val=X[500:], y_val=y[500:])
    losses = [np.mean((stage - y[500:]) ** 2) / 2 for stage in model.staged_predict(X[500:])]
    assert_allclose(model.history_["validation_loss"], losses)
    assert np.argmin(losses) == len(losses) - 1


@pytest.mark.filterwarnings("error")
def test_r2_on_targets_that_it_can_fit_exactly():
    X = plain()[0]
    assert_array_equal(AdaBoostRegressor().fit(X, np.full(500, 3.0)).predict(X), 3.0)
    model = AdaBoostRegressor().fit(X.round(), 0.1 * (X[:, 0].round() > 0))
    assert len(model.estimators_) == 1
    assert_allclose(model.predict(X.round()), 0.1 * (X[:, 0].round() > 0), atol=1e-15)


@pytest.mark.parametrize("learner", [None, KNeighborsRegressor(40)], ids=repr)
@pytest.mark.parametrize("loss", sorted(set(OBJECTIVES["regressor"]) - {"huber"}))
def test_the_line_search_finds_the_least_loss(loss, learner):
    X, y = plain()
    settings = with_quantile(loss, 0.8) | {"line_search": True, "estimator": learner}
    settings |= {"n_estimators": 1, "subsample": 0.5, "random_state": 0}
    fits = [GradientBoostingRegressor(learning_rate=r, **settings) for r in (1, 0.98, 1.02)]
    best, *others = [fit.fit(X, np.exp(y / 2)).history_["train_loss"][0] for fit in fits]
    assert best < min(others)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("learner", [None, LinearRegression()], ids=repr)
def test_a_line_search_for_classes_stays_finite_and_is_in_the_model(learner, n_classes):
    X = plain()[0].round()
    y = np.digitize(X[:, 0], [0.5, 1.5][: n_classes - 1])
    model = GradientBoostingClassifier(
        n_estimators=15, learning_rate=1, line_search=True, estimator=learner
    )
    chances = pickle.loads(pickle.dumps(model.fit(X, y))).predict_proba(X)
    assert model.history_["train_loss"][-1] == pytest.approx(
        -np.log(chances[np.arange(500), y]).mean(), abs=1e-12
    )
    assert model.score(X, y) > 0.9
    assert (abs(model.history_["step"]) < 1e100).all()


def test_a_boosted_regressor_takes_weights_and_a_warm_start(tmp_path):
    X, y, weights = coarse()
    model = GradientBoostingRegressor(
        estimator=LinearRegression(), n_estimators=1, learning_rate=0.5
    )
    model.fit(X, y, weights).set_params(warm_start=True, n_estimators=30).fit(X, y, weights)
    assert len(model.history_["step"]) == 30
    assert_allclose(model.predict(X), LinearRegression().fit(X, y, weights).predict(X), atol=1e-4)
    with pytest.raises(ValueError, match="takes none"):
        GradientBoostingRegressor(estimator=KNeighborsRegressor()).fit(X, y, weights)
    with pytest.raises(ValueError, match="cannot hold"):
        model.fit(X, y, checkpoint=tmp_path / "fit")
    with pytest.raises(ValueError, match="monotonic_cst shapes"):
        model.set_params(monotonic_cst=[1, 0, 0, 0]).fit(X, y)


def test_r2_survives_a_wild_target_and_a_large_offset():
    X, y = plain()
    model = AdaBoostRegressor(random_state=0)
    assert model.fit(X, np.append(1e9, y[1:])).score(X[1:], y[1:]) > 0.5
    assert len(model.fit(X, y + 1e14).estimators_) > 5


def test_a_resample_of_one_class_gives_a_constant_learner():
    X, y = plain(12)[0], np.arange(12) == 0
    fits = (
        AdaBoostClassifier(LogisticRegression(), resample=True, random_state=s) for s in range(9)
    )
    firsts = {
        type(fit.set_params(n_estimators=2).fit(X, y).estimators_[0]).__name__ for fit in fits
    }
    assert firsts == {"DummyClassifier", "LogisticRegression"}
