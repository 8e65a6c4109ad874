import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn.metrics import ndcg_score
from sklearn.model_selection import GroupKFold, cross_val_score
from tables import classes, plain

from fastboost import GradientBoostingRanker
from fastboost.data.dataset import Dataset
from fastboost.jit import ThreadPool
from fastboost.objectives.base import OBJECTIVES, Task
from fastboost.objectives.derivatives import Blocks, RowArrays


def searches(seed=0, n_rows=3000):
    X, y = plain(n_rows, seed=seed)
    return X, 3 - classes(-y, 4), np.random.default_rng(seed).integers(n_rows // 25, size=n_rows)


@pytest.mark.parametrize("n_rows", [1, 2, 25, 400])
def test_lambdas_are_the_derivatives_of_the_weighted_pair_losses(n_rows):
    rng = np.random.default_rng(n_rows)
    y, scores = np.sort(rng.integers(4, size=n_rows)) * 1.0, rng.normal(size=n_rows)
    loss = OBJECTIVES["ranker"]["lambdarank"](Task(1, 0, {"ndcg_at": 5}))
    rows = RowArrays(
        y[None],
        np.empty(0),
        scores[None],
        np.empty((1, 2 * n_rows)),
        loss.parameters([Dataset(None, y, None)]),
    )
    blocks = Blocks(
        np.array([0, n_rows]), np.empty(1), np.empty((1, 2, 1)), np.empty((1, 8, n_rows))
    )
    loss.differentiate(ThreadPool(1).job_slots, rows, blocks)

    places = (-scores).argsort().argsort()
    gains, discounts = 2**y - 1, 1 / np.log2(places + 2)
    ideal = gains[::-1][:5] @ (1 / np.log2(np.arange(n_rows) + 2))[:5]
    margins = np.subtract.outer(scores, scores)
    weights = np.subtract.outer(gains, gains).clip(0) * abs(np.subtract.outer(discounts, discounts))
    weights *= (np.minimum.outer(places, places) < 15) / (ideal or 1) / (0.01 + abs(margins))
    total = max(2 * (weights * expit(-margins)).sum(), 1e-9)
    weights *= np.log2(1 + total) / total

    def pair_loss(shifted):
        return (weights * np.logaddexp(0, -np.subtract.outer(shifted, shifted))).sum()

    steps = np.eye(n_rows)[:: 1 + n_rows // 20] * 1e-3
    up, down = (np.array([pair_loss(scores + sign * step) for step in steps]) for sign in (1, -1))
    gradients, hessians = rows.derivatives.reshape(-1, 2)[:: 1 + n_rows // 20].T
    assert_allclose(gradients, (up - down) / 2e-3, atol=1e-6)
    assert_allclose(hessians, (up - 2 * pair_loss(scores) + down) / 1e-6, atol=1e-6)


def test_it_learns_to_rank_and_scores_as_scikit_learn_does():
    (X, y, queries), (X_new, y_new, new) = searches(), searches(1)
    model = GradientBoostingRanker(early_stopping=False, scoring="ndcg")
    model.fit(X, y, groups=queries, X_val=X_new, y_val=y_new, groups_val=new)
    scores = model.predict(X_new) - 1e-12 * y_new  # ties get the worse order
    expected = np.mean(
        [ndcg_score([2.0 ** y_new[new == q] - 1], [scores[new == q]], k=10) for q in set(new)]
    )
    assert expected > 0.88
    assert_allclose(
        [
            model.score(X_new, y_new, new),
            model.validation_score_[-1],
            1 - model.history_["validation_loss"][-1],
        ],
        expected,
    )


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_rows_and_query_ids_may_come_in_any_order(store):
    X, y, queries = searches(n_rows=8000)
    X[abs(X) < 0.5] = 0
    expected = (
        GradientBoostingRanker(n_estimators=10, n_jobs=1).fit(X, y, groups=queries).predict(X)
    )
    order, names = (
        np.random.default_rng(0).permutation(len(y)),
        np.char.add("query ", queries.astype(str)),
    )
    model = GradientBoostingRanker(n_estimators=10, n_jobs=3).fit(
        store(X[order]), y[order], groups=names[order]
    )
    assert_array_equal(model.predict(X), expected)


def test_cross_validation_by_query():
    X, y, queries = searches()
    with sklearn.config_context(enable_metadata_routing=True):
        model = GradientBoostingRanker(early_stopping=True, random_state=0)
        assert (
            cross_val_score(model, X, y, cv=GroupKFold(3), params={"groups": queries}).min() > 0.85
        )


def test_what_cannot_be_ranked_is_refused():
    X, y, queries = searches()
    with pytest.warns(UserWarning, match="one query"):
        GradientBoostingRanker().fit(X, y)
    with pytest.raises(ValueError, match="groups has 120 rows"):
        GradientBoostingRanker().fit(X, y, groups=np.bincount(queries))
    with pytest.raises(ValueError, match="relevance must be from 0 to 31"):
        GradientBoostingRanker().fit(X, y - 1, groups=queries)
