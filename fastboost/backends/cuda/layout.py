"""Bins on the GPU: feature by feature for partitions, and row by row for histograms."""

from functools import partial
from typing import NamedTuple

import numpy as np

from fastboost.arrays import Array, Bools, Indices, Ints
from fastboost.backends.cuda.transfer import for_pieces
from fastboost.data.binning import MAX_BINS, MISSING_BIN, Binning
from fastboost.data.table import Table
from fastboost.jit.gpu.launch import gpu_kernel
from fastboost.jit.gpu.machine import gpu, to_gpu, xp
from fastboost.jit.gpu.threads import own_share
from fastboost.jit.simd import as_int

BYTES_PER_CELL = 16  # of a histogram
COLUMNS_PER_WORD = 4
OVERFLOW = 255  # the code of a wide category's later bins, which are counted apart
_MOST_WORDS = 8  # a column for each bank of shared memory


class GpuBins(NamedTuple):
    by_feature: Array  # [feature, row]: bytes, or 16 bits if any category is wide
    panels: Indices  # [panel, training row, word], with the codes of four features in a word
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

    def bin_piece(shift: int, start: int, values: Array) -> None:
        _bin_values(values.size, values, given, shift + start, by_feature)

    for table, shift in zip(tables, np.cumsum([0, *n_rows]).tolist(), strict=False):
        for_pieces(table, partial(bin_piece, shift), n_threads)

    n_words = _words_in_panel(n_features, n_codes)
    n_panels = -(-n_features // (COLUMNS_PER_WORD * n_words))
    panels = xp.empty((n_panels, n_rows[0], n_words), np.uint32)
    _fill_panels(panels.size, by_feature, panels)
    return GpuBins(by_feature, panels, given.first_bin, given.is_categorical, to_gpu(wide), n_codes)


def wide_features(binning: Binning) -> Ints:
    return np.flatnonzero(np.diff(binning.first_bin) > OVERFLOW + 1)


def _words_in_panel(n_features: int, n_codes: int) -> int:
    """A power of two. A panel's histograms must fit in a block's shared memory."""
    fitting = gpu().shared_bytes // (BYTES_PER_CELL * COLUMNS_PER_WORD * n_codes)
    needed = 1 << ((n_features - 1) // COLUMNS_PER_WORD).bit_length()
    return min(1 << (fitting.bit_length() - 1), needed, _MOST_WORDS, gpu().most_threads // 2)


@gpu_kernel()
def _bin_values(values: Array, binning: Binning, first_row: int, out: Array) -> None:
    for cell in own_share(values.size):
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
def _fill_panels(by_feature: Array, panels: Indices) -> None:
    _, n_rows, n_words = panels.shape
    for cell in own_share(panels.size):
        panel, row, word = cell // (n_rows * n_words), cell // n_words % n_rows, cell % n_words
        first, codes = COLUMNS_PER_WORD * (panel * n_words + word), 0
        for byte in range(min(COLUMNS_PER_WORD, len(by_feature) - first)):
            codes |= min(as_int(by_feature[first + byte, row]), OVERFLOW) << 8 * byte
        panels[panel, row, word] = codes
