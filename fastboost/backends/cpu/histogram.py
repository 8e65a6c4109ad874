"""Sums of derivatives by feature and bin.

Rows are first added to *cells*: a pair of sums for each code of each column of a group. They are
then emptied into a histogram [(gradient, hessian and count), bin] that is cumulative within
each feature, so that a split's left side is one look-up.
"""

import numpy as np

from fastboost.arrays import Floats, Indices, Ints
from fastboost.backends.cpu.layout import FeatureGroups, SparseBins
from fastboost.jit import inner, simd
from fastboost.jit.simd import CELLS_PER_COLUMN, MAX_GROUP_WIDTH
from fastboost.jit.simd.lanes import N_LANES
from fastboost.tree.params import FixedPoint

FIRST_MEMBER_CELL = MAX_GROUP_WIDTH * CELLS_PER_COLUMN  # then come cells for each bin
_ROWS_AHEAD = 32


@inner
def add_rows(
    groups: FeatureGroups,
    group: int,
    rows: Indices,
    derivatives: Floats,
    units: FixedPoint,
    cells: Ints,
) -> None:
    codes = groups.codes[group]
    width = groups.first_column[group + 1] - groups.first_column[group]
    gradient_scale, hessian_scale = units.gradient_scale, units.hessian_scale
    count_bits = units.count_bits
    last = len(rows) - 1
    for k in range(len(rows)):
        ahead = rows[np.uint64(min(k + _ROWS_AHEAD, last))]
        simd.prefetch(codes, ahead * width)
        simd.prefetch(codes, ahead * width + width - 1)
        simd.prefetch(derivatives, 2 * ahead)
        row = rows[np.uint64(k)]
        simd.add_row(
            cells, codes, width, derivatives, row, gradient_scale, hessian_scale, count_bits
        )


@inner
def empty_cells(
    groups: FeatureGroups, group: int, cells: Ints, scratch: Indices, histogram: Ints
) -> None:
    """Move the group's cells into its features' part of the histogram, leaving zeros."""
    for column in range(groups.first_column[group], groups.first_column[group + 1]):
        first_cell = (column - groups.first_column[group]) * CELLS_PER_COLUMN
        first, end = groups.first_member[column], groups.first_member[column + 1]
        bundled = end - first > 1
        if bundled:
            by_code, by_bin = cells[2 * first_cell :], cells[2 * FIRST_MEMBER_CELL :]
            _unpack_bundle(groups, column, by_code, by_bin, scratch)
        for member in range(first, end):
            feature = groups.members[member]
            start, stop = groups.first_bin[feature], groups.first_bin[feature + 1]
            source = cells[2 * (FIRST_MEMBER_CELL + start if bundled else first_cell) :]
            _accumulate(source, histogram[0, start:stop], histogram[1, start:stop])


@inner
def add_sparse_rows(
    sparse_bins: SparseBins, rows: Indices, derivatives: Floats, units: FixedPoint, cells: Ints
) -> None:
    """Add rows to the cells of their entries' bins, and to a total in the first cell."""
    by_bin, last = cells[2 * FIRST_MEMBER_CELL :], len(rows) - 1
    for k in range(len(rows)):
        simd.prefetch(sparse_bins.bins, sparse_bins.first_entry[rows[np.uint64(min(k + 8, last))]])
        row = rows[np.uint64(k)]
        gradient, packed = simd.fixed_point(
            derivatives, row, units.gradient_scale, units.hessian_scale, units.count_bits
        )
        cells[0] += gradient
        cells[1] += packed
        first, end = sparse_bins.first_entry[row], sparse_bins.first_entry[row + 1]
        for entry in range(np.uint64(first), np.uint64(end)):
            cell = 2 * simd.as_int(sparse_bins.bins[entry])
            by_bin[cell] += gradient
            by_bin[cell + 1] += packed


@inner
def empty_sparse_cells(
    sparse_bins: SparseBins, first_bin: Ints, cells: Ints, histogram: Ints
) -> None:
    """As `empty_cells`. What a feature's entries lack of the total is in its default bin."""
    for k in range(len(sparse_bins.features)):
        start, stop = first_bin[sparse_bins.features[k]], first_bin[sparse_bins.features[k] + 1]
        gradients, packed = histogram[0, start:stop], histogram[1, start:stop]
        _accumulate(cells[2 * (FIRST_MEMBER_CELL + start) :], gradients, packed)
        gradient_left, packed_left = cells[0] - gradients[-1], cells[1] - packed[-1]
        for b in range(np.uint64(sparse_bins.default_bin[k]), np.uint64(len(packed))):
            gradients[b] += gradient_left
            packed[b] += packed_left
    cells[0] = cells[1] = 0


@inner
def total_classes(histogram: Ints, count_bits: int) -> None:
    """From a packed channel for each class, after the first two, to the channels of `impurity`."""
    gradients, packed = histogram[0], histogram[1]
    for b in range(len(packed)):
        gradients[b] = packed[b] = 0
    for channel in range(2, len(histogram)):
        own = histogram[channel]
        for b in range(len(own)):
            packed[b] += own[b]
            own[b] >>= count_bits


@inner
def _unpack_bundle(
    groups: FeatureGroups, column: int, by_code: Ints, by_bin: Ints, used: Indices
) -> None:
    first, end = groups.first_member[column], groups.first_member[column + 1]
    members = groups.members[first:end]
    n_used = np.uint64(0)
    for code in range(groups.n_codes[column]):  # no branch: in a small node, half are empty
        used[n_used] = code
        n_used += np.uint64(by_code[2 * code + 1] != 0)
    for code in used[:n_used]:
        gradient, packed = by_code[2 * code], by_code[2 * code + 1]
        by_code[2 * code] = by_code[2 * code + 1] = 0
        bins = groups.bin_of_code[code, first:end]
        for member in range(len(members)):
            cell = 2 * (groups.first_bin[np.uint64(members[member])] + bins[member])
            by_bin[np.uint64(cell)] += gradient
            by_bin[np.uint64(cell + 1)] += packed


@inner
def _accumulate(cells: Ints, gradients: Ints, packed: Ints) -> None:
    n_whole, gradient_sums, packed_sums = len(gradients) // N_LANES * N_LANES, 0, 0
    for b in range(0, n_whole, N_LANES):
        own = simd.lanes.take_pairs(cells, 2 * b)
        own_gradients, own_packed = simd.lanes.running_sums(own[0]), simd.lanes.running_sums(own[1])
        simd.lanes.store(gradients, b, gradient_sums + own_gradients)
        simd.lanes.store(packed, b, packed_sums + own_packed)
        gradient_sums += simd.lanes.last(own_gradients)
        packed_sums += simd.lanes.last(own_packed)
    gradient_sum, packed_sum = (gradients[n_whole - 1], packed[n_whole - 1]) if n_whole else (0, 0)
    for rest in range(np.uint64(n_whole), np.uint64(len(gradients))):
        at = 2 * simd.as_int(rest)
        gradient_sum, packed_sum = gradient_sum + cells[at], packed_sum + cells[at + 1]
        gradients[rest], packed[rest], cells[at], cells[at + 1] = gradient_sum, packed_sum, 0, 0
