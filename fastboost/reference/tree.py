"""One regression tree, grown best first on gradients and hessians."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
TIE = 2.0**-26
LEAST_GAIN = 2.0**-34
MAX_SPLIT_LEVELS = 32


class Split(NamedTuple):
    """A row goes left if its value is at most the threshold, or is one of the levels."""

    feature: int
    threshold: float = -np.inf
    levels: tuple[float, ...] | None = None
    missing_left: bool = False

    def goes_left(self, X: Array) -> Array:
        x = X[:, self.feature]
        present = x <= self.threshold if self.levels is None else np.isin(x, self.levels)
        return np.where(np.isnan(x), self.missing_left, present)

    def settled(self, X: Array) -> "Split":
        """If these rows have no missing value to learn from, later ones follow most of them."""
        if np.isnan(X[:, self.feature]).any():
            return self
        return self._replace(missing_left=bool(self.goes_left(X).mean() > 0.5))


def threshold_splits(X: Array, feature: int, thresholds: list[float]) -> Iterator[Split]:
    """In the order that breaks ties: lower thresholds first, then missing values on the right."""
    for threshold in thresholds:
        yield Split(feature, threshold)
        if np.isnan(X[:, feature]).any():
            yield Split(feature, threshold, missing_left=True)


def level_split(feature: int, levels: list[float]) -> Split:
    """Send these levels left; NaN may be one of them."""
    present = tuple(level for level in levels if not np.isnan(level))
    return Split(feature, levels=present, missing_left=len(present) < len(levels))


def rows_of(x: Array, level: float) -> Array:
    return np.isnan(x) if np.isnan(level) else x == level


def common_levels(x: Array, min_rows: int) -> list[float]:
    """The levels that have enough rows, the commonest first."""
    levels, counts = np.unique(x[~np.isnan(x)], return_counts=True)
    return [levels[k] for k in np.argsort(-counts, kind="stable") if counts[k] >= min_rows]


def between(below: float, above: float) -> float:
    """A threshold that parts two neighbouring values: midway, where floats allow it."""
    middle = np.finfo(float).max if above == np.inf else below / 2 + above / 2
    return float(middle if below <= middle < above else below)


def weighted_rows(X: Any, y: Any, sample_weight: Any) -> tuple[Array, Array, Array]:
    """A weight is a repeat count, so a row of weight 0 is not there."""
    weights = np.ones(len(X)) if sample_weight is None else np.asarray(sample_weight, float)
    kept = weights > 0
    return np.asarray(X, float)[kept], np.asarray(y)[kept], weights[kept]


def softmax(scores: Array) -> Array:
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


@dataclass
class Node:
    rows: Array
    depth: int
    value: float
    bounds: tuple[float, float]  # on its step
    branch: frozenset[int]  # the features on the way to it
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
    features_of: Callable[[int, list[int]], list[int]]  # those of these that a node may use
    max_leaves: float
    max_depth: float
    min_rows: int
    min_hessian: float
    min_level_rows: int
    l2: float
    level_l2: float
    max_step: float
    l1: float
    min_gain: float
    depthwise: bool
    directions: dict[int, int]
    groups: list[set[int]]  # a branch's features must lie within one

    def grow(self, rows: Array) -> Node:
        nodes = [self._node(rows, 0, 0, (-self.max_step, self.max_step), frozenset())]
        while (len(nodes) + 1) / 2 < self.max_leaves:
            ready = [node for node in nodes if node.split and not node.children]
            if self.depthwise:
                ready = [node for node in ready if node.depth == ready[0].depth]
            if not ready:
                break
            parent = ready[_first_best(np.array([node.gain for node in ready]))]
            parent.children = self._children(parent, len(nodes))
            nodes += parent.children
        return nodes[0]

    def refit(self, node: Node, rows: Array) -> None:
        """Set the values of a tree that was grown on other rows."""
        node.value = self._step(rows, self.l2, node.bounds)[0]
        if node.split and node.children:
            left = node.split.goes_left(self.X[rows])
            for child, side in zip(node.children, (rows[left], rows[~left]), strict=True):
                self.refit(child, side)

    def _children(self, parent: Node, number: int) -> tuple[Node, Node]:
        assert parent.split is not None
        left, (low, high) = parent.split.goes_left(self.X[parent.rows]), parent.bounds
        sides = parent.rows[left], parent.rows[~left]
        middle = sum(self._step(side, self.l2, parent.bounds)[0] for side in sides) / 2
        rising = [(low, middle), (middle, high)]
        by_direction = {0: [parent.bounds] * 2, 1: rising, -1: rising[::-1]}
        bounds = by_direction[self._direction(parent.split)]
        branch = parent.branch | {parent.split.feature}
        first = self._node(sides[0], parent.depth + 1, number, bounds[0], branch)
        second = self._node(sides[1], parent.depth + 1, number + 1, bounds[1], branch)
        return first, second

    def _direction(self, split: Split) -> int:
        return self.directions.get(split.feature, 0) if split.threshold < np.inf else 0

    def _step(self, rows: Array, l2: float, bounds: tuple[float, float]) -> tuple[float, float]:
        """The bounded Newton step for these rows, and twice the loss that it removes."""
        gradient, curvature = self.gradients[rows].sum(), self.hessians[rows].sum() + l2
        shrunk = np.sign(gradient) * max(abs(gradient) - self.l1, 0)
        step = np.clip(-shrunk / max(curvature, 1e-300), *bounds)
        return step, -step * (2 * gradient + curvature * step) - 2 * self.l1 * abs(step)

    def _node(
        self,
        rows: Array,
        depth: int,
        number: int,
        bounds: tuple[float, float],
        branch: frozenset[int],
    ) -> Node:
        value, own_score = self._step(rows, self.l2, bounds)
        node, X, candidates, gains = Node(rows, depth, value, bounds, branch), self.X[rows], [], []
        usable = sorted({feature for group in self.groups if branch <= group for feature in group})
        for feature in self.features_of(number, usable) if depth < self.max_depth else []:
            l2 = self.l2 + self.level_l2 * (feature in self.levels)
            for split in self._splits(rows, feature):
                sides = rows[split.goes_left(X)], rows[~split.goes_left(X)]
                if not all(map(self._is_enough, sides)):
                    continue
                left, left_score = self._step(sides[0], l2, bounds)
                right, right_score = self._step(sides[1], l2, bounds)
                if self._direction(split) * (right - left) >= 0:
                    candidates.append(split)
                    gains.append(left_score + right_score - own_score)
        if gains and max(gains) > max(self.min_gain, LEAST_GAIN * abs(own_score)):
            best = _first_best(np.array(gains))
            node.split, node.gain = candidates[best].settled(X), gains[best]
        return node

    def _is_enough(self, rows: Array) -> bool:
        return len(rows) >= self.min_rows and self.hessians[rows].sum() >= self.min_hessian

    def _splits(self, rows: Array, feature: int) -> Iterator[Split]:
        if feature in self.thresholds:  # the first parts missing values from the rest
            yield Split(feature, np.inf)
            yield from threshold_splits(self.X[rows], feature, self.thresholds[feature])
            return
        # Order the levels by their Newton steps; a few at either end may leave the rest.
        mean = self.gradients[rows].sum() / max(self.hessians[rows].sum(), 1e-300)
        keys = {}
        for level in [np.nan, *self.levels[feature]]:
            own = rows[rows_of(self.X[rows, feature], level)]
            if len(own) >= self.min_level_rows:
                gradient, hessian = self.gradients[own].sum(), self.hessians[own].sum()
                keys[level] = (gradient - mean * hessian) / (hessian + self.level_l2)
        for sign in 1, -1:
            order = sorted(keys, key=lambda level: round(sign * keys[level], 10))
            for size in range(1, min(len(order), MAX_SPLIT_LEVELS) + 1):
                yield level_split(feature, order[:size])


def _first_best(values: Array) -> int:
    return int(np.argmax(values >= values.max() * (1 - TIE)))
