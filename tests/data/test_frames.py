"""Frames as people have them give the same model as a clean table, or an error that says why."""

import datetime as dt
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import r2_score
from tables import plain

import fastboost
from fastboost import AdaBoostClassifier, GradientBoostingRegressor

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:AdaBoost ended")
short_and_long = pytest.mark.parametrize("n_rows", [300, 6000])  # they are read in different ways


def frame_of(column):
    if isinstance(column, pl.Series):
        return pl.DataFrame({"a": column})
    return pa.table({"a": column}) if isinstance(column, pa.Array) else pd.DataFrame({"a": column})


def assert_all_alike(kind, columns, y):
    """Fit on any of these columns, predict on any other: nothing changes."""
    frames = [frame_of(column) for column in columns]
    first = kind.fit(frames[0], y)
    expected = kind.scores(first, frames[0])
    assert len(np.unique(expected)) > 1
    for frame in frames:
        assert_array_equal(kind.scores(first, frame), expected, err_msg=repr(frame))
        assert_array_equal(
            kind.scores(kind.fit(frame, y), frames[0]), expected, err_msg=repr(frame)
        )


def draw(values, n_rows=300):
    """A list of these values, and a target that depends on which."""
    rng = np.random.default_rng(0)
    codes = rng.integers(len(values), size=n_rows)
    effects = np.resize([1.0, -1.0, 0.5, -2.0], len(values))
    return [values[code] for code in codes], effects[codes] + rng.normal(size=n_rows)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_columns_are_matched_by_name(kind, library):
    X, y = plain()
    a, b, c, d = X.T
    model = kind.fit(library({"a": a, "b": b, "c": c}), y)
    expected = kind.fit_scores(X[:, :3], y)
    assert_array_equal(kind.scores(model, library({"c": c, "b": b, "a": a})), expected)
    assert_array_equal(kind.scores(model, pd.DataFrame({"d": d, "c": c, "a": a, "b": b})), expected)
    with pytest.raises(ValueError, match=r"lacks the columns 'c'. It has 'd'"):
        model.predict(library({"a": a, "b": b, "d": d}))
    with pytest.warns(UserWarning, match="taken by position"):
        assert_array_equal(kind.scores(model, X[:, :3]), expected)


def test_any_text_can_name_a_column(kind, tmp_path):
    X, y = plain(n_features=8)
    names = ["size, cm", "a[0]", '{"k":1}', "年龄", "a b", "a_b", "line\nbreak", ""]
    kind.fit(pd.DataFrame(X, columns=names), y).save(tmp_path / "model")
    model = fastboost.load(tmp_path / "model")
    assert model.feature_names_in_.tolist() == names
    assert_array_equal(kind.scores(model, pd.DataFrame(X, columns=names)), kind.fit_scores(X, y))


@pytest.mark.parametrize(
    "labels",
    [[3, 2, 1, 0], [0, "a", 1.5, None], pd.MultiIndex.from_product([list("ab"), list("xy")])],
)
def test_labels_that_are_not_text(kind, labels):
    X, y = plain()
    frame = pd.DataFrame(X, columns=labels)
    model = kind.fit(frame, y)
    for table in frame, frame.iloc[:, ::-1], X:
        assert_array_equal(kind.scores(model, table), kind.fit_scores(X, y))
    assert not hasattr(model, "feature_names_in_")


def test_duplicate_names_are_refused(kind):
    X, y = plain()
    for frame in pd.DataFrame(X, columns=list("aabc")), pa.table(list(X.T), names=list("aabc")):
        with pytest.raises(ValueError, match=r"duplicate column names: \['a'\]"):
            kind.fit(frame, y)


def test_the_index_plays_no_part(kind):
    X, y = plain(6000)
    frame = pd.DataFrame({"x": X[:, 1], "sign": np.where(X[:, 0] > 0, "up", "down")})
    shuffled = frame.set_axis(np.random.default_rng(0).integers(100, size=6000))
    assert_array_equal(kind.fit_scores(shuffled, y), kind.fit_scores(frame, y))


def test_nullable_numbers(kind):
    values, y = draw([0, 1, None, 7])
    decimals = [None if value is None else Decimal(value) for value in values]
    types = ["Int64", "UInt8", "Float64", "Float32", "double[pyarrow]", "int16[pyarrow]", object]
    columns = [np.array(values, float), *(pd.Series(values, dtype=dtype) for dtype in types)]
    columns += [pd.Series(values, dtype="Int64").astype(object), pd.arrays.SparseArray(columns[0])]
    columns += [make(items) for make in (pl.Series, pa.array, list) for items in (values, decimals)]
    assert_all_alike(kind, columns, y)


def test_nullable_booleans(kind):
    values, y = draw([True, False, None])
    columns = [
        pd.Series(values, dtype=dtype) for dtype in (float, "boolean", "bool[pyarrow]", object)
    ]
    assert_all_alike(kind, [*columns, pl.Series(values), pa.array(values)], y)


@short_and_long
def test_text_and_categories_of_every_library(kind, n_rows):
    values, y = draw(["b", None, "a", "", "é\n"], n_rows)
    levels = ["unused", "é\n", "b", "a", ""]
    columns = [
        *(
            pd.Series(values, dtype=t)
            for t in ("category", object, "string", pd.ArrowDtype(pa.string()))
        ),
        values,
        pd.Series(
            [np.nan if value is None and k % 2 else value for k, value in enumerate(values)],
            dtype=object,
        ),
        pd.Categorical(values, levels),
        pd.Categorical(values, levels, ordered=True),
        pd.arrays.ArrowExtensionArray(pa.array(values).dictionary_encode()),
        *(pl.Series(values, dtype=t) for t in (pl.String, pl.Categorical, pl.Enum(levels))),
        *(pa.array(values, t) for t in (pa.string(), pa.large_string(), pa.string_view())),
        pa.array(values).dictionary_encode(),
    ]
    assert_all_alike(kind, columns, y)


@short_and_long
def test_numbers_as_levels(kind, n_rows):
    values, y = draw([1, 2, 3, None], n_rows)
    floats = np.array(values, float)
    columns = [pd.Categorical(values), pd.Categorical(floats), pa.array(values).dictionary_encode()]
    assert_all_alike(kind, columns, y)
    model = kind.fit(frame_of(columns[0]), y)
    for column in floats, pd.Series(values, dtype="Int64"), pl.Series(values):
        assert_array_equal(
            kind.scores(model, frame_of(column)), kind.scores(model, frame_of(columns[0]))
        )
    with pytest.raises(
        ValueError, match=r"Column 'a' of X held numbers at fit, but now holds text"
    ):
        model.predict(frame_of(["1", "2", "3"]))


@short_and_long
@pytest.mark.parametrize(
    "levels", [[True, False], list(pd.interval_range(0, 3)), ["a", 1, 2.5], [b"x", b"y"]], ids=str
)
def test_other_things_as_levels(levels, n_rows):
    values, y = draw(levels, n_rows)
    frame = frame_of(pd.Series(values, dtype=object).astype("category"))
    means = pd.Series(y).groupby(frame["a"]).transform("mean")
    model = GradientBoostingRegressor(n_estimators=9, learning_rate=1, min_samples_leaf=1).fit(
        frame, y
    )
    assert_allclose(model.predict(frame), means, atol=1e-6)


def test_one_row_and_unseen_levels(kind):
    values, y = draw(["x", "y", "z", None])
    model = kind.fit(frame_of(pd.Categorical(values)), y)
    x, _, z, unseen, missing = kind.scores(model, frame_of(["x", "y", "z", "w", None]))
    assert unseen == missing != x
    assert kind.scores(model, frame_of(pd.Categorical(["z"]))) == z
    for nothing in [None], [np.nan], pl.Series([None]), pa.array([None]):
        assert kind.scores(model, frame_of(nothing)) == missing


def test_mostly_unseen_levels_get_a_warning(kind):
    values, y = draw(["yes", "no"])
    with pytest.warns(UserWarning, match="Column 'a' of X has mostly .* 'YES '"):
        kind.fit(frame_of(values), y).predict(frame_of(["YES ", "YES ", "no"]))


def test_a_column_of_ids_is_harmless(kind):
    X, y = plain()
    frame = pd.DataFrame({"id": [f"row {k}" for k in range(500)], "x": X[:, 0]})
    model = kind.fit(frame, y)
    assert_array_equal(kind.scores(model, frame.assign(id="new")), kind.fit_scores(X[:, :1], y))


def test_text_where_numbers_were(kind):
    X, y = plain()
    with pytest.raises(ValueError, match=r"Column 'a' of X held numbers .* such as '1,5'"):
        kind.fit(frame_of(X[:, 0]), y).predict(frame_of(["2.0", "1,5", "N/A"]))


def test_numbers_where_text_was(kind):
    values, y = draw(["01", "02"])
    with pytest.raises(ValueError, match=r"Column 'a' of X held text .* numbers, such as 1"):
        kind.fit(frame_of(values), y).predict(frame_of([1, 2]))


@pytest.mark.parametrize("spell", [str, float])
def test_numbers_that_a_reader_left_as_text_get_a_warning(gradient, spell):
    X, y = plain()
    column = pd.Series(["N/A", *map(spell, X[1:, 0].tolist())], dtype=object)
    with pytest.warns(UserWarning, match="Column 'a' of X looks like numbers or dates, but 'N/A'"):
        assert gradient.fit(frame_of(column), y).is_categorical_.all()


def test_times_in_any_zone_and_unit(kind):
    times = pd.Series(pd.date_range("2024-03-20", periods=500, freq="h", tz="UTC", unit="ns"))
    y = np.sin(np.arange(500) / 30)
    times[::9], y[::9] = pd.NaT, 2
    tokyo = times.dt.tz_convert("Asia/Tokyo")
    columns = [
        times,
        tokyo,
        tokyo.dt.as_unit("s"),
        tokyo.astype(object),
        pl.Series(tokyo),
        pa.array(tokyo),
    ]
    assert_all_alike(kind, [*columns, pd.arrays.ArrowExtensionArray(pa.array(tokyo))], y)
    model = kind.fit(frame_of(times), y)
    seconds = (times - times[1]).dt.total_seconds().to_numpy()
    assert_array_equal(kind.scores(model, frame_of(times)), kind.fit_scores(seconds[:, None], y))
    with pytest.raises(ValueError, match="held times with a zone at fit, but now holds dates"):
        model.predict(frame_of(times.dt.tz_localize(None)))


@pytest.mark.parametrize(
    "values",
    [
        [dt.date(1960, 1, 1), dt.date(2020, 2, 29), None, dt.date(2020, 3, 1)],
        [dt.datetime(2020, 1, 1, 0, 0, 0, 1000 * k) for k in range(4)],
        [dt.timedelta(milliseconds=-1), dt.timedelta(days=3), None],
        [dt.time(9, 30), dt.time(23), None],
    ],
    ids=["dates", "milliseconds", "durations", "times of day"],
)
def test_dates_durations_and_times_of_day(kind, values):
    values, y = draw(values)
    columns = [values, pd.Series(values, dtype=object), pl.Series(values), pa.array(values)]
    assert_all_alike(kind, [*columns, pd.arrays.ArrowExtensionArray(pa.array(values))], y)


@pytest.mark.parametrize("empty", [None, np.nan])
def test_a_column_that_was_empty_at_fit_is_ignored(kind, empty):
    X, y = plain()
    model = kind.fit(pd.DataFrame({"x": X[:, 0], "note": empty}), y)
    scores = kind.scores(model, pd.DataFrame({"x": X[:, 0], "note": "filled in later"}))
    assert_array_equal(scores, kind.fit_scores(X[:, :1], y))


@pytest.mark.parametrize(
    "column",
    [
        [[1], [2]],
        pl.Series([[1], [2]]),
        pa.array([{"k": 1}, {"k": 2}]),
        [1j, 2j],
        [dt.date.min, "soon"],
    ],
    ids=["lists", "polars lists", "structs", "complex", "mixed"],
)
def test_a_column_that_is_no_feature_is_named(kind, column):
    with pytest.raises(ValueError, match="Column 'a' of X cannot be read"):
        kind.make().fit(frame_of(column), [0, 1])


def test_a_lazy_frame_is_refused(kind):
    with pytest.raises(ValueError, match="Collect it"):
        kind.make().fit(pl.LazyFrame({"a": [1, 2]}), [0, 1])


def test_categorical_features_by_name_index_or_mask(kind):
    values, y = draw([10, 20, 30, 40])
    frame = pd.DataFrame({"x": plain(300)[0][:, 0], "a": values})
    expected = kind.fit_scores(frame.astype({"a": "category"}), y)
    assert not np.array_equal(kind.fit_scores(frame, y), expected)
    for choice in (
        ["a"],
        [1],
        [False, True],
        np.array([1]),
        frame.columns[1:],
        frame.dtypes == "int64",
    ):
        assert_array_equal(kind.fit_scores(frame, y, categorical_features=choice), expected)
    assert_array_equal(kind.fit_scores(frame.to_numpy(), y, categorical_features=[1]), expected)
    for choice in ["b"], [2], [-1], [True], "a", [0.5]:
        with pytest.raises(ValueError, match="categorical_features"):
            kind.fit(frame, y, categorical_features=choice)


def test_huge_integer_ids_stay_distinct_beside_nulls():
    values, y = draw([2**62, 2**62 + 1, None])
    frame = frame_of(pd.Series(values, dtype="Int64"))
    model = GradientBoostingRegressor(categorical_features=["a"]).fit(frame, y)
    assert len(np.unique(model.predict(frame))) == 3


def test_thousands_of_levels_are_all_learned():
    rng = np.random.default_rng(0)
    effects, codes = rng.normal(size=3000), rng.integers(3000, size=90_000)
    frame = frame_of(np.char.add("level ", codes.astype(str)))
    assert (
        r2_score(
            effects[codes], GradientBoostingRegressor().fit(frame, effects[codes]).predict(frame)
        )
        > 0.95
    )
    assert (
        AdaBoostClassifier(n_estimators=1).fit(frame, effects[codes] > 0).history_["epsilon"] < 1e-3
    )


def test_more_levels_than_have_bins():
    codes = np.concatenate([np.repeat(np.arange(70_000), 2), np.full(100, -5)])[:, None]
    model = GradientBoostingRegressor(
        categorical_features=[0], min_samples_leaf=1, n_estimators=1, learning_rate=1
    )
    assert_allclose(
        model.fit(codes, codes[:, 0] < 0).predict([[-5], [3], [69_999]]), [1, 0, 0], atol=1e-9
    )


@pytest.mark.parametrize(
    "series",
    [
        pd.Series,
        pl.Series,
        pa.array,
        lambda v: pa.chunked_array([v]),
        pd.Categorical,
        lambda v: pd.array(v, "string"),
    ],
)
def test_labels_from_any_library(classifier, series):
    X, y = plain()
    labels = np.where(y > 0, "yes", "no").tolist()
    assert (
        classifier().fit(X, series(labels)).predict(X).tolist()
        == classifier().fit(X, labels).predict(X).tolist()
    )
    with pytest.raises(ValueError, match=r"y has .* in row 499"):
        classifier().fit(X, series([*labels[1:], None]))


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_numeric_frame_is_not_copied(library):
    X, y = plain(50_000, 40)
    frame = library({f"x{k}": X[:, k].astype(["f4", "f8", "i2"][k % 3]) for k in range(40)})
    model = GradientBoostingRegressor(n_estimators=2).fit(frame, y)
    model.predict(frame)
    tracemalloc.start()
    model.predict(frame)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.size


def test_a_reader_that_parsed_only_some_cells_changes_nothing(kind):
    values, y = draw(["1", "2", "X", "3"])
    parsed = [
        value if value == "X" or k % 3 == 0 else [int, float][k % 2](value)
        for k, value in enumerate(values)
    ]
    assert_all_alike(kind, [values, pd.Series(parsed, dtype=object)], y)
    model = kind.fit(frame_of(values), y)
    assert_array_equal(
        kind.scores(model, frame_of([1, 3])), kind.scores(model, frame_of(["1", "3"]))
    )


@pytest.mark.parametrize("spell", ["{},5", "${},234.50", "{}", "2{:03}-01-31"])
def test_numbers_and_dates_spelled_as_text_get_a_warning(spell):
    with pytest.warns(UserWarning, match="looks like numbers or dates"):
        GradientBoostingRegressor().fit(frame_of([spell.format(k) for k in range(500)]), plain()[1])


def test_a_tail_of_rare_levels_does_not_silence_the_unseen_warning():
    model = GradientBoostingRegressor().fit(
        frame_of(["yes", "no"] * 160 + [f"u{k}" for k in range(180)]), plain()[1]
    )
    with pytest.warns(UserWarning, match="'YES '"):
        model.predict(frame_of(["YES "] * 50))


@pytest.mark.parametrize("first", [0, 2019])
def test_shifted_number_labels_are_not_taken_by_position(kind, first):
    X, y = plain()
    model = kind.fit(pd.DataFrame(X, columns=range(first, first + 4)), y)
    with pytest.raises(ValueError, match=f"lacks the columns '{first}'"):
        model.predict(pd.DataFrame(X, columns=range(first + 1, first + 5)))


def test_arrow_batches_and_stored_indices(kind):
    X, y = plain()
    frame = pd.DataFrame(X, columns=list("abcd"), index=np.arange(500) ** 2)
    model = kind.fit(pa.table(frame), y)
    assert model.feature_names_in_.tolist() == list("abcd")
    batch = pa.RecordBatch.from_pandas(frame[list("dcba")])
    assert_array_equal(kind.scores(model, batch), kind.fit_scores(X, y))
