"""Gradient boosting, with a Newton step in each leaf."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from fastboost.reference import bins
from fastboost.reference.sampling import mvs_factors, sample_features, sample_rows
from fastboost.reference.tree import Array, Grower, Node, common_levels, softmax, weighted_rows


@dataclass
class GradientBoosting(ABC):
    n_estimators: int = 100
    learning_rate: float = 0.1
    max_leaf_nodes: int | None = 31
    max_depth: int | None = None
    min_samples_leaf: int = 20
    l2_regularization: float = 0.0
    l1_regularization: float = 0.0
    min_split_gain: float = 0.0
    grow_policy: str = "best_first"
    monotonic_cst: dict[int, int] | None = None
    interaction_cst: Sequence[Sequence[int]] = ()
    max_features: float = 1.0
    subsample: float | str = 1.0
    max_bins: int = 255
    categorical_features: Sequence[int] = ()
    init: str | None = None
    random_state: int = 0

    max_step: ClassVar[float]

    @abstractmethod
    def _best_constant(self, targets: Array, weights: Array) -> Array: ...

    @abstractmethod
    def _derivatives(self, targets: Array, scores: Array) -> tuple[Array, Array]:
        """The loss's gradient and hessian, as [row, output]."""

    def _boost(self, X: Array, targets: Array, weights: Array) -> None:
        seed = np.random.RandomState(self.random_state).randint(2**31 - 1)
        min_level_rows = min(self.min_samples_leaf, 10)
        numeric = [j for j in range(X.shape[1]) if j not in self.categorical_features]
        n_bins = [bins.most_bins(x, X.shape[1], self.max_bins, self.min_samples_leaf) for x in X.T]
        groups = [set(group) for group in self.interaction_cst]
        grower = partial(
            Grower,
            thresholds={j: bins.thresholds(X[:, j], weights, n_bins[j]) for j in numeric},
            levels={j: common_levels(X[:, j], 1) for j in self.categorical_features},
            max_leaves=self.max_leaf_nodes or np.inf,
            max_depth=self.max_depth or np.inf,
            min_rows=self.min_samples_leaf,
            min_hessian=(self.min_samples_leaf - 1) * 5e-5 * weights.mean(),
            min_level_rows=min_level_rows,
            l2=self.l2_regularization,
            level_l2=(min_level_rows - 1) * weights.mean(),
            max_step=self.max_step,
            l1=self.l1_regularization,
            min_gain=self.min_split_gain,
            depthwise=self.grow_policy == "depthwise",
            directions=self.monotonic_cst or {},
            groups=[*groups, set(range(X.shape[1])).difference(*groups)],
        )
        self.base_ = self._best_constant(targets, weights) * (self.init != "zero")
        self.trees_: list[list[Node]] = []
        for round_ in range(self.n_estimators):
            gradients, hessians = self._derivatives(targets, self._scores(X))
            pairs = enumerate(zip(weights * gradients.T, weights * hessians.T, strict=True))
            trees = [self._tree(grower, X, *pair, (seed, round_, k)) for k, pair in pairs]
            self.trees_.append(trees)

    def _tree(self, grower: Any, X: Array, g: Array, h: Array, key: tuple[int, int, int]) -> Node:
        """`key` is (seed, round, output)."""
        grower = partial(grower, features_of=partial(sample_features, self.max_features, *key))
        if not isinstance(self.subsample, str):
            rows = np.array(sample_rows(len(X), self.subsample, *key[:2]), int)
            return grower(X, g, h).grow(rows)
        by_depth, by_rows = 2.0 ** (self.max_depth or 99), len(X) // self.min_samples_leaf
        most_leaves = min(self.max_leaf_nodes or np.inf, by_depth, by_rows)
        min_rows = min(self.min_samples_leaf, 10)
        for j in self.categorical_features:  # many levels call for the sample of a larger tree
            most_leaves = max(most_leaves, min(len(common_levels(X[:, j], min_rows)) // 64, 31))
        factors = mvs_factors(g, h, most_leaves, *key)
        tree = grower(X, factors * g, factors * h).grow(np.flatnonzero(factors))
        grower(X, g, h).refit(tree, np.arange(len(X)))
        return tree

    def _scores(self, X: Any) -> Array:
        X = np.asarray(X, float)
        steps = (np.column_stack([tree.predict(X) for tree in trees]) for trees in self.trees_)
        return self.base_ + self.learning_rate * sum(steps, np.zeros((len(X), 1)))


class GradientBoostingRegressor(GradientBoosting):
    """Squared error."""

    max_step = np.inf

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self._boost(*weighted_rows(X, np.asarray(y, float)[:, None], sample_weight))
        return self

    def predict(self, X: Any) -> Array:
        return self._scores(X)[:, 0]

    def _best_constant(self, targets: Array, weights: Array) -> Array:
        return np.average(targets, axis=0, weights=weights)

    def _derivatives(self, targets: Array, scores: Array) -> tuple[Array, Array]:
        return scores - targets, np.ones_like(scores)


class GradientBoostingClassifier(GradientBoosting):
    """Log loss. With two classes the first one's score stays 0, and only the second has trees."""

    max_step = 10.0

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self.classes_, y = np.unique(y, return_inverse=True)
        self._first_output = int(len(self.classes_) == 2)
        self._boost(*weighted_rows(X, np.eye(len(self.classes_))[y], sample_weight))
        return self

    def decision_function(self, X: Any) -> Array:
        return self._scores(X)[:, 0] if self._first_output else self._scores(X)

    def predict_proba(self, X: Any) -> Array:
        return self._probabilities(self._scores(X))

    def predict(self, X: Any) -> Array:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]

    def _probabilities(self, scores: Array) -> Array:
        return softmax(np.pad(scores, [(0, 0), (self._first_output, 0)]))

    def _best_constant(self, targets: Array, weights: Array) -> Array:
        log_shares = np.log(np.maximum(np.average(targets, axis=0, weights=weights), 1e-15))
        return np.diff(log_shares) if self._first_output else log_shares - log_shares.mean()

    def _derivatives(self, targets: Array, scores: Array) -> tuple[Array, Array]:
        p = self._probabilities(scores)[:, self._first_output :]
        return p - targets[:, self._first_output :], p * (1 - p)
