"""A fit on a cluster gives the model of one process, and is used like it."""

import json
import pickle
import subprocess
import sys

import dask
import dask.array as da
import dask.dataframe as dd
import kept_models
import numpy as np
import pandas as pd
import pytest
from clusters import assert_same_model, beside, local_cluster, orders, spread
from distributed import Client
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone
from tables import awkward, classes, plain

import fastboost
from fastboost.dask import GradientBoostingClassifier, GradientBoostingRegressor, shard

X, Y = orders()
TARGET = beside(X, Y)
WEIGHTS = np.where(np.arange(len(Y)) < 400, 0, np.random.default_rng(1).uniform(0.1, 3, len(Y)))
GROUPS = np.array([f"g{k}" for k in np.random.default_rng(2).integers(90, size=len(Y))], object)
OFFSETS = np.random.default_rng(3).normal(size=len(Y)) / 4
BRIEF = {"n_estimators": 4, "random_state": 0}


@pytest.fixture(scope="module", autouse=True)
def client():
    with local_cluster(2, threads_per_worker=2) as cluster, Client(cluster) as client:
        yield client


def check(model, X, y, shares=None, **arguments):
    """Fit both ways, with X cut otherwise than the rest."""
    expected = clone(model.to_local()).fit(X, y, **arguments)
    cut = {
        name: spread(values) if name.startswith("X") else spread(beside(table, values), [0.3])
        for name, values in arguments.items()
        for table in [arguments["X_val"] if name.endswith("_val") else X]
    }
    table = spread(X) if shares is None else spread(X, shares)
    model.fit(table, spread(beside(X, y), [0.5]), **cut)
    assert_same_model(model, expected)
    return model


@pytest.mark.parametrize("shares", [[], [0, 1], np.linspace(0, 1, 12)], ids=len)
def test_partitions_do_not_change_the_model(shares):
    X, y = awkward(3, n_rows=5000)
    check(GradientBoostingRegressor(**BRIEF), X, y, shares)


def test_bins_come_from_a_table_too_long_to_sort():
    X, y = plain(70_000)
    X[:, 1] = np.arange(len(X)) == 12_345
    check(GradientBoostingRegressor(**BRIEF), X, y + 1e3 * X[:, 1], sample_weight=1 + X[:, 2] ** 2)


@pytest.mark.parametrize(
    "settings",
    [
        {"subsample": 0.5, "max_features": 0.5, "splitter": "random"},
        {"max_leaf_nodes": None, "max_depth": 4, "grow_policy": "depthwise"},
        {"max_leaf_nodes": 300, "min_samples_leaf": 1, "l1_regularization": 0.1},
        {"monotonic_cst": {"a": 1}, "interaction_cst": "pairwise", "init": "zero"},
        {"early_stopping": True, "scoring": "neg_mean_absolute_error"},
        {"early_stopping": True, "scoring": "r2", "validation_split": "latest"},
        {"derived_columns": True},
    ],
    ids=lambda settings: "-".join(settings),
)
def test_settings_and_weights_give_the_local_model(settings):
    check(GradientBoostingRegressor(**BRIEF, **settings), X, Y, sample_weight=WEIGHTS)


def test_sampling_by_gradient_draws_the_same_rows():
    X, y = plain(24_000)  # enough for the first two rounds to be sampled
    settings = BRIEF | {"subsample": "auto", "max_leaf_nodes": 6, "early_stopping": True}
    model = check(GradientBoostingClassifier(**settings), X, classes(y, 3), np.linspace(0, 1, 8))
    unsampled = clone(model.to_local()).set_params(subsample=1.0).fit(X, classes(y, 3))
    assert (model.apply(X) != unsampled.apply(X)).any()


@pytest.mark.parametrize("loss", ["squared_error", "poisson", "tweedie"])
def test_losses_start_from_the_same_constant_beside_offsets(loss):
    check(GradientBoostingRegressor(**BRIEF, loss=loss), X, np.exp(Y / 3), offset=OFFSETS)


def test_weights_and_offsets_are_judged_in_the_whole_table():
    model, is_late = GradientBoostingRegressor(**BRIEF, loss="poisson"), np.arange(len(Y)) >= 1800
    check(model, X[["a"]].values, np.exp(Y), sample_weight=is_late.astype(int).astype(object))
    with pytest.raises(ValueError, match="offset spans 365"):
        model.fit(spread(X), np.exp(TARGET), offset=beside(X, 365 * is_late))


def test_a_loss_function_must_treat_each_row_alone():
    def pseudo_huber(y, raw):
        size = np.sqrt(1 + (raw - y) ** 2)
        return (raw - y) / size, size**-3, size - 1

    check(GradientBoostingRegressor(**BRIEF, loss=pseudo_huber, early_stopping=True), X, Y)
    for loss in (lambda y, raw: (raw - y / y.std(), 1), lambda y, raw: (WEIGHTS * (raw - y), 1)):
        with pytest.raises(ValueError, match="cannot be distributed"):
            GradientBoostingRegressor(loss=loss).fit(spread(X), TARGET)


@pytest.mark.parametrize("class_weight", ["balanced", {"c0": 0, "c2": 3}], ids=str)
def test_a_partition_may_lack_a_class(class_weight):
    order = np.argsort(Y)
    labels = pd.Series([f"c{k}" for k in classes(Y[order], 3)])
    model = GradientBoostingClassifier(**BRIEF, class_weight=class_weight, early_stopping=True)
    check(model, X.iloc[order], labels, sample_weight=WEIGHTS[order])


def test_several_targets_and_labels():
    both = np.column_stack([Y, X["a"]])
    check(GradientBoostingRegressor(**BRIEF), X, both)
    check(GradientBoostingClassifier(**BRIEF), X, (both > 0).astype(int))


@pytest.mark.parametrize("split", ["random", "latest"])
def test_groups_stay_whole_across_partitions(split):
    model = GradientBoostingClassifier(**BRIEF, early_stopping=True, validation_split=split)
    check(model, X, Y > 0, groups=GROUPS)


AUTOMATIC = {"learning_rate": 1.0, "n_iter_no_change": 2, "max_leaf_nodes": 6}


def test_the_automatic_fit_has_the_same_members_and_columns():
    model = check(GradientBoostingRegressor(**AUTOMATIC), X, Y, sample_weight=WEIGHTS)
    assert model.chosen_["n_members"] == 8
    assert {"mean(item)", "count(town)"} < set(model.chosen_["derived_columns"])


def test_the_automatic_fit_of_many_classes_stops_on_given_rows():
    (X_val, y_val), labels = orders(700, seed=1), classes(Y, 3)
    given = {"X_val": X_val, "y_val": classes(y_val, 3), "sample_weight_val": WEIGHTS[-700:]}
    model = GradientBoostingClassifier(**AUTOMATIC)
    assert check(model, X, labels, sample_weight=WEIGHTS, **given).chosen_["vector_leaves"]


def test_copies_in_other_partitions_count_as_one_group():
    rows = np.random.default_rng(0).integers(1000, size=len(Y)) * 3
    check(
        GradientBoostingClassifier(**AUTOMATIC, effort=1),
        X.iloc[rows].reset_index(drop=True),
        Y[rows] > 0,
    )


def test_a_tiny_table_and_a_constant_one():
    check(GradientBoostingRegressor(effort=1, max_leaf_nodes=2), X[:9], Y[:9])
    check(GradientBoostingRegressor(**BRIEF), np.ones((80, 2)), Y[:80])


def test_a_warm_start_goes_on_as_one_long_fit():
    model = GradientBoostingRegressor(**BRIEF, warm_start=True).fit(spread(X), spread(TARGET))
    model.set_params(n_estimators=7).fit(spread(X), spread(TARGET))
    assert_same_model(model, clone(model.to_local()).fit(X, Y))


def test_a_checkpoint_resumes(tmp_path, client):
    model, path = GradientBoostingClassifier(**AUTOMATIC, effort=1, client=client), tmp_path / "fit"
    table, labels = spread(X), beside(X, classes(Y, 3))
    model.fit(table, labels, checkpoint=path, callback=lambda round_, _: round_ == 2)
    assert fastboost.load(path).n_iter_ == 2
    resumed, whole = (
        model.fit(table, labels, checkpoint=path),
        clone(model.to_local()).fit(X, labels),
    )
    assert_array_equal(resumed.predict_proba(X), whole.predict_proba(X))
    with pytest.raises(ValueError, match="to other data"):
        model.fit(table, 2 - labels, checkpoint=path)


def test_parquet_trains_with_bins_in_files(tmp_path, client):
    frame = X.assign(item=X["item"].astype(int), target=Y)
    dd.from_pandas(frame, npartitions=7).to_parquet(tmp_path)
    table, model = dd.read_parquet(tmp_path), GradientBoostingRegressor(**BRIEF)

    def limit(bins):
        shard._MOST_RESIDENT_BINS, shard._MOST_SHARD_ROWS = bins

    usual = shard._MOST_RESIDENT_BINS, shard._MOST_SHARD_ROWS
    client.run(limit, (0, 512))
    try:
        model.fit(table.drop(columns="target"), table["target"])
    finally:
        client.run(limit, usual)
    assert_same_model(model, clone(model.to_local()).fit(frame.drop(columns="target"), Y))
    table["predicted"] = model.predict(table)
    assert_array_equal(table["predicted"].compute(), model.predict(frame))


@pytest.fixture(scope="module")
def classifier(client):
    labels = beside(X, np.array(["low", "mid", "high"])[classes(Y, 3)])
    return GradientBoostingClassifier(**BRIEF, client=client).fit(spread(X), labels), labels


@pytest.mark.parametrize("method", ["predict", "predict_proba", "decision_function", "apply"])
def test_it_predicts_lazily_on_collections_and_at_once_on_tables(classifier, method):
    predict = getattr(classifier[0], method)
    lazy, expected = predict(spread(X)), predict(X)
    assert isinstance(lazy, da.Array)
    assert isinstance(expected, np.ndarray)
    assert_array_equal(lazy.compute(), expected, strict=True)


def test_prediction_computes_nothing_until_asked_but_checks_the_columns(classifier):
    lazy = classifier[0].predict(spread(X).map_partitions(lambda _: 1 / 0, meta=X[:0]))
    with pytest.raises(ZeroDivisionError):
        lazy.compute()
    with pytest.raises(ValueError, match="lacks the columns 'a'"):
        classifier[0].predict(spread(X).drop(columns="a"))


def test_arrays_keep_their_chunks_and_take_offsets():
    (X, y), offsets = plain(), OFFSETS[:500]
    table = da.from_array(X, (150, 3))
    model = GradientBoostingRegressor(**BRIEF).fit(table, y, offset=offsets)
    lazy = model.predict(table, offset=da.from_array(offsets, 77))
    assert lazy.chunks == table.chunks[:1]
    assert_array_equal(lazy, model.predict(X, offset=offsets))
    assert model.score(table, spread(y), offset=0) == model.score(X, y, offset=0)


def test_it_saves_as_a_model_that_needs_no_dask(classifier, tmp_path):
    classifier[0].save(tmp_path / "model")
    assert_same_model(fastboost.load(tmp_path / "model"), classifier[0])
    script = "import sys, fastboost; fastboost.load(sys.argv[1]); assert 'dask' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, tmp_path / "model"], check=True)


def test_a_clone_keeps_the_client_and_a_pickle_drops_it(classifier, client):
    model, labels = classifier
    assert clone(model).client is client
    restored = pickle.loads(pickle.dumps(model))
    assert restored.client is None
    assert restored.score(spread(X), spread(labels)) == model.score(X, labels)


@pytest.mark.parametrize(
    "settings",
    [
        {"loss": "quantile", "quantile": 0.9},
        {"loss": "absolute_error"},
        {"loss": "huber"},
        {"line_search": True},
        {"estimator": fastboost.DecisionTreeRegressor()},
        {"device": "cuda"},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_what_cannot_be_distributed_is_refused_before_any_work(settings):
    unreadable = spread(X).map_partitions(lambda _: 1 / 0, meta=X[:0])
    with pytest.raises(ValueError, match="cannot be distributed"):
        GradientBoostingRegressor(**settings).fit(unreadable, Y)


def shuffled(part):
    return part.sample(frac=1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": spread(TARGET[1:])}, "has 2999 rows, but its table has 3000"),
        ({"X": spread(Y[:, None]), "y": Y[1:]}, "y has 2999 rows, but its table has 3000"),
        ({"y": spread(TARGET.mask(Y > 3))}, "partition that starts at row"),
        ({"y": dask.delayed(Y)}, "Make a Dask frame or array"),
        ({"y": None}, "requires y to be passed"),
        ({"sample_weight": spread(0 * TARGET)}, "zero in every row"),
        ({"sample_weight": spread(TARGET)}, "cannot be negative"),
        ({"X": spread(X.assign(y=Y)[:0]), "y": "y"}, "X has 0 rows"),
        ({"X": spread(Y), "y": Y}, "must be a table of rows and columns"),
        ({"X": spread(Y[:, None]).map_blocks(sparse.csr_matrix), "y": Y}, "needs a dense table"),
        ({"X": spread(X.assign(y=Y)).map_partitions(shuffled), "y": "y"}, "came out differently"),
        (
            {"X": spread(np.array([[1.5]] * 1800 + [["a"]] * 1200, object)), "y": Y},
            "Give it one type",
        ),
        ({"X_val": spread(X[["a"]]), "y_val": TARGET}, "X_val lacks the columns"),
        ({"y_val": Y}, "without X_val"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        GradientBoostingRegressor(**BRIEF).fit(**{"X": spread(X), "y": spread(TARGET)} | changes)


@pytest.mark.parametrize("names", [["init_model"], ["plan"], ["init_model", "plan"]], ids="-".join)
@pytest.mark.parametrize("settings", [{}, BRIEF], ids=["default", "plain"])
def test_an_initial_model_and_a_plan(settings, names):
    brief = {"callback": lambda round_, _: round_ == 4}
    earlier = fastboost.GradientBoostingRegressor(random_state=0).fit(*orders(seed=1), **brief)
    model, given = GradientBoostingRegressor(**settings), dict.fromkeys(names, earlier) | brief
    expected = model.to_local().fit(X, Y, **given)
    assert_same_model(model.fit(spread(X), spread(TARGET), **given), expected)


def test_the_exponential_loss():
    check(GradientBoostingClassifier(**BRIEF, loss="exponential"), X, Y > 0)


def test_a_pickle_from_an_earlier_release_predicts_and_fits():
    """Release 0.3.0 fitted it to `table()`, on a cluster."""
    stem, (X, y) = kept_models.FIXTURES / "format-2" / "dask", kept_models.table()
    model = pickle.loads(stem.with_suffix(".pickle").read_bytes())
    expected = json.loads(stem.with_suffix(".json").read_text())["predictions"]
    assert (type(model), model.client) == (GradientBoostingRegressor, None)
    assert model.predict(spread(X)).compute()[:30] == pytest.approx(expected, abs=1e-12)
    assert check(model, X, y).predict(X)[:30] == pytest.approx(expected, abs=1e-12)
