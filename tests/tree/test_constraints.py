import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from tables import plain, with_levels, with_quantile

from fastboost import GradientBoostingClassifier, GradientBoostingRanker, GradientBoostingRegressor
from fastboost.objectives.base import OBJECTIVES

GRID = np.concatenate([[-np.inf], np.linspace(-1, 11, 1000), [np.inf]])
ESTIMATORS = {
    "regressor": GradientBoostingRegressor,
    "classifier": GradientBoostingClassifier,
    "ranker": GradientBoostingRanker,
}


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize(
    ("kind", "loss"), [(kind, loss) for kind in OBJECTIVES for loss in OBJECTIVES[kind]]
)
def test_monotonic_for_every_loss_beside_missing_values_and_categories(kind, loss, direction):
    rng = np.random.default_rng(direction + 1)
    x, other = rng.uniform(0, 10, 2000), rng.normal(size=2000)
    y = direction * x * np.sin(x) + x * other / 3 + rng.normal(size=2000)
    X, y = with_levels(np.column_stack([np.where(y > 5, np.nan, x), other]), y, 0, n_levels=8)
    y = y > 0 if kind == "classifier" else np.exp(y / 8)
    options = {"quantile": [0.1, 0.9]} if loss == "quantile" else {}
    model = ESTIMATORS[kind](
        loss=loss,
        monotonic_cst={1: direction},
        categorical_features=[0],
        n_estimators=30,
        learning_rate=0.4,
        min_samples_leaf=3,
        **options,
    )
    model.fit(X, y, groups=np.arange(2000) // 20)
    score = getattr(model, "decision_function", model.predict)
    rises = [
        direction
        * np.diff(
            score(np.column_stack([np.full(1002, row[0]), GRID, np.full(1002, row[2])])), axis=0
        )
        for row in X[:40]
    ]
    assert np.min(rises) >= 0
    assert np.max(rises) > 0


@pytest.mark.parametrize("loss", ["quantile", "absolute_error"])
def test_a_monotonic_quantile_still_fits(loss):
    x = np.random.default_rng(0).uniform(0, 10, (3000, 1))
    y = x[:, 0] + np.random.default_rng(1).normal(size=3000)
    model = GradientBoostingRegressor(**with_quantile(loss, 0.5), monotonic_cst=[1]).fit(x, y)
    assert np.abs(model.predict(x) - x[:, 0]).mean() < 0.15


def branches(model):
    """The set of features on the way to each node."""
    forest = model._model.forest
    for number in range(forest.n_trees):
        used = {0: frozenset()}
        for k, node in enumerate(forest.tree(number).trees.nodes):
            if node["left"]:
                used[node["left"]] = used[node["left"] + 1] = used[k] | {int(node["feature"])}
        yield from used.values()


def test_interactions_by_name_and_by_count():
    X = plain(2000, 5)[0]
    frame, y = pd.DataFrame(X, columns=list("abcde")), X.prod(axis=1) + X.sum(axis=1)

    def largest(choice):
        found = set(branches(GradientBoostingRegressor(interaction_cst=choice).fit(frame, y)))
        return {branch for branch in found if not any(branch < other for other in found)}

    assert largest([["a", "b"], {1, "c"}]) == {frozenset(s) for s in ([0, 1], [1, 2], [3, 4])}
    assert set(map(len, largest("pairwise"))) == {2}
    assert set(map(len, largest("no_interactions"))) == {1}


def test_constraints_follow_their_features_in_a_wide_sparse_table():
    X, y = plain()
    wide = sparse.hstack([sparse.csr_array((500, 5000)), X], "csr")
    model = GradientBoostingRegressor(
        n_estimators=50, monotonic_cst={5000: -1}, interaction_cst=[[5001, 5002]]
    ).fit(wide, y)
    narrow = GradientBoostingRegressor(
        n_estimators=50, monotonic_cst={0: -1}, interaction_cst=[[1, 2]], max_bins=62
    ).fit(X, y)
    assert np.allclose(model.predict(wide), narrow.predict(X))


def test_constraints_that_cannot_hold_are_refused():
    frame = pd.DataFrame({"x": [1, 2, 3], "colour": list("rgb")})
    for parameters, message in [
        ({"monotonic_cst": {"colour": 1}}, "categorical"),
        ({"monotonic_cst": {"z": 1}}, "'z', which X does not have"),
        ({"interaction_cst": [[0, 2]]}, "2, which X does not have"),
        ({"monotonic_cst": {"x": 1}}, "more than two classes"),
    ]:
        with pytest.raises(ValueError, match=message):
            GradientBoostingClassifier(**parameters).fit(frame, [0, 1, 2])


def test_a_series_of_directions_goes_by_its_names():
    X, y = plain()
    frame, directions = pd.DataFrame(X[:, :2], columns=["a", "b"]), {"b": 0, "a": -1}
    by_series, by_dict = (
        GradientBoostingRegressor(monotonic_cst=c).fit(frame, y).predict(frame)
        for c in (pd.Series(directions), directions)
    )
    assert np.array_equal(by_series, by_dict)
