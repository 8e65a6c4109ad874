"""Each loss, as a user meets it."""

import pickle

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import mean_poisson_deviance
from tables import classes, plain, with_quantile

import fastboost
from fastboost import GradientBoostingClassifier, GradientBoostingRegressor
from fastboost.objectives.base import OBJECTIVES

every_loss = pytest.mark.parametrize("loss", OBJECTIVES["regressor"])


def regressor(loss, **parameters):
    return GradientBoostingRegressor(**with_quantile(loss, 0.8) | {"n_estimators": 20} | parameters)


def positive(n_rows=500):
    X, y = plain(n_rows)
    return X, np.exp(y / 3)


@pytest.mark.parametrize("loss", ["squared_error", "poisson", "gamma"])
def test_newton_losses_give_scikit_learns_model(loss):
    X, y = positive(250)  # few enough for a bin to each value
    theirs = HistGradientBoostingRegressor(loss=loss, max_iter=20).fit(X, y)
    assert_allclose(regressor(loss).fit(X, y).predict(X), theirs.predict(X), rtol=1e-5)


@every_loss
def test_weights_are_repeats_and_threads_change_nothing(loss):
    X, y = positive(2000)
    counts = np.random.default_rng(0).integers(1, 4, 2000)
    model = regressor(loss, n_estimators=5, max_depth=3, max_bins=16, min_samples_leaf=1)
    repeated = model.fit(X.repeat(counts, axis=0), y.repeat(counts)).predict(X)
    assert_allclose(model.fit(X, y, counts).predict(X), repeated, atol=1e-6)
    X, y = positive(60_000)
    fits = [
        regressor(
            loss, n_estimators=4, max_leaf_nodes=5, subsample=0.8, random_state=0, n_jobs=n
        ).fit(X, y)
        for n in (1, 2, 5)
    ]
    assert len({model.predict(X).tobytes() for model in fits}) == 1


@every_loss
@pytest.mark.parametrize("factor", [2.0**-40, 2.0**40])
def test_the_unit_of_the_target_does_not_matter(loss, factor):
    X, y = positive()
    expected = regressor(loss).fit(X, y).predict(X)
    assert_allclose(regressor(loss).fit(X, y * factor).predict(X) / factor, expected, rtol=1e-6)


@pytest.mark.parametrize(("loss", "quantile"), [("absolute_error", 0.5), ("quantile", 0.8)])
def test_a_leaf_is_the_quantile_of_its_rows(loss, quantile):
    X, y = plain(3000)
    model = regressor(loss, n_estimators=1, learning_rate=1).fit(X, y)
    leaves, predictions = model.apply(X)[:, 0], model.predict(X)
    for leaf in np.unique(leaves):
        expected = np.quantile(y[leaves == leaf], quantile, method="averaged_inverted_cdf")
        assert_allclose(predictions[leaves == leaf], expected, atol=1e-12)


def test_several_quantiles_cover_and_never_cross():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, (12_000, 1))
    y = x[:, 0] * np.sin(x[:, 0]) + rng.normal(size=12_000)
    model = regressor("quantile", quantile=[0.05, 0.5, 0.55, 0.95], n_estimators=200).fit(
        x[:6000], y[:6000]
    )
    assert all((np.diff(stage) >= 0).all() for stage in model.staged_predict(x))
    assert_allclose((y[6000:, None] <= model.predict(x[6000:])).mean(0), model.quantile, atol=0.03)


@pytest.mark.parametrize("loss", ["absolute_error", "huber"])
def test_robust_losses_ignore_outliers(loss):
    X, y = plain(3000)
    y[::25] += 1000
    model = regressor(loss, n_estimators=100).fit(X, y)
    assert np.abs(model.predict(X) - X[:, 0]).mean() < 0.25


@pytest.mark.parametrize("weight", [1, 1e6])
def test_poisson_with_a_few_large_counts_stays_bounded(weight):
    X, y = plain(5000)[0], np.repeat([1000, 0], [5, 4995])
    model = GradientBoostingRegressor(loss="poisson", min_samples_leaf=1)
    predictions = model.fit(X, y, np.full(5000, weight)).predict(X)
    assert 0 <= predictions.min() <= predictions.max() <= 1e4
    assert mean_poisson_deviance(y, predictions) < mean_poisson_deviance(y, np.ones(5000))


@pytest.mark.parametrize(
    ("loss", "y"), [("poisson", [1, -1]), ("tweedie", [1, -1]), ("gamma", [1, 0])]
)
def test_a_target_outside_the_losss_range_is_named(loss, y):
    with pytest.raises(ValueError, match=r"y has .* in row 1"):
        regressor(loss).fit(np.eye(2), y)


def test_an_offset_of_log_exposure_is_a_weighted_rate():
    X, rate = positive(3000)
    X = X.round(1)  # a bin for each value, since weights move bins
    exposure = np.random.default_rng(1).uniform(10, 5000, 3000)
    counts = np.random.default_rng(2).poisson(rate * exposure)
    with_offset = regressor("poisson").fit(X, counts, offset=np.log(exposure))
    rates = regressor("poisson").fit(X, counts / exposure, exposure).predict(X)
    assert_allclose(with_offset.predict(X, offset=0), rates, rtol=1e-8)
    assert_allclose(with_offset.predict(X, offset=np.log(exposure)), rates * exposure, rtol=1e-8)


@pytest.mark.parametrize("loss", ["squared_error", "huber", "absolute_error"])
def test_an_offset_shifts_the_target(loss):
    X, y = plain()
    offset, model = np.arange(500) % 8 * 4.0, regressor(loss, n_estimators=3)
    shifted = model.fit(X, y + offset, offset=offset).predict(X, offset=offset)
    assert np.median(abs(shifted - offset - model.fit(X, y).predict(X))) < 0.02


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_classifier_starts_from_the_best_constant_beside_its_offset(n_classes):
    y = classes(plain()[1], n_classes)
    offset = 20 + np.random.default_rng(0).normal(size=(500, 1 if n_classes == 2 else 3))
    model = GradientBoostingClassifier(n_estimators=1).fit(np.zeros((500, 1)), y, offset=offset)
    assert_allclose(
        model.predict_proba(np.zeros((500, 1)), offset=offset).mean(0), np.bincount(y) / 500
    )


def test_offsets_that_do_not_fit_are_refused():
    X, y = plain()
    for arguments, message in [
        ({"offset": y[1:]}, "offset has 499 rows"),
        ({"offset": X}, "offset has 4 columns"),
        ({"offset": y - np.inf}, "offset has -inf in row 0"),
        ({"offset": y, "X_val": X, "y_val": y}, "offset_val"),
    ]:
        with pytest.raises(ValueError, match=message):
            GradientBoostingRegressor().fit(X, y, **arguments)


@every_loss
def test_several_targets_are_each_their_own_model(loss):
    X, y = positive()
    Y = np.column_stack([y, np.exp(X[:, 1])])
    apart = [regressor(loss).fit(X, column).predict(X) for column in Y.T]
    assert_allclose(regressor(loss).fit(X, Y).predict(X), np.transpose(apart), rtol=1e-9)


def test_several_labels_are_each_their_own_model():
    X = plain()[0]
    Y = X[:, :3] > [0, 1, -0.5]
    model = GradientBoostingClassifier(n_estimators=30).fit(X, Y)
    apart = [
        GradientBoostingClassifier(n_estimators=30).fit(X, y).predict_proba(X)[:, 1] for y in Y.T
    ]
    assert_allclose(model.predict_proba(X), np.transpose(apart))
    assert model.score(X, Y) > 0.97


def test_the_exponential_loss_gives_probabilities():
    X = plain(20_000)[0]
    y = np.random.default_rng(1).random(20_000) < expit(X[:, 0])
    model = GradientBoostingClassifier(loss="exponential", max_depth=1).fit(X, y)
    assert np.abs(model.predict_proba(X)[:, 1] - expit(X[:, 0])).mean() < 0.02


def test_class_weight_multiplies_sample_weight(tmp_path):
    X, y = plain()
    y, weights = classes(y, 3) * 5, np.random.default_rng(0).uniform(1, 2, 500)
    expected = GradientBoostingClassifier().fit(X, y, weights * (1 + 2 * (y == 5))).predict_proba(X)
    GradientBoostingClassifier(class_weight={5: 3}).fit(X, y, weights).save(tmp_path / "model")
    model = fastboost.load(tmp_path / "model")
    assert model.class_weight == {5: 3}
    assert_allclose(model.predict_proba(X), expected)
    with pytest.raises(ValueError, match="class_weight has '5'"):
        model.set_params(class_weight={"5": 3}).fit(X, y)

    model.set_params(class_weight="balanced")
    assert_allclose(model.fit(0 * X, y, weights).predict_proba(X), 1 / 3)
    probabilities = model.fit(X, y, y < 10).predict_proba(X)
    assert np.isfinite(probabilities).all()
    assert probabilities[:, 2].max() < 1e-6


def squared(y, raw):
    return raw - y, 1.0, (raw - y) ** 2 / 2


@numba.njit
def squared_on_numbers(y, raw):
    error = raw - y
    return error, 1.0, error * error / 2 if error else 0.0


@numba.njit
def squared_on_arrays(y, raw):
    return raw - y, np.ones(len(y)), (raw - y) ** 2 / 2


@pytest.mark.parametrize("function", [squared, squared_on_numbers, squared_on_arrays])
def test_the_users_own_loss(function, tmp_path):
    X, y = plain()
    weights, stopping = (
        np.random.default_rng(0).uniform(1, 2, 500),
        {"early_stopping": True, "random_state": 0},
    )
    own, built_in = (
        GradientBoostingRegressor(loss=f, **stopping).fit(X, y + 50, weights)
        for f in (function, "squared_error")
    )
    assert_allclose(own.validation_score_, built_in.validation_score_)
    own.save(tmp_path / "model")
    for kept in fastboost.load(tmp_path / "model"), pickle.loads(pickle.dumps(own)):
        assert_allclose(kept.predict(X), built_in.predict(X))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_users_own_loss_for_classes(n_classes):
    def log_loss(y, raw):
        p = expit(raw) if n_classes == 2 else softmax(raw, axis=1)
        return p - (y if n_classes == 2 else np.eye(3)[y]), p * (1 - p)

    X, y = plain()
    own, built_in = (
        GradientBoostingClassifier(loss=f, n_estimators=5).fit(X, classes(y, n_classes))
        for f in (log_loss, "log_loss")
    )
    assert_allclose(own.predict_proba(X), built_in.predict_proba(X), atol=1e-8)
    assert_array_equal(own.history_["train_loss"], np.full(5, np.nan))
    with pytest.raises(ValueError, match="nothing to watch"):
        own.set_params(early_stopping=True).fit(X, classes(y, n_classes))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda y, raw: raw - y, "must return"),
        (lambda y, raw: (y[1:], y), "must return"),
        (lambda y, raw: (y * np.nan, 1), "not finite"),
        (lambda y, raw: (np.sign(raw - y), 0), "hessian is 0"),
    ],
)
def test_a_users_loss_that_misbehaves(function, message):
    with pytest.raises(ValueError, match=message):
        GradientBoostingRegressor(loss=function).fit(*plain())


def pseudo_huber(y, raw):
    size = np.hypot(1, raw - y)
    return (raw - y) / size, size**-3


@pytest.mark.parametrize(
    "function",
    [lambda y, raw: (np.tanh(raw - y), 1), pseudo_huber, lambda y, raw: (1e-9 * (raw - y), 1e-9)],
    ids=["log cosh", "pseudo-Huber", "tiny units"],
)
@pytest.mark.parametrize("shift", [0, 200, -1e6])
def test_a_users_loss_finds_its_start_and_its_scale(function, shift):
    X, y = plain(2000)
    assert GradientBoostingRegressor(loss=function).fit(X, y + shift).score(X, y + shift) > 0.8


def test_a_users_loss_with_a_log_link():
    X, rate = positive()
    own = GradientBoostingRegressor(
        loss=lambda y, raw: (np.exp(raw) - y, np.exp(raw)), n_estimators=20
    )
    assert_allclose(
        np.exp(own.fit(X, 3000 * rate).predict(X)),
        regressor("poisson").fit(X, 3000 * rate).predict(X),
    )


def test_huber_reaches_a_small_segment_far_from_the_rest():
    X, y = plain(2000)
    segment = X[:, 2] > 1.6
    predictions = GradientBoostingRegressor(loss="huber").fit(X, y + 1000 * segment).predict(X)
    assert np.median(predictions[segment]) > 950


def test_an_exposure_is_not_taken_for_its_log():
    with pytest.raises(ValueError, match="log of the exposure"):
        regressor("poisson").fit(*positive(), offset=np.arange(500))


def test_score_takes_offsets_and_several_quantiles():
    X, y = plain()
    offset = 100 * X[::-1, 1]
    assert (
        regressor("squared_error")
        .fit(X, y + offset, offset=offset)
        .score(X, y + offset, offset=offset)
        > 0.999
    )
    assert 0.4 < regressor("quantile", quantile=[0.1, 0.9]).fit(X, y).score(X, y) < 1
