"""From values to bins."""

import numpy as np

from fastboost.jit import inner, kernel
from fastboost.jit.simd import count_below
from fastboost.kernels.reading import TILE_ROWS, read_column
from fastboost.records import MISSING_BIN, Binning, Bytes, Columns, Floats, Ints, Source

_FEWEST_THINNED_BINS = 16


@kernel
def choose_cuts(
    columns: Columns,
    weights: Floats,
    extremes: Floats,
    limits: tuple[int, float, float],
    work: Floats,
    around: Floats,
) -> None:
    """Write the values on both sides of each feature's cuts to `around[feature, side, cut]`.

    `columns` is sorted. `limits` is max_bins, and then the result of `thinning_for`.
    """
    max_bins, thinned_share, nonzeros_per_bin = limits
    total_weight = 0.0
    for weight in weights:
        total_weight += weight
    for feature in range(len(around)):
        span = slice(columns.first[feature], columns.first[feature + 1])
        n_distinct, n_nonzero = _merge_equal(
            columns.values[span], columns.rows[span], weights, total_weight, extremes[feature], work
        )
        n_bins = max_bins
        if n_nonzero <= thinned_share * len(weights):
            n_bins = min(max_bins, max(_FEWEST_THINNED_BINS, int(n_nonzero / nonzeros_per_bin)))
        _place_cuts(work[0, :n_distinct], work[1, :n_distinct], n_bins, around[feature])


@inner
def _merge_equal(
    values: Floats, rows: Ints, weights: Floats, total_weight: float, extremes: Floats, out: Floats
) -> tuple[int, int]:
    """List distinct values and their weights, between the weightless extremes if there are any.

    Return how many there are, and how many rows are neither zero nor missing.
    """
    distinct, sums, last, n_nonzero, zeros = out[0], out[1], -1, 0, -1
    if len(extremes) and extremes[0] <= extremes[1]:
        last, distinct[0], sums[0] = 0, extremes[0], 0.0
    for k in range(len(values)):
        value, weight = values[k], weights[np.uint64(rows[k])] if rows[k] < len(weights) else 0.0
        total_weight -= weight
        if value != value:
            continue
        if last < 0 or value != distinct[np.uint64(last)]:
            last += 1
            distinct[np.uint64(last)], sums[np.uint64(last)] = value, 0.0
        sums[np.uint64(last)] += weight
        n_nonzero += value != 0
        zeros = last if rows[k] == len(weights) else zeros
    if zeros >= 0:
        sums[zeros] = max(total_weight, 0.0)
    if len(extremes) and last >= 0 and extremes[1] > distinct[last]:
        last += 1
        distinct[last], sums[last] = extremes[1], 0.0
    return last + 1, n_nonzero


@inner
def _place_cuts(values: Floats, weights: Floats, max_bins: int, around: Floats) -> None:
    """Cut between all values if they fit, and otherwise into bins of equal weight."""
    all_fit = len(values) <= max_bins
    bin_weight = 1.0 if all_fit else _bin_weight(weights, max_bins)
    n_cuts, below, boundary = 0, 0.0, bin_weight * (1 - 1e-9)
    for k in range(len(values)):
        weight = 1.0 if all_fit else min(weights[k], 2 * bin_weight)
        middle, below = below + weight / 2, below + weight
        if middle >= boundary:
            if k > 0 and n_cuts < max_bins - 1:
                around[0, n_cuts], around[1, n_cuts] = values[k - 1], values[k]
                n_cuts += 1
            # The nudges keep rounding from deciding a value that sits on a boundary.
            boundary = (np.floor(middle / bin_weight + 2e-9) + 1 - 1e-9) * bin_weight


@inner
def _bin_weight(weights: Floats, max_bins: int) -> float:
    """A bin's share of the weight, when no value counts for more than two bins.

    A very common value, such as 0, thus gets a bin to itself and leaves the rest to the others.
    """
    bin_weight = np.inf
    while True:
        light, n_heavy, heaviest_light = 0.0, 0, 0.0
        for weight in weights:
            if weight > 2 * bin_weight:
                n_heavy += 1
            else:
                light, heaviest_light = light + weight, max(heaviest_light, weight)
        if light == 0 or 2 * n_heavy >= max_bins:
            return bin_weight
        bin_weight = min(bin_weight, light / (max_bins - 2 * n_heavy))
        if heaviest_light <= 2 * bin_weight:
            return bin_weight


@kernel
def bin_rows(
    source: Source,
    span: tuple[int, int],
    binning: Binning,
    features: Ints,
    shift: int,
    tile: Floats,
    out: Bytes,
) -> None:
    """Write the bins of a dense table's rows to `out[k, shift + row]`, for the k-th feature."""
    for start in range(span[0], span[1], TILE_ROWS):
        values = tile[: min(TILE_ROWS, span[1] - start)]
        for k in range(len(features)):
            read_column(source, features[k], start, values)
            edges, pivots = binning.edges[features[k]], binning.pivots[features[k]]
            bin_values(values, edges, pivots, out[k, shift + start :])


@kernel
def bin_entries(
    first: Ints, values: Floats, binning: Binning, span: tuple[int, int], out: Bytes
) -> None:
    """Bin the stored values of a range of sparse features."""
    for feature in range(span[0], span[1]):
        start, stop = first[feature], first[feature + 1]
        bin_values(values[start:stop], binning.edges[feature], binning.pivots[feature], out[start:])


@inner
def bin_values(values: Floats, edges: Floats, pivots: Floats, out: Bytes) -> None:
    """Count the edges below each value: first in sixteens, then within the next sixteen."""
    for k in range(len(values)):
        start = 16 * count_below(pivots, 0, values[k])
        below = start + count_below(edges, start, values[k])
        out[k] = below + 1 if values[k] == values[k] else MISSING_BIN
