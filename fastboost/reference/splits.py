"""What the algorithms share: the test that a split applies, and where thresholds lie."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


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
