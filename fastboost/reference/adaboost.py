"""AdaBoost (SAMME) with stumps, trying every stump in every round."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from fastboost.reference import tree
from fastboost.reference.tree import Array, Split

TIE = 1e-12


class Stump(NamedTuple):
    split: Split
    left_class: int
    right_class: int

    def predict(self, X: Array) -> Array:
        return np.where(self.split.goes_left(X), self.left_class, self.right_class)


@dataclass
class AdaBoostClassifier:
    n_estimators: int = 50
    learning_rate: float = 1.0
    criterion: str = "gini"
    categorical_features: Sequence[int] = ()

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self.classes_, y = np.unique(y, return_inverse=True)
        X, y, initial = tree.weighted_rows(X, y, sample_weight)
        n_classes, weights = len(set(y)), initial / initial.sum()
        is_possible = np.isin(range(len(self.classes_)), y) | (len(self.classes_) == 2)
        self._base = np.where(is_possible, 0, -40)
        self.estimators_: list[Stump] = []
        self.history_: dict[str, list[float]] = {
            name: [] for name in ("epsilon", "alpha", "bound", "train_error")
        }
        for _ in range(self.n_estimators):
            by_class = np.eye(len(self.classes_))[y] * weights[:, None] / weights.sum()
            stump = self._best_stump(X, by_class)
            wrong = stump.predict(X) != y
            epsilon = weights[wrong].sum() / weights.sum()
            if not wrong.any():  # an infinite vote, made finite
                alpha = np.log((1 - TIE) / TIE * max(n_classes - 1, 1)) / 2
            elif TIE < epsilon < 1 - 1 / n_classes - TIE:
                alpha = self.learning_rate * np.log((1 - epsilon) / epsilon * (n_classes - 1)) / 2
            else:
                break
            weights = weights * np.exp(np.where(wrong, alpha, -alpha))

            self.estimators_.append(stump)
            self.history_["epsilon"].append(epsilon)
            self.history_["alpha"].append(alpha)
            self.history_["bound"].append(weights.sum())
            mistakes = self._votes(X).argmax(axis=1) != y
            self.history_["train_error"].append(np.average(mistakes, weights=initial))
            if not wrong.any():
                break
        return self

    def decision_function(self, X: Any) -> Array:
        votes = self._votes(X)
        centred = votes - (votes - self._base).mean(axis=1, keepdims=True)
        return centred[:, 1] if len(self.classes_) == 2 else centred

    def predict_proba(self, X: Any) -> Array:
        return tree.softmax(self._votes(X))

    def predict(self, X: Any) -> Array:
        return self.classes_[self._votes(X).argmax(axis=1)]

    def _votes(self, X: Any) -> Array:
        votes = np.zeros((len(X), len(self.classes_)))
        for stump, alpha in zip(self.estimators_, self.history_["alpha"], strict=True):
            votes[np.arange(len(X)), stump.predict(np.asarray(X, float))] += 2 * alpha
        return votes + self._base

    def _best_stump(self, X: Array, weights: Array) -> Stump:
        """`weights` is [row, class]. The first of the best wins, and the constant comes first."""
        candidates = [s for feature in range(X.shape[1]) for s in self._splits(X, feature, weights)]
        sides = [
            (weights[left].sum(0), weights[~left].sum(0))
            for left in (s.goes_left(X) for s in candidates)
        ]
        costs = np.array([self._cost(left) + self._cost(right) for left, right in sides])
        totals = weights.sum(axis=0)
        if self._cost(totals) <= costs.min(initial=np.inf) + 2 * TIE:
            return Stump(Split(0), _heaviest(totals), _heaviest(totals))
        best = int(np.argmax(costs <= costs.min() + TIE))
        return Stump(candidates[best].settled(X), *map(_heaviest, sides[best]))

    def _cost(self, class_weights: Array) -> float:
        total = class_weights.sum()
        if self.criterion == "error" or total == 0:
            return total - class_weights.max()
        return total - (class_weights**2).sum() / total

    def _splits(self, X: Array, feature: int, weights: Array) -> Iterator[Split]:
        x = X[:, feature]
        if feature in self.categorical_features:
            return _level_splits(x, feature, weights)
        values = np.unique(x[~np.isnan(x)])
        thresholds = [tree.between(below, above) for below, above in pairwise(values)]
        return tree.threshold_splits(X, feature, [*thresholds, np.inf])


def _level_splits(x: Array, feature: int, weights: Array) -> Iterator[Split]:
    """For each class, order the levels by its share and cut anywhere. Rare levels are one."""
    common = tree.common_levels(x, min_rows=min(max(len(x) // 500, 2), 10))
    rare = np.inf  # stands for them all
    x = np.where(np.isin(x, common) | np.isnan(x), x, rare)
    levels = [level for level in [*common, rare, np.nan] if tree.rows_of(x, level).any()]
    sums = np.array([weights[tree.rows_of(x, level)].sum(axis=0) for level in levels])
    shares = np.round(sums / sums.sum(axis=1, keepdims=True), 10)
    for share in shares.T[: 1 if len(shares.T) == 2 else None]:
        order = [levels[k] for k in np.argsort(share, kind="stable")]
        for size in range(1, len(order)):
            first, rest = order[:size], order[size:]
            yield tree.level_split(feature, rest if rare in first else first)


def _heaviest(class_weights: Array) -> int:
    return int(np.argmax(class_weights >= class_weights.max() * (1 - TIE)))
