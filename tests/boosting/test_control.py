"""Scoring, validation splits, warm starts, callbacks, time budgets and checkpoints."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from kept_models import FIXTURES, table
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.metrics import get_scorer, make_scorer, mean_pinball_loss, mean_tweedie_deviance
from sklearn.model_selection import cross_val_score
from tables import classes, plain, with_levels, with_quantile

import fastboost
from fastboost import GradientBoostingClassifier, GradientBoostingRegressor

SCORERS = {
    "neg_mean_pinball_loss": make_scorer(mean_pinball_loss, alpha=0.8, greater_is_better=False),
    "neg_mean_tweedie_deviance": make_scorer(
        mean_tweedie_deviance, power=1.5, greater_is_better=False
    ),
}


@pytest.mark.parametrize(
    ("scoring", "loss"),
    [
        *((name, "log_loss") for name in ("neg_log_loss", "roc_auc", "accuracy", "f1")),
        *(
            (f"neg_{name}_error", "squared_error")
            for name in ("root_mean_squared", "mean_squared", "mean_absolute")
        ),
        *((f"neg_mean_{name}_deviance", name) for name in ("poisson", "gamma", "tweedie")),
        ("neg_mean_pinball_loss", "quantile"),
        ("r2", "poisson"),
    ],
)
def test_a_named_score_is_scikit_learns(scoring, loss):
    X, y = plain(1000)
    y, weights = y > 0 if loss == "log_loss" else np.exp(y), np.arange(1000) % 3
    model = (
        GradientBoostingClassifier()
        if loss == "log_loss"
        else GradientBoostingRegressor(**with_quantile(loss, 0.8))
    )
    model.set_params(loss=loss, scoring=scoring, n_estimators=3, early_stopping=False)
    model.fit(X[:600], y[:600], X_val=X[600:], y_val=y[600:], sample_weight_val=weights[600:])
    scorer = SCORERS.get(scoring) or get_scorer(scoring)
    assert_allclose(
        model.validation_score_[-1], scorer(model, X[600:], y[600:], sample_weight=weights[600:])
    )


def test_a_callable_score_decides_the_best_round():
    X, y = plain()
    frame, y = pd.DataFrame(X, columns=list("abcd")), np.where(y > 0, "up", "down")

    def nearest_to_seven(estimator, X_val, y_val):
        assert_array_equal(y_val, y[X_val.index])
        assert_array_equal(estimator.predict_proba(X_val), estimator.predict_proba(X_val.copy()))
        return -abs(estimator.n_iter_ - 7)

    model = GradientBoostingClassifier(scoring=nearest_to_seven, early_stopping=True).fit(frame, y)
    assert_array_equal(model.validation_score_, range(-7, 1))


def held_out_rows(groups=None, **parameters):
    seen = []
    model = GradientBoostingRegressor(
        scoring=lambda _, X, y: seen.append(y) or 0,
        early_stopping=True,
        n_estimators=1,
        **parameters,
    )
    model.fit(plain()[0], np.arange(500), groups=groups)
    return seen[0]


def test_the_split_can_take_the_latest_rows_and_keeps_groups_whole():
    assert_array_equal(held_out_rows(validation_split="latest"), range(450, 500))
    days = np.char.add("day ", (np.arange(500) // 40).astype(str))
    assert_array_equal(held_out_rows(days, validation_split="latest"), range(440, 500))
    patients = np.random.default_rng(0).integers(60, size=500)
    rows = held_out_rows(patients, random_state=0)
    assert_array_equal(rows, np.flatnonzero(np.isin(patients, patients[rows])))
    assert 50 <= len(rows) < 70
    with pytest.raises(ValueError, match="cannot be split off"):
        held_out_rows(np.zeros(500))


def assert_same_fit(model, other, X):
    assert_equal(model.history_, other.history_)
    assert_array_equal(model.apply(X), other.apply(X))
    assert_array_equal(model.predict(X, offset=0), other.predict(X, offset=0))


@pytest.mark.parametrize("loss", ["squared_error", "huber", "absolute_error", "log_loss"])
@pytest.mark.parametrize("early_stopping", [False, True])
def test_a_warm_start_equals_one_long_fit(loss, early_stopping, tmp_path):
    X, y = with_levels(*plain(), seed=0, n_levels=8)
    make, y = (
        (GradientBoostingClassifier, classes(y, 3))
        if loss == "log_loss"
        else (GradientBoostingRegressor, y)
    )
    parameters = {
        "loss": loss,
        "max_features": 0.5,
        "subsample": 0.8,
        "learning_rate": 0.4,
        "categorical_features": [0],
        "random_state": 0,
        "early_stopping": early_stopping,
        "n_iter_no_change": 4,
    }
    model = make(warm_start=True, **parameters)
    for n_rounds in range(1, 31):
        model.set_params(n_estimators=n_rounds).fit(X, y, offset=X[:, 2]).save(tmp_path / "model")
        model = fastboost.load(tmp_path / "model").set_params(random_state=None)
    assert_same_fit(model, make(n_estimators=30, **parameters).fit(X, y, offset=X[:, 2]), X)


def test_a_warm_start_that_cannot_go_on_is_refused():
    X, y = plain()
    model = GradientBoostingRegressor(warm_start=True, n_estimators=5).fit(X, y)
    with pytest.raises(ValueError, match="less than the 5 rounds"):
        model.set_params(n_estimators=4).fit(X, y)
    with pytest.raises(ValueError, match="another loss"):
        model.set_params(n_estimators=6, loss="poisson").fit(X, abs(y))


def test_a_callback_sees_each_round_and_can_stop(gradient):
    X, y, seen = *plain(), []

    def stop_at_four(round_, metrics):
        seen.append(metrics["train_loss"])
        return round_ == 4

    assert_array_equal(
        gradient.make().fit(X, gradient.target(y), callback=stop_at_four).history_["train_loss"],
        seen,
    )
    assert len(seen) == 4


def test_scikit_learns_callbacks():
    callbacks = pytest.importorskip("sklearn.callback")
    X, y = plain()
    events = []

    class StopAtThree(callbacks.FitCallback):
        def setup(self, estimator, context):
            events.append("setup")

        def teardown(self, estimator, context):
            events.append("teardown")

        def on_fit_task_begin(self, estimator, context):
            events.append(context.task_name)

        def on_fit_task_end(self, estimator, context, *, X=None, fitted_estimator=None):
            assert len(fitted_estimator.predict(X)) == 500
            events.append(fitted_estimator.n_iter_)
            return fitted_estimator.n_iter_ == 3

    assert GradientBoostingRegressor().set_callbacks(StopAtThree()).fit(X, y).n_iter_ == 3
    assert events == ["setup", "fit", "round", 1, "round", 2, "round", 3, 3, "teardown"]


def test_a_time_budget_ends_the_fit_with_a_usable_model(monkeypatch):
    X, y = plain()
    model, clock = GradientBoostingRegressor(n_estimators=100, max_time=100), [0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[-1])
    model.fit(X, y, callback=lambda round_, _: clock.append(30 * round_))
    assert_same_fit(model, GradientBoostingRegressor(n_estimators=5).fit(X, y), X)


KILLED = """
import os, sys, fastboost
from tables import plain
model = fastboost.GradientBoostingRegressor(**{parameters!r})
model.fit(*plain(), checkpoint=sys.argv[1], callback=lambda round_, _: round_ == 13 and os._exit(9))
"""


def test_a_killed_fit_resumes_to_the_identical_model(tmp_path):
    X, y = plain()
    parameters = {
        "subsample": 0.7,
        "early_stopping": True,
        "random_state": 1,
        "checkpoint_interval": 0,
    }
    path, rounds = tmp_path / "checkpoint", []
    command = [sys.executable, "-c", KILLED.format(parameters=parameters), path]
    assert subprocess.run(command, cwd=Path(__file__).parents[1]).returncode == 9
    assert fastboost.load(path).n_iter_ == 13

    with pytest.raises(ValueError, match="other data"):
        GradientBoostingRegressor(**parameters).fit(X, y + 1, checkpoint=path)
    with pytest.raises(ValueError, match="another max_depth"):
        GradientBoostingRegressor(**parameters, max_depth=2).fit(X, y, checkpoint=path)
    resumed = GradientBoostingRegressor(**parameters).fit(
        X, y, checkpoint=path, callback=lambda k, _: rounds.append(k)
    )
    assert rounds[0] == 14
    assert_same_fit(resumed, GradientBoostingRegressor(**parameters).fit(X, y), X)


def test_metadata_is_routed_to_fit():
    X, y = plain()
    offset = 100 * np.random.default_rng(0).normal(size=500)

    def spread(estimator, X, y):
        return estimator.predict(X, offset=0).std()

    with sklearn.config_context(enable_metadata_routing=True):
        model = GradientBoostingRegressor().set_fit_request(offset=True)
        assert (
            cross_val_score(model, X, y + offset, params={"offset": offset}, scoring=spread).max()
            < 2
        )


def test_calibration_and_inspection():
    X, y = plain(1000)
    frame = pd.DataFrame({"x": X[:, 0], "noise": np.where(X[:, 1] > 0, "a", "b")})
    assert (
        CalibratedClassifierCV(GradientBoostingClassifier()).fit(frame, y > 0).score(frame, y > 0)
        > 0.8
    )
    model = GradientBoostingRegressor(monotonic_cst={"x": 1}).fit(frame, y)
    dependence = partial_dependence(model, frame, ["x"], grid_resolution=10)
    assert_allclose(dependence["average"][0], dependence["grid_values"][0], atol=0.3)
    signal, noise = permutation_importance(model, frame, y, random_state=0).importances_mean
    assert signal > 1 > 0.1 > noise


def test_a_scorer_gets_the_users_weights_only_if_it_takes_them():
    X, y = plain()
    rows = {"X_val": X, "y_val": y, "sample_weight_val": np.full(500, 8)}
    total = make_scorer(lambda y, predictions, sample_weight: sample_weight.sum())
    assert GradientBoostingRegressor(scoring=total).fit(X, y, **rows).validation_score_[0] == 4000
    assert GradientBoostingRegressor(scoring="neg_max_error").fit(X, y, **rows).n_iter_ > 1


@pytest.mark.parametrize("seed", range(4))
def test_a_split_by_group_leaves_each_class_a_training_row(seed):
    X, y = plain()
    groups = np.arange(500) // 50
    X[:30, 1], y = 9, np.where(np.arange(500) < 30, 2, y > 0)
    model = GradientBoostingClassifier(
        early_stopping=True, validation_fraction=0.5, random_state=seed
    )
    assert (model.fit(X, y, groups=groups).predict(X[:30]) == 2).all()


def test_a_checkpoint_knows_its_data_without_a_loss_value(tmp_path):
    X, y = plain()
    model = GradientBoostingRegressor(loss=lambda y, raw: (raw - y, 1), n_estimators=2)
    model.fit(X, y, checkpoint=tmp_path / "kept")
    for other in (X, -y), (X[:, ::-1], y):
        with pytest.raises(ValueError, match="other data"):
            model.fit(*other, checkpoint=tmp_path / "kept")


def test_routed_validation_rows_reach_scikit_learns_monitor():
    pytest.importorskip("sklearn", minversion="1.10")
    from sklearn.callback import ScoringMonitor

    X, y = plain()
    seen = []
    with sklearn.config_context(enable_metadata_routing=True):
        monitor = ScoringMonitor(scoring_val=lambda model, X, y: seen.append(len(X)) or 0.0)
        model = GradientBoostingRegressor(n_estimators=2).set_callbacks(monitor)
        model.fit(X, y, np.ones(500), X_val=X[:70], y_val=y[:70])
    assert seen == [70] * 3


def released_checkpoint(kind, folder):
    """Release 0.3.0 wrote it, in a fit to `table()` that a callback ended after 3 rounds."""
    return shutil.copy(FIXTURES / "format-2" / f"checkpoint-{kind}.fastboost", folder)


def test_a_plain_checkpoint_of_an_earlier_release_resumes(tmp_path):
    path, (X, y), rounds = released_checkpoint("plain", tmp_path), table(), []
    model = GradientBoostingRegressor(
        n_estimators=8, max_leaf_nodes=6, subsample=0.7, early_stopping=True, random_state=0
    )
    resumed = clone(model).fit(X, y, checkpoint=path, callback=lambda k, _: rounds.append(k))
    assert rounds == [4, 5, 6, 7, 8]
    assert_same_fit(resumed, model.fit(X, y), X)
    released = json.loads((FIXTURES / "format-2" / "checkpoint-plain.json").read_text())
    assert_allclose(resumed.predict(X)[:30], released["predictions"], rtol=0, atol=1e-12)


def test_a_default_checkpoint_of_an_earlier_release_is_an_initial_model(tmp_path):
    path, (X, y) = released_checkpoint("default", tmp_path), table()
    model, kept = GradientBoostingRegressor(random_state=0), fastboost.load(path)
    with pytest.raises(ValueError, match="pass that path as init_model"):
        model.fit(X, y, checkpoint=path)
    stages = list(model.fit(X, y, init_model=path).staged_predict(X))
    assert_allclose(stages[2], kept.predict(X), rtol=1e-6)
    assert model.score(X, y) > 0.95 > kept.score(X, y)
