"""Weighted quantiles by selection, without sorting."""

import numpy as np

from fastboost.arrays import Floats
from fastboost.jit import inner, kernel
from fastboost.jit.simd import as_int

TIE = 1e-12  # of the total weight


@kernel
def weighted_quantile(values: Floats, weights: Floats, quantile: float) -> float:
    """The least value with this share of the weight at or below it. Both arrays are reordered.

    If that is exactly the share, the result is midway to the next value, as for a median.
    """
    total = 0.0
    for weight in weights:
        total += weight
    wanted, slack, next_value, draw = quantile * total, TIE * total, np.inf, 1
    while True:
        draw = draw * 48271 % 2147483647  # so that no order of the rows is slow
        pivot = _pivot(values, draw, wanted / total)
        n_below, below, equal, above = _part(values, weights, pivot)
        if n_below and below >= wanted - slack:
            values, weights, next_value = values[:n_below], weights[:n_below], pivot
            total = below
        elif below + equal >= wanted - slack or above == np.inf:
            next_value = min(next_value, above)
            is_exact = below + equal <= wanted + slack and next_value < np.inf
            return pivot / 2 + next_value / 2 if is_exact else pivot
        else:
            wanted, total, n_above = wanted - below - equal, total - below - equal, n_below
            for k in range(np.uint64(n_below), np.uint64(len(values))):
                value = values[k]
                _swap(values, weights, k, np.uint64(n_above))
                n_above += value > pivot
            values, weights = values[n_below:n_above], weights[n_below:n_above]


@inner
def total_distance(
    values: Floats, weights: Floats, centre: float, limit: float
) -> tuple[float, float]:
    """The weighted sum of `values - centre`, each held within the limit; and the whole weight."""
    total = total_weight = 0.0
    for k in range(len(values)):
        total += weights[k] * max(-limit, min(values[k] - centre, limit))
        total_weight += weights[k]
    return total, total_weight


@kernel
def row_medians(values: Floats, weights: Floats, work: Floats, out: Floats) -> None:
    """The weighted median of each row of `values`, which are reordered."""
    for row in range(len(values)):
        for k in range(len(weights)):
            work[k] = weights[k]
        out[row] = weighted_quantile(values[row], work, 0.5)


def quantile_of(values: Floats, weights: Floats | None, quantile: float) -> float:
    masses = np.ones(len(values)) if weights is None else weights.copy()
    return weighted_quantile(values.copy(), masses, float(quantile))


@inner
def _swap(values: Floats, weights: Floats, a: int, b: np.uint64) -> None:
    values[a], weights[a], values[b], weights[b] = values[b], weights[b], values[a], weights[a]


@inner
def _pivot(values: Floats, draw: int, share: float) -> float:
    """Of three values, the one likeliest to leave few on the side of the wanted share."""
    n = len(values)
    a, b, c = values[draw % n], values[(draw + n // 3) % n], values[(draw + 2 * n // 3) % n]
    if share < 0.15:
        return min(a, b, c)
    return max(a, b, c) if share > 0.85 else max(min(a, b), min(max(a, b), c))


@inner
def _part(values: Floats, weights: Floats, pivot: float) -> tuple[int, float, float, float]:
    """Move the values below the pivot to the front, with no branch to mispredict.

    Return their number, their weight, the pivot's weight, and the least value above it.
    """
    n_below, below, equal, above = np.uint64(0), 0.0, 0.0, np.inf
    for k in range(len(values)):
        value, weight = values[k], weights[k]
        _swap(values, weights, k, n_below)
        n_below += np.uint64(value < pivot)
        below += weight * (value < pivot)
        equal += weight * (value == pivot)
        above = min(above, value if value > pivot else np.inf)
    return as_int(n_below), below, equal, above
