"""Small histogram trees as AdaBoost's learners."""

from typing import NamedTuple

import numpy as np

from fastboost.data.presorted import min_level_rows
from fastboost.data.sample import Sample
from fastboost.kernels.impurity import ENTROPY, VARIANCE
from fastboost.kernels.stumps import TIE
from fastboost.kernels.weak_fits import N_COPIES, look_up, weigh_classes, weigh_targets
from fastboost.losses import Task
from fastboost.losses.base import quantile_of
from fastboost.losses.squared_error import Squared
from fastboost.model.forest import Forest
from fastboost.records import (
    GROWING_NODE,
    MAX_LEAVES,
    Array,
    Floats,
    TreeLimits,
)
from fastboost.rows.threads import ThreadRows
from fastboost.training.newton_trees import Holder, NewtonTrees, TreeSettings


class Shape(NamedTuple):
    max_depth: int
    max_leaves: int = MAX_LEAVES
    min_rows: int = 1
    impurity: int = VARIANCE

    @property
    def is_plain_stump(self) -> bool:
        """Whether the exact stump search can stand in."""
        has_one_split = self.max_depth == 1 or self.max_leaves == 2
        return has_one_split and self.min_rows == 1 and self.impurity != ENTROPY


class WeakTrees:
    """AdaBoost's `Learners`. `n_classes` is 0 for a regression."""

    def __init__(self, samples: list[Sample], n_classes: int, shape: Shape, n_threads: int) -> None:
        train, self._n_classes = samples[0], n_classes
        # The median, as one wild target would move the mean so far that rounding hid the others.
        self._centre = 0.0 if n_classes else quantile_of(train.targets, train.weights, 0.5)
        self._targets = train.targets if n_classes else train.targets - self._centre
        # Under the squared error a row's hessian is its weight, which is all that classes need.
        targets = [np.zeros(sample.table.n_rows) for sample in samples]
        targets[0] += 0 if n_classes else self._targets
        pairs = zip(samples, targets, strict=True)
        limits = _limits(shape, train.table.n_rows)
        self._grower = NewtonTrees(
            [Sample(sample.table, y, sample.row_weights.copy()) for sample, y in pairs],
            Squared(Task(1, 0, {})),
            TreeSettings(limits, impurity=shape.impurity if n_classes else None),
            n_threads,
            Holder(self._targets if n_classes else None),
        )
        self._answers = np.empty(sum(map(len, targets)), self._targets.dtype)
        assert isinstance(self._grower.rows, ThreadRows)
        self._rows, self.team = self._grower.rows, self._grower.rows.team

    def fit(self, weights: Floats) -> Array:
        rows, trees = self._rows, self._grower.trees
        rows.restart(weights)
        self._grower.add_round(len(trees))
        tree = np.frombuffer(trees.pop(), GROWING_NODE).copy()
        leaves, is_leaf = rows.leaves(), tree["left"] == 0
        values = self._leaf_values(leaves, weights, int(is_leaf.sum()))
        tree["value"] += self._centre
        tree["value"][is_leaf] = values
        trees.append(tree.tobytes())
        look_up(values, leaves, self._answers)
        return self._answers[: len(weights)]

    def predict_held_out(self) -> Array:
        return self._answers[len(self._targets) :].copy()

    def model(self) -> Forest:
        return self._grower.model(np.zeros(1), len(self._grower.trees))

    def _leaf_values(self, leaves: Array, weights: Floats, n_leaves: int) -> Array:
        """Each leaf's mean, or its heaviest class. Fixed point would be too coarse for them."""
        copies = np.zeros((N_COPIES, n_leaves, self._n_classes or 2))
        (weigh_classes if self._n_classes else weigh_targets)(
            leaves, self._targets, weights, copies
        )
        sums = copies.sum(axis=0)
        if not self._n_classes:
            return sums[:, 1] / sums[:, 0] + self._centre
        is_heaviest = sums >= sums.max(axis=1, keepdims=True) * (1 - TIE)
        return is_heaviest.argmax(axis=1).astype(np.uint16)


def _limits(shape: Shape, n_rows: int) -> TreeLimits:
    min_rows, level_rows = min(shape.min_rows, n_rows), min_level_rows(n_rows)
    return TreeLimits(
        max_leaves=min(shape.max_leaves, 2 ** min(shape.max_depth, 32), n_rows // min_rows),
        max_depth=shape.max_depth,
        min_rows=min_rows,
        min_hessian=0.0,
        min_level_rows=level_rows,
        level_l2=level_rows - 1.0,
        feature_share=1.0,
        l2=0.0,
        max_step=np.inf,
        learning_rate=1.0,
    )
