"""Random forests: bootstrap samples as weights, and what the rows that they leave out can tell."""

import warnings
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.metrics import accuracy_score, r2_score

from fastboost import parameters as p
from fastboost.arrays import Bools, Floats
from fastboost.data.dataset import Dataset
from fastboost.data.reader import class_factors
from fastboost.data.sketch import RowSketch
from fastboost.jit import map_threads, thread_count
from fastboost.model.forest import Forest
from fastboost.model.model import FitRecord, Model, all_seen, squeezed
from fastboost.model.predict.walk import weigh_shuffles
from fastboost.numeric.random import draw_rows, hash_keys, index_weights
from fastboost.parameters import draw_seed, parameter
from fastboost.tree.cart.builder import CartBuilder, CartParameters, CartSettings
from fastboost.tree.cart.cells import EXACT


@dataclass(eq=False, repr=False)
class RandomForestParameters(CartParameters):
    n_estimators: int = parameter(100, p.integer(1), positional=True)
    bootstrap: bool = parameter(True, p.BOOLEAN)
    max_samples: float | None = parameter(None, p.integer(1, 2**31) | p.FLOAT_SHARE | p.NONE)
    oob_score: Any = parameter(False, p.BOOLEAN | p.CALLABLE)
    oob_importance: bool = parameter(False, p.BOOLEAN)
    max_bins: int | None = parameter(256, p.integer(2, EXACT) | p.NONE)
    warm_start: bool = parameter(False, p.BOOLEAN)


def fit_random_forest(
    data: Dataset,
    params: RandomForestParameters,
    criterion: str,
    balances_each_tree: bool,
    earlier: Model | None,
    after_tree: Callable[[], None],
) -> Model:
    """Its out-of-bag predictions, if it has any, are for the dataset's rows."""
    seed = draw_seed(params.random_state, True, earlier.record.seed if earlier else 0)
    wanted, n_threads = params.max_samples or data.n_rows, thread_count(params.n_jobs)
    n_draws = int(wanted if isinstance(wanted, Integral) else max(round(wanted * data.n_rows), 1))
    bags, sketch, n_trees = Bootstrap(data, n_draws, seed), RowSketch.of(data), params.n_estimators
    draws = bags.digest() if params.bootstrap else None
    settings = CartSettings.of(params, criterion, data)
    settings = settings._replace(shuffles=True, most_cells=int(params.max_bins or EXACT))
    builder = CartBuilder(data, settings, n_threads)
    if earlier:
        if (builder.output, builder.n_outputs) != (earlier.output, earlier.n_outputs):
            raise ValueError("The fit so far has other targets, so it cannot go on.")
        earlier.check_can_grow(n_trees, sketch, "trees")
        was = earlier.record
        same_draws = (was.chosen.get("draws"), was.seed) == (draws, seed)
        if not (same_draws and all(map(sketch.matches, was.seen))):
            if params.oob_score or params.oob_importance:
                raise ValueError(
                    "The trees so far were drawn from other rows, or with other settings, so "
                    "there are no out-of-bag estimates. Fit afresh for those."
                )
            draws = None

    def weights_of(tree: int) -> Floats:
        weights = bags.counts(tree) if params.bootstrap else data.row_weights
        if not balances_each_tree or data.classes is None:
            return weights
        factors = class_factors("balanced", data.classes, data.targets, weights)
        return weights * factors[data.targets]

    n_done = earlier.forest.n_trees if earlier else 0
    if earlier and n_done == n_trees:
        forest = earlier.forest
    else:
        forest = builder.grow_all(range(n_done, n_trees), weights_of, seed, n_threads, after_tree)
        if earlier:
            forest = earlier.forest.scaled(np.full(n_done, n_done / n_trees)).followed_by(forest)
    model = Model(data.schema, forest, builder.output, data.classes)
    extras = _out_of_bag(model, data, bags, params, n_threads)
    seen = all_seen([sketch], earlier)
    record = FitRecord(seed=seed, chosen={"draws": draws}, extras=extras, seen=seen)
    return replace(model, record=record)


class Bootstrap:
    """Each tree's `n_draws` rows, drawn in proportion to their weights.

    Every tree would draw a heavy row, which could then have no out-of-bag prediction. So a tree
    leaves it out as often as it would a row of mean weight, and otherwise counts it for more.
    """

    def __init__(self, data: Dataset, n_draws: int, seed: int) -> None:
        self._data, self._n_draws, self._seed = data, n_draws, seed
        is_even = data.weights is None or not np.ptp(data.weights)
        self._ends = np.empty(0 if is_even else len(data.targets))
        self._guide = np.empty(len(self._ends) + 1, np.uint32)
        if not is_even:
            index_weights(data.row_weights, self._ends, self._guide)
        relative = np.empty(0) if is_even else data.row_weights / data.row_weights.mean()
        self._heavy = np.flatnonzero(relative > 1)
        self._kept_shares = np.expm1(-1) / np.expm1(-relative[self._heavy])

    def digest(self) -> int:
        """It changes with the draws, and with the targets of the rows that they fall on."""
        parts = self._ends, self._heavy, np.ascontiguousarray(self._data.targets)
        return zlib.crc32(b"".join(part.data for part in parts), self._n_draws)

    def counts(self, tree: int) -> Floats:
        counts = np.empty(len(self._data.targets))
        draw_rows(self._seed, tree, self._ends, self._guide, self._n_draws, counts)
        if len(self._heavy):
            chances, reweighted = np.empty(len(self._heavy)), counts.copy()
            hash_keys(self._seed << 31 | tree, self._heavy, chances)
            reweighted[self._heavy] *= (chances < self._kept_shares) / self._kept_shares
            return reweighted if reweighted.any() else counts
        return counts

    def drawn(self, n_trees: int, n_threads: int) -> Bools:
        """[tree, row]."""
        return np.array(map_threads(lambda tree: self.counts(tree) > 0, range(n_trees), n_threads))

    def importances(self, forest: Forest, targets: Floats, n_threads: int) -> Floats:
        """How far shuffling each feature raises a tree's out-of-bag squared error, on average."""
        table, weights = self._data.table, self._data.row_weights
        whole = forest.scaled(np.full(forest.n_trees, forest.n_trees)).trees

        def of_tree(tree: int) -> Floats:
            rows, damage = np.flatnonzero(self.counts(tree) == 0), np.zeros(forest.n_features)
            place, seen = (tree, ~(self._seed << 31 | tree)), np.full(forest.n_features, -1)
            weigh_shuffles(whole, table.source, place, rows, (targets, weights), seen, damage)
            return damage / (weights[rows].sum() or 1)

        return np.mean(map_threads(of_tree, range(forest.n_trees), n_threads), axis=0)


def _out_of_bag(
    model: Model, data: Dataset, bags: Bootstrap, params: RandomForestParameters, n_threads: int
) -> dict[str, Floats]:
    forest, extras = model.forest, {}
    if params.oob_importance:
        y = data.targets.reshape(data.n_rows, -1)
        y = y == np.arange(model.n_outputs) if data.has_one_label else y
        targets = np.array(y, float, order="C")
        extras["oob_importances"] = bags.importances(forest, targets, n_threads)
    if not params.oob_score:
        return extras
    drawn = bags.drawn(forest.n_trees, n_threads)
    shares = 1 - drawn.mean(axis=0)
    if not (is_known := shares > 0).all():
        warnings.warn(
            f"Every tree drew {np.count_nonzero(~is_known)} of the rows, so they have NaN as "
            "their out-of-bag prediction and no part in oob_score_. Grow more trees.",
            stacklevel=4,
        )
    scores = forest.scores_without(drawn, data.table, n_threads)
    scores /= np.where(is_known, shares, np.nan)[:, None]
    y, metric = data.targets[is_known], r2_score if model.classes is None else accuracy_score
    y = model.classes[y] if model.classes is not None and data.has_one_label else y
    predictions = squeezed(scores) if model.classes is None else model.labels(scores)
    metric = params.oob_score if callable(params.oob_score) else metric
    score = float(metric(y, predictions[is_known])) if len(y) else np.nan
    return extras | {"oob_score": np.array(score), "oob_scores": scores}
