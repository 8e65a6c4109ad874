"""Conformal intervals and prediction sets."""

import copy
import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
import tables
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression
from sklearn.tree import ExtraTreeClassifier

import fastboost as fb
from fastboost import conformal
from fastboost.model.calibration import ErrorScale
from fastboost.model.io.file import read_state, write_state
from fastboost.model.trees import NODE

Regressor = partial(fb.GradientBoostingRegressor, n_estimators=30, max_leaf_nodes=6, n_jobs=1)
Classifier = partial(fb.GradientBoostingClassifier, n_estimators=20, max_leaf_nodes=6, n_jobs=1)
FOREST = {"n_estimators": 10, "min_samples_leaf": 10, "random_state": 0}
MODELS = {
    "default": fb.GradientBoostingRegressor(random_state=0),
    "adaboost": fb.AdaBoostRegressor(n_estimators=10, random_state=0),
    "tree": fb.DecisionTreeRegressor(min_samples_leaf=30),
    "forest": fb.RandomForestRegressor(**FOREST, oob_importance=True),
    "quantiles": Regressor(loss="quantile", quantile=[0.1, 0.5, 0.9]),
    "external": fb.GradientBoostingRegressor(estimator=LinearRegression(), n_estimators=30),
    "external median": fb.AdaBoostRegressor(LinearRegression(), n_estimators=3, random_state=0),
    "default classifier": fb.GradientBoostingClassifier(random_state=0),
    "adaboost classifier": fb.AdaBoostClassifier(max_depth=3),
    "tree classifier": fb.DecisionTreeClassifier(min_samples_leaf=15),
    "forest classifier": fb.RandomForestClassifier(**FOREST),
    "external classifier": fb.AdaBoostClassifier(ExtraTreeClassifier(max_depth=4), random_state=0),
}


def rows(n_rows, seed):
    """The noise grows with the second column."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(n_rows, 3))
    return X, 4 * X[:, 0] + (0.1 + 2 * X[:, 1]) * rng.normal(size=n_rows)


(X_FIT, Y_FIT), (X_CAL, Y_CAL), (X_NEW, Y_NEW) = rows(1000, 0), rows(6000, 1), rows(6000, 2)


def grades(y):
    return np.array(["low", "mid", "top"])[np.digitize(y, [1, 3])]


def target(model, y):
    return grades(y) if is_classifier(model) else y


def answer(model, X, *arguments):
    return (model.predict_set if is_classifier(model) else model.predict_interval)(X, *arguments)


def inside(bounds, y):
    return (bounds[..., 0] <= y) & (y <= bounds[..., 1])


def calibrated(model, change=lambda y: y):
    return model.fit(X_FIT, change(Y_FIT)).calibrate(X_CAL, change(Y_CAL))


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    model = clone(MODELS[request.param])
    return calibrated(model, partial(target, model))


@pytest.fixture(scope="module")
def shared():
    return calibrated(Regressor())


@pytest.fixture
def plain(shared):
    return copy.copy(shared)


def test_one_calibration_covers_at_every_level_with_nested_answers(model):
    smaller = None
    for coverage in 0.5, 0.8, 0.9, 0.95:
        result = answer(model, X_NEW, coverage)
        if is_classifier(model):
            covered = result[grades(Y_NEW)[:, None] == model.classes_].mean()
            assert coverage - 0.025 < covered < coverage + 0.1  # equal probabilities add to it
        else:
            assert inside(result, Y_NEW).mean() == pytest.approx(coverage, abs=0.025)
            result = result * [-1, 1]
        assert smaller is None or (smaller <= result).all()
        smaller = result


def test_calibration_is_kept_whole(model, tmp_path):
    twins = [pickle.loads(pickle.dumps(model)), copy.deepcopy(model)]
    if not model._model.is_external:
        model.save(tmp_path / "model")
        twins.append(fb.load(tmp_path / "model"))
    for twin in twins:
        assert_array_equal(answer(twin, X_NEW), answer(model, X_NEW))
        assert_array_equal(twin.predict(X_NEW), model.predict(X_NEW))


def test_a_new_fit_or_a_clone_has_no_calibration(model):
    X, y = X_FIT[:90], target(model, Y_FIT[:90])
    with pytest.raises(NotFittedError, match="not fitted"):
        clone(model).calibrate(X, y)
    with pytest.raises(NotFittedError, match="not calibrated"):
        answer(copy.copy(model).fit(X, y), X)


@pytest.mark.parametrize("make", [Regressor, fb.RandomForestRegressor])
@pytest.mark.parametrize("n_estimators", [3, 5])
def test_a_warm_start_drops_it(make, n_estimators):
    model = calibrated(make(n_estimators=3, warm_start=True, random_state=0))
    model.set_params(n_estimators=n_estimators).fit(X_FIT, Y_FIT)
    for twin in model, copy.deepcopy(model):
        with pytest.raises(NotFittedError, match="not calibrated"):
            twin.predict_interval(X_NEW)


def test_widths_follow_the_noise_and_beat_a_constant():
    """Each bound is the mean over 200 seeds, less 3 standard errors of a mean over these 20.

    | Of rows with the most noise | Mean | Deviation | A constant | An exact scale |
    | Share covered | 0.827 | 0.016 | 0.728 | 0.9 |
    | Width, over the quietest rows' | 3.23 | 0.13 | 1 | about 5 |

    The mean width is 0.839 of the constant's, with a deviation of 0.019.
    """

    def figures(seed):
        model = Regressor().fit(*rows(1000, seed)).calibrate(*rows(6000, seed + 1))
        X, y = rows(6000, seed + 2)
        bounds, predictions = model.predict_interval(X), model.predict(X)
        assert bounds.shape == (len(X), 2)
        assert inside(bounds, predictions).all()
        widths, is_noisy = np.diff(bounds)[:, 0], X[:, 1] > 0.8
        constant = 2 * np.quantile(np.abs(y - predictions), 0.9)
        ratio = widths[is_noisy].mean() / widths[X[:, 1] < 0.2].mean()
        return inside(bounds, y)[is_noisy].mean(), ratio, widths.mean() / constant

    covered, ratio, width = np.mean([figures(3 * k) for k in range(20)], axis=0)
    assert covered > 0.816
    assert ratio > 3.13
    assert width < 0.852


def test_no_scored_row_teaches_the_spread(plain, monkeypatch):
    taught, fit = [], conformal.fit_error_scale
    monkeypatch.setattr(
        conformal, "fit_error_scale", lambda *a: taught.extend(a[2][:, 0]) or fit(*a)
    )
    X, y = X_CAL[:300], Y_CAL[:300]
    is_scored = ~np.isin(y - plain.calibrate(X, y).predict(X), taught)
    assert is_scored.sum() == 200
    for coverage, rank in (0.5, 101), (0.9, 181), (0.99, 199):  # ceil(201 * coverage)
        assert inside(plain.predict_interval(X, coverage), y)[is_scored].sum() == rank


@pytest.mark.parametrize("n_rows", [9, 150])
def test_coverage_holds_on_average_over_small_calibrations(plain, n_rows):
    draws = (rows(n_rows, seed) for seed in range(10, 210))
    covered = [
        inside(plain.calibrate(*draw).predict_interval(X_NEW), Y_NEW).mean() for draw in draws
    ]
    assert abs(np.mean(covered) - 0.9) < 0.003 + 3 * np.std(covered) / np.sqrt(len(covered))


def test_bounds_invert_scores():
    rng = np.random.default_rng(0)
    spread, logs = ErrorScale(None, rng.uniform(-0.75, 0.75, 500)), rng.normal(size=(1, 500)) * 50
    errors = rng.standard_cauchy((1, 500)) * np.exp(logs)
    bounds = spread.bounds(0 * errors, logs, spread.scores(errors, logs))
    assert inside(bounds, errors).all()
    assert_allclose(np.where(errors < 0, bounds[..., 0], bounds[..., 1]), errors, rtol=1e-9)


def test_few_rows_give_the_textbook_constant_or_an_error(plain):
    X, y = X_CAL[:19], Y_CAL[:19]
    errors = np.sort(np.abs(y - plain.calibrate(X, y).predict(X)))
    for coverage, rank in (0.5, 10), (0.9, 18), (0.91, 19), (0.95, 19):
        assert_allclose(np.diff(plain.predict_interval(X_NEW, coverage)), 2 * errors[rank - 1])
    assert_array_equal(copy.deepcopy(plain).predict_interval(X), plain.predict_interval(X))
    with pytest.raises(ValueError, match=r"scores of 99 calibration rows.*19.*at most 0\.95"):
        plain.predict_interval(X, 0.99)


def test_weights_make_coverage_a_share_of_the_weight(plain):
    plain.calibrate(X_CAL, Y_CAL, np.where(Y_CAL > 4, 10, 1))
    is_in = inside(plain.predict_interval(X_NEW, 0.8), Y_NEW)
    assert np.average(is_in, weights=np.where(Y_NEW > 4, 10, 1)) == pytest.approx(0.8, abs=0.03)
    assert is_in.mean() > 0.85
    plain.calibrate(X_CAL[:100], Y_CAL[:100], [1000] + [1] * 99)
    with pytest.raises(ValueError, match="weights differ"):
        plain.predict_interval(X_NEW)


def test_weight_0_removes_a_row_and_the_unit_is_nothing(plain):
    expected = plain.calibrate(X_CAL[::2], Y_CAL[::2]).predict_interval(X_NEW)
    plain.calibrate(X_CAL, Y_CAL, np.tile([1e-7, 0], 3000))
    assert_array_equal(plain.predict_interval(X_NEW), expected)


def test_counts_with_an_exposure(plain):
    rng = np.random.default_rng(0)
    offset = rng.uniform(-2, 3, len(X_CAL))
    y, y_new = (rng.poisson(np.exp(X[:, 0] + offset)) for X in (X_CAL, X_NEW))
    model = Regressor(loss="poisson").fit(X_CAL[:1000], y[:1000], offset=offset[:1000])
    model = copy.deepcopy(model.calibrate(X_CAL[1000:], y[1000:], offset=offset[1000:]))
    bounds = model.predict_interval(X_NEW, offset=offset)
    assert inside(bounds, y_new).mean() == pytest.approx(0.9, abs=0.02)
    assert bounds.min() == 0
    assert np.diff(bounds[offset > 2]).mean() > 3 * np.diff(bounds[offset < -1]).mean()
    for either, given in (model, None), (plain, offset):
        with pytest.raises(ValueError, match="both to calibrate and here"):
            either.predict_interval(X_NEW, offset=given)
    with pytest.raises(ValueError, match="at least 0"):
        model.calibrate(X_CAL, -y, offset=offset)
    with pytest.raises(ValueError, match="takes no offset"):
        fb.DecisionTreeRegressor(max_depth=1).fit(X_CAL, y).calibrate(X_CAL, y, offset=offset)


def test_an_offset_moves_sets():
    model = Classifier().fit(X_FIT, Y_FIT > 2).calibrate(X_CAL, Y_CAL > 2, offset=0 * Y_CAL)
    assert (model.predict_set(X_NEW, offset=np.full(6000, 20)) == [False, True]).all()


@pytest.mark.parametrize("make", [Regressor, partial(fb.RandomForestRegressor, **FOREST)])
def test_each_target_has_its_own_interval(make):
    def targets(y):
        return np.column_stack([y, 1e3 * np.abs(y), 0 * y])

    bounds = copy.deepcopy(calibrated(make(), targets)).predict_interval(X_NEW)
    assert bounds.shape == (6000, 3, 2)
    assert_allclose(inside(bounds, targets(Y_NEW)).mean(axis=0), [0.9, 0.9, 1], atol=0.02)
    assert not bounds[:, 2].any()


@pytest.mark.parametrize("make", [Classifier, partial(fb.RandomForestClassifier, **FOREST)])
def test_a_set_holds_all_of_a_rows_labels(make):
    def labels(y):
        return np.column_stack([y > 2, y > 4, y < 0])

    model = copy.deepcopy(calibrated(make(), labels))
    is_held = (model.predict_set(X_NEW) >= labels(Y_NEW)).all(axis=1)
    assert is_held.mean() == pytest.approx(0.9, abs=0.02)
    with pytest.raises(ValueError, match="1 columns, but the fit's had 3"):
        model.calibrate(X_CAL, Y_CAL > 0)


def test_classes_that_the_calibration_or_the_fit_lacks():
    model, kept = Classifier().fit(X_FIT, grades(Y_FIT)), Y_CAL > 1
    mask = model.calibrate(X_CAL[kept], grades(Y_CAL[kept])).predict_set(X_NEW)
    assert mask[grades(Y_NEW)[:, None] == model.classes_][Y_NEW > 1].mean() > 0.88
    assert mask[:, 0].any()
    with pytest.raises(ValueError, match="'new' in row 1"):
        model.calibrate(X_CAL[:2], ["low", "new"])
    assert_array_equal(model.predict_set(X_NEW), mask)


def test_errors_that_are_mostly_zero_or_tied():
    y, y_new = (0.1 * (X[:, 0] > 0.5) + 0.7 * (X[:, 2] > 0.8) for X in (X_CAL, X_NEW))
    tree = fb.DecisionTreeRegressor().fit([[0, 0, 0], [1, 0, 0]], [0, 0.1]).calibrate(X_CAL, y)
    assert not np.diff(tree.predict_interval(X_NEW, 0.7)).any()
    assert inside(tree.predict_interval(X_NEW), y_new).mean() > 0.88


@pytest.mark.parametrize("unit", [2.0**-300, 2.0**300])
def test_the_unit_of_y_does_not_matter(plain, unit):
    bounds = calibrated(Regressor(), lambda y: y * unit).predict_interval(X_NEW)
    assert_allclose(bounds / unit, plain.predict_interval(X_NEW), atol=1e-9)


def test_sparse_rows_and_threads_change_nothing(plain):
    expected = plain.predict_interval(X_NEW)
    plain.set_params(n_jobs=2).calibrate(sparse.csr_array(X_CAL), Y_CAL)
    assert_allclose(plain.predict_interval(sparse.csc_matrix(X_NEW)), expected, atol=1e-9)


@pytest.fixture(scope="module")
def on_frame():
    def frame(X):
        levels = [f"level {k}" for k in (X[:, 1] * 70).astype(int)]
        return pd.DataFrame({"a": np.where(X[:, 2] < 0.1, np.nan, X[:, 0]), "b c": levels})

    model = fb.GradientBoostingRegressor(random_state=0).fit(frame(X_FIT), Y_FIT)
    return model.calibrate(frame(X_CAL), Y_CAL), frame(X_NEW)


def test_a_frames_levels_set_the_width(on_frame):
    model, X = on_frame
    bounds = model.predict_interval(X)
    assert (
        np.diff(bounds[X_NEW[:, 1] > 0.8]).mean() > 1.5 * np.diff(bounds[X_NEW[:, 1] < 0.2]).mean()
    )
    assert_array_equal(copy.deepcopy(model).predict_interval(X[["b c", "a"]]), bounds)
    assert np.isfinite(model.predict_interval(X[:1].assign(**{"b c": None}))).all()


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("feature", lambda v: v + 100),
        ("feature", lambda v: v[:1]),
        ("left", lambda v: v * 3),
        ("first_word", lambda v: v + 10**6),
        ("n_words", lambda v: v + 1),
        ("roots", lambda v: v[:-1]),
        ("level_sets", lambda v: v[:0]),
        ("threshold", lambda v: v * np.nan),
        ("values", lambda v: np.hstack([v, v])),
        ("base", lambda v: v[:0]),
        ("leans", lambda v: v + 2),
        ("scores", lambda v: -v),
        ("scores", lambda v: v[0]),
        ("scores", lambda v: v * np.nan),
        ("coverages", lambda v: v[1:]),
        ("coverages", lambda v: v * 2),
        *[(name, None) for name in ("left", "leans", "scores")],
    ],
)
def test_a_damaged_calibration_is_refused(on_frame, tmp_path, name, damage):
    on_frame[0].save(path := tmp_path / "model")
    state = read_state(path)
    kind = NODE[name] if name in NODE.names else "<i8" if name == "roots" else "<f8"
    values = np.frombuffer(state["arrays"].pop(f"calibration.{name}"), kind)
    if damage:
        state["arrays"][f"calibration.{name}"] = damage(values).tobytes()
    write_state(state, path)
    with pytest.raises(ValueError, match="model is damaged"):
        fb.load(path)


@pytest.mark.parametrize("coverage", [0, 1, 90, np.nan, "0.9", None, [0.9]])
def test_coverage_is_a_share(plain, coverage):
    with pytest.raises(ValueError, match="coverage must be"):
        plain.predict_interval(X_NEW, coverage)


@pytest.mark.parametrize(
    ("y", "message"),
    [(Y_CAL[:5], "5 rows"), (Y_CAL * np.nan, "NaN"), (np.c_[Y_CAL, Y_CAL], "2 columns")],
)
def test_bad_targets_are_named(plain, y, message):
    with pytest.raises(ValueError, match=message):
        plain.calibrate(X_CAL, y)


def test_rows_that_the_fit_has_seen_are_refused(kind):
    X, y = tables.plain(1500)
    model = pickle.loads(pickle.dumps(kind.fit(X[:1000], y[:1000])))
    for rows in slice(1000), slice(None, 40, 2), slice(900, None):
        with pytest.raises(ValueError, match="The fit has seen about"):
            model.calibrate(X[rows][::-1], kind.target(y[rows][::-1]))
    model.calibrate(X[1000:], kind.target(y[1000:]))


def test_seen_rows_are_recognised_in_any_form_and_from_any_fit():
    X, y = tables.plain(3000)
    X[X < 0] = 0
    default = fb.GradientBoostingRegressor().fit(X[:2000], y[:2000])
    assert default.chosen_["derived_columns"] or default.chosen_["n_members"] > 1
    warm = fb.GradientBoostingRegressor(n_estimators=2, warm_start=True).fit(X[:500], y[:500])
    warm.set_params(n_estimators=4).fit(X[500:2000], y[500:2000])
    stopped = fb.GradientBoostingRegressor(n_estimators=9)
    stopped.fit(X[500:2000], y[500:2000], X_val=X[:500], y_val=y[:500])
    for model in default, warm, stopped:
        with pytest.raises(ValueError, match=r"seen about (9.|100)%"):
            model.calibrate(sparse.csr_array(X[:500]), y[:500])
        model.calibrate(X[2000:], y[2000:])


def test_a_long_table_leaves_a_small_sketch(tmp_path):
    X, y = tables.plain(302_000, 2)
    model = fb.GradientBoostingRegressor(n_estimators=1).fit(X[2000:], y[2000:])
    model.save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < 80_000
    with pytest.raises(ValueError, match="The fit has seen about"):
        model.calibrate(X[-500:], y[-500:])
    model.calibrate(X[:2000], y[:2000])


@pytest.mark.parametrize("n_values", [2, 4, 8, 16, 40])
@pytest.mark.parametrize("drops_duplicates", [False, True])
def test_new_rows_that_equal_seen_ones_by_chance_are_accepted(n_values, drops_duplicates):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        X = (n_values * rng.random((4000, 3)) ** 2).astype(int)
        table = np.column_stack([X, X.sum(axis=1) % 3 < rng.integers(1, 3, len(X))])
        seen = np.unique(table[:3000], axis=0) if drops_duplicates else table[:3000]
        model = fb.GradientBoostingClassifier(n_estimators=2).fit(seen[:, :3], seen[:, 3])
        sets = model.calibrate(table[3000:, :3], table[3000:, 3]).predict_set(X[3000:])
        assert sets[np.arange(1000), table[3000:, 3]].mean() >= 0.9
