"""From values to bins: choose each feature's edges, and store its bins in a form that suits it."""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fastboost.arrays import WORD, Bools, Bytes, Floats, Indices, Ints
from fastboost.data.sorting import batches, sorted_columns, threshold_between
from fastboost.data.source import TILE_ROWS, Columns, Source, read_column, widen_ranges
from fastboost.data.table import GpuTable, SparseTable, Table, as_sparse, dense_chunks
from fastboost.jit import aligned_zeros, inner, kernel, map_threads, spans
from fastboost.jit.simd import count_below

MAX_BINS = 255
MISSING_BIN = 0  # real values take the bins after it
SAMPLE_ROWS = 2**16
WIDE_FEATURES = 4096  # past this, any feature's bins are reduced
CELLS_PER_SPAN = 2**20
_MANY_FEATURES, _SPARSE_SHARE = 64, 1 / 8  # past this, those of one with so few nonzeros
_NONZEROS_PER_BIN = 8
_BINS_PER_LEAF = 7  # in the smallest leaf; coarser bins blur a long tail, which costs accuracy
MAX_COMMON_LEVELS = 2**16 - 2  # with the rare and the missing, they fit in 16 bits
_FEWEST_REDUCED_BINS = 16

BYTES, SHORTS, ENTRIES = range(3)  # how a feature's bins are stored
_DENSE_SHARE = 1 / 8  # from here on, a byte for every row is smaller and faster than entries
_FEATURES_PER_SPAN = 1024


class Binning(NamedTuple):
    """A categorical feature's level i is in bin i + 1, and its last bin holds its rare levels."""

    edges: Floats  # [feature, 256]: bin b + 1 ends at edges[b]; padded with +inf
    pivots: Floats  # [feature, 16]: every sixteenth edge
    first_bin: Ints  # [feature + 1]: where its bins, the missing one first, lie in a histogram
    is_categorical: Bools  # [feature]


class BinLimits(NamedTuple):
    max_bins: int
    min_level_rows: int
    reduction: tuple[float, float] = (0.0, 1.0)  # see `bin_reduction`


class BinningSample(NamedTuple):
    """What bins are chosen from."""

    table: Table  # the rows of `even_sample`
    weights: Floats | None
    extremes: Floats  # as `extremes_of` the whole table; no columns if `table` is all of it
    level_counts: dict[int, Ints]  # in the whole table, by feature


class Binned(NamedTuple):
    """Bins stored feature by feature, for partitions. Rows are padded to whole words."""

    storage: Ints  # [feature]
    place: Ints  # [feature]: its index in that storage
    is_categorical: Bools  # [feature]
    bytes: Bytes  # [place, row]
    shorts: NDArray[np.uint16]  # [place, row], for categories with many levels
    first_entry: Ints  # [place + 1], for sparse features: their rows outside the zero bin
    entry_rows: Indices
    entry_bins: Bytes
    zero_bin: Ints  # [place]


def bin_reduction(n_rows: int, n_features: int, min_rows: int) -> tuple[float, float]:
    """Up to what share of nonzeros a feature gets a bin for only so many of those in the sample.

    Otherwise a node's histogram could have far more bins than its rows have entries.
    """
    if n_features > WIDE_FEATURES:
        return 1.0, float(_NONZEROS_PER_BIN)
    sampled = min(SAMPLE_ROWS / n_rows, 1.0)
    per_bin = min(min_rows / _BINS_PER_LEAF, _NONZEROS_PER_BIN)
    return _SPARSE_SHARE * (n_features > _MANY_FEATURES), per_bin * sampled


def fit_bins(table: Table, weights: Floats | None, limits: BinLimits, n_threads: int) -> Binning:
    sample = BinningSample(table, weights, np.empty((table.n_features, 0)), count_levels(table))
    if table.n_rows > SAMPLE_ROWS:
        rows = even_sample(table.n_rows, SAMPLE_ROWS)
        sample = sample._replace(
            table=table.take(rows),
            weights=None if weights is None else weights[rows],
            # A flag that is set in one row of a million still gets its own bin.
            extremes=extremes_of(table, n_threads),
        )
    return choose_bins(sample, limits, n_threads)


def choose_bins(sample: BinningSample, limits: BinLimits, n_threads: int) -> Binning:
    """Give each distinct value a bin where they fit, and otherwise cut at weighted quantiles."""
    edges = _fit_edges(sample, limits, n_threads)
    n_cuts = np.count_nonzero(edges < np.inf, axis=1)
    for feature, counts in sample.level_counts.items():
        n_cuts[feature] = n_common(counts, limits.min_level_rows)
        levels = np.arange(MAX_BINS + 1)
        edges[feature] = np.where(levels < n_cuts[feature], levels, np.inf)
    first_bin = np.append(0, np.cumsum(n_cuts + 2))
    return Binning(edges, edges[:, 15::16].copy(), first_bin, sample.table.is_categorical)


def even_sample(n_rows: int, n_wanted: int = SAMPLE_ROWS) -> Ints:
    """One row from each of so many equal ranges, jittered against periodic tables."""
    if n_rows <= n_wanted:
        return np.arange(n_rows)
    bounds = np.arange(n_wanted + 1) * n_rows // n_wanted
    jitter = np.random.RandomState(0).randint(2**31 - 1, size=n_wanted)
    return bounds[:-1] + jitter % np.diff(bounds)


def extremes_of(table: Table, n_threads: int) -> Floats:
    """[feature, (lowest, highest)]; (inf, -inf) for a feature with no value."""
    if isinstance(table, GpuTable):
        return table.extremes()
    if isinstance(table, SparseTable):
        columns = table.columns(0, table.n_features)
        first, values = columns.first, columns.values
        lowest = np.fmin(np.fmin.reduceat(values, first[:-1]), np.inf)
        return np.column_stack([lowest, np.fmax(np.fmax.reduceat(values, first[:-1]), -np.inf)])

    def of_span(span: tuple[int, int]) -> Floats:
        ranges = np.full((table.n_features, 2), [np.inf, -np.inf])
        widen_ranges(table.source, span, np.empty(TILE_ROWS), ranges)
        return ranges

    step = max(8 * CELLS_PER_SPAN // table.n_features, 4 * TILE_ROWS)
    ranges = np.array(map_threads(of_span, spans(table.n_rows, step), n_threads))
    return np.column_stack([ranges[..., 0].min(axis=0), ranges[..., 1].max(axis=0)])


def level_numbers(table: Table, feature: int) -> Floats:
    return table.columns(feature, feature + 1).values


def count_levels(table: Table) -> dict[int, Ints]:
    """The rows of each level, for each categorical feature."""
    features = np.flatnonzero(table.is_categorical).tolist()
    return {feature: _count(level_numbers(table, feature)) for feature in features}


def count_common(numbers: Floats, min_rows: int) -> int:
    return n_common(_count(numbers), min_rows)


def n_common(counts: Ints, min_rows: int) -> int:
    """Levels are numbered from the commonest down, so those from the result on are rare."""
    return min(int(np.flatnonzero(counts >= min_rows).max(initial=-1)) + 1, MAX_COMMON_LEVELS)


def min_level_rows(n_rows: int) -> int:
    """Rarer levels are pooled. Otherwise one stump on a column of ids would fit every row."""
    return min(max(n_rows // 500, 2), 10)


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

    `columns` is sorted. `limits` is max_bins, and then the result of `bin_reduction`.
    """
    max_bins, sparse_share, nonzeros_per_bin = limits
    total_weight = 0.0
    for weight in weights:
        total_weight += weight
    for feature in range(len(around)):
        span = slice(columns.first[feature], columns.first[feature + 1])
        n_distinct, n_nonzero = _merge_equal(
            columns.values[span], columns.rows[span], weights, total_weight, extremes[feature], work
        )
        n_bins = max_bins
        if n_nonzero <= sparse_share * len(weights):
            n_bins = min(max_bins, max(_FEWEST_REDUCED_BINS, int(n_nonzero / nonzeros_per_bin)))
        _place_cuts(work[0, :n_distinct], work[1, :n_distinct], n_bins, around[feature])


def apply_bins(tables: Sequence[Table], binning: Binning, n_threads: int) -> Binned:
    """Bin tables one after another, in the storage that suits the first."""
    whole = tables[0]
    if isinstance(whole, SparseTable):
        if len(tables) > 1:
            whole = SparseTable(sparse.vstack([as_sparse(table).matrix for table in tables], "csr"))
        return _bin_sparse(whole, binning, n_threads)

    n_bins = np.diff(binning.first_bin)
    storage = np.where(n_bins > 256, SHORTS, BYTES)
    binned = _allocate(storage, binning, sum(table.n_rows for table in tables))
    in_bytes, first_row = np.flatnonzero(binned.storage == BYTES), 0

    def bin_span(table: Table, shift: int, span: tuple[int, int]) -> None:
        bin_rows(table.source, span, binning, in_bytes, shift, np.empty(TILE_ROWS), binned.bytes)

    for table in chain.from_iterable(map(dense_chunks, tables)):
        step = max(CELLS_PER_SPAN // 4 // table.n_features // TILE_ROWS, 1) * TILE_ROWS
        map_threads(partial(bin_span, table, first_row), spans(table.n_rows, step), n_threads)
        for place, feature in enumerate(np.flatnonzero(binned.storage == SHORTS).tolist()):
            bins = np.minimum(level_numbers(table, feature) + 1, n_bins[feature] - 1)
            bins[np.isnan(bins)] = MISSING_BIN
            binned.shorts[place, first_row:][: len(bins)] = bins
        first_row += table.n_rows
    return binned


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


def _fit_edges(sample: BinningSample, limits: BinLimits, n_threads: int) -> Floats:
    table, weights, extremes = sample.table, sample.weights, sample.extremes
    row_weights = np.ones(table.n_rows) if weights is None else weights
    edges = aligned_zeros((table.n_features, MAX_BINS + 1), np.float64)

    def fit_batch(batch: tuple[int, int]) -> None:
        own, work = slice(*batch), np.empty((2, table.n_rows + 2))
        around = np.full((batch[1] - batch[0], 2, MAX_BINS + 1), np.inf)
        columns, cut_limits = sorted_columns(table, *batch), (limits.max_bins, *limits.reduction)
        choose_cuts(columns, row_weights, extremes[own], cut_limits, work, around)
        edges[own] = threshold_between(around[:, 0], around[:, 1])

    map_threads(fit_batch, batches(table), n_threads)
    return edges


def _count(numbers: Floats) -> Ints:
    return np.bincount(numbers[numbers == numbers].astype(np.int64))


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


def _bin_sparse(table: SparseTable, binning: Binning, n_threads: int) -> Binned:
    first, rows = table.by_column.indptr.astype(np.int64), table.by_column.indices
    bins, counts = np.empty(len(rows), np.uint8), np.diff(first)

    def bin_span(span: tuple[int, int]) -> None:
        bin_entries(first, table.by_column.data, binning, span, bins)

    map_threads(bin_span, spans(table.n_features, _FEATURES_PER_SPAN), n_threads)
    zero_bin = np.count_nonzero(binning.edges < 0, axis=1) + 1
    is_dense = counts >= _DENSE_SHARE * table.n_rows
    binned = _allocate(np.where(is_dense, BYTES, ENTRIES), binning, table.n_rows)
    for place, feature in enumerate(np.flatnonzero(is_dense).tolist()):
        own = slice(first[feature], first[feature + 1])
        binned.bytes[place] = zero_bin[feature]
        binned.bytes[place, rows[own]] = bins[own]
    kept = np.repeat(~is_dense, counts)
    return binned._replace(
        first_entry=np.append(0, counts[~is_dense].cumsum()),
        entry_rows=rows[kept].astype(np.uint32),
        entry_bins=bins[kept],
        zero_bin=zero_bin[~is_dense],
    )


def _allocate(storage: Ints, binning: Binning, n_rows: int) -> Binned:
    place, padded = np.empty_like(storage), -(-n_rows // WORD) * WORD
    counts = np.bincount(storage, minlength=3).tolist()
    for kind, count in enumerate(counts):
        place[storage == kind] = np.arange(count)
    return Binned(
        storage,
        place,
        binning.is_categorical,
        bytes=aligned_zeros((counts[BYTES], padded), np.uint8),
        shorts=aligned_zeros((counts[SHORTS], padded), np.uint16),
        first_entry=np.zeros(1, np.int64),
        entry_rows=np.empty(0, np.uint32),
        entry_bins=np.empty(0, np.uint8),
        zero_bin=np.empty(0, np.int64),
    )
