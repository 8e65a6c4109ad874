"""No argument is silently without effect, and none that matters can be left out unnoticed."""

import pickle
import warnings

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GroupKFold, KFold, cross_validate
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from tables import plain

import fastboost
from fastboost import AdaBoostClassifier, AdaBoostRegressor, RandomForestRegressor
from fastboost import GradientBoostingClassifier as Classifier
from fastboost import GradientBoostingRanker as Ranker
from fastboost import GradientBoostingRegressor as Regressor

X, y = plain()
GROUPS = np.arange(len(y)) // 10
EXPOSURE = np.random.default_rng(0).uniform(5, 15, len(y))
COUNTS = np.random.default_rng(1).poisson(EXPOSURE * np.exp(X[:, 0] / 3))
VALIDATION = {"X_val": X[:50] + 1, "y_val": y[:50]}


@pytest.mark.parametrize(
    ("name", "value", "loss"),
    [("quantile", 0.9, "squared_error"), ("power", 1.5, "huber")],
)
def test_a_parameter_of_another_loss_is_refused(name, value, loss):
    with pytest.raises(ValueError, match=f"{name}={value} is a parameter of loss="):
        Regressor(loss=loss, **{name: value}).fit(X, COUNTS)


@pytest.mark.parametrize(
    ("model", "arguments", "name"),
    [
        (Regressor(n_estimators=3, n_iter_no_change=2), {}, "n_iter_no_change"),
        (Regressor(n_estimators=3, alpha=0.9), {}, "alpha"),
        (Regressor(n_estimators=3, tol=0.1), {}, "tol"),
        (Regressor(n_estimators=3, validation_fraction=0.2), {}, "validation_fraction"),
        (Regressor(n_estimators=3, validation_split="latest"), {}, "validation_split"),
        (Regressor(validation_fraction=0.2), VALIDATION, "validation_fraction"),
        (Regressor(n_estimators=3, effort=3), {}, "effort"),
        (Regressor(n_estimators=3, checkpoint_interval=1), {}, "checkpoint_interval"),
        (Regressor(derived_columns=True, interaction_cst="pairwise"), {}, "derived_columns"),
        (Regressor(n_estimators=2, estimator=Regressor(), subsample="auto"), {}, "subsample"),
        (Regressor(n_estimators=3), {"groups": GROUPS}, "groups"),
        (Regressor(n_estimators=3), VALIDATION | {"groups_val": GROUPS[:50]}, "groups_val"),
        (AdaBoostRegressor(n_estimators=3, n_iter_no_change=2), {}, "n_iter_no_change"),
        (AdaBoostRegressor(validation_fraction=0.3), VALIDATION, "validation_fraction"),
        (AdaBoostRegressor(KNeighborsRegressor(), n_estimators=2, resample=False), {}, "resample"),
    ],
)
def test_an_argument_with_nothing_to_act_on_is_named(model, arguments, name):
    with pytest.warns(UserWarning, match=f"^{name}.* has no effect") as caught:
        model.fit(X, y, **arguments)
    assert len(caught) == 1


def test_arguments_that_act_give_no_warning():
    stopping = {"validation_fraction": 0.2, "n_iter_no_change": 2}
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        models = [
            Regressor(effort=1, tol=0.01, validation_split="latest", **stopping),
            Regressor(n_estimators=50, early_stopping=True, **stopping),
        ]
        assert all(len(model.fit(X, y, groups=GROUPS).validation_score_) for model in models)
        model = AdaBoostClassifier(early_stopping=True, **stopping).fit(X, y > 0)
        assert "validation_error" in model.history_


@pytest.mark.parametrize("kind", [Regressor, AdaBoostRegressor])
def test_categories_cannot_be_declared_for_another_library(kind):
    with pytest.raises(ValueError, match="categorical_features"):
        kind(estimator=KNeighborsRegressor(), categorical_features=[0]).fit(X, y)


@pytest.mark.parametrize("kind", [Regressor, RandomForestRegressor])
def test_a_warm_start_uses_what_it_is_given_or_says_why_not(kind):
    def started():
        return kind(n_estimators=5, warm_start=True, max_features=0.5, random_state=0).fit(X, y)

    with pytest.raises(ValueError, match="learn nothing from these new rows"):
        started().fit(X, -y)
    with pytest.warns(UserWarning, match="warm start has no effect"):
        assert_array_equal(started().fit(X, y).predict(X), started().predict(X))
    with pytest.raises(ValueError, match="categorical_features lists column 1"):
        started().set_params(n_estimators=9, categorical_features=[1]).fit(X, y)
    same, other = (started().set_params(n_estimators=9, random_state=s).fit(X, y) for s in (0, 1))
    assert not np.array_equal(same.predict(X), other.predict(X))


@pytest.fixture(scope="module")
def priced():
    return Regressor(loss="poisson", n_estimators=20).fit(X, COUNTS, offset=np.log(EXPOSURE))


def test_a_model_with_an_offset_needs_one(priced, tmp_path):
    priced.save(tmp_path / "model")
    for model in priced, fastboost.load(tmp_path / "model"), pickle.loads(pickle.dumps(priced)):
        for call in (
            lambda m: m.predict(X),
            lambda m: m.predict(X[:1]),
            lambda m: list(m.staged_predict(X)),
            lambda m: m.score(X, COUNTS),
            lambda m: m.calibrate(X + 1, COUNTS),
            lambda m: m.partial_dependence(X, 0, response_method="prediction"),
        ):
            with pytest.raises(ValueError, match="offset=0"):
                call(model)
    rates = priced.predict(X, offset=0)
    assert_allclose(rates * EXPOSURE, priced.predict(X, offset=np.log(EXPOSURE)))
    assert (rates * EXPOSURE).mean() == pytest.approx(COUNTS.mean(), rel=0.02)
    one, ten = (
        priced.partial_dependence(X, 0, response_method="prediction", offset=offset).average
        for offset in (0, np.log(10))
    )
    assert_allclose(ten, 10 * one)


def test_classifiers_and_rankers_need_their_offset_too():
    shift = 5 * X[:, 1]
    model = Classifier(n_estimators=5).fit(X[:, :1], y + shift > 0, offset=shift)
    for method in "predict", "predict_proba", "predict_log_proba", "decision_function":
        with pytest.raises(ValueError, match="offset=0"):
            getattr(model, method)(X[:, :1])
    assert model.score(X[:, :1], y + shift > 0, offset=shift) > 0.9
    ranker = Ranker(n_estimators=2).fit(X[:, :1], shift > 0, offset=shift, groups=GROUPS)
    assert ranker.score(X[:, :1], shift > 0, GROUPS, offset=shift) > 0.99
    with pytest.raises(ValueError, match="offset=0"):
        ranker.score(X[:, :1], shift > 0, GROUPS)


def test_a_warm_start_needs_the_offset():
    model = Regressor(n_estimators=2, warm_start=True).fit(X, y, offset=X[:, 1])
    with pytest.raises(ValueError, match="had an offset"):
        model.set_params(n_estimators=4).fit(X, y)


def test_a_search_scores_with_the_offset_or_fails(priced):
    offsets, folds = np.log(EXPOSURE), list(KFold(3).split(X))
    options = {"params": {"offset": offsets}, "cv": folds, "error_score": "raise"}
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        cross_validate(priced, X, COUNTS, **options)
    with sklearn.config_context(enable_metadata_routing=True):
        with pytest.raises(ValueError, match="named scorers"):
            cross_validate(priced, X, COUNTS, scoring="neg_mean_poisson_deviance", **options)
        result = cross_validate(priced, X, COUNTS, return_estimator=True, **options)
        piped = make_pipeline(StandardScaler(), sklearn.clone(priced))
        assert piped.fit(X, COUNTS, offset=offsets).predict(X, offset=offsets).mean() > 9
    for model, score, (_, rows) in zip(
        *map(result.get, ["estimator", "test_score"]), folds, strict=True
    ):
        assert score == model.score(X[rows], COUNTS[rows], offset=offsets[rows])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("model", [Regressor(), Classifier(n_estimators=3), AdaBoostClassifier()])
def test_routed_groups_reach_the_splitter(model):
    with sklearn.config_context(enable_metadata_routing=True):
        result = cross_validate(model, X, y > 0, cv=GroupKFold(2), params={"groups": GROUPS})
    assert (result["test_score"] > 0.3).all()


def test_a_ranker_of_queries_never_takes_them_for_one():
    ranker = Ranker(n_estimators=2).fit(X, y > 0, groups=GROUPS)
    with pytest.raises(ValueError, match="needs groups"):
        ranker.score(X, y > 0)
    with pytest.raises(ValueError, match="groups_val"):
        ranker.fit(X, y > 0, groups=GROUPS, X_val=X, y_val=y > 0)
