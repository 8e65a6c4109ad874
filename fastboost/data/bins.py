"""Choose each feature's bins."""

from typing import NamedTuple

import numpy as np

from fastboost.data.levels import count_levels, n_common
from fastboost.data.sorting import batches, sorted_columns, threshold_between
from fastboost.data.table import SparseTable, Table
from fastboost.jit import aligned_zeros, map_threads, spans
from fastboost.kernels.binning import choose_cuts
from fastboost.kernels.reading import TILE_ROWS, widen_ranges
from fastboost.records import MAX_BINS, Binning, Floats, Ints

SAMPLE_ROWS = 2**16
WIDE_FEATURES = 4096  # past this, any feature's bins are thinned
CELLS_PER_SPAN = 2**20
_MANY_FEATURES, _SPARSE_SHARE = 64, 1 / 8  # past this, those of one with so few nonzeros
_NONZEROS_PER_BIN = 8
_BINS_PER_LEAF = 7  # in the smallest leaf; coarser bins blur a long tail, which costs accuracy


class BinLimits(NamedTuple):
    max_bins: int
    min_level_rows: int
    thinned: tuple[float, float] = (0.0, 1.0)  # see `thinning_for`


def thinning_for(n_rows: int, n_features: int, min_rows: int) -> tuple[float, float]:
    """Up to what share of nonzeros a feature gets a bin for only so many of those in the sample.

    Otherwise a node's histogram could have far more bins than its rows have entries.
    """
    if n_features > WIDE_FEATURES:
        return 1.0, float(_NONZEROS_PER_BIN)
    sampled = min(SAMPLE_ROWS / n_rows, 1.0)
    per_bin = min(min_rows / _BINS_PER_LEAF, _NONZEROS_PER_BIN)
    return _SPARSE_SHARE * (n_features > _MANY_FEATURES), per_bin * sampled


class Survey(NamedTuple):
    """What bins are chosen from."""

    table: Table  # the rows of `spread_rows`
    weights: Floats | None
    extremes: Floats  # as `extremes_of` the whole table; no columns if `table` is all of it
    level_counts: dict[int, Ints]  # in the whole table, by feature


def fit_bins(
    table: Table,
    weights: Floats | None,
    limits: BinLimits,
    n_threads: int,
    extremes: Floats | None = None,
) -> Binning:
    """`extremes` spares a pass over the table, if the caller has them."""
    survey = Survey(table, weights, np.empty((table.n_features, 0)), count_levels(table))
    if table.n_rows > SAMPLE_ROWS:
        rows = spread_rows(table.n_rows)
        survey = survey._replace(
            table=table.take(rows),
            weights=None if weights is None else weights[rows],
            # A flag that is set in one row of a million still gets its own bin.
            extremes=extremes_of(table, n_threads) if extremes is None else extremes,
        )
    return choose_bins(survey, limits, n_threads)


def choose_bins(survey: Survey, limits: BinLimits, n_threads: int) -> Binning:
    """Give each distinct value a bin where they fit, and otherwise cut at weighted quantiles."""
    edges = _fit_edges(survey, limits, n_threads)
    n_cuts = np.count_nonzero(edges < np.inf, axis=1)
    for feature, counts in survey.level_counts.items():
        n_cuts[feature] = n_common(counts, limits.min_level_rows)
        levels = np.arange(MAX_BINS + 1)
        edges[feature] = np.where(levels < n_cuts[feature], levels, np.inf)
    first_bin = np.append(0, np.cumsum(n_cuts + 2))
    return Binning(edges, edges[:, 15::16].copy(), first_bin, survey.table.is_categorical)


def _fit_edges(survey: Survey, limits: BinLimits, n_threads: int) -> Floats:
    table, weights, extremes, _ = survey
    row_weights = np.ones(table.n_rows) if weights is None else weights
    edges = aligned_zeros((table.n_features, MAX_BINS + 1), np.float64)

    def fit_batch(batch: tuple[int, int]) -> None:
        own, work = slice(*batch), np.empty((2, table.n_rows + 2))
        around = np.full((batch[1] - batch[0], 2, MAX_BINS + 1), np.inf)
        choose_cuts(
            sorted_columns(table, *batch),
            row_weights,
            extremes[own],
            (limits.max_bins, *limits.thinned),
            work,
            around,
        )
        edges[own] = threshold_between(around[:, 0], around[:, 1])

    map_threads(fit_batch, batches(table), n_threads)
    return edges


def spread_rows(n_rows: int, n_wanted: int = SAMPLE_ROWS) -> Ints:
    """One row from each of so many equal ranges, jittered against periodic tables."""
    if n_rows <= n_wanted:
        return np.arange(n_rows)
    bounds = np.arange(n_wanted + 1) * n_rows // n_wanted
    jitter = np.random.RandomState(0).randint(2**31 - 1, size=n_wanted)
    return bounds[:-1] + jitter % np.diff(bounds)


def extremes_of(table: Table, n_threads: int) -> Floats:
    """[feature, (lowest, highest)]; (inf, -inf) for a feature with no value."""
    if isinstance(table, SparseTable):
        first, values, _ = table.columns(0, table.n_features)
        lowest = np.fmin(np.fmin.reduceat(values, first[:-1]), np.inf)
        return np.column_stack([lowest, np.fmax(np.fmax.reduceat(values, first[:-1]), -np.inf)])

    def of_span(span: tuple[int, int]) -> Floats:
        ranges = np.full((table.n_features, 2), [np.inf, -np.inf])
        widen_ranges(table.source, span, np.empty(TILE_ROWS), ranges)
        return ranges

    step = max(8 * CELLS_PER_SPAN // table.n_features, 4 * TILE_ROWS)
    ranges = np.array(map_threads(of_span, spans(table.n_rows, step), n_threads))
    return np.column_stack([ranges[..., 0].min(axis=0), ranges[..., 1].max(axis=0)])
