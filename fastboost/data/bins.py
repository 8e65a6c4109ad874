"""Choose each feature's bins, and replace values by them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastboost.data.table import Table, threshold_between
from fastboost.jit import aligned_zeros, map_threads
from fastboost.kernels.binning import bin_block, choose_bins, widen_range
from fastboost.records import WORD, Array, Bytes, Floats, Ints

MAX_BINS = 255
SAMPLE_ROWS = 2**16
_FEATURES_AT_ONCE = 16  # of float32, a cache line


class Binning(NamedTuple):
    edges: Floats  # [feature, 256]: bin b + 1 ends at edges[b]; padded with +inf
    first_bin: Ints  # [feature + 1]: where its bins, the missing one first, lie in a histogram


def fit_bins(table: Table, weights: Floats | None, max_bins: int, n_threads: int) -> Binning:
    """Give each distinct value a bin where they fit, and otherwise cut at weighted quantiles."""
    extremes = np.empty((table.n_features, 0), table.dtype)
    if table.n_rows > SAMPLE_ROWS:
        # A flag that is set in one row of a million still gets its own bin.
        extremes = _extremes(table, n_threads)
        rows = _spread_sample(table.n_rows)
        table, weights = table.take(rows), None if weights is None else weights[rows]

    around = np.full((2, table.n_features, MAX_BINS + 1), np.inf)  # the values beside each cut
    n_cuts = np.empty(table.n_features, np.int64)

    def fit_features(first: int) -> None:
        features = slice(first, first + _FEATURES_AT_ONCE)
        ends = np.empty(MAX_BINS, np.int64)
        for feature, column in enumerate(table.columns(features), first):
            values, value_weights = _sort_present(column, weights, extremes[feature])
            count = n_cuts[feature] = choose_bins(values, value_weights, max_bins, ends)
            around[:, feature, :count] = values[ends[:count]], values[ends[:count] + 1]

    map_threads(fit_features, range(0, table.n_features, _FEATURES_AT_ONCE), n_threads)
    return Binning(threshold_between(*around), np.append(0, np.cumsum(n_cuts + 2)))


def apply_bins(tables: Sequence[Table], binning: Binning, n_threads: int) -> Bytes:
    """Bin tables one after another, as [feature, row], with rows padded to whole words."""
    n_words = -(-sum(table.n_rows for table in tables) // WORD)
    bins = aligned_zeros((len(binning.edges), n_words * WORD), np.uint8)
    first_row = 0
    for table in tables:
        _bin_table(table, binning, first_row, bins, n_threads)
        first_row += table.n_rows
    return bins


def _bin_table(table: Table, binning: Binning, first_row: int, bins: Bytes, n_threads: int) -> None:
    # Rounded down, an edge parts the values of the narrower type exactly as it did before.
    with np.errstate(over="ignore"):
        edges = binning.edges.astype(table.dtype)
        edges = np.where(edges > binning.edges, np.nextafter(edges, -np.inf), edges)

    def bin_span(span: slice) -> None:
        bin_block(table.block(span), edges, binning.first_bin, first_row + span.start, bins)

    map_threads(bin_span, table.spans(), n_threads)


def _spread_sample(n_rows: int) -> Ints:
    """One row from each of SAMPLE_ROWS equal stretches, jittered against periodic tables."""
    bounds = np.arange(SAMPLE_ROWS + 1) * n_rows // SAMPLE_ROWS
    return bounds[:-1] + np.random.RandomState(0).randint(2**31 - 1, size=SAMPLE_ROWS) % np.diff(
        bounds
    )


def _extremes(table: Table, n_threads: int) -> Array:
    """[feature, (lowest, highest)], or NaN where a feature has no value."""

    def of_span(span: slice) -> tuple[Array, Array]:
        lowest = np.full(table.n_features, np.inf, table.dtype)
        highest = -lowest
        widen_range(table.block(span), lowest, highest)
        return lowest, highest

    ranges = np.array(map_threads(of_span, table.spans(), n_threads))
    lowest, highest = ranges[:, 0].min(axis=0), ranges[:, 1].max(axis=0)
    return np.where(lowest <= highest, [lowest, highest], np.nan).T


def _sort_present(column: Array, weights: Floats | None, extremes: Array) -> tuple[Array, Floats]:
    """The values that are not NaN, sorted between their weightless extremes, and their weights."""
    if weights is None:
        column.sort()
        column = column[: np.searchsorted(column, np.nan)]
        weights = np.ones(len(column))
    else:
        present = np.flatnonzero(column == column)
        order = present[np.argsort(column[present])]
        column, weights = column[order], weights[order]
    if len(extremes) == 0 or np.isnan(extremes[0]):
        return column, weights
    return np.concatenate([extremes[:1], column, extremes[1:]]), np.concatenate([[0], weights, [0]])
