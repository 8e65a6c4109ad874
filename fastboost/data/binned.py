"""Replace values by their bins, each feature in the storage that suits it."""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fastboost.arrays import WORD, Bools, Bytes, Floats, Indices, Ints
from fastboost.data.binning import CELLS_PER_SPAN, MISSING_BIN, Binning, level_numbers
from fastboost.data.source import TILE_ROWS, Source, read_column
from fastboost.data.table import SparseTable, Table, as_sparse, dense_pieces
from fastboost.jit import aligned_zeros, inner, kernel, map_threads, spans
from fastboost.jit.simd import count_below

BYTES, SHORTS, ENTRIES = range(3)  # how a feature's bins are stored
_DENSE_SHARE = 1 / 8  # from here on, a byte for every row is smaller and faster than entries
_FEATURES_PER_SPAN = 1024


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


def apply_bins(tables: Sequence[Table], binning: Binning, n_threads: int) -> Binned:
    """Bin tables one after another, in the storage that suits the first."""
    whole = tables[0]
    if isinstance(whole, SparseTable):
        if len(tables) > 1:
            whole = SparseTable(sparse.vstack([as_sparse(table).matrix for table in tables], "csr"))
        return _bin_sparse(whole, binning, n_threads)

    n_bins = np.diff(binning.first_bin)
    binned = _allocate(
        np.where(n_bins > 256, SHORTS, BYTES), binning, sum(t.n_rows for t in tables)
    )
    in_bytes, first_row = np.flatnonzero(binned.storage == BYTES), 0

    def bin_span(table: Table, shift: int, span: tuple[int, int]) -> None:
        bin_rows(table.source, span, binning, in_bytes, shift, np.empty(TILE_ROWS), binned.bytes)

    for table in chain.from_iterable(map(dense_pieces, tables)):
        step = max(CELLS_PER_SPAN // 4 // table.n_features // TILE_ROWS, 1) * TILE_ROWS
        map_threads(partial(bin_span, table, first_row), spans(table.n_rows, step), n_threads)
        for place, feature in enumerate(np.flatnonzero(binned.storage == SHORTS).tolist()):
            bins = np.minimum(level_numbers(table, feature) + 1, n_bins[feature] - 1)
            binned.shorts[place, first_row:][: len(bins)] = np.where(
                bins == bins, bins, MISSING_BIN
            )
        first_row += table.n_rows
    return binned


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
