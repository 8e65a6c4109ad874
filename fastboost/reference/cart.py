"""CART on numeric features, trying every cut in every node, and weakest-link pruning."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np

from fastboost.reference.tree import Array, Split, between, threshold_splits, weighted_rows

TIE = 1e-9


@dataclass
class Node:
    value: Array
    impurity: float  # times its share of the weight
    split: Split | None = None
    children: tuple["Node", ...] = ()

    def nodes(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.nodes()

    def price(self) -> float:
        """What each leaf that it adds takes off the impurity."""
        leaves = [node.impurity for node in self.nodes() if not node.children]
        return (self.impurity - sum(leaves)) / (len(leaves) - 1) if self.children else np.inf

    def answer(self, row: Array) -> Array:
        if self.split is None or not self.children:
            return self.value
        return self.children[0 if self.split.goes_left(row[None])[0] else 1].answer(row)


@dataclass
class DecisionTree:
    """It learns a table of targets. For classes, that is a 0/1 column for each."""

    criterion: str = "squared_error"
    max_depth: int | None = None
    min_samples_leaf: int = 1
    ccp_alpha: float = 0.0

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y, weights = weighted_rows(X, y, sample_weight)
        self.root_ = self._grow(X, y.astype(float), weights / weights.sum(), 0)
        while self.ccp_alpha:
            weakest = min(self.root_.nodes(), key=Node.price)
            if weakest.price() > self.ccp_alpha:
                break
            weakest.children = ()
        return self

    def predict(self, X: Any) -> Array:
        return np.array([self.root_.answer(row) for row in np.asarray(X, float)])

    def _grow(self, X: Array, y: Array, weights: Array, depth: int) -> Node:
        node = Node(np.average(y, axis=0, weights=weights), self._impurity(y, weights))
        if depth == self.max_depth or (y == y[0]).all():
            return node
        least = np.inf
        for split in _splits(X):
            sides = split.goes_left(X), ~split.goes_left(X)
            if min(side.sum() for side in sides) < self.min_samples_leaf:
                continue
            if self.criterion == "poisson" and not all(y[side].any() for side in sides):
                continue
            impurity = sum(self._impurity(y[side], weights[side]) for side in sides)
            if impurity < least - TIE * node.impurity:
                least, node.split, chosen = impurity, split.settled(X), sides
        if node.split is not None:
            node.children = tuple(self._grow(X[s], y[s], weights[s], depth + 1) for s in chosen)
        return node

    def _impurity(self, y: Array, weights: Array) -> float:
        mean = np.average(y, axis=0, weights=weights)
        if self.criterion in ("gini", "squared_error"):
            terms = (y - mean) ** 2
        else:
            terms = y * np.log(np.divide(y, mean, out=np.ones_like(y), where=y > 0))
        unit = {"gini": 1, "entropy": np.log(2)}.get(self.criterion, y.shape[1])
        return weights @ terms.sum(axis=1) / unit


def _splits(X: Array) -> Iterator[Split]:
    """In the order that breaks ties."""
    for feature, x in enumerate(X.T):
        yield Split(feature, np.inf)
        thresholds = [between(*pair) for pair in pairwise(np.unique(x[~np.isnan(x)]))]
        yield from threshold_splits(X, feature, thresholds)
