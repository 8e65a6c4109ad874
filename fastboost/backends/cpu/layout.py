"""Lay bins out row by row, for fast histograms. Nothing here can change the model."""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastboost.arrays import Array, Bytes, Indices, Ints
from fastboost.data.binning import BYTES, MISSING_BIN, Binned
from fastboost.data.source import TILE_ROWS
from fastboost.jit import RecordList, Span, aligned_zeros, kernel, map_threads, spans

_ROWS_AT_ONCE = 2**16


class FeatureGroups(NamedTuple):
    """Bins stored row by row, for histograms.

    A column holds one feature, or a bundle of features with few combinations of bins. A group
    holds a few columns whose histograms fit in cache together.
    """

    codes: Bytes  # [group, row * the group's width]
    first_column: Ints  # [group + 1]
    n_codes: Ints  # [column]
    first_member: Ints  # [column + 1], into members
    members: Ints  # features, column by column
    bin_of_code: Bytes  # [code, member]
    first_bin: Ints  # [feature + 1], into a histogram


class SparseBins(NamedTuple):
    """Bins listed row by row, for the histograms of sparse features and of wide categories."""

    features: Ints
    default_bin: Ints  # [own feature]: the bin of the rows that have no entry
    first_entry: Ints  # [row + 1]
    bins: Indices  # [entry]: a place in a histogram


class Bundle(NamedTuple):
    """One feature, or several whose bins occur in so few combinations that a byte names each."""

    features: list[int]
    codes: Bytes  # [row]; at least the training rows
    bin_of_code: Bytes  # [code, feature]


def bundle_features(binned: Binned, n_rows: int, first_bin: Ints, max_codes: int) -> list[Bundle]:
    """Merge neighbouring features with few bins, such as one-hot columns and small counts."""
    columns: list[Bundle] = []
    open_bundle = None
    for place, feature in enumerate(np.flatnonzero(binned.storage == BYTES).tolist()):
        n_bins = int(first_bin[feature + 1] - first_bin[feature])
        column = Bundle([feature], binned.bytes[place, :n_rows], _own_bins(n_bins))
        if 2 * n_bins > max_codes:
            columns.append(column)
        elif open_bundle is not None and (both := _merge(columns[open_bundle], column, max_codes)):
            columns[open_bundle] = both
        else:
            open_bundle = len(columns)
            columns.append(column)
    return columns


def build_feature_groups(
    columns: list[Bundle], first_bin: Ints, n_groups: int, n_threads: int
) -> FeatureGroups:
    """Divide the columns, in order, into groups of nearly equal width."""
    n_rows = max((len(column.codes) for column in columns), default=0)
    first_column = np.arange(n_groups + 1) * len(columns) // max(n_groups, 1)
    first_member = np.cumsum([0, *(len(column.features) for column in columns)])
    bin_of_code = np.zeros((256, first_member[-1]), np.uint8)
    for column, first in zip(columns, first_member, strict=False):
        n_codes, n_members = column.bin_of_code.shape
        bin_of_code[:n_codes, first : first + n_members] = column.bin_of_code
    groups = FeatureGroups(
        codes=aligned_zeros((n_groups, n_rows * np.diff(first_column).max(initial=0)), np.uint8),
        first_column=first_column,
        n_codes=np.array([len(column.bin_of_code) for column in columns], np.int64),
        first_member=first_member,
        members=np.array([feature for column in columns for feature in column.features], np.int64),
        bin_of_code=bin_of_code,
        first_bin=first_bin,
    )

    if columns:
        codes, bounds = RecordList(column.codes for column in columns), first_column.tolist()

        def fill(task: tuple[int, tuple[int, int]]) -> None:
            group, span = task
            transpose_into(codes, (bounds[group], bounds[group + 1]), span, groups.codes[group])

        tasks = list(product(range(n_groups), spans(n_rows, _ROWS_AT_ONCE)))
        map_threads(fill, tasks, n_threads)
    return groups


def build_sparse_bins(
    binned: Binned, n_rows: int, first_bin: Ints, n_ranges: int, n_threads: int
) -> list[SparseBins]:
    """One for each feature range. A table has wide categories or sparse features, not both."""

    def of_categories(features: Ints) -> SparseBins:
        bins = binned.shorts[binned.place[features], :n_rows].T.astype(np.uint32, order="C")
        bins += first_bin[features].astype(np.uint32)
        first_entry = np.arange(n_rows + 1 if len(features) else 0) * len(features)
        return SparseBins(features, np.full(len(features), MISSING_BIN), first_entry, bins.ravel())

    def of_entries(features: Ints) -> SparseBins:
        if len(features) == 0:
            return of_categories(features)
        places = binned.place[features]
        bounds = binned.first_entry[places[0] : places[-1] + 2]
        own = slice(bounds[0], bounds[-1])
        bins = np.repeat(first_bin[features].astype(np.uint32), np.diff(bounds))
        bins += binned.entry_bins[own]
        shape = binned.bytes.shape[1], len(features)
        rows = sparse.csc_array((bins, binned.entry_rows[own], bounds - bounds[0]), shape).tocsr()
        first_entry = rows.indptr.astype(np.int64)
        return SparseBins(features, binned.zero_bin[places], first_entry, rows.data)

    ranges = np.array_split(np.flatnonzero(binned.storage != BYTES), n_ranges)
    if len(binned.zero_bin):
        return map_threads(of_entries, ranges, n_threads)
    return [of_categories(features) for features in ranges]


@kernel
def extend_bundle(codes: Bytes, bins: Bytes, max_codes: int, seen: Array, out: Bytes) -> int:
    """Number each distinct pair (code, bin), and return the count, or 0 if it exceeds the limit.

    `seen[code, bin]` comes filled with -1 and is left holding each pair's number.
    """
    n_codes = 0
    for row in range(len(codes)):
        number = seen[codes[row], bins[row]]
        if number < 0:
            if n_codes == max_codes:
                return 0
            number = seen[codes[row], bins[row]] = n_codes
            n_codes += 1
        out[row] = number
    return n_codes


@kernel
def transpose_into(columns: RecordList[Bytes], own: Span, span: Span, by_row: Bytes) -> None:
    """Write a span of rows of these columns to a flat array, row by row."""
    width = own[1] - own[0]
    for start in range(span[0], span[1], TILE_ROWS):
        for column in range(width):
            values = columns[own[0] + column][start : min(start + TILE_ROWS, span[1])]
            out = by_row[start * width + column :]
            for row in range(len(values)):
                out[np.uint64(row * width)] = values[row]


def _own_bins(n_bins: int) -> Bytes:
    return np.arange(n_bins).astype(np.uint8)[:, None]


def _merge(bundle: Bundle, single: Bundle, max_codes: int) -> Bundle | None:
    seen = np.full((len(bundle.bin_of_code), len(single.bin_of_code)), -1, np.int16)
    codes = np.empty_like(bundle.codes)
    if not extend_bundle(bundle.codes, single.codes, max_codes, seen, codes):
        return None
    old_code, new_bin = np.nonzero(seen >= 0)
    bin_of_code = np.empty((len(old_code), len(bundle.features) + 1), np.uint8)
    bin_of_code[seen[old_code, new_bin]] = np.column_stack([bundle.bin_of_code[old_code], new_bin])
    return Bundle(bundle.features + single.features, codes, bin_of_code)
