"""Values, targets, weights and labels at the edges of what floats and users produce."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import DataConversionWarning
from sklearn.metrics import r2_score
from tables import classes, plain

import fastboost
from fastboost import AdaBoostClassifier, GradientBoostingClassifier, GradientBoostingRegressor


def one_tree(**parameters):
    exact = {"n_estimators": 1, "learning_rate": 1, "min_samples_leaf": 1}
    return GradientBoostingRegressor(**exact | parameters)


def twenty_each(values):
    return np.repeat(values, 20)[:, None], np.repeat(np.arange(len(values)), 20)


@pytest.mark.parametrize(
    "values",
    [
        np.array([2**24, 2**24 + 1]),
        np.array([2**52, 2**52 + 1]),
        np.array([2**53 - 1, 2**53], np.uint64),
        1 + np.finfo(float).eps * np.arange(3),
        np.float32(1) + np.finfo(np.float32).eps * np.arange(3, dtype=np.float32),
        np.array([0, 5e-324, 1e-323]),
        np.array([-np.inf, -1.7e308, 1.7e308, np.finfo(float).max, np.inf]),
        np.array([-np.inf, 0, 1, np.inf, np.nan]),
        np.array([-np.inf, np.inf]),
    ],
    ids=str,
)
def test_neighbouring_and_extreme_values_are_told_apart(values, tmp_path):
    X, y = twenty_each(values)
    one_tree().fit(X, y).save(tmp_path / "model")
    assert_allclose(fastboost.load(tmp_path / "model").predict(X), y, atol=1e-6)
    for cut in range(1, len(values)):
        stump = AdaBoostClassifier().fit(X, y >= cut)
        assert_array_equal(stump.predict(X), y >= cut)


def test_integers_beyond_float64_get_a_warning_that_names_the_column():
    X, y = twenty_each([2**53, 2**53 + 1])
    with pytest.warns(UserWarning, match="Column 1 of X .* lose precision"):
        one_tree().fit(np.column_stack([y, X]), y)
    assert_allclose(one_tree(categorical_features=[0]).fit(X, y).predict(X), y, atol=1e-6)


def test_float32_and_its_float64_copy_are_the_same_table(kind):
    X, y = plain()
    X = X.astype(np.float32)
    model = kind.fit(X, y)
    assert_array_equal(kind.scores(model, X), kind.scores(model, X.astype(float)))
    assert_array_equal(kind.scores(model, X), kind.fit_scores(X.astype(float), y))


def test_useless_columns_give_the_best_constant():
    y = plain()[1]
    X = np.full((500, 2), [3, np.nan])
    assert_allclose(GradientBoostingRegressor().fit(X, y).predict(X), y.mean(), atol=1e-6)
    for labels in classes(y, 2), classes(y, 3):
        model = GradientBoostingClassifier().fit(X, labels)
        assert_allclose(model.predict_proba(X)[0], np.bincount(labels) / 500, atol=1e-6)
        assert_array_equal(model.feature_importances_, [0, 0])


@pytest.mark.parametrize("larger", [0, 1])
def test_a_missing_value_never_seen_follows_the_larger_child(kind, larger):
    x = np.repeat([1 - larger, larger], [20, 80])
    scores = kind.scores(kind.fit(x[:, None], x), [[np.nan], [larger]])
    assert scores[0] == scores[1]


def test_one_huge_target_leaves_the_rest_learnable():
    X, y = plain()
    y[0] = 1e9
    model = GradientBoostingRegressor(n_estimators=200, learning_rate=0.5, min_samples_leaf=1)
    assert r2_score(y[1:], model.fit(X, y).predict(X)[1:]) > 0.5


@pytest.mark.parametrize("factor", [2.0**-40, 2.0**40, 1e-90, 1e90])
@pytest.mark.parametrize("early_stopping", [False, True])
def test_the_unit_of_the_target_does_not_matter(factor, early_stopping):
    X, y = plain()
    model = GradientBoostingRegressor(
        n_estimators=30, early_stopping=early_stopping, random_state=0
    )
    expected = model.fit(X, y).predict(X)
    assert_allclose(model.fit(X, y * factor).predict(X) / factor, expected, atol=1e-6)


def test_a_rare_flag_outside_the_binning_sample_is_still_learned():
    X = np.zeros((300_000, 1), np.float32)
    for row in 1234, 200_001, 299_999:
        X[:], X[row] = 0, 1
        assert one_tree().fit(X, X[:, 0]).predict([[1]]) == pytest.approx(1)


def test_a_common_value_leaves_the_other_bins_to_the_rest():
    x = np.concatenate([np.zeros(9000), np.linspace(-1, 1, 1000)])[:, None]
    predictions = one_tree(max_leaf_nodes=None).fit(x, x[:, 0]).predict(x)
    assert len(np.unique(predictions)) > 250


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, None])
def test_a_bad_target_is_named_with_its_row(kind, bad):
    X, y = plain()
    y = [*(y[:7] > 0).astype(float), bad, bad, *(y[9:] > 0).astype(float)]
    with pytest.raises(ValueError, match=r"^y has .* in row 7"):
        kind.make().fit(X, y)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -1])
def test_a_bad_weight_is_named_with_its_row(kind, bad):
    weights = np.ones(500)
    weights[[7, 9]] = bad
    with pytest.raises(ValueError, match=r"^sample_weight has .* in row 7"):
        kind.fit(*plain(), weights)


def test_nothing_to_learn_from_is_refused(kind):
    X, y = plain()
    with pytest.raises(ValueError, match="sample_weight is zero in every row"):
        kind.fit(X, y, np.zeros(500))
    with pytest.raises(ValueError, match="X has 0 sample"):
        kind.fit(X[:0], y[:0])
    with pytest.raises(ValueError, match="y has 499 rows"):
        kind.fit(X, y[1:])


def test_rows_of_weight_zero_are_not_there(kind):
    X, y = plain()
    at = np.arange(0, 500, 10)
    padded = np.insert(X, at, 5e4, axis=0), np.insert(y, at, 1e9), np.insert(np.ones(500), at, 0)
    sampling = kind.accepted(subsample=0.8)
    expected = kind.fit_scores(X, y, **sampling)
    assert_allclose(kind.scores(kind.fit(*padded, **sampling), X), expected, atol=1e-9)


@pytest.mark.parametrize("factor", [2.0**-40, 2.0**40, 1e-300, 1e300])
def test_the_unit_of_the_weights_does_not_matter(kind, factor):
    X, y = plain()
    weights = np.random.default_rng(0).uniform(0.5, 2, 500)
    assert_allclose(
        kind.fit_scores(X, y, weights * factor), kind.fit_scores(X, y, weights), atol=1e-6
    )


@pytest.mark.parametrize("seed", range(10))
def test_a_weight_is_a_repeat_count(kind, seed):
    X, y = plain(seed=seed)
    counts = np.random.default_rng(seed).integers(1, 4, 500)
    trees = {"max_depth": 3, "max_bins": 16, "min_samples_leaf": 1, "l2_regularization": seed % 2}
    if "l2_regularization" not in kind.accepted(**trees):  # a resample only follows it on average
        X, trees = X.round(1), kind.accepted(resample=False, bootstrap=False, max_bins=None)
    repeated = kind.fit(X.repeat(counts, axis=0), y.repeat(counts), **trees)
    assert_allclose(kind.fit_scores(X, y, counts, **trees), kind.scores(repeated, X), atol=1e-6)


def test_a_class_of_weight_zero_keeps_its_column(classifier):
    X, y = plain()
    y = classes(y, 3)
    probabilities = classifier(n_estimators=100).fit(X, y, y < 2).predict_proba(X)
    assert probabilities.shape == (500, 3)
    assert np.isfinite(probabilities).all()
    assert probabilities[:, 2].max() < 1e-6


@pytest.mark.parametrize("names", [[-1, 5, 90], ["no", "yes"], [0.0, 1.0], [False, True]])
def test_labels_come_back_as_they_went_in(classifier, names):
    X, y = plain()
    y = np.array(names)[classes(y, len(names))]
    model = classifier().fit(X, y)
    assert_array_equal(model.classes_, np.unique(y), strict=True)
    assert model.predict(X).dtype == y.dtype
    assert model.score(X, y) > 0.65


def test_a_column_of_labels_is_flattened_with_a_warning(classifier):
    X, y = plain()
    with pytest.warns(DataConversionWarning):
        model = classifier().fit(X, y[:, None] > 0)
    assert_array_equal(model.predict(X), classifier().fit(X, y > 0).predict(X), strict=True)


def test_a_single_class(classifier):
    X = plain()[0]
    model = classifier().fit(X, np.full(500, 7))
    assert_array_equal(model.predict(X), np.full(500, 7))
    assert_array_equal(model.predict_proba(X), np.ones((500, 1)), strict=True)


@pytest.mark.parametrize("odd", [None, np.nan, 3])
def test_a_gap_or_a_number_among_text_labels_is_refused(classifier, odd):
    with pytest.raises(ValueError, match=r"y has .* in row 2"):
        classifier().fit(np.eye(4), ["a", "b", odd, "a"])


def test_a_continuous_target_is_not_taken_for_classes(classifier):
    with pytest.raises(ValueError, match="continuous"):
        classifier().fit(*plain())


@pytest.mark.parametrize("dtype", ["M8[ns]", "m8[s]", "S1"])
def test_labels_that_a_model_could_not_keep_are_refused(classifier, dtype):
    with pytest.raises(ValueError, match="Make them text or integers"):
        classifier().fit(np.eye(4), np.array([0, 1, 0, 1]).astype(dtype))


def test_a_class_of_weight_zero_does_not_change_adaboost():
    X, y = plain()
    y = np.append(2, y[1:] > 0)
    with_row = AdaBoostClassifier().fit(X, y, y < 2).predict_proba(X)
    assert_allclose(with_row[:, :2], AdaBoostClassifier().fit(X[1:], y[1:]).predict_proba(X))


@pytest.mark.parametrize(
    ("y", "message"),
    [([1, 2, "N/A"], "'N/A' in row 2"), ([0, 1e-170, 0], "Rescale"), ([0, 1e101, 0], "limit")],
)
def test_a_regression_target_that_cannot_be_used(y, message):
    with pytest.raises(ValueError, match=message):
        GradientBoostingRegressor().fit(np.eye(3), y)
