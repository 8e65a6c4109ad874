"""Each row of X meets its own target, weight, offset and group, or the call is refused."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from clusters import assert_same_model, local_cluster, spread
from distributed import Client
from numpy.testing import assert_array_equal
from sklearn.base import clone

import fastboost
from fastboost.dask import GradientBoostingClassifier, GradientBoostingRegressor

RNG, N_ROWS, FEATURES = np.random.default_rng(0), 1200, ["a", "b"]
ROWS = pd.DataFrame(RNG.normal(size=(N_ROWS, 3)), columns=[*FEATURES, "o"])
ROWS = ROWS.assign(y=3 * ROWS["a"] + ROWS["o"], w=RNG.uniform(1, 2, N_ROWS))
ROWS = ROWS.assign(id=RNG.integers(60, size=N_ROWS))
MIXED = ROWS.sample(frac=1, random_state=0)
NAMES = {"y": "y", "sample_weight": "w", "offset": "o"}
BRIEF = {"n_estimators": 3, "random_state": 0}


@pytest.fixture(scope="module", autouse=True)
def client():
    with local_cluster(2) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Without an index, so that each partition counts from 0."""
    folder = tmp_path_factory.mktemp("rows")
    dd.from_pandas(ROWS, npartitions=6).to_parquet(folder, write_index=False)
    return folder


@pytest.fixture(scope="module")
def model():
    return GradientBoostingRegressor(**BRIEF).fit(cut(ROWS.drop(columns="id")), **NAMES)


def cut(rows, npartitions=3, **options):
    return dd.from_pandas(rows, npartitions=npartitions, **options)


def columns(rows, names=NAMES):
    return {argument: rows[name] for argument, name in names.items()}


def local_fit(X, y, **arguments):
    return fastboost.GradientBoostingRegressor(**BRIEF).fit(X, y, **arguments)


def pair(table):
    return table[FEATURES], table["y"]


def keys():
    return cut(ROWS[["id"]].drop_duplicates(), 2)


SHUFFLES = {
    "sort": lambda table: table.sort_values("a"),
    "tasks": lambda table: table.shuffle("a", shuffle_method="tasks"),
    "stages": lambda table: table.shuffle("a", shuffle_method="tasks", max_branch=2),
    "disk": lambda table: table.shuffle("a", shuffle_method="disk"),
    "join": lambda table: table.merge(keys(), broadcast=False),
    "broadcast": lambda table: table.merge(keys(), broadcast=True),
}


def merged():
    return SHUFFLES["join"](cut(ROWS))


def test_named_columns_are_not_features_and_give_the_local_model():
    names = NAMES | {"groups": "id"}
    model = GradientBoostingRegressor(**BRIEF, early_stopping=True, scoring="explained_variance")
    expected = clone(model.to_local()).fit(ROWS[FEATURES], **columns(ROWS, names))
    for table in cut(MIXED), ROWS:
        assert_same_model(model.fit(table, **names), expected)
    names_val = {f"{argument}_val": name for argument, name in names.items()}
    given = columns(ROWS[:800], names) | columns(ROWS[800:], names_val)
    expected.fit(ROWS[FEATURES][:800], X_val=ROWS[FEATURES][800:], **given)
    model.fit(cut(ROWS[:800]), X_val=cut(ROWS[800:]), **names, **names_val)
    assert_same_model(model, expected)


def test_a_list_names_several_targets_unless_it_has_a_label_for_each_row():
    model = GradientBoostingRegressor(**BRIEF).fit(cut(ROWS[["a", "b", "y", "o"]]), ["y", "o"])
    assert_same_model(model, local_fit(ROWS[FEATURES], ROWS[["y", "o"]]))
    labels = np.where(ROWS["y"] > 0, "a", "b").tolist()
    classifier = GradientBoostingClassifier(**BRIEF).fit(ROWS[FEATURES], labels)
    assert classifier.score(cut(ROWS.assign(y=labels)), "y") == classifier.score(ROWS, labels)


@pytest.mark.parametrize("X", [cut(ROWS), ROWS, da.ones((9, 2))], ids=type)
def test_a_missing_column_is_named(X):
    with pytest.raises(ValueError, match="y names the column 'target', but its table is not"):
        GradientBoostingRegressor(**BRIEF).fit(X, "target")


@pytest.mark.parametrize("way", SHUFFLES)
def test_after_a_shuffle_only_named_columns_serve(way, model):
    table = SHUFFLES[way](cut(ROWS, 5))
    fitted = clone(model).fit(table[["a", "b", "y"]], "y")
    expected = local_fit(*pair(ROWS)).predict(ROWS)
    assert fitted.predict(ROWS) == pytest.approx(expected)
    assert model.score(table, **NAMES) == pytest.approx(model.score(ROWS, **columns(ROWS)))
    for X in table[FEATURES], table[FEATURES].to_dask_array():
        with pytest.raises(ValueError, match=r"another shuffle.*y='column'"):
            clone(model).fit(X, table["y"])
    with pytest.raises(ValueError, match="Persist the whole table"):
        model.predict(table, offset="o")


def test_named_columns_come_from_one_computation(model):
    table = cut(ROWS).map_partitions(lambda part: part.sample(frac=1, ignore_index=True))
    expected = pytest.approx(model.score(ROWS, **columns(ROWS)))
    assert model.score(table, **NAMES) == expected
    assert model.score(table[FEATURES], **columns(table)) == expected
    predictions = np.sort(model.predict(table, offset="o").compute())
    assert_array_equal(predictions, np.sort(model.predict(ROWS, offset=ROWS["o"])))


def masked(table):
    return [own[table["w"] > 1.5] for own in pair(table)]


def transformed(table):
    X, y = pair(table)
    return (X - X.mean()).fillna(0).assign(c=table["a"].cumsum()), np.exp(y / 9).astype("f4")


ALIGNED = {
    "parquet": pair,
    "filtered": lambda table: pair(table[table["w"] > 1.5].reset_index(drop=True)),
    "masked": masked,
    "transformed": transformed,
    "sampled": lambda table: pair(table.sample(frac=0.5, random_state=0)),
    "split": lambda table: pair(table.random_split([0.5, 0.5], random_state=0, shuffle=True)[0]),
    "repartitioned": lambda table: (table[FEATURES].repartition(npartitions=2), table["y"]),
    "persisted merge": lambda _: pair(merged().persist()),
    "repeating index": lambda _: pair(cut(ROWS.set_index("id"))),
    "both sorted": lambda _: (cut(MIXED[FEATURES]), cut(MIXED["y"], 5)),
    "unsorted": lambda _: (cut(MIXED[FEATURES], sort=False), MIXED["y"]),
    "text index": lambda _: (
        cut(ROWS[FEATURES].rename(str), sort=False),
        ROWS["y"].rename(index=str),
    ),
    "one partition": lambda _: (cut(ROWS[FEATURES], 1), ROWS["y"]),
    "persisted apart": lambda _: [own.persist() for own in pair(cut(MIXED))],
    "arrays": lambda _: [spread(own.to_numpy()).persist() for own in pair(MIXED)],
    "array and pandas": lambda _: (spread(MIXED[FEATURES].to_numpy()), MIXED["y"]),
    "arrays of a frame": lambda table: [own.values for own in pair(table)],
    "arrays of a persisted merge": lambda _: [own.values for own in pair(merged().persist())],
}


@pytest.mark.parametrize("way", ALIGNED)
def test_rows_that_are_shown_to_be_aligned_give_the_local_model(way, files):
    X, y = ALIGNED[way](dd.read_parquet(files))
    rows = [own.compute() if hasattr(own, "compute") else own for own in (X, y)]
    model, expected = GradientBoostingRegressor(**BRIEF).fit(X, y), local_fit(*rows)
    assert_same_model(model, expected)
    assert model.score(X, y) == pytest.approx(expected.score(*rows))
    assert model.score(X, y) > 0.2


def renumbered(part):
    return part.sort_values("a", ignore_index=True)


def repeating(rows):
    return cut(rows.set_axis(np.arange(N_ROWS) // 2))


DOUBTFUL = {
    "sorted beside pandas": (lambda _: (cut(MIXED[FEATURES]), MIXED["y"]), "indexes differ"),
    "pandas beside sorted": (lambda _: (MIXED[FEATURES], cut(MIXED["y"])), "indexes differ"),
    "beside NumPy": (lambda _: (cut(MIXED[FEATURES]), MIXED["y"].values), "only one has an index"),
    "beside an array": (lambda _: (spread(MIXED.values), cut(MIXED["y"])), "only one has an index"),
    "sorted array": (lambda _: (cut(MIXED).values, MIXED["y"].values), "only one was made"),
    "repeating": (lambda _: (repeating(ROWS), repeating(MIXED["y"])), "which row is which"),
    "renumbered": (lambda table: (table.map_partitions(renumbered), table["y"]), "which row"),
    "persisted apart": (lambda _: [own.persist() for own in pair(merged())], "which row|differ"),
    "one partition": (
        lambda _: [
            own.persist() for own in pair(merged().repartition(npartitions=1).reset_index())
        ],
        "which row is which",
    ),
    "sorted, then reset": (
        lambda _: (cut(MIXED, 1).reset_index(drop=True), MIXED["y"].reset_index(drop=True)),
        "which row is which",
    ),
    "arrays persisted": (lambda _: [own.values.persist() for own in pair(merged())], "apart"),
    "persisted, then arrays": (lambda _: [own.persist().values for own in pair(merged())], "apart"),
}


@pytest.mark.parametrize("way", DOUBTFUL)
def test_rows_that_cannot_be_shown_to_be_aligned_are_refused(way, files, model):
    make, cause = DOUBTFUL[way]
    X, y = make(dd.read_parquet(files))
    for method in clone(model).fit, model.score, model.calibrate:
        with pytest.raises(ValueError, match=f"rows of y cannot be paired.*({cause})"):
            method(X, y)
    for method in model.predict, model.staged_predict:
        with pytest.raises(ValueError, match=f"rows of offset cannot be paired.*({cause})"):
            method(X, offset=y)


@pytest.mark.parametrize("suffix", ["", "_val"])
@pytest.mark.parametrize("argument", ["y", "sample_weight", "offset", "groups"])
def test_every_argument_of_fit_is_checked(argument, suffix):
    given = {"X": cut(MIXED), "y": "y", "X_val": cut(MIXED), "y_val": "y"}
    with pytest.raises(ValueError, match=f"rows of {argument}{suffix} cannot be paired"):
        GradientBoostingRegressor(**BRIEF).fit(**given | {argument + suffix: MIXED["id"]})


def test_an_offset_is_a_name_or_a_column(model, files):
    table, expected = dd.read_parquet(files), model.predict(ROWS, offset=ROWS["o"])
    assert_array_equal(model.predict(table, offset="o").compute(), expected)
    assert_array_equal(model.predict(table[FEATURES], offset=table["o"]).compute(), expected)
    assert_array_equal(model.predict(ROWS, offset="o"), expected)
    assert_array_equal(list(model.staged_predict(table, offset="o"))[-1], expected)


def test_a_scalar_offset_serves_every_partition(model):
    assert_array_equal(model.predict(cut(ROWS), offset=1.5), model.predict(ROWS, offset=1.5))
    with pytest.raises(ValueError, match="offset=0"):
        model.predict(cut(ROWS))


def test_calibration_takes_named_columns(model):
    with pytest.raises(ValueError, match="The fit has seen"):
        model.calibrate(cut(MIXED), **NAMES)
    new, mixed = (table.assign(y=table["y"] + 0.01) for table in (ROWS, MIXED))
    expected = model.to_local().calibrate(new, **columns(new))
    intervals = model.calibrate(cut(mixed), **NAMES).predict_interval(cut(ROWS), offset="o")
    assert_array_equal(intervals.compute(), expected.predict_interval(ROWS, offset=ROWS["o"]))
