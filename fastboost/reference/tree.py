"""One regression tree, grown best first on gradients and hessians."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from fastboost.reference import splits
from fastboost.reference.splits import Array, Split

TIE = 2.0**-26
LEAST_GAIN = 2.0**-34
MAX_SPLIT_LEVELS = 32


@dataclass
class Node:
    rows: Array
    depth: int
    value: float
    split: Split | None = None  # its best, made or not
    gain: float = 0.0
    children: "tuple[Node, Node] | None" = None

    def predict(self, X: Array) -> Array:
        if self.split is None or self.children is None:
            return np.full(len(X), self.value)
        return np.where(self.split.goes_left(X), *(child.predict(X) for child in self.children))


@dataclass
class Grower:
    X: Array
    gradients: Array
    hessians: Array
    thresholds: dict[int, list[float]]  # of the numeric features
    levels: dict[int, list[float]]  # of the categorical ones
    features_of: Callable[[int], list[int]]  # those that the node of this number may use
    max_leaves: float
    max_depth: float
    min_rows: int
    min_hessian: float
    min_level_rows: int
    l2: float
    level_l2: float
    max_step: float

    def grow(self, rows: Array) -> Node:
        nodes = [self._node(rows, depth=0, number=0)]
        while (len(nodes) + 1) / 2 < self.max_leaves:
            gains = np.array([0.0 if node.children else node.gain for node in nodes])
            parent = nodes[_first_best(gains)]
            if parent.split is None or parent.children:
                break
            left, depth = parent.split.goes_left(self.X[parent.rows]), parent.depth + 1
            parent.children = (
                self._node(parent.rows[left], depth, len(nodes)),
                self._node(parent.rows[~left], depth, len(nodes) + 1),
            )
            nodes += parent.children
        return nodes[0]

    def _step(self, rows: Array, l2: float) -> tuple[float, float]:
        """The bounded Newton step for these rows, and twice the loss that it removes."""
        gradient, curvature = self.gradients[rows].sum(), self.hessians[rows].sum() + l2
        step = np.clip(-gradient / max(curvature, 1e-300), -self.max_step, self.max_step)
        return step, -step * (2 * gradient + curvature * step)

    def _node(self, rows: Array, depth: int, number: int) -> Node:
        value, own_score = self._step(rows, self.l2)
        X, candidates, gains = self.X[rows], [], []
        for feature in self.features_of(number) if depth < self.max_depth else []:
            l2 = self.l2 + self.level_l2 * (feature in self.levels)
            for split in self._splits(rows, feature):
                sides = rows[split.goes_left(X)], rows[~split.goes_left(X)]
                if all(map(self._is_enough, sides)):
                    candidates.append(split)
                    gains.append(sum(self._step(side, l2)[1] for side in sides) - own_score)
        if not gains or max(gains) <= LEAST_GAIN * own_score:
            return Node(rows, depth, value)
        best = _first_best(np.array(gains))
        return Node(rows, depth, value, candidates[best].settled(X), gains[best])

    def _is_enough(self, rows: Array) -> bool:
        return len(rows) >= self.min_rows and self.hessians[rows].sum() >= self.min_hessian

    def _splits(self, rows: Array, feature: int) -> Iterator[Split]:
        if feature in self.thresholds:  # the first parts missing values from the rest
            yield Split(feature, np.inf)
            yield from splits.threshold_splits(self.X[rows], feature, self.thresholds[feature])
            return
        # Order the levels by their Newton steps; a few at either end may leave the rest.
        mean = self.gradients[rows].sum() / max(self.hessians[rows].sum(), 1e-300)
        keys = {}
        for level in [np.nan, *self.levels[feature]]:
            own = rows[splits.rows_of(self.X[rows, feature], level)]
            if len(own) >= self.min_level_rows:
                gradient, hessian = self.gradients[own].sum(), self.hessians[own].sum()
                keys[level] = (gradient - mean * hessian) / (hessian + self.level_l2)
        for sign in 1, -1:
            order = sorted(keys, key=lambda level: round(sign * keys[level], 10))
            for size in range(1, min(len(order), MAX_SPLIT_LEVELS) + 1):
                yield splits.level_split(feature, order[:size])


def _first_best(values: Array) -> int:
    return int(np.argmax(values >= values.max() * (1 - TIE)))
