"""A row is predicted to the same bits alone, among a few, in batches and by stages."""

import copy

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from tables import awkward, classes, plain

from fastboost import GradientBoostingClassifier, GradientBoostingRegressor
from fastboost.estimators.base import features_of

pytestmark = [pytest.mark.kernels, pytest.mark.quick]


@pytest.mark.parametrize("store", [np.asarray, np.float32, np.asfortranarray, sparse.csr_array])
def test_a_row_scores_the_same_in_any_company(kind, store):
    X, y = awkward(3, 300)
    model, X = kind.fit(X, y), store(X)
    batch = kind.scores(model, X)
    for size in 1, 3:
        parts = [kind.scores(model, X[start : start + size]) for start in range(0, 60, size)]
        assert_array_equal(np.concatenate(parts), batch[:60])


def test_a_row_goes_down_more_trees_than_a_block_holds():
    X, y = plain(200)
    model = GradientBoostingClassifier(n_estimators=200).fit(X, classes(y, 3))
    assert_array_equal(model.predict_proba(X[:1]), model.predict_proba(X)[:1])
    twin = copy.deepcopy(model._model.forest)
    assert "_tree_records" not in vars(twin)  # it holds the original's addresses


def test_a_row_takes_its_offset():
    X, y = plain()
    model = GradientBoostingRegressor(n_estimators=3).fit(X, y)
    assert model.predict(X[:1], offset=[2.0]) == pytest.approx(model.predict(X[:1]) + 2)


@pytest.mark.parametrize("library", [pd, pl])
def test_a_short_frame_is_read_as_a_long_one(library):
    X, y = plain(2000)
    columns = {"a": X[:, 0].astype(np.float32), "b": (X[:, 1] * 1e9).astype(int), "c": X[:, 2]}
    frame = library.DataFrame(columns)
    model = GradientBoostingRegressor(n_estimators=9).fit(frame, y + X[:, 1])
    expected = model.predict(frame)
    for size in 1, 50:
        assert_array_equal(model.predict(frame[:size]), expected[:size])
        assert_array_equal(model.predict(frame[["c", "a", "b"]][:size]), expected[:size])

    dated = library.DataFrame(columns | {"c": np.arange(2000).astype("datetime64[ms]")})
    with pytest.raises(ValueError, match="now holds dates"):
        model.predict(dated[:1])
    with pytest.raises(ValueError, match="0 sample"):
        model.predict(frame[:0])
    with pytest.warns(UserWarning, match="feature names"):
        model.predict(X[:1, :3])


@pytest.mark.parametrize(
    ("beside", "kind"),
    [(int, "category"), (int, pd.SparseDtype(int, np.nan)), (int, "Int64"), (float, "Int8")],
    ids=str,
)
def test_a_short_frame_keeps_the_missing_values_of_pandas_own_types(beside, kind):
    numbers = np.tile([np.nan, 1, 2, 3], 300)
    frame, y = (
        pd.DataFrame({"a": np.ones(1200, beside), "b": numbers}),
        np.nan_to_num(numbers, nan=9),
    )
    model = GradientBoostingRegressor(n_estimators=3).fit(frame, y)
    column = pd.Series(pd.Categorical(numbers, [1, 2, 3]) if kind == "category" else numbers)
    typed = frame.assign(b=column.astype(kind))
    for size in 1, 4, 1200:
        assert_array_equal(model.predict(typed[:size]), model.predict(frame)[:size])


def test_one_row_is_refused_as_many_are():
    X, y = plain(50, 2)
    model = GradientBoostingRegressor(n_estimators=1).fit(pd.DataFrame(X, columns=["a", "b"]), y)
    with pytest.raises(ValueError, match="lacks the columns 'a'"):
        model.predict(pd.DataFrame(X[:1], columns=pd.Index([pd.NA, "b"], "string")))
    with pytest.raises(ValueError, match="n_jobs must be"):
        model.fit(X, y).set_params(n_jobs=0).predict(X[:1])


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.filterwarnings("error")  # a forest gives probabilities of 0
def test_log_probabilities_are_the_logarithms(classifier, n_classes):
    X, y = plain()
    model = classifier().fit(X, classes(y, n_classes))
    assert_allclose(np.exp(model.predict_log_proba(X)), model.predict_proba(X), rtol=1e-12)


@pytest.mark.parametrize("n_held", [1, 3 * 500 * 4, 10**6])
def test_stages_are_the_shorter_models_however_many_are_held(n_held, monkeypatch):
    X, y = plain(500)
    monkeypatch.setattr("fastboost.model.forest._STAGED_SCORES", n_held)
    model = GradientBoostingClassifier(n_estimators=10).fit(X, classes(y, 3))
    forest, stages = model._model.forest, list(model.staged_decision_function(X))
    expected = [forest.first_rounds(n + 1).scores(features_of(model, X), 1) for n in range(10)]
    assert_array_equal(stages, expected)
