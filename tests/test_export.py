"""Exports, run by the real onnxruntime, LightGBM and shap."""

from functools import cache, partial
from urllib.parse import unquote

import lightgbm
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import shap
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import LinearRegression
from tables import classes

import fastboost as fb
from fastboost.export import lightgbm_inputs, onnx_inputs, to_lightgbm, to_onnx
from fastboost.vision import CascadeDetector

CITY = 'the "city",\n100% $é'
rng = np.random.default_rng(0)
N = 1500
a, b, c = rng.normal(size=(3, N))
city, shop = rng.integers(5, size=N), rng.integers(80, size=N)
FRAME = pd.DataFrame(
    {
        "a": a,
        "label": b,
        "c d": np.where(c > 1, np.nan, c.round()),
        CITY: np.array(["New York", 'a"b', "x\ny", "", None], object)[city],
        "shop": pd.Categorical(shop * 1.5),
    }
)
Y = 3 * a * b + (c > 1) + 2 * (city == 4) + (city == 1) + rng.normal(size=80)[shop]
NEW = FRAME[:300].astype({"shop": float})
NEW.loc[:20, CITY], NEW.loc[15:40, "shop"] = "unseen", 0.25
NEW.loc[40:45, "a"] = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40]
NEW["shop"] = NEW["shop"].astype("category")
THREE = np.array(["low", "mid dle", 'hi"gh'])[np.digitize(Y, [0, 2])]
TWO = np.c_[Y > 0, a > 0].astype(int)
Classifier = partial(fb.GradientBoostingClassifier, n_estimators=5)
Regressor = partial(fb.GradientBoostingRegressor, n_estimators=5)
Forest = partial(fb.RandomForestClassifier, n_estimators=6)
CASES = {
    "default": (fb.GradientBoostingRegressor, Y),
    "logit": (Classifier, Y > 0),
    "softmax": (Classifier, THREE),
    "labels": (Classifier, TWO),
    "targets": (Regressor, np.c_[Y, a]),
    "log": (partial(Regressor, loss="poisson"), abs(Y)),
    "one leaf": (partial(Regressor, min_samples_leaf=N), Y),
    "half_logit": (fb.AdaBoostClassifier, Y > 0),
    "votes": (fb.AdaBoostClassifier, THREE),
    "shares": (Forest, THREE),
    "label_shares": (Forest, TWO),
    "vector leaves": (partial(fb.GradientBoostingClassifier, effort=1), classes(Y, 6)),
    "tree": (fb.DecisionTreeClassifier, Y > 0),
    "forest": (partial(fb.RandomForestRegressor, n_estimators=3), np.c_[Y, a]),
    "only gaps": (Regressor, c > 1),
    "sorted": (partial(Regressor, loss="quantile", quantile=[0.4, 0.5]), Y),
    "median": (partial(fb.AdaBoostRegressor, n_estimators=8), Y),
}


@cache
def fitted(case):
    make, y = CASES[case]
    return make(random_state=0).fit(FRAME, y)


def expected(model, X):
    return getattr(model, "predict_proba", model.predict)(X).reshape(len(X), -1)


def session_of(model):
    proto = to_onnx(model)
    onnx.checker.check_model(proto, full_check=True)
    return onnxruntime.InferenceSession(proto.SerializeToString())


@pytest.mark.parametrize("case", CASES)
def test_onnxruntime_agrees_from_raw_columns(case):
    model, types = fitted(case), {"tensor(string)": object, "tensor(double)": float}
    session = session_of(model)
    raw = {i.name: NEW[[i.name]].to_numpy(types[i.type]) for i in session.get_inputs()}
    for feed in raw, onnx_inputs(model, NEW):
        *labels, results = session.run(None, feed)
        assert_allclose(results, expected(model, NEW), atol=1e-12)
        if labels:
            assert_array_equal(labels[0], model.predict(NEW))


@pytest.mark.parametrize("case", list(CASES)[:-2])
def test_lightgbm_agrees_and_shap_adds_up(case):
    model = fitted(case)
    booster, X = lightgbm.Booster(model_str=to_lightgbm(model)), lightgbm_inputs(model, NEW)
    results = booster.predict(X).reshape(len(X), -1)
    assert_allclose(results, expected(model, NEW)[:, -results.shape[1] :], rtol=0, atol=1e-9)
    assert [unquote(name) for name in booster.feature_name()][:5] == list(FRAME)
    explainer = shap.TreeExplainer(booster)
    totals = explainer.shap_values(X[:5]).sum(axis=1) + explainer.expected_value
    assert_allclose(totals, booster.predict(X[:5], raw_score=True), atol=1e-9)


def test_lightgbm_reads_a_frame_of_categories():
    booster = lightgbm.Booster(model_str=to_lightgbm(fitted("softmax")))
    results = booster.predict(NEW.astype({CITY: "category"}))
    assert_allclose(results, expected(fitted("softmax"), NEW), atol=1e-9)


def test_rows_of_a_matrix_on_and_beside_each_threshold():
    X = np.c_[a, FRAME["c d"], np.where(b > 0, 1, -np.inf), shop * 3]
    model = Regressor(categorical_features=[3]).fit(X, Y + 5 * (b > 0))
    nodes = model._fitted.forest.trees.nodes
    splits = nodes[(nodes["left"] > 0) & (nodes["n_words"] == 0)].repeat(9)
    rows, cuts = X[: len(splits)].copy(), splits["threshold"]
    with np.errstate(all="ignore"):
        cuts[::3], cuts[1::3] = np.nextafter(cuts[::3], np.inf), np.nextafter(cuts[1::3], -np.inf)
    rows[np.arange(len(rows)), splits["feature"]] = cuts
    results = session_of(model).run(None, {"X": rows})[0][:, 0]
    assert_allclose(results, model.predict(rows), atol=1e-12)
    booster = lightgbm.Booster(model_str=to_lightgbm(model))
    assert_allclose(booster.predict(lightgbm_inputs(model, rows)), model.predict(rows), atol=1e-9)
    assert_allclose(booster.predict(X), model.predict(X), atol=1e-9)


def assert_both_agree(model, X):
    expected = model.predict(X)
    assert_allclose(
        session_of(model).run(None, onnx_inputs(model, X))[0][:, 0], expected, atol=1e-12
    )
    booster = lightgbm.Booster(model_str=to_lightgbm(model))
    assert_allclose(booster.predict(lightgbm_inputs(model, X)), expected, atol=1e-9)


def test_the_default_model_has_derived_columns_of_each_sort():
    names = " ".join(fitted("default").chosen_["derived_columns"])
    assert all(part in names for part in ("mean(shop)", "count(shop)", " * "))


def test_times_sparse_tables_and_a_ranker():
    when = pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(shop, unit="h")
    times = pd.DataFrame({"when": when.where(a < 1), "wait": pd.to_timedelta(city, unit="s")})
    assert_both_agree(Regressor().fit(times, Y), times)
    X = sparse.csr_array(np.c_[a, b, c] * (abs(np.c_[a, b, c]) > 0.5))
    assert_both_agree(Regressor().fit(X, Y), X)
    ranker = fb.GradientBoostingRanker(n_estimators=5).fit(X, classes(Y, 4), groups=shop)
    assert_both_agree(ranker, X)


def test_levels_that_cannot_be_codes_get_a_warning_and_a_transform():
    X = np.c_[a, shop * 1.5 - 9]
    with pytest.warns(UserWarning, match="lightgbm_inputs"):
        assert_both_agree(Regressor(categorical_features=[1]).fit(X, Y), X)


def test_intervals_as_levels_get_the_warning_too(tmp_path):
    X = pd.DataFrame({"band": pd.cut(a, [-9, 0, 1, 9])})
    Regressor().fit(X, a).save(tmp_path / "model")
    with pytest.warns(UserWarning, match="'band'"):
        assert_both_agree(fb.load(tmp_path / "model"), X)


def test_a_matrix_of_text():
    model = Regressor().fit(FRAME.assign(flag=Y > 0).to_numpy(object), Y)
    X = NEW.assign(flag=Y[:300] > 0).to_numpy(object)
    for feed in {"X": X}, onnx_inputs(model, X):
        assert_allclose(session_of(model).run(None, feed)[0][:, 0], model.predict(X), atol=1e-12)


def test_what_a_format_cannot_hold_is_an_error():
    for model, cause in (
        (fitted("median"), "weighted median"),
        (fitted("sorted"), "quantiles"),
        (Regressor().fit(a[:, None] * 1e-40, a), "that small"),
        (Regressor().fit(pd.DataFrame({"": a}), a), "empty name"),
        (Regressor(estimator=LinearRegression()).fit(a[:, None], a), "no trees to export"),
        (CascadeDetector(), "fastboost's CascadeDetector"),
        (LinearRegression(), "sklearn's LinearRegression"),
    ):
        with pytest.raises(ValueError, match=cause):
            to_lightgbm(model)
