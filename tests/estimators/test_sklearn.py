"""The estimators behave as scikit-learn expects."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_sample_weight_equivalence_on_dense_data,
    check_sample_weight_equivalence_on_sparse_data,
    parametrize_with_checks,
)
from tables import plain

from fastboost import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    GradientBoostingClassifier,
    GradientBoostingRanker,
    GradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)


@parametrize_with_checks(
    [
        AdaBoostClassifier(),
        AdaBoostClassifier(max_depth=2),
        AdaBoostRegressor(resample=False),
        DecisionTreeClassifier(),
        DecisionTreeRegressor(),
        RandomForestClassifier(10, bootstrap=False),
        RandomForestRegressor(10, bootstrap=False),
        GradientBoostingClassifier(),
        GradientBoostingRanker(),
        GradientBoostingRegressor(),
    ]
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "check",
    [check_sample_weight_equivalence_on_dense_data, check_sample_weight_equivalence_on_sparse_data],
)
def test_weight_equivalence_with_leaves_small_enough_to_split_its_table(gradient, check):
    check("GradientBoosting", gradient.make(min_samples_leaf=1))


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_grid_search_over_a_pipeline(kind, n_jobs):
    X = plain()[0]
    pipeline = make_pipeline(StandardScaler(), kind.make())
    rounds = f"{pipeline.steps[-1][0]}__n_estimators"
    search = GridSearchCV(pipeline, {rounds: np.array([1, 30])}, cv=3, n_jobs=n_jobs)
    search.fit(pd.DataFrame(X), kind.target(X[:, 0] + X[:, 1]))
    assert search.best_params_ == {rounds: 30}
    assert search.best_score_ > 0.85


def test_the_last_stage_is_the_model(kind):
    X, y = plain()
    model = kind.fit(X, y)
    if kind.accepted(bootstrap=True):
        assert not hasattr(model, "staged_predict")
        return
    for method in ["predict", "predict_proba", "decision_function"][
        : 3 if is_classifier(model) else 1
    ]:
        stages = list(getattr(model, f"staged_{method}")(X))
        assert len(stages) == model.n_estimators
        assert_array_equal(stages[-1], getattr(model, method)(X))
        assert_array_equal(stages[2], getattr(kind.fit(X, y, n_estimators=3), method)(X))


def test_an_unfitted_estimator_says_so(kind, tmp_path):
    with pytest.raises(NotFittedError):
        kind.make().save(tmp_path / "model")
    assert not hasattr(kind.make(), "feature_importances_")


BAD_PARAMETERS = {
    "n_estimators": [0, 1.5, True, None],
    "learning_rate": [0, -1, np.nan, np.inf, "0.1"],
    "n_jobs": [0, 1.5],
    "device": ["gpu", 0],
    "random_state": [-1, "seed"],
    "verbose": [-1],
    "criterion": ["absolute_error", None],
    "estimator": ["tree", StandardScaler(), AdaBoostClassifier],
    "resample": [1],
    "effort": [0, 4, "auto"],
    "splitter": ["mixed"],
    "derived_columns": [1],
    "line_search": [1],
    "bootstrap": [1],
    "max_samples": [0, 1.5],
    "oob_score": ["yes"],
    "oob_importance": [1],
    "min_samples_split": [1, 1.5],
    "min_weight_fraction_leaf": [0.6],
    "min_impurity_decrease": [-1],
    "ccp_alpha": [-1],
    "loss": ["hinge"],
    "max_leaf_nodes": [1, 2.5],
    "max_depth": [0, -1],
    "min_samples_leaf": [0, 1.5],
    "l2_regularization": [-1, np.nan],
    "max_features": [0.0, 1.5, "half"],
    "subsample": [0, 1.1],
    "max_bins": [1, 2**30],
    "init": ["mean"],
    "early_stopping": ["yes", 10],
    "validation_fraction": [0, 1.0],
    "n_iter_no_change": [0],
    "tol": [-1, None],
    "categorical_features": [3],
    "l1_regularization": [-1],
    "min_split_gain": [-1],
    "grow_policy": ["wide"],
    "monotonic_cst": [[1], [0, 0, 0, 2], "up"],
    "interaction_cst": ["triples", [0, 1]],
    "validation_split": ["first"],
    "scoring": ["nonsense", 3],
    "warm_start": [1],
    "max_time": [0],
    "checkpoint_interval": [-1],
    "class_weight": ["even", [1, 2]],
    "quantile": [0, [0.9, 0.1], [], "median"],
    "alpha": [1],
    "power": [1, 2],
}


def test_every_bad_parameter_is_named(kind):
    for name in kind.make().get_params():
        for value in BAD_PARAMETERS[name]:
            with pytest.raises(ValueError, match=f"^{name} must be"):
                kind.fit(*plain(), **{name: value})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("max_leaf_nodes", 2**16 + 1),
        ("min_samples_leaf", 0.1),
        ("max_features", 1),
        ("max_bins", 256),
    ],
)
def test_what_only_a_forest_takes_is_refused(gradient, name, value):
    with pytest.raises(ValueError, match=f"^{name} must be"):
        gradient.fit(*plain(), **{name: value})


def test_too_many_classes_are_refused(classifier):
    with pytest.raises(ValueError, match="65,536 classes; the limit is 65,535"):
        classifier().fit(np.zeros((2**16, 1)), np.arange(2**16))


def test_verbose_shows_a_bar_and_the_default_nothing(kind, capsys):
    kind.fit(*plain())
    assert capsys.readouterr() == ("", "")
    kind.fit(*plain(), verbose=1, n_estimators=20)
    assert re.search(r"20/20 \[.*<.*(loss=\d|epsilon=\d|/s\]\n$)", capsys.readouterr().err)
