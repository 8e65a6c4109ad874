"""The thresholds that a histogram's bins allow."""

import numpy as np

from fastboost.reference.tree import Array, between


def most_bins(x: Array, n_features: int, max_bins: int, min_rows: int) -> int:
    """Among many features, one that is mostly zeros gets few."""
    n_nonzero = len(x[~np.isnan(x) & (x != 0)])
    is_reduced = n_features > 4096 or (n_features > 64 and n_nonzero <= len(x) / 8)
    per_bin = 8 if n_features > 4096 else min(min_rows / 7, 8)
    return min(max_bins, max(16, int(n_nonzero / per_bin))) if is_reduced else max_bins


def thresholds(x: Array, weights: Array, max_bins: int) -> list[float]:
    """Between all distinct values if they fit, else between bins of equal weight."""
    values, position = np.unique(x[~np.isnan(x)], return_inverse=True)
    bins = np.arange(len(values))
    if len(values) > max_bins:
        bins = _equal_bins(np.bincount(position, weights[~np.isnan(x)]), max_bins)
    return [between(values[k], values[k + 1]) for k in np.flatnonzero(np.diff(bins))]


def _equal_bins(weights: Array, max_bins: int) -> Array:
    """No value counts for more than two bins, so that a common one leaves some for the rest."""
    heavy = np.zeros(len(weights), bool)
    bin_weight = weights.sum() / max_bins
    while (weights > 2 * bin_weight).sum() > heavy.sum():
        heavy = weights > 2 * bin_weight
        bin_weight = weights[~heavy].sum() / (max_bins - 2 * heavy.sum())
    capped = np.minimum(weights, 2 * bin_weight)
    return np.floor((capped.cumsum() - capped / 2) / bin_weight + 1e-9)
