"""Learn from held-out errors where a regressor is less sure."""

import math

import numpy as np

from fastboost.data.sample import Sample
from fastboost.data.table import Table
from fastboost.losses import Task
from fastboost.losses.tweedie import Gamma
from fastboost.model.spread import MOST_LEAN, Spread
from fastboost.records import Floats, TreeLimits
from fastboost.training.gradient import Booster, Settings, boost
from fastboost.training.newton_trees import Holder, NewtonTrees, TreeSettings

_ROUNDS, _RATE, _BINS = 40, 0.1, 32
_FLOOR = 0.02  # of the mean error; it keeps the spread above 0 where the model is exact


def fit_spread(table: Table, guides: Floats, errors: Floats, seed: int, n_threads: int) -> Spread:
    """Boost a few small trees on the sizes of `errors` [row, target], with the gamma loss."""
    sizes = np.abs(errors)
    sizes = np.minimum(sizes, np.quantile(sizes, 0.99, axis=0))  # a wild row says little of others
    means = sizes.mean(axis=0)
    units = np.where(means > 0, means, 1)
    targets = sizes / units + _FLOOR
    samples = [Sample(table.with_columns(guides.T), targets, None)]
    loss = Gamma(Task(len(units), 0, {}))
    trees = TreeSettings(_limits(len(errors), loss.max_step), max_bins=_BINS, seed=seed)
    settings = Settings(_ROUNDS, _RATE, 1.0, None, False, seed, n_threads)
    booster = Booster(
        NewtonTrees(samples, loss, trees, n_threads, Holder()), samples, loss, settings
    )
    boost(booster, {}, None, None)
    forest = booster.forest()
    forest.base[:] += np.log(units)

    # Skewed errors crowd to one side, and a narrow interval does best to follow their middle half.
    spreads = np.exp(forest.scores(samples[0].table, n_threads))
    low, high = np.quantile(errors / spreads, [0.25, 0.75], axis=0)
    leans = np.divide(high + low, high - low, out=np.zeros(len(units)), where=high > low)
    return Spread(forest, leans.clip(-MOST_LEAN, MOST_LEAN))


def _limits(n_rows: int, max_step: float) -> TreeLimits:
    """Errors are mostly noise, so the trees are small, damped and cut at random."""
    n_leaves = min(max(round(math.sqrt(n_rows) / 4), 4), 16)
    return TreeLimits(
        max_leaves=n_leaves,
        max_depth=n_leaves,
        min_rows=20,
        min_level_rows=10,
        min_hessian=0.0,
        level_l2=10.0,
        feature_share=0.5,
        l2=10.0,
        max_step=max_step,
        learning_rate=_RATE,
        random_cuts=True,
    )
