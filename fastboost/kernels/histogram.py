"""Sums of derivatives by feature and bin.

Rows are first added to *cells*: a pair of sums for each code of each column of a panel. They are
then emptied into a histogram [(gradient, hessian and count), bin] that is cumulative within
each feature, so that a split's left side is one look-up.
"""

import numpy as np

from fastboost.jit import inner
from fastboost.jit.simd import CELLS_PER_COLUMN, MAX_PANEL_WIDTH, add_row, prefetch
from fastboost.records import FixedPoint, Floats, Indices, Ints, Panels

FIRST_MEMBER_CELL = MAX_PANEL_WIDTH * CELLS_PER_COLUMN  # bundles are unpacked from here on
_ROWS_AHEAD = 32


@inner
def add_rows(
    panels: Panels, panel: int, rows: Indices, derivatives: Floats, units: FixedPoint, cells: Ints
) -> None:
    codes = panels.codes[panel]
    width = panels.first_column[panel + 1] - panels.first_column[panel]
    gradient_scale, hessian_scale, count_bits = units
    last = len(rows) - 1
    for k in range(len(rows)):
        ahead = rows[np.uint64(min(k + _ROWS_AHEAD, last))]
        prefetch(codes, ahead * width)
        prefetch(codes, ahead * width + width - 1)
        prefetch(derivatives, 2 * ahead)
        row = rows[np.uint64(k)]
        add_row(cells, codes, width, derivatives, row, gradient_scale, hessian_scale, count_bits)


@inner
def empty_cells(panels: Panels, panel: int, cells: Ints, histogram: Ints) -> None:
    """Move the panel's cells into its features' part of the histogram, leaving zeros."""
    for column in range(panels.first_column[panel], panels.first_column[panel + 1]):
        first_cell = (column - panels.first_column[panel]) * CELLS_PER_COLUMN
        first, end = panels.first_member[column], panels.first_member[column + 1]
        bundled = end - first > 1
        if bundled:
            _unpack_bundle(panels, column, cells[2 * first_cell :], cells[2 * FIRST_MEMBER_CELL :])
        for member in range(first, end):
            feature = panels.members[member]
            start, stop = panels.first_bin[feature], panels.first_bin[feature + 1]
            source = cells[2 * (FIRST_MEMBER_CELL + start if bundled else first_cell) :]
            _accumulate(source, histogram[0, start:stop], histogram[1, start:stop])


@inner
def _unpack_bundle(panels: Panels, column: int, by_code: Ints, by_bin: Ints) -> None:
    first, end = panels.first_member[column], panels.first_member[column + 1]
    members = panels.members[first:end]
    for code in range(panels.n_codes[column]):
        gradient, packed = by_code[2 * code], by_code[2 * code + 1]
        if packed == 0:
            continue
        by_code[2 * code] = by_code[2 * code + 1] = 0
        bins = panels.bin_of_code[code, first:end]
        for member in range(len(members)):
            cell = 2 * (panels.first_bin[np.uint64(members[member])] + bins[member])
            by_bin[np.uint64(cell)] += gradient
            by_bin[np.uint64(cell + 1)] += packed


@inner
def _accumulate(cells: Ints, gradients: Ints, packed: Ints) -> None:
    gradient_sum = packed_sum = 0
    for b in range(len(gradients)):
        gradient_sum += cells[2 * b]
        packed_sum += cells[2 * b + 1]
        gradients[b], packed[b] = gradient_sum, packed_sum
    for k in range(2 * len(gradients)):
        cells[k] = 0


@inner
def add_scaled(histogram: Ints, other: Ints, sign: int, start: int, stop: int) -> None:
    """`histogram += sign * other`, for a range of bins."""
    for plane in range(2):
        target, source = histogram[plane, start:stop], other[plane, start:stop]
        for b in range(len(target)):
            target[b] += sign * source[b]
