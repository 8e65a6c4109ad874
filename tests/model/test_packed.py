"""A packed forest is small, stays so while it predicts, and holds the same trees."""

import copy
import gc
import pickle
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tables import awkward, classes, plain, with_levels

import fastboost
from fastboost import GradientBoostingClassifier, GradientBoostingRegressor
from fastboost.model.io.state import FORMAT, from_state, to_state
from fastboost.model.packed import PackedTrees

SHAPES = {
    "small": {"max_leaf_nodes": 8},
    "two_byte_children": {"max_leaf_nodes": 200},
    "too_large_to_compile": {"max_leaf_nodes": 400},
    "no_splits": {"min_samples_leaf": 10_000},
}


def with_forest(model, forest):
    twin = copy.copy(model)
    twin._model = replace(model._model, forest=forest)
    return twin


def fit(shape, factor=1.0):
    X, y = with_levels(*awkward(3, 1500), 0, 90)
    settings = {"min_samples_leaf": 1, "max_depth": None, "n_jobs": 1} | SHAPES[shape]
    model = GradientBoostingRegressor(n_estimators=4, categorical_features=[0], **settings)
    return model.fit(X, np.c_[y, y**2] * factor), X


@pytest.mark.parametrize("shape", SHAPES)
def test_packing_keeps_the_trees_to_float32_and_saving_keeps_them_exactly(shape):
    model, X = fit(shape)
    trees = model._model.forest.trees
    nodes, is_leaf = trees.nodes.copy(), trees.nodes["left"] == 0
    nodes["gain"] = nodes["gain"].astype(np.float32)
    values = np.where(is_leaf[:, None], trees.values.astype(np.float32), np.float64(0))
    expected = trees._replace(nodes=nodes, values=values)
    large = with_forest(model, replace(model._model.forest, trees=expected))

    small = with_forest(model, model._model.forest.rounded())
    for twin in small, pickle.loads(pickle.dumps(small)):
        for forest in twin._model.forest, copy.deepcopy(twin._model.forest):
            assert isinstance(forest.stored, PackedTrees)
            for own, wanted in zip(forest.trees, expected, strict=True):
                assert_array_equal(own, wanted, strict=True)
        for rows in X[:1], X[:9], X:
            assert_array_equal(twin.predict(rows), large.predict(rows))
        assert_array_equal(twin.apply(X), model.apply(X))
        assert_array_equal(twin.feature_importances_, large.feature_importances_)


@pytest.mark.parametrize("factor", [2.0**-200, 2.0**-80, 2.0**80, 2.0**200])
def test_values_or_gains_beyond_float32_are_rounded_alike(factor):
    model, X = fit("small")
    forest, table = model._model.forest, model._model.table(X, 1, "test")
    nodes = forest.trees.nodes.copy()
    nodes["gain"] *= factor**2
    trees = forest.trees._replace(nodes=nodes, values=forest.trees.values * factor)
    extreme, usual = replace(forest, base=forest.base * factor, trees=trees), forest.rounded()
    assert_array_equal(extreme.rounded().scores(table, 1), usual.scores(table, 1) * factor)
    assert_allclose(extreme.rounded().importances(), usual.importances(), rtol=1e-12)


@pytest.mark.parametrize("n_classes", [2, 8])
def test_a_default_model_takes_few_bytes_for_each_leaf(n_classes, tmp_path):
    X, _ = plain(4000)
    y = classes(np.sin(2 * X[:, 0]) + X[:, 1] * np.tanh(X[:, 2]), n_classes)
    model = GradientBoostingClassifier(random_state=0, n_jobs=1).fit(X, y)
    n_leaves, n_values = model._model.forest.stored.values.shape
    model.save(tmp_path / "model")

    def use(model):
        model.predict(X[:1]), model.predict(X[:20]), model.feature_importances_
        assert "_unpacked" not in vars(model._model.forest)

    use(model)
    tracemalloc.start()
    loaded, resident = fastboost.load(tmp_path / "model"), []
    for step in lambda _: None, use:
        step(loaded), gc.collect()
        resident.append(tracemalloc.get_traced_memory()[0] / n_leaves)
    tracemalloc.stop()

    most = 22 + 4 * n_values  # against 112 for each leaf, and 16 for each further value, unpacked
    assert (tmp_path / "model").stat().st_size / n_leaves < most
    assert len(pickle.dumps(model)) / n_leaves < most
    assert resident[0] < most + 4
    assert resident[1] < most + 18


@pytest.mark.parametrize(
    ("name", "kind", "value"),
    [
        ("left", "u1", 0),
        ("left", "u1", 2),
        ("left", "u1", 255),
        ("test", "u1", 255),
        ("roots", "<i8", 1),
        ("first_output", "<i8", 2),
        ("gain", "<f4", np.inf),
        ("values", "<f4", np.nan),
        ("tests.feature", "<i4", 1000),
        ("tests.first_word", "<i8", -1),
        ("tests.n_words", "<i4", 1000),
        ("tests.threshold", "<f8", np.nan),
        ("n_rows", "u1", None),
    ],
)
def test_a_wrong_number_or_length_in_packed_arrays_is_refused(name, kind, value):
    model = fit("small")[0]._model
    state = {"format": FORMAT, **to_state(replace(model, forest=model.forest.rounded()))}
    array = np.frombuffer(state["arrays"][name], kind)
    changed = [] if value is None else [np.append(value, array[1:]).astype(kind)]
    for wrong in array[:-1], array[:0], *changed:
        with pytest.raises(ValueError, match="damaged"):
            from_state(state | {"arrays": state["arrays"] | {name: wrong.tobytes()}})
