import pickle
import sys
import threading
from dataclasses import replace
from functools import cache
from itertools import product
from math import comb

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import shap
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import roots_sh_legendre
from sklearn import inspection
from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from tables import awkward, classes, plain, with_levels

import fastboost as fb
from fastboost.estimators.base import features_of
from fastboost.explain import shapley
from fastboost.features.arithmetic import PRODUCT, Arithmetic
from fastboost.features.base import credited
from fastboost.features.target_encoding import LEVEL_BITS, TargetEncoding
from fastboost.model.forest import Forest
from fastboost.model.trees import NODE, Trees
from fastboost.plotting import ImportanceDisplay, ShapRowDisplay, ShapSummaryDisplay

CITY = 'the "city"\n$'
EXACT = {"rtol": 0, "atol": 1e-11}


def mixed(n_rows=300):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(n_rows, 3)), columns=["a", "b b", "c"])
    X[CITY] = rng.choice(["Oslo", "San José", "it's\n$x$", "Lima"], n_rows)
    y = X["a"] * X["b b"] + X["c"] + 2 * X[CITY].isin(["Oslo", "Lima"])
    return X.mask(rng.random(X.shape) < 0.1), y.to_numpy()


X, Y = mixed()
SMALL = {"n_estimators": 4, "random_state": 0, "n_jobs": 1}
MODELS = {
    "regressor": lambda: fb.GradientBoostingRegressor(**SMALL, min_samples_leaf=5).fit(X, Y),
    "classes": lambda: fb.GradientBoostingClassifier(**SMALL).fit(X, classes(Y, 3)),
    "stumps": lambda: fb.AdaBoostClassifier(**SMALL).fit(X, Y > 1),
    "votes": lambda: fb.AdaBoostClassifier(**SMALL, max_depth=3).fit(X, classes(Y, 3)),
    "forest": lambda: fb.RandomForestClassifier(**SMALL).fit(X, classes(Y, 3)),
    "tree": lambda: fb.DecisionTreeRegressor().fit(X, np.column_stack([Y, Y**2])),
    "constant": lambda: fb.DecisionTreeRegressor().fit(X, np.ones(len(X))),
    "derived": lambda: with_derived_columns(),
}


@cache
def fitted(name):
    return MODELS[name]()


@pytest.fixture(params=MODELS)
def model(request):
    return fitted(request.param)


def with_derived_columns():
    """A model with the product of a and b, and a look-up by city."""
    product = Arithmetic([(PRODUCT, (0, 1), (0, 0), (1, 1))])
    keys = np.arange(1, 5) * (2**LEVEL_BITS + 1)
    by_city = TargetEncoding([((3, 3), 0, 0, 4, 0)], keys, [1.0, -2, 3, 0.5])
    model = fb.DecisionTreeRegressor(max_depth=1).fit(X, Y)
    model._model = replace(model._model, transforms=(product, by_city))
    wide = fb.RandomForestRegressor(**SMALL, max_depth=5).fit(np.delete(encoded(model, X), 3, 1), Y)
    forest = wide._model.forest.renumbered(np.array([0, 1, 2, 4, 5]), 6)
    model._model = replace(model._model, forest=forest)
    return model


def encoded(model, X):
    table = features_of(model, X)
    return table.columns(0, table.n_features).values.reshape(table.n_features, -1).T


def raw(model, X):
    if hasattr(model, "decision_function"):
        return model.decision_function(X)
    return model.predict_proba(X) if is_classifier(model) else model.predict(X)


def expectation(forest, rows, known):
    """[row, output]: splits on unknown features average their branches by training rows."""
    nodes, values, roots, first_output, _ = forest.trees

    def below(root, k):
        node = nodes[k]
        if not node["left"]:
            return values[k]
        left, x = root + node["left"], rows[:, [node["feature"]]]
        share = nodes["n_rows"][left] / node["n_rows"]
        if known[node["feature"]]:
            share = np.isin(x, forest.left_levels(k)) if node["n_words"] else x <= node["threshold"]
            share |= np.isnan(x) & node["missing_left"]
        return share * below(root, left) + (1 - share) * below(root, left + 1)

    scores = np.tile(forest.base, (len(rows), 1))
    for root, output in zip(roots, first_output, strict=False):
        scores[:, output : output + values.shape[1]] += below(root, root)
    return scores


def by_definition(n, worth):
    """Shapley values and interactions, from the worth of every coalition."""
    worths = {known: worth(np.array(known)) for known in product([False, True], repeat=n)}
    values = np.zeros((n, *worths[(True,) * n].shape))
    pairs = np.zeros((n, *values.shape))
    for known, amount in worths.items():
        for i in range(n):
            values[i] += (2 * known[i] - 1) * amount / (n * comb(n - 1, sum(known) - known[i]))
            for j in set(range(n)) - {i}:
                ways = 2 * (n - 1) * comb(n - 2, sum(known) - known[i] - known[j])
                pairs[i, j] += (-1) ** (known[i] + known[j]) * amount / ways
    pairs[range(n), range(n)] = values - pairs.sum(axis=1)
    return np.moveaxis(values, 0, 1), np.moveaxis(pairs, 2, 0)


def test_values_and_interactions_are_those_of_the_definition(model):
    forest, transforms, rows = model._model.forest, model._model.transforms, encoded(model, X[:70])
    values, pairs = by_definition(rows.shape[1], lambda known: expectation(forest, rows, known))
    found = model.shap_values(X[:70])
    assert found.shape == (70, 4, *raw(model, X).shape[1:])
    assert_allclose(found, credited(values, transforms, 1).squeeze(), **EXACT)
    assert_allclose(found.sum(axis=1) + model.expected_value_, raw(model, X[:70]), **EXACT)
    pairs = credited(credited(pairs, transforms, 1), transforms, 2)
    assert_allclose(model.shap_interaction_values(X[:70]), pairs.squeeze(), **EXACT)
    assert_allclose(model.shap_interaction_values(X[:1])[0], pairs.squeeze()[0], **EXACT)
    assert_allclose(model.shap_values(X[:1]), found[:1], **EXACT)


def test_values_against_a_background_are_those_of_the_definition(model):
    rows, others = encoded(model, X[:20]), encoded(model, X[200:])

    def worth(known):
        mixtures = np.where(known, rows[:, None], others).reshape(-1, len(known))
        scores = expectation(model._model.forest, mixtures, np.ones_like(known))
        return scores.reshape(20, 100, -1).mean(axis=1)

    values = credited(by_definition(rows.shape[1], worth)[0], model._model.transforms, 1)
    found = model.shap_values(X[:20], background=X[200:])
    assert_allclose(found, values.squeeze(), **EXACT)
    base = raw(model, X[200:]).mean(axis=0)
    assert_allclose(found.sum(axis=1) + base, raw(model, X[:20]), **EXACT)


def test_the_shap_package_agrees():
    rows, y = plain(400, 12)
    rows = rows.round(2).astype(np.float32)
    model = fb.RandomForestRegressor(**SMALL, max_features=3).fit(rows, y)
    trees = [
        {
            "children_left": nodes["left"].to_numpy(),
            "children_right": nodes["right"].to_numpy(),
            "children_default": nodes["left"].to_numpy(),
            "features": nodes["feature"].str[1:].fillna("-2").astype(int).to_numpy(),
            "thresholds": nodes["threshold"].fillna(0).to_numpy(),
            "values": nodes[["value"]].fillna(0).to_numpy(copy=True),
            "node_sample_weight": nodes["n_rows"].to_numpy(float),
        }
        for _, nodes in model.trees_to_frame().groupby("tree")
    ]
    rows = rows[:30] + np.float32(0.001)  # off the thresholds, which it rounds to float32
    theirs = shap.TreeExplainer({"trees": trees})
    assert_allclose(model.shap_values(rows), theirs.shap_values(rows), **EXACT)
    assert_allclose(
        model.shap_interaction_values(rows), theirs.shap_interaction_values(rows), **EXACT
    )
    theirs = shap.TreeExplainer({"trees": trees}, rows[20:], feature_perturbation="interventional")
    assert_allclose(
        model.shap_values(rows, background=rows[20:]), theirs.shap_values(rows), atol=1e-6
    )


def test_a_path_of_hundreds_of_features_stays_exact():
    n = 300  # a chain whose last leaf, worth 1, needs every feature above 0
    nodes, values = np.zeros(2 * n + 1, NODE), np.zeros((2 * n + 1, 1))
    nodes["left"][:-1:2], nodes["feature"][:-1:2] = np.arange(1, 2 * n, 2), np.arange(n)
    nodes["n_rows"][::2], nodes["n_rows"][1::2], values[-1] = 99, 1, 1
    trees = Trees(nodes, values, np.array([0, len(nodes)]), np.array([0]), np.empty(0, np.uint64))
    model = fb.DecisionTreeRegressor().fit(np.eye(2, n), [0, 1])
    model._model = replace(model._model, forest=Forest(np.zeros(1), trees, 1, n))
    ones = np.ones((1, n))
    for rows in ones, np.ones((2, n)):
        assert_allclose(model.shap_values(rows), (1 - 0.99**n) / n, rtol=1e-11)
    pairs = model.shap_interaction_values(ones)[0]
    t, weights = roots_sh_legendre(n)
    assert_allclose(pairs[0, 1:], 0.01**2 / 2 * weights @ (0.99 + t / 100) ** (n - 2), rtol=1e-11)
    assert_allclose(model.shap_values(ones, background=-ones), 1 / n, rtol=1e-11)


@pytest.mark.parametrize("seed", range(4))
def test_awkward_and_sparse_tables_add_up(seed):
    rows, y = awkward(seed)
    model = fb.RandomForestRegressor(**SMALL).fit(rows, y)
    values = model.shap_values(rows)
    assert_allclose(values.sum(axis=1) + model.expected_value_, model.predict(rows), **EXACT)
    assert_array_equal(model.shap_values(sparse.csr_array(rows)), values)


@pytest.mark.parametrize("background", [None, X[:70]])
def test_neither_threads_nor_batches_nor_pickles_change_a_value(background, monkeypatch):
    monkeypatch.setattr(shapley, "_WORK_PER_THREAD", 1)
    model = fitted("forest")
    values = model.shap_values(X, background=background)
    twin = pickle.loads(pickle.dumps(model)).set_params(n_jobs=3)
    assert_array_equal(twin.shap_values(X, background=background), values)
    assert_array_equal(model.shap_values(X[7:9], background=background), values[7:9])
    assert_allclose(model.shap_values(X[7:8], background=background), values[7:8], **EXACT)
    monkeypatch.setattr(shapley, "_WORK_PER_CALL", 100)
    assert_allclose(
        pickle.loads(pickle.dumps(model)).shap_values(X, background=background), values, **EXACT
    )


def test_ctrl_c_stops_every_thread(monkeypatch):
    calls, interrupted = [], threading.Event()

    def kernel(*_):
        calls.append(None)
        if len(calls) == 1:
            raise KeyboardInterrupt
        interrupted.wait(0.01)

    monkeypatch.setattr(shapley, "add_against", kernel)
    monkeypatch.setattr(shapley, "_WORK_PER_CALL", 1)
    model = pickle.loads(pickle.dumps(fitted("forest"))).set_params(n_jobs=2)
    with pytest.raises(KeyboardInterrupt):
        model.shap_values(X, background=pd.concat([X] * 50))
    assert len(calls) < 900  # of 940 for each span of rows


def test_a_column_of_many_levels_adds_up():
    rows, y = with_levels(*plain(1000), 0, n_levels=200)
    model = fb.RandomForestRegressor(**SMALL, categorical_features=[0]).fit(rows, y)
    assert model._model.forest.trees.nodes["n_words"].max() > 1
    total = model.shap_values(rows).sum(axis=1) + model.expected_value_
    assert_allclose(total, model.predict(rows), **EXACT)


def test_several_labels_have_an_output_each():
    model = fb.RandomForestClassifier(**SMALL).fit(X, Y[:, None] > [0, 1, 2])
    explanation = model.explain(X)
    total = explanation.values.sum(axis=1) + explanation.base_values
    assert_allclose(total, model.predict_proba(X), **EXACT)
    assert list(explanation.output_names) == ["0", "1", "2"]
    assert list(model.trees_to_frame())[-3:] == ["value_0", "value_1", "value_2"]


def test_the_default_model_and_a_ranker_add_up():
    default = fb.GradientBoostingRegressor(random_state=0, n_jobs=1).fit(X, Y)
    ranker = fb.GradientBoostingRanker(**SMALL).fit(X, classes(Y, 3), groups=np.arange(300) // 10)
    for model in default, ranker:
        total = model.shap_values(X).sum(axis=1) + model.expected_value_
        assert_allclose(total, model.predict(X), **EXACT)


def test_an_explanation_has_names_levels_and_its_own_base():
    model = fitted("classes")
    explanation = model.explain(X[X.columns[::-1]][:5], background=X[:50])
    assert explanation.feature_names == list(X.columns)
    assert list(explanation.output_names) == ["0", "1", "2"]
    assert (
        explanation.display_data[:, 3].tolist()
        == X[CITY][:5].astype(object).replace(np.nan, None).tolist()
    )
    total = explanation.values.sum(axis=1) + explanation.base_values
    assert_allclose(total, model.decision_function(X[:5]), **EXACT)
    assert explanation[0, :, "2"].shape == (4,)


def test_what_has_no_exact_values_is_refused():
    median = fb.AdaBoostRegressor(**SMALL).fit(X, Y)
    external = fb.AdaBoostClassifier(estimator=LogisticRegression(), n_estimators=2).fit(
        Y[:, None], Y > 1
    )
    for model, cause in (median, "weighted median"), (external, "not fastboost's trees"):
        assert not hasattr(model, "expected_value_")
        with pytest.raises(ValueError, match=cause):
            model.shap_values(X)
    with pytest.raises(NotFittedError):
        fb.RandomForestRegressor().shap_values(X)
    with pytest.raises(ValueError, match="background lacks the columns 'c'"):
        fitted("tree").shap_values(X, background=X.drop(columns="c"))


def test_shap_is_optional(monkeypatch):
    monkeypatch.setitem(sys.modules, "shap", None)
    with pytest.raises(ImportError, match="pip install shap"):
        fitted("tree").explain(X)


def brute_dependence(respond, names, grids):
    means = [
        respond(X.assign(**dict(zip(names, point, strict=True)))).mean(axis=0)
        for point in product(*grids)
    ]
    return np.transpose(means).reshape(-1, *map(len, grids))


@pytest.mark.parametrize("names", [["a"], [CITY, "b b"], ["b b", "a"]])
def test_partial_dependence_is_the_mean_over_changed_rows(model, names):
    result = model.partial_dependence(X, names, grid_resolution=3)
    expected = brute_dependence(lambda rows: raw(model, rows), names, result.grid_values)
    assert_allclose(result.average, expected, **EXACT)


def test_partial_dependence_of_probabilities_and_medians():
    median, model = fb.AdaBoostRegressor(**SMALL).fit(X, Y), fitted("classes")
    grid = {CITY: ["Lima", None], "a": [0.5, np.nan, np.inf]}
    for one, respond, method in (
        (median, median.predict, "raw"),
        (model, model.predict_proba, "prediction"),
    ):
        result = one.partial_dependence(X, list(grid), custom_values=grid, response_method=method)
        assert_allclose(result.average, brute_dependence(respond, grid, grid.values()), **EXACT)


@pytest.mark.parametrize("name", ["regressor", "forest", "derived"])
def test_scikit_learns_partial_dependence_works_and_agrees(name):
    model, rows = fitted(name), X.dropna()
    settings = {"features": ["a", CITY], "grid_resolution": 5}
    theirs = inspection.partial_dependence(model, rows, categorical_features=[CITY], **settings)
    ours = model.partial_dependence(rows, custom_values={"a": theirs.grid_values[0]}, **settings)
    assert_array_equal(ours.grid_values[1], theirs.grid_values[1])
    assert_allclose(ours.average, theirs.average, **EXACT)


def test_partial_dependence_on_dates_long_grids_and_sparse_rows():
    days = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=300)})
    model = fb.DecisionTreeRegressor().fit(days, Y)
    result = model.partial_dependence(days, "day", grid_resolution=400)
    assert_array_equal(result.grid_values[0], days["day"])
    assert_allclose(result.average[0], Y, **EXACT)
    chosen = model.partial_dependence(days, 0, custom_values={"day": result.grid_values[0][:2]})
    assert_allclose(chosen.average[0], Y[:2], **EXACT)
    rows, y = plain()
    model = fb.GradientBoostingClassifier(**SMALL).fit(rows, y > 0)
    for method in "raw", "prediction":
        dense, other = (
            model.partial_dependence(table, 0, response_method=method, grid_resolution=4).average
            for table in (rows, sparse.csr_array(rows))
        )
        assert_array_equal(dense, other)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"features": "d"}, "'d', which X does not have"),
        ({"features": [0, "a"]}, "two different"),
        ({"features": []}, "one column"),
        ({"features": 0, "percentiles": (0.9, 0.1)}, "percentiles"),
        ({"features": 3, "custom_values": {3: ["Rome"]}}, "'Rome', which the fit never saw"),
        ({"features": 0, "custom_values": {0: 1.0}}, "list of values"),
    ],
)
def test_a_bad_grid_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        fitted("tree").partial_dependence(X, **settings)


def test_importances_are_sums_over_the_frame():
    model = fitted("derived")
    splits = model.trees_to_frame().groupby("feature")["gain"].agg(["size", "sum"])
    for amounts, found in (
        (splits["size"], model.split_counts_),
        (splits["sum"], model.split_gains_),
    ):
        a, b, c, both, city = amounts[["a", "b b", "c", "a * b b", f"mean({CITY})"]]
        assert_allclose(found, [a + both / 2, b + both / 2, c, city])
    assert_allclose(model.split_gains_ / model.split_gains_.sum(), model.feature_importances_)


def test_the_frame_alone_routes_rows_and_gives_their_scores():
    model = fitted("forest")
    nodes = model.trees_to_frame().set_index(["tree", "node"])
    for (_, row), leaves, shares in zip(
        X[:15].iterrows(), model.apply(X), raw(model, X), strict=False
    ):
        for tree, leaf in enumerate(leaves):
            node, depth = nodes.loc[tree, 0], 0
            while node["left"] >= 0:
                x, levels = row[node["feature"]], node["levels"]
                left = (
                    node["missing_left"]
                    if pd.isna(x)
                    else x <= node["threshold"]
                    if levels is None
                    else x in levels
                )
                parent, depth = node.name[1], depth + 1
                node = nodes.loc[tree, node["left" if left else "right"]]
            assert (node.name[1], node["depth"], node["parent"]) == (leaf, depth, parent)
        assert_allclose(nodes.loc[list(enumerate(leaves))].filter(like="value_").sum(), shares)


def test_the_frame_in_other_libraries():
    model = fitted("tree")
    levels = model.trees_to_frame()["levels"].tolist()
    assert model.trees_to_frame("polars")["levels"].to_list() == levels
    assert model.trees_to_frame("pyarrow")["levels"].to_pylist() == levels


@pytest.fixture
def figures():
    yield
    plt.close("all")


def test_the_summary_draws_each_value_in_its_columns_row(figures):
    model = fitted("classes")
    display = ShapSummaryDisplay.from_estimator(model, X, output=2)
    values = model.shap_values(X)[..., 2]
    order = np.argsort(-np.abs(values).mean(axis=0))
    across, down = display.ax_.collections[0].get_offsets().T
    assert_array_equal(across.reshape(300, 4), values[:, order])
    assert_array_equal(down.reshape(300, 4).round(), np.tile(range(4), (300, 1)))
    assert display.names == [X.columns[k].replace("\n", "\\n") for k in order]
    shades = display.shades[:, display.names.index("a")]
    assert_array_equal(shades.argsort(kind="stable"), X["a"].to_numpy().argsort(kind="stable"))
    assert np.isnan(display.shades[:, order == 3]).all()
    display.figure_.canvas.draw()
    with pytest.raises(ValueError, match=r"output must be one of \[0, 1, 2\]"):
        ShapSummaryDisplay.from_estimator(model, X)


@pytest.mark.parametrize(("output", "sign"), [(None, 1), (False, -1)])
def test_one_rows_bars_lead_to_its_score(output, sign, figures):
    model, row = fitted("stumps"), X[:1].assign(**{CITY: "it's\n$x$", "a": np.nan})
    display = ShapRowDisplay.from_estimator(model, row, background=X, output=output, top=3)
    assert display.base == pytest.approx(sign * raw(model, X).mean())
    top = display.ax_.patches[0]
    assert top.get_x() + top.get_width() == pytest.approx(sign * raw(model, row)[0])
    assert display.names[-1] == "1 more"
    display = ShapRowDisplay.from_estimator(model, row)
    assert {"a is missing", 'the "city"\\n$ = it\'s\\n$x$'} < set(display.names)
    display.figure_.canvas.draw()
    with pytest.raises(ValueError, match="one row"):
        ShapRowDisplay.from_estimator(model, X)


def test_split_counts_are_drawn(figures):
    display = ImportanceDisplay.from_estimator(fitted("stumps"), kind="count")
    assert display.importances.sum() == 4
