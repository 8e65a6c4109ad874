"""Replace values by their bins, each feature in the storage that suits it."""

from collections.abc import Sequence
from functools import partial
from itertools import chain

import numpy as np
from scipy import sparse

from fastboost.data.bins import CELLS_PER_SPAN
from fastboost.data.levels import level_numbers
from fastboost.data.table import SparseTable, Table, as_sparse, dense_pieces
from fastboost.jit import aligned_zeros, map_threads, spans
from fastboost.kernels.binning import bin_entries, bin_rows
from fastboost.kernels.reading import TILE_ROWS
from fastboost.records import BYTES, ENTRIES, MISSING_BIN, SHORTS, WORD, Binned, Binning, Ints

_DENSE_SHARE = 1 / 8  # from here on, a byte for every row is smaller and faster than entries
_FEATURES_PER_SPAN = 1024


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
