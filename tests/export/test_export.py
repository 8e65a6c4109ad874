"""Exports, run by the real onnxruntime, LightGBM, Treelite, lleaves and shap."""

from functools import cache, partial
from urllib.parse import unquote

import lightgbm
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import shap
import treelite
from numpy.testing import assert_allclose, assert_array_equal
from onnx.reference import ReferenceEvaluator
from scipy import sparse
from sklearn.linear_model import LinearRegression
from tables import classes

import fastboost as fb
from fastboost.export import lightgbm_inputs, onnx_inputs, to_lightgbm, to_onnx
from fastboost.vision import CascadeDetector

pytestmark = pytest.mark.quick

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
    "two shares": (Forest, Y > 0),
    "small forest": (partial(fb.RandomForestRegressor, n_estimators=3, max_depth=5), np.c_[Y, c]),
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


@pytest.mark.filterwarnings("ignore:LightGBM binary classifier with TreeExplainer")
@pytest.mark.parametrize("case", list(CASES)[:-2])
def test_lightgbm_agrees_and_shap_adds_up(case, tmp_path):
    model, path = fitted(case), tmp_path / "model.txt"
    path.write_text(to_lightgbm(model), "utf-8")
    booster, X = lightgbm.Booster(model_file=path), lightgbm_inputs(model, NEW)
    results = booster.predict(X).reshape(len(X), -1)
    assert_allclose(results, expected(model, NEW)[:, -results.shape[1] :], rtol=0, atol=1e-9)
    assert [unquote(name) for name in booster.feature_name()][:5] == list(FRAME)
    explainer = shap.TreeExplainer(booster)
    totals = explainer.shap_values(X[:5]).sum(axis=1) + explainer.expected_value
    assert_allclose(totals, booster.predict(X[:5], raw_score=True), atol=1e-9)


@pytest.mark.parametrize("case", CASES)
def test_onnxs_reference_evaluator_agrees(case):
    model, X = fitted(case), NEW[:60:3]
    with np.errstate(all="ignore"):
        results = ReferenceEvaluator(to_onnx(model)).run(None, onnx_inputs(model, X))[-1]
    assert_allclose(results, expected(model, X), atol=1e-12)


@pytest.mark.parametrize("seed", range(12))
def test_no_root_looks_like_a_leaf_whatever_the_trees_shapes(seed):
    """Four rows give trees of one leaf, stumps, and trees that lean either way."""
    X = np.arange(4.0)[:, None]
    model = fb.RandomForestRegressor(n_estimators=8, random_state=seed).fit(X, [9, 0, 0, 7])
    proto = to_onnx(model)
    (node,) = (node for node in proto.graph.node if node.op_type == "TreeEnsemble")
    ints = {attribute.name: np.array(attribute.ints) for attribute in node.attribute}
    assert (ints["nodes_truenodeids"] != ints["nodes_falsenodeids"])[ints["tree_roots"]].all()
    for runner in session_of(model), ReferenceEvaluator(proto):
        assert_allclose(runner.run(None, {"X": X})[0][:, 0], model.predict(X), atol=1e-12)


@pytest.mark.parametrize(("level", "gap"), [("None", None), ("nan", np.nan), ("<NA>", pd.NA)])
def test_a_level_spelled_like_a_missing_value_gets_a_warning(level, gap):
    X = pd.DataFrame({"word": np.array([level, gap, "other"], object)[city % 3]})
    with pytest.warns(UserWarning, match="'word'.*onnx_inputs"):
        assert_both_agree(Regressor().fit(X, city % 3), X)


def by_lightgbm(path, X):
    return lightgbm.Booster(model_file=path).predict(X)


def by_treelite(path, X):
    return treelite.gtil.predict(treelite.frontend.load_lightgbm_model(path), X)


def by_lleaves(path, X):
    model = pytest.importorskip("lleaves", reason="it needs an older llvmlite").Model(path)
    model.compile()
    return model.predict(X)


ONE_AT_A_TIME = ["labels", "targets", "shares", "label_shares", "small forest"]


@pytest.mark.parametrize("predict", [by_lightgbm, by_treelite, by_lleaves])
@pytest.mark.parametrize(
    "case", ["logit", "softmax", "log", "one leaf", "tree", "two shares", *ONE_AT_A_TIME]
)
def test_other_readers_of_lightgbms_text_agree(case, predict, tmp_path):
    model, path = fitted(case), tmp_path / "model.txt"
    X, wanted = np.ascontiguousarray(lightgbm_inputs(model, NEW)), expected(model, NEW)
    if case in ONE_AT_A_TIME:
        parts = dict(enumerate(wanted.T))
    else:
        parts = {None: wanted if case == "softmax" else wanted[:, -1]}
    if case == "labels" and predict is not by_lleaves:
        parts[None] = wanted
    for output, part in parts.items():
        path.write_text(to_lightgbm(model, output=output), "utf-8")
        assert_allclose(predict(str(path), X).squeeze(), part, atol=1e-7)


def test_a_log_link_on_several_targets_is_written_one_at_a_time():
    X = np.c_[a, b]
    model = Regressor(loss="poisson").fit(X, abs(X))
    with pytest.raises(ValueError, match="Write each alone"):
        to_lightgbm(model)
    booster = lightgbm.Booster(model_str=to_lightgbm(model, output=1))
    assert_allclose(booster.predict(X), model.predict(X)[:, 1])


@pytest.mark.parametrize(
    ("case", "output"),
    [("softmax", 0), ("logit", 0), *(("targets", k) for k in (-1, 2, 1.0, True))],
)
def test_an_output_that_cannot_be_written_is_refused(case, output):
    with pytest.raises(ValueError, match="output"):
        to_lightgbm(fitted(case), output=output)


def test_lightgbm_reads_a_frame_of_categories():
    booster = lightgbm.Booster(model_str=to_lightgbm(fitted("softmax")))
    results = booster.predict(NEW.astype({CITY: "category"}))
    assert_allclose(results, expected(fitted("softmax"), NEW), atol=1e-9)


def test_rows_of_a_matrix_on_and_beside_each_threshold():
    X = np.c_[a, FRAME["c d"], np.where(b > 0, 1, -np.inf), shop * 3]
    model = Regressor(categorical_features=[3]).fit(X, Y + 5 * (b > 0))
    nodes = model._model.forest.trees.nodes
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


def test_a_text_column_of_one_level():
    X = pd.DataFrame({"word": np.where(a > 0, "only", None)})
    assert_both_agree(Regressor().fit(X, a), X)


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


def test_a_model_with_offsets_is_exported_at_a_stated_one():
    rng = np.random.default_rng(0)
    X, offsets = rng.normal(size=(300, 2)), rng.uniform(1, 3, 300)
    model = Regressor(loss="poisson", n_estimators=5).fit(
        X, np.exp(X[:, 0] + offsets), offset=offsets
    )
    for export in to_onnx, to_lightgbm:
        with pytest.raises(ValueError, match="offset=0"):
            export(model)
    session = onnxruntime.InferenceSession(to_onnx(model, offset=2).SerializeToString())
    booster = lightgbm.Booster(model_str=to_lightgbm(model, offset=2))
    assert_allclose(session.run(None, onnx_inputs(model, X))[0][:, 0], model.predict(X, offset=2))
    assert_allclose(booster.predict(X), model.predict(X, offset=2))
