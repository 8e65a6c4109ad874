"""A table on the GPU: bins by feature for partitions, and by row for histograms.

Values are sent a chunk at a time, so that a large table of them never has to fit there.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastboost.arrays import Array, Bools, Indices, Ints
from fastboost.data.binning import MAX_BINS, MISSING_BIN, Binning
from fastboost.data.source import NUMBER_TYPES, TILE_ROWS, Source, read_column
from fastboost.data.table import GPU_CELLS_COPIED, GpuTable, SparseTable, Table
from fastboost.jit import kernel, map_threads, spans
from fastboost.jit.gpu import gpu_info, send, staging_array, to_gpu, wait_for_gpu, xp
from fastboost.jit.gpu.launch import gpu_kernel
from fastboost.jit.gpu.threads import grid_stride
from fastboost.jit.simd import as_int

BYTES_PER_CELL = 16  # of a histogram
COLUMNS_PER_WORD = 4
OVERFLOW = 255  # the code of a wide category's later bins, which are counted apart
_MOST_WORDS = 8  # a column for each bank of shared memory

_CELLS_SENT = 2**21  # at a time, from the host
_MOST_SENDERS = 8  # more would only wait for the bus

Work = Callable[[int, Any], None]  # (first row, values [feature, row] as float32 or float64)


class GpuBins(NamedTuple):
    by_feature: Array  # [feature, row]: bytes, or 16 bits if any category is wide
    groups: Indices  # [group, training row, word], with the codes of four features in a word
    first_bin: Ints  # [feature + 1]
    is_categorical: Bools  # [feature]
    wide: Ints  # the categories with more bins than a byte has codes
    n_codes: int  # the most in any column


def bin_on_gpu(tables: list[Table], binning: Binning, n_threads: int) -> GpuBins:
    """Bin tables one after another. Only the first is for histograms."""
    n_bins, n_features = np.diff(binning.first_bin), len(binning.edges)
    wide, n_codes = wide_features(binning), int(min(n_bins.max(), OVERFLOW + 1))
    n_rows, given = [table.n_rows for table in tables], to_gpu(binning)
    by_feature = xp.empty((n_features, sum(n_rows)), np.uint16 if len(wide) else np.uint8)

    def bin_chunk(shift: int, start: int, values: Array) -> None:
        _bin_values(values.size, values, given, shift + start, by_feature)

    for table, shift in zip(tables, np.cumsum([0, *n_rows]).tolist(), strict=False):
        for_chunks(table, partial(bin_chunk, shift), n_threads)

    n_words = _words_in_group(n_features, n_codes)
    n_groups = -(-n_features // (COLUMNS_PER_WORD * n_words))
    groups = xp.empty((n_groups, n_rows[0], n_words), np.uint32)
    _fill_groups(groups.size, by_feature, groups)
    return GpuBins(by_feature, groups, given.first_bin, given.is_categorical, to_gpu(wide), n_codes)


def wide_features(binning: Binning) -> Ints:
    return np.flatnonzero(np.diff(binning.first_bin) > OVERFLOW + 1)


def for_chunks(table: Table, work: Work, n_threads: int) -> None:
    """Call `work` for every chunk, in any order. Its values last for the launches that it makes."""
    if isinstance(table, GpuTable):
        for start, stop in spans(table.n_rows, max(GPU_CELLS_COPIED // table.n_features, 1)):
            work(start, xp.ascontiguousarray(table.values(start, stop).T))
        return
    chunks = spans(table.n_rows, max(_CELLS_SENT // table.n_features, 1))
    n_senders = min(n_threads, _MOST_SENDERS, len(chunks))
    by_sender = [chunks[k::n_senders] for k in range(n_senders)]
    wait_for_gpu()
    map_threads(partial(_send_chunks, table, work), by_sender, n_senders)


def _words_in_group(n_features: int, n_codes: int) -> int:
    """A power of two. A group's histograms must fit in a block's shared memory."""
    fitting = gpu_info().shared_bytes // (BYTES_PER_CELL * COLUMNS_PER_WORD * n_codes)
    needed = 1 << ((n_features - 1) // COLUMNS_PER_WORD).bit_length()
    return min(1 << (fitting.bit_length() - 1), needed, _MOST_WORDS, gpu_info().most_threads // 2)


@gpu_kernel()
def _bin_values(values: Array, binning: Binning, first_row: int, out: Array) -> None:
    for cell in grid_stride(values.size):
        feature = cell // values.shape[1]
        row = cell - feature * values.shape[1]
        value, below = np.float64(values[feature, row]), 0
        if binning.is_categorical[feature]:
            rare = binning.first_bin[feature + 1] - binning.first_bin[feature] - 2
            below = int(value) if value < rare else rare
        else:
            step = (MAX_BINS + 1) // 2
            while step:
                below += step * (binning.edges[feature, below + step - 1] < value)
                step >>= 1
        out[feature, first_row + row] = below + 1 if value == value else MISSING_BIN


@gpu_kernel()
def _fill_groups(by_feature: Array, groups: Indices) -> None:
    _, n_rows, n_words = groups.shape
    for cell in grid_stride(groups.size):
        group, row, word = cell // (n_rows * n_words), cell // n_words % n_rows, cell % n_words
        first, codes = COLUMNS_PER_WORD * (group * n_words + word), 0
        for byte in range(min(COLUMNS_PER_WORD, len(by_feature) - first)):
            codes |= min(as_int(by_feature[first + byte, row]), OVERFLOW) << 8 * byte
        groups[group, row, word] = codes


def _send_chunks(table: Table, work: Work, chunks: list[tuple[int, int]]) -> None:
    shape, dtype = ((chunks[0][1] - chunks[0][0]) * table.n_features,), _narrowest_float(table)
    staged, sent = staging_array(shape, dtype), xp.empty(shape, dtype)
    for start, stop in chunks:
        size = (stop - start) * table.n_features
        values = staged[:size].reshape(table.n_features, -1)
        if isinstance(table, SparseTable):
            table.matrix[start:stop].toarray(out=values.T)
        else:
            _read_rows(table.source, start, values)
        send(staged[:size], sent[:size])
        work(start, sent[:size].reshape(values.shape))
    wait_for_gpu()


def _narrowest_float(table: Table) -> np.dtype:
    if isinstance(table, SparseTable):
        return table.matrix.dtype
    return np.result_type(np.float32, *(NUMBER_TYPES[k] for k in set(table.source.types.tolist())))


@kernel
def _read_rows(source: Source, first_row: int, out: Array) -> None:
    for start in range(0, out.shape[1], TILE_ROWS):
        for feature in range(len(out)):
            read_column(source, feature, first_row + start, out[feature, start : start + TILE_ROWS])
