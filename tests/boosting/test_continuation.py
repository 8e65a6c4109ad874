"""Going on from a model with `init_model`, and fitting as it was fitted with `plan`."""

import pickle
from functools import cache, partial

import lightgbm
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from kept_models import FIXTURES, table
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression
from tables import classes, plain

import fastboost as fb
from fastboost.export import lightgbm_inputs, onnx_inputs, to_lightgbm, to_onnx
from fastboost.model.io.state import to_state

Regressor = partial(fb.GradientBoostingRegressor, random_state=0)
Classifier = partial(fb.GradientBoostingClassifier, random_state=0)
KINDS = {"plain": {"n_estimators": 6}, "default": {}}


def shops(seed, n_rows=900, n_shops=40):
    """A product of two numbers and a column of many levels, so that features are derived."""
    rng, effects = np.random.default_rng(seed), np.random.default_rng(0).normal(size=60)
    (a, b, c), shop = rng.normal(size=(3, n_rows)), rng.integers(n_shops, size=n_rows)
    X = pd.DataFrame({"a": a, "b": b, "shop": [f"shop {k}" for k in shop], "c": c})
    return X, 2 * a * b + effects[shop] + rng.normal(size=n_rows) / 3


(X, Y), (X_NEXT, Y_NEXT) = shops(1), shops(2)
TASKS = {  # the estimator, its target given y, and the other arguments of its fit
    "regression": (Regressor, lambda y: y, {}),
    "binary": (Classifier, lambda y: y > 0, {}),
    "three classes": (Classifier, partial(classes, n_classes=3), {}),
    "vector leaves": (partial(Classifier, effort=1), partial(classes, n_classes=6), {}),
    "labels": (Classifier, lambda y: y[:, None] > [0, 1], {}),
    "targets": (Regressor, lambda y: np.c_[y, 1000 * np.tanh(y)], {}),
    "quantiles": (partial(Regressor, loss="quantile", quantile=[0.2, 0.8]), lambda y: y, {}),
    "poisson": (partial(Regressor, loss="poisson"), abs, {"offset": np.linspace(-1, 1, 900)}),
    "ranker": (
        partial(fb.GradientBoostingRanker, random_state=0),
        partial(classes, n_classes=4),
        {"groups": np.arange(900) // 15},
    ),
}
pytestmark = pytest.mark.filterwarnings("ignore:effort")


def fit(task, kind, X, y, **more):
    make, target, arguments = TASKS[task]
    return make(**KINDS[kind]).fit(X, target(y), **arguments, **more, callback=lambda k, _: k > 20)


@cache
def first(task, kind):
    return fit(task, kind, X, Y)


def raw(model, X):
    return model._scores(X, 0 if model._model.needs_offset else None)


def check_is_a_model(model, X, path):
    """It is saved, explained and exported like any other."""
    scores, offset = raw(model, X), 0 if model._model.needs_offset else None
    model.save(path)
    for twin in fb.load(path), pickle.loads(pickle.dumps(model)):
        assert_array_equal(raw(twin, X), scores)
    assert {len(values) for values in model.history_.values()} == {model.n_iter_}
    assert model.feature_importances_.sum() == pytest.approx(1)
    totals = model.shap_values(X).sum(axis=1) + model.expected_value_
    assert_allclose(totals.reshape(scores.shape), scores, atol=1e-8)
    if offset is not None:
        return
    expected = getattr(model, "predict_proba", model.predict)(X).reshape(len(X), -1)
    session = onnxruntime.InferenceSession(to_onnx(model).SerializeToString())
    assert_allclose(session.run(None, onnx_inputs(model, X))[-1], expected, atol=1e-9)
    if not model._model.output.is_quantiles:
        booster = lightgbm.Booster(model_str=to_lightgbm(model))
        found = booster.predict(lightgbm_inputs(model, X), raw_score=True)
        assert_allclose(found.reshape(scores.shape), scores, atol=1e-8)


@pytest.mark.parametrize("task", TASKS)
def test_two_plain_fits_are_one_long_fit(task):
    make, target, arguments = TASKS[task]
    long = make(n_estimators=12).fit(X, target(Y), **arguments)
    model = fit(task, "plain", X, Y, init_model=first(task, "plain"))
    assert_allclose(raw(model, X_NEXT), raw(long, X_NEXT), atol=1e-6)
    assert_allclose(model.train_score_, long.train_score_, rtol=1e-6)


@pytest.mark.parametrize("later", KINDS)
@pytest.mark.parametrize("earlier", KINDS)
@pytest.mark.parametrize("task", TASKS)
def test_any_fit_goes_on_from_any_other(task, earlier, later, tmp_path):
    initial, rows = first(task, earlier), X_NEXT[:40]
    before = to_state(initial._model)
    model = fit(task, later, X_NEXT, Y_NEXT, init_model=initial)
    assert_equal(to_state(initial._model), before)
    assert model.n_iter_ > initial.n_iter_
    stages = list(model._staged_scores(rows, 0 if task == "poisson" else None))
    assert_allclose(stages[initial.n_iter_ - 1], raw(initial, rows), rtol=1e-5, atol=1e-4)
    assert_allclose(stages[-1], raw(model, rows), atol=1e-9)

    def loss_of(model):
        """On the new rows: where a fit from that model starts."""
        make, target, arguments = TASKS[task]
        idle = make(n_estimators=1, learning_rate=1e-12)
        return -idle.fit(X_NEXT, target(Y_NEXT), **arguments, init_model=model).train_score_[-1]

    assert loss_of(model) < loss_of(initial)
    if later == "plain":
        assert loss_of(model) == pytest.approx(model.history_["train_loss"][-1])
    check_is_a_model(model, rows, tmp_path / "model")


@pytest.mark.parametrize(
    "settings",
    [
        {"line_search": True},
        {"loss": "absolute_error"},
        {"loss": lambda y, raw: (raw - y, np.ones_like(y))},
        {"monotonic_cst": {0: 1}},
    ],
    ids=lambda settings: "-".join(settings),
)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_so_they_are_with_weights_and_other_settings(form, settings):
    (X, y), weights = plain(), np.arange(500) % 3
    arguments, make = (form(X * (X > 0)), y, weights), partial(Regressor, **settings)
    model = make(n_estimators=3).fit(*arguments, init_model=make(n_estimators=3).fit(*arguments))
    assert_allclose(model.predict(X), make(n_estimators=6).fit(*arguments).predict(X), atol=1e-6)


def test_the_cases_have_derived_columns_and_vector_leaves():
    assert first("regression", "default").chosen_["derived_columns"]
    assert first("vector leaves", "default").chosen_["vector_leaves"]


def test_the_initial_model_stays_packed():
    initial = fit("regression", "default", X, Y)
    fit("regression", "plain", X, Y, init_model=initial)
    assert "_unpacked" not in vars(initial._model.forest)


@pytest.mark.parametrize("depth", [1, 3])
@pytest.mark.parametrize(
    ("n_classes", "loss"), [(2, "log_loss"), (2, "exponential"), (3, "log_loss")]
)
def test_it_goes_on_from_adaboost(n_classes, loss, depth, tmp_path):
    y = classes(Y, n_classes)
    initial = fb.AdaBoostClassifier(n_estimators=8, max_depth=depth).fit(X, y)
    model = Classifier(n_estimators=5, loss=loss).fit(X, y, init_model=initial)
    stages = list(model.staged_predict_proba(X))
    assert_allclose(stages[-6], initial.predict_proba(X), atol=1e-12)
    assert model.score(X, y) > initial.score(X, y)
    check_is_a_model(model, X[:40], tmp_path / "model")


@pytest.mark.parametrize("kind", KINDS)
def test_new_levels_count_as_missing_and_columns_go_by_name(kind):
    X_new, y = shops(3, n_shops=50)
    known = X_new.assign(shop=X_new["shop"].where(X_new["shop"].isin(X["shop"])))
    initial = first("regression", "default")
    model = fit("regression", kind, X_new.iloc[:, ::-1], y, init_model=initial)
    expected = fit("regression", kind, known, y, init_model=initial)
    assert list(model.feature_names_in_) == list(X)
    assert_array_equal(model.predict(X_new), expected.predict(known))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("task", ["binary", "three classes", "vector leaves"])
def test_a_class_may_be_missing_but_not_new(task, kind):
    initial, (make, target, _) = first(task, "default"), TASKS[task]
    y = target(Y_NEXT).astype(int)
    model = make(**KINDS[kind]).fit(X_NEXT[y > 0], y[y > 0], init_model=initial)
    assert_array_equal(model.classes_, initial.classes_)
    assert model.predict_proba(X)[:, 0].mean() < initial.predict_proba(X)[:, 0].mean()
    with pytest.raises(ValueError, match="class"):
        make().fit(X_NEXT, y + 1, init_model=initial)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("scoring", ["loss", "neg_mean_squared_error", "r2"])
def test_validation_rows_are_scored_by_the_whole_model(scoring, kind):
    model = Regressor(**KINDS[kind], scoring=scoring)
    model.fit(X, Y, X_val=X_NEXT, y_val=Y_NEXT, init_model=first("regression", "plain"))
    error = np.mean((model.predict(X_NEXT) - Y_NEXT) ** 2)
    expected = {"loss": -error / 2, "r2": 1 - error / Y_NEXT.var()}.get(scoring, -error)
    assert model.validation_score_[-1] == pytest.approx(
        expected, rel=0.5 if kind != "plain" else 1e-9
    )


@pytest.mark.parametrize("kind", KINDS)
def test_rounds_that_only_harm_cost_little(kind, tmp_path):
    initial = first("regression", "default")
    model = Regressor(**KINDS[kind]).fit(X, -Y, X_val=X_NEXT, y_val=Y_NEXT, init_model=initial)
    assert model.n_iter_ <= initial.n_iter_ + 1
    check_is_a_model(model, X[:40], tmp_path / "model")


def test_a_file_does_as_well_and_the_calibration_is_dropped(tmp_path):
    initial = Regressor(n_estimators=5).fit(X, Y).calibrate(X_NEXT, Y_NEXT)
    initial.save(path := tmp_path / "model")
    model = Regressor(n_estimators=5).fit(X_NEXT, Y_NEXT, init_model=path)
    with pytest.raises(NotFittedError, match="not calibrated"):
        model.predict_interval(X)
    for seen in (X, Y), (X_NEXT, Y_NEXT):
        with pytest.raises(ValueError, match="has seen"):
            model.calibrate(*seen)
    assert_array_equal(initial.fit(X_NEXT, Y_NEXT, init_model=initial).predict(X), model.predict(X))


@pytest.mark.parametrize(
    "chance", [{"subsample": 0.5}, {"max_features": 0.5}, {"splitter": "random"}]
)
def test_random_draws_go_on_and_do_not_start_again(chance):
    initial = Regressor(n_estimators=3, **chance).fit(X, Y)
    model = Regressor(n_estimators=3, **chance).fit(X, Y, init_model=initial)
    assert_allclose(model.predict(X), Regressor(n_estimators=6, **chance).fit(X, Y).predict(X))


@pytest.mark.parametrize("task", ["regression", "three classes", "vector leaves"])
def test_no_warm_start_follows_a_default_fit_at_one_remove(task):
    (make, target, _), (X, y) = TASKS[task], plain(900)
    initial = make(derived_columns=False).fit(X, target(y), callback=lambda k, _: k == 3)
    model = make(n_estimators=2).fit(X, target(y), init_model=initial)
    with pytest.raises(ValueError, match="pass it to fit as init_model"):
        model.set_params(n_estimators=9, warm_start=True).fit(X, target(y))


def test_a_warm_start_follows_plain_fits():
    model = Regressor(n_estimators=2).fit(X, Y, init_model=first("regression", "plain"))
    model.set_params(n_estimators=12, warm_start=True).fit(X, Y)
    assert_allclose(model.predict(X), Regressor(n_estimators=12).fit(X, Y).predict(X))


@pytest.mark.parametrize("argument", ["init_model", "plan"])
def test_what_cannot_be_used_is_refused(argument, tmp_path):
    def refused(given, match, model=None, X=X, y=Y, error=ValueError):
        with pytest.raises(error, match=match):
            (model or Regressor(n_estimators=2)).fit(X, y, **{argument: given})

    model, numbers = first("regression", "plain"), X[["a", "b"]]
    refused(LinearRegression(), f"{argument} must be a fitted fastboost estimator")
    refused(Regressor(), "not fitted", error=NotFittedError)
    refused(tmp_path / "absent", "absent", error=FileNotFoundError)
    for other in fb.RandomForestRegressor(2), fb.AdaBoostRegressor(n_estimators=2):
        refused(other.fit(X, Y), f"{argument} must be")
    external = Regressor(estimator=LinearRegression(), n_estimators=2)
    refused(external.fit(numbers, Y), f"{argument} must be", X=numbers)
    refused(model, "estimator", external)
    refused(model, "warm", Regressor(n_estimators=2, warm_start=True).fit(X, Y))
    refused(model, "another (link|loss)", Regressor(loss="poisson"), y=abs(Y))
    refused(model, "another (link|loss)", Classifier(), y=Y > 0)
    refused(first("binary", "plain"), "another (link|loss)")
    refused(model, "other targets", y=np.c_[Y, Y])
    refused(model, "columns 'c'", X=X.drop(columns="c"))


def test_init_model_needs_its_offsets_and_no_checkpoint(tmp_path):
    with pytest.raises(ValueError, match="fitted with an offset"):
        Regressor(loss="poisson").fit(X, abs(Y), init_model=first("poisson", "plain"))
    with pytest.raises(ValueError, match="checkpoint"):
        Regressor().fit(X, Y, init_model=first("regression", "plain"), checkpoint=tmp_path / "kept")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("task", TASKS)
def test_a_plan_is_used_again_on_all_rows(task, kind, tmp_path):
    like, (make, target, arguments) = first(task, kind), TASKS[task]
    like.save(tmp_path / "plan")
    model = make().fit(X_NEXT, target(Y_NEXT), **arguments, plan=tmp_path / "plan")
    assert model.chosen_ == like.chosen_
    assert "validation_loss" not in model.history_
    assert np.corrcoef(raw(model, X)[:, 0], raw(like, X)[:, 0])[0, 1] > 0.5
    check_is_a_model(model, X[:40], tmp_path / "model")


def test_a_plain_plan_gives_the_plain_fit():
    like = first("regression", "plain")
    assert_allclose(Regressor().fit(X, Y, plan=like).predict(X), like.predict(X), atol=1e-5)


def test_a_plan_learns_new_levels_and_finds_its_columns_by_name():
    like, (X_new, y) = first("regression", "default"), shops(3, n_shops=60)
    model = Regressor().fit(X_new.iloc[:, ::-1], y, plan=like)
    assert sorted(model.chosen_["derived_columns"]) == sorted(like.chosen_["derived_columns"])
    X_new, y = shops(4, n_shops=60)
    assert model.score(X_new, y) > like.score(X_new, y)


def test_given_parameters_overrule_a_plan():
    like = first("regression", "default")
    model = Regressor(n_estimators=3, derived_columns=False).fit(X, Y, plan=like)
    assert (model.n_iter_, model.chosen_["derived_columns"]) == (3, [])
    assert model.chosen_["learning_rate"] == like.chosen_["learning_rate"]
    with pytest.raises(ValueError, match="under a constraint"):
        Regressor(monotonic_cst={"shop": 0, "a": 1}, interaction_cst="pairwise").fit(
            X, Y, plan=like
        )


def test_a_plan_beside_an_initial_model(tmp_path):
    like = first("regression", "default")
    model = Regressor().fit(X_NEXT, Y_NEXT, init_model=like, plan=like)
    assert model.n_iter_ == 2 * like.n_iter_
    check_is_a_model(model, X[:40], tmp_path / "model")
    check_is_a_model(Regressor().fit(X, Y, plan=model), X[:40], tmp_path / "model")


@pytest.mark.parametrize("argument", ["init_model", "plan"])
@pytest.mark.parametrize("number", [1, 2])
def test_models_of_earlier_releases_serve(number, argument):
    path = FIXTURES / f"format-{number}" / "regressor.fastboost"
    if (number, argument) == (1, "plan"):  # it has no record of its settings
        with pytest.raises(ValueError, match="plan must be"):
            Regressor().fit(*table(), plan=path)
    else:
        assert Regressor(n_estimators=9).fit(*table(), **{argument: path}).score(*table()) > 0.6
