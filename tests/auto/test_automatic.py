"""What gradient boosting does when it is left to choose."""

import pickle
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from scipy import sparse
from scipy.special import softmax
from sklearn.calibration import calibration_curve
from sklearn.metrics import log_loss
from tables import awkward, classes, plain, with_quantile

from fastboost import (
    GradientBoostingClassifier,
    GradientBoostingRanker,
    GradientBoostingRegressor,
    load,
    reference,
)
from fastboost.data.dataset import Dataset
from fastboost.data.splits import split_off
from fastboost.data.table import DenseTable
from fastboost.features.target_encoding import COUNT, TargetEncoding
from fastboost.numeric.sums import exact_sum
from fastboost.objectives.base import OBJECTIVES

MATCHED = {
    "n_estimators": 100,
    "learning_rate": 0.1,
    "max_leaf_nodes": 31,
    "min_samples_leaf": 20,
    "l2_regularization": 0,
    "max_features": 1.0,
    "max_bins": 255,
    "early_stopping": False,
}


def shop(n_rows=1500, seed=0):
    """A difference of two numbers, a category with many levels, and a pair of categories."""
    rng, effects = np.random.default_rng(seed), np.random.default_rng(0).normal(size=(20, 100))
    a, b, town, item = *rng.normal(size=(2, n_rows)), *rng.integers([[20], [100]], size=(2, n_rows))
    frame = pd.DataFrame({"a": a, "b": b, "town": town, "item": item})
    frame = frame.astype({"town": "category", "item": "category"})
    y = np.sin(3 * (a - b)) + effects[0, item] + effects[town, 0] + rng.normal(size=n_rows) / 5
    return frame, y


@pytest.fixture(scope="module")
def default():
    return GradientBoostingRegressor(random_state=0).fit(*shop())


def test_the_default_beats_the_plain_model_and_shows_how(default):
    plain_model = GradientBoostingRegressor(**MATCHED).fit(*shop())
    assert 1 - default.score(*shop(seed=1)) < 0.7 * (1 - plain_model.score(*shop(seed=1)))
    chosen = default.chosen_
    assert {"mean(item)", "count(item)"} <= set(chosen["derived_columns"])
    assert {"a - b", "b - a", "z(a) - z(b)", "z(b) - z(a)"} & set(chosen["derived_columns"])
    assert chosen["n_estimators"] == default.n_iter_ == len(default.history_["validation_loss"])
    assert default.apply(shop()[0]).shape[1] == chosen["n_members"] * default.n_iter_
    assert default.feature_importances_.shape == (4,)
    assert default.feature_importances_.sum() == pytest.approx(1)


def test_it_is_the_same_on_any_threads_and_after_saving(default, tmp_path):
    new = shop(seed=1)[0]
    default.save(tmp_path / "model")
    others = [GradientBoostingRegressor(random_state=0, n_jobs=n).fit(*shop()) for n in (1, 9)]
    for other in load(tmp_path / "model"), pickle.loads(pickle.dumps(default)), *others:
        assert_array_equal(other.predict(new), default.predict(new))
        assert other.chosen_ == default.chosen_
        assert_equal(other.history_, default.history_)
    assert_array_equal(list(default.staged_predict(new))[-1], default.predict(new))


def test_an_unseen_level_is_a_missing_one(default):
    new = shop(20, seed=1)[0]
    assert_array_equal(*(default.predict(new.assign(item=[3, v] * 10)) for v in (777, np.nan)))


@pytest.mark.parametrize("effort", [1, 2, 3])
def test_a_column_of_ids_gets_no_importance_and_costs_no_accuracy(effort):
    (X, y), (new, truth) = plain(1000), plain(5000, seed=1)
    frame, new = pd.DataFrame(X, columns=list("abcd")), pd.DataFrame(new, columns=list("abcd"))
    model = GradientBoostingRegressor(effort=effort, random_state=0)
    without = model.fit(frame, y).score(new, truth)
    model.fit(frame.assign(id=[f"row {k}" for k in range(1000)]), y)
    assert model.feature_importances_[-1] == 0
    assert model.score(new.assign(id="new"), truth) == pytest.approx(without, abs=1e-6)


@pytest.mark.parametrize("grouped", [False, True])
def test_no_statistic_sees_its_own_target_or_a_validation_one(grouped):
    rng = np.random.default_rng(0)
    levels, residuals = rng.integers(5, size=60) * 1.0, rng.choice([-1.0, 1.0], (1, 60))
    groups = np.arange(60) // 3 if grouped else None
    table = DenseTable.of_columns([levels], np.ones(1, bool))
    sample = Dataset(table, residuals[0], groups=groups)
    encoding = TargetEncoding.of([(0, 0, 0), (0, 0, COUNT)])
    parts = split_off(sample, 0.3, 0)

    def seen(residuals):
        extended = encoding.fit(sample.replace(residuals=residuals.T), 1).added_to(parts, 0)
        found = np.empty((2, 60))
        for part in extended:
            found[:, part.origins] = part.table.columns(1, 3).values.reshape(2, -1)
        return found

    others = (levels[:, None] == levels) & ~np.eye(60, dtype=bool)
    if grouped:  # a group that shares a permutation block with the row's own is left out too
        others &= (groups[:, None] != groups) & np.isin(np.arange(60), parts[0].origins)
        assert (seen(residuals)[1] <= others.sum(axis=1)).all()
        assert (seen(residuals)[1] == others.sum(axis=1)).mean() > 0.8
    else:
        assert_array_equal(seen(residuals)[1], others.sum(axis=1))
    for row in range(60):
        flipped = residuals * np.where(np.arange(60) == row, -1, 1)
        moved = seen(flipped)[0] != seen(residuals)[0]
        assert not moved[groups == groups[row] if grouped else row].any()
        if row in parts[1].origins or levels[row] in levels[parts[1].origins]:
            assert moved.any() == (row in parts[0].origins)


@pytest.mark.parametrize("n_rows", [5, 70])
def test_every_row_and_pair_of_rows_is_as_likely_to_be_held_out(n_rows):
    sample = Dataset(DenseTable.of_matrix(np.zeros((n_rows, 1))), np.zeros(n_rows), None)
    held, size = np.zeros((3000, n_rows)), 2 * n_rows // 5
    for seed, marks in enumerate(held):
        marks[split_off(sample, size, seed)[1].origins] = 1
    chances = np.full((n_rows, n_rows), 0.4 * (size - 1) / (n_rows - 1))
    np.fill_diagonal(chances, 0.4)
    assert_allclose(held.T @ held / len(held), chances, atol=0.04)


def test_exact_sums_do_not_round():
    rng = np.random.default_rng(0)
    values = np.append(rng.normal(size=500) * 10.0 ** rng.integers(-320, 300, 500), [-0.0, 5e-324])
    assert exact_sum(values) == sum(map(Fraction, values))


def test_a_resumed_member_finds_its_columns_though_one_was_replaced(tmp_path):
    X, y = shop(3000)
    X.insert(0, "street", pd.Categorical(np.arange(3000) % 300))
    model = GradientBoostingRegressor(effort=1, random_state=0)
    whole = model.fit(X, y).predict(X)
    model.fit(X, y, checkpoint=tmp_path / "cut", callback=lambda round_, _: round_ == 9)
    assert_array_equal(model.fit(X, y, checkpoint=tmp_path / "cut").predict(X), whole)


def test_members_hold_out_different_rows_and_never_a_whole_class():
    labels = np.repeat([0, 1, 2, 3], [300, 97, 2, 1])
    sample = Dataset(DenseTable.of_matrix(np.zeros((400, 1))), labels, None)
    folds = [
        split_off(sample.replace(classes=np.unique(sample.targets)), 0.2, 0, fold=k)
        for k in range(4)
    ]
    assert all(len(set(train.targets)) == 4 for train, _ in folds)
    held = np.concatenate([validation.origins for _, validation in folds])
    assert len(set(held[held < 397])) == len(held[held < 397])


@pytest.mark.parametrize(
    "settings", [{"n_estimators": 100}, {"early_stopping": False}, {"warm_start": True}], ids=str
)
def test_some_settings_give_the_matched_model(settings):
    X, y = shop(600)
    expected = GradientBoostingRegressor(**MATCHED).fit(X, y)
    assert_array_equal(
        GradientBoostingRegressor(**settings).fit(X, y).predict(X), expected.predict(X)
    )
    assert (expected.n_iter_, expected.n_trees_per_iteration_) == (100, 1)


def test_values_that_the_user_sets_are_obeyed():
    X, y = shop(600)
    given = {"learning_rate": 0.3, "max_leaf_nodes": 3, "min_samples_leaf": 40, "max_bins": 9}
    model = GradientBoostingRegressor(**given, derived_columns=False, splitter="best").fit(X, y)
    assert given.items() <= model.chosen_.items()
    assert model.chosen_["derived_columns"] == []
    nodes, _, roots, *_ = model._model.forest.trees
    assert (np.diff(roots).max(), nodes["n_rows"].min() >= 40) == (5, True)


def test_with_validation_rows_there_is_one_member_and_its_history_is_exact():
    (X, y), (new, truth) = shop(), shop(500, seed=1)
    model = GradientBoostingRegressor(random_state=0).fit(X, y, X_val=new, y_val=truth)
    assert (model.chosen_["n_members"], bool(model.chosen_["derived_columns"])) == (1, True)
    assert -model.validation_score_[-1] == pytest.approx(
        np.mean((model.predict(new) - truth) ** 2) / 2
    )


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_checkpoint_resumes_an_automatic_fit(n_classes, tmp_path):
    (X, y), make = shop(), lambda: GradientBoostingClassifier(random_state=0)
    y = classes(y, n_classes)
    whole = make().fit(X, y, checkpoint=tmp_path / "whole")
    make().fit(X, y, checkpoint=tmp_path / "cut", callback=lambda round_, _: round_ == 9)
    resumed = make().fit(X, y, checkpoint=tmp_path / "cut")
    assert_array_equal(resumed.predict_proba(X), whole.predict_proba(X))


def test_a_callback_sees_each_round_and_ends_the_fit_there(default):
    seen = []
    model = GradientBoostingRegressor(random_state=0)
    model.fit(*shop(), callback=lambda round_, metrics: seen.append(metrics) or round_ == 17)
    assert [f["train_loss"] for f in seen] == default.history_["train_loss"][:17].tolist()
    assert_array_equal(model.predict(shop()[0]), list(default.staged_predict(shop()[0]))[16])


def test_a_warm_start_from_an_average_is_refused(default):
    model = pickle.loads(pickle.dumps(default)).set_params(warm_start=True, n_estimators=9999)
    with pytest.raises(ValueError, match="one plain model"):
        model.fit(*shop())


def test_constraints_hold():
    X, y = plain(1500, 3)
    y = np.sin(3 * y) + 2 * np.sin(3 * (X[:, 1] - X[:, 2]))
    rising = GradientBoostingRegressor(monotonic_cst=[1, 0, 0], random_state=0).fit(X, y)
    assert rising.chosen_["derived_columns"]
    sweep = np.array(
        [rising.predict(X[:200] * [0, 1, 1] + [x, 0, 0]) for x in np.linspace(-3, 3, 25)]
    )
    assert (np.diff(sweep, axis=0) >= 0).all()
    apart = GradientBoostingRegressor(interaction_cst="no_interactions", random_state=0).fit(X, y)
    shifts = apart.predict(X * [1, 0, 1] + [0, 1, 0]) - apart.predict(X * [1, 0, 1])
    assert np.ptp(shifts) < 1e-9


@pytest.mark.parametrize(
    "loss",
    [*sorted(OBJECTIVES["regressor"]), lambda y, raw: (raw - y, 1 + 0 * y, (raw - y) ** 2 / 2)],
    ids=lambda loss: str(loss)[:12],
)
def test_every_loss_learns_with_weights_and_offsets(loss):
    (X, y), rng = shop(700), np.random.default_rng(0)
    offset, weights = rng.uniform(0, 0.2, 700), rng.integers(0, 3, 700)
    new, truth = shop(3000, seed=1)
    default, plain_model = (
        GradientBoostingRegressor(**with_quantile(loss, [0.3, 0.7]), **settings)
        .fit(X, np.exp(y / 3), weights, offset=offset)
        .score(new, np.exp(truth / 3), offset=0.1)
        for settings in ({"effort": 1}, MATCHED)
    )
    assert default > plain_model + 0.1 > 0.2  # over six seeds, the least lead of any loss is 0.13


def test_a_loss_that_reports_no_value_gets_the_plain_model():
    X, y = plain()
    model = GradientBoostingRegressor(loss=lambda y, raw: (raw - y, 1 + 0 * y)).fit(X, y)
    assert_allclose(
        model.predict(X), GradientBoostingRegressor(**MATCHED).fit(X, y).predict(X), atol=1e-9
    )


def test_a_ranker_keeps_its_queries_whole():
    X, y = plain(3000)
    queries, relevance = np.arange(3000) % 150, classes(y, 4)
    model = GradientBoostingRanker(random_state=0).fit(
        X[:2000], relevance[:2000], groups=queries[:2000]
    )
    assert model.chosen_["n_members"] > 1
    assert model.score(X[2000:], relevance[2000:], queries[2000:]) > 0.9


@pytest.mark.parametrize("factor", [2.0**-40, 2.0**40])
def test_units_and_storage_do_not_matter(factor):
    X, y = plain(600)
    X[abs(X) < 1], weights = 0, np.random.default_rng(0).uniform(0.5, 2, 600)
    y, make = y + X[:, 0] * X[:, 1], lambda: GradientBoostingRegressor(random_state=0)
    expected = make().fit(X, y, weights).predict(X)
    other = make().fit(sparse.csr_array(X), y * factor, weights * factor)
    assert other.chosen_["derived_columns"]
    assert_allclose(other.predict(sparse.csr_array(X)) / factor, expected, atol=1e-6)


@pytest.mark.parametrize("n_rows", [30, 70])
def test_a_tiny_table_still_gives_a_sensible_model(n_rows):
    (X, y), (new, truth) = plain(n_rows), plain(2000, seed=1)
    assert GradientBoostingRegressor(random_state=0).fit(X, y).score(new, truth) > 0.5
    chances = GradientBoostingClassifier(random_state=0).fit(X, y > 0).predict_proba(new)
    assert log_loss(truth > 0, chances) < 0.55


def test_rare_classes_are_learned_and_probabilities_are_calibrated():
    (X, y), (new, truth) = plain(3000), plain(30_000, seed=1)
    labels, X[:4] = (y > 1) * 1, [[9, 9, 9, 9]] * 3 + [[-9, 9, 9, 9]]
    labels[:4] = 2, 2, 2, 3
    model = GradientBoostingClassifier(random_state=0).fit(X, labels)
    assert model.predict_proba(X[:1])[0, 2] > 20 * 3 / 3000
    seen, promised = calibration_curve(
        truth > 1, model.predict_proba(new)[:, 1], n_bins=8, strategy="quantile"
    )
    assert_allclose(promised, seen, atol=0.04)


def test_a_leaf_for_all_classes_takes_each_one_s_newton_step():
    X, y = plain(900)
    y, weights = classes(y, 4), np.random.default_rng(0).uniform(1, 2, 900)
    model = GradientBoostingClassifier(
        learning_rate=0.5, l2_regularization=2, derived_columns=False
    )
    model.fit(X, y, weights, X_val=X, y_val=y, callback=lambda round_, _: round_ == 3)
    stages, leaves = list(model.staged_decision_function(X)), model.apply(X)[:, 2]
    chances, is_in = softmax(stages[1], axis=1), (leaves[:, None] == leaves) * weights
    steps = is_in @ (np.eye(4)[y] - chances) / (is_in @ (chances * (1 - chances)) + 2)
    assert_allclose(stages[2] - stages[1], steps / 2, atol=1e-7)  # leaves are float32


@pytest.mark.parametrize("seed", range(6))
def test_a_random_cut_is_any_that_parts_the_rows(seed):
    X, y = awkward(seed, 60)
    x, settings = (
        X[:, [np.nanvar(np.tanh(np.nan_to_num(X)), axis=0).argmax()]].round(),
        {"max_depth": 1},
    )
    settings |= {"n_estimators": 300, "learning_rate": 1e-6, "min_samples_leaf": 1}
    model = GradientBoostingRegressor(**settings, splitter="random", random_state=seed)
    nodes = model.fit(np.nan_to_num(x), y)._model.forest.trees.nodes
    values = np.unique(np.nan_to_num(x))
    expected = list(map(reference.tree.between, values[:-1], values[1:]))
    assert_array_equal(np.unique(nodes["threshold"][nodes["left"] > 0]), expected)


@pytest.mark.parametrize("n_levels", [100, 300])
def test_a_category_that_only_changes_a_slope_is_kept(n_levels):
    rng = np.random.default_rng(0)
    levels, x = rng.integers(n_levels, size=16_000), rng.normal(size=16_000)
    X, y = np.column_stack([levels, x]), np.where(levels % 2, x, -x)
    model = GradientBoostingRegressor(categorical_features=[0], learning_rate=0.5)
    model.fit(X[2000:], y[2000:], callback=lambda round_, _: round_ == 30)
    assert model.score(X[:2000], y[:2000]) > 0.8


def test_a_category_keeps_classes_that_have_no_statistic():
    levels = np.arange(6000)[:, None] % 300
    model = GradientBoostingClassifier(effort=1, categorical_features=[0])
    assert model.fit(levels, levels[:, 0] % 12).score(levels, levels[:, 0] % 12) > 0.99


def test_a_dominant_group_and_a_dominant_weight_do_not_spoil_the_fit():
    (X, y), (new, truth) = plain(1000), plain(seed=1)
    grouped = GradientBoostingRegressor().fit(X, y, groups=np.maximum(np.arange(1000) - 950, 0))
    weighted = GradientBoostingRegressor().fit(X, y, np.append(1e6, np.ones(999)))
    assert min(grouped.score(new, truth), weighted.score(new, truth)) > 0.7


def test_copies_of_a_row_do_not_validate_each_other_but_chance_repeats_do():
    (X, y), (new, truth) = plain(600), plain(3000, seed=1)
    model = GradientBoostingClassifier().fit(X.repeat(3, axis=0), y.repeat(3) > 0)
    assert log_loss(truth > 0, model.predict_proba(new)) < 0.42
    cells = np.arange(3000) % 100
    X, y = np.column_stack([cells // 10, cells % 10]), np.sin(cells**2)
    assert GradientBoostingRegressor().fit(X, y).score(X, y) > 0.95


def test_four_positives_in_noise_keep_their_share():
    X, y = plain(2000)[0], np.arange(2000) < 4
    chances = GradientBoostingClassifier().fit(X, y).predict_proba(plain(seed=1)[0])
    assert chances[:, 1].mean() == pytest.approx(0.002, rel=0.5)


@pytest.mark.parametrize("loss", ["poisson", "own"])
def test_a_negative_loss_keeps_useful_columns(loss):
    def own(y, raw):
        return raw - y, 1.0, (raw - y) ** 2 / 2 - 1000

    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 60))
    y = rng.poisson(np.exp(3 + 0.08 * X.sum(axis=1)))
    model = GradientBoostingRegressor(loss=own if loss == "own" else loss)
    model.fit(X, y, callback=lambda round_, _: round_ == 60)
    assert model.history_["train_loss"][-1] < 0
    assert np.count_nonzero(model.feature_importances_) == 60


def test_members_that_the_trials_add_get_every_row(monkeypatch):
    monkeypatch.setattr("fastboost.auto.rules._MODEL_BYTES", 6_000_000)
    X, y = np.random.default_rng(0).normal(size=(2, 2500, 3))
    model = GradientBoostingRegressor().fit(X, y[:, 0])
    assert model.chosen_["n_members"] == 2
    assert model.trees_to_frame()["n_rows"][0] == 2500 * 0.88
