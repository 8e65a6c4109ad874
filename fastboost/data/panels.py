"""Lay bins out for fast histograms. Nothing here can change the model."""

from itertools import product
from typing import NamedTuple

import numpy as np

from fastboost.jit import Pinned, aligned_zeros, map_threads, spans
from fastboost.kernels.panels import extend_bundle, transpose_into
from fastboost.records import BYTES, Binned, Bytes, Ints, Panels

_ROWS_AT_ONCE = 2**16


class Column(NamedTuple):
    """One feature, or several whose bins occur in so few combinations that a byte names each."""

    features: list[int]
    codes: Bytes  # [row]; at least the training rows
    bin_of_code: Bytes  # [code, feature]


def bundle_features(binned: Binned, n_rows: int, first_bin: Ints, max_codes: int) -> list[Column]:
    """Merge neighbouring features with few bins, such as one-hot columns and small counts."""
    columns: list[Column] = []
    open_bundle = None
    for place, feature in enumerate(np.flatnonzero(binned.storage == BYTES).tolist()):
        n_bins = int(first_bin[feature + 1] - first_bin[feature])
        column = Column([feature], binned.bytes[place, :n_rows], _own_bins(n_bins))
        if 2 * n_bins > max_codes:
            columns.append(column)
        elif open_bundle is not None and (both := _merge(columns[open_bundle], column, max_codes)):
            columns[open_bundle] = both
        else:
            open_bundle = len(columns)
            columns.append(column)
    return columns


def _own_bins(n_bins: int) -> Bytes:
    return np.arange(n_bins).astype(np.uint8)[:, None]


def _merge(bundle: Column, single: Column, max_codes: int) -> Column | None:
    seen = np.full((len(bundle.bin_of_code), len(single.bin_of_code)), -1, np.int16)
    codes = np.empty_like(bundle.codes)
    if not extend_bundle(bundle.codes, single.codes, max_codes, seen, codes):
        return None
    old_code, new_bin = np.nonzero(seen >= 0)
    bin_of_code = np.empty((len(old_code), len(bundle.features) + 1), np.uint8)
    bin_of_code[seen[old_code, new_bin]] = np.column_stack([bundle.bin_of_code[old_code], new_bin])
    return Column(bundle.features + single.features, codes, bin_of_code)


def build_panels(columns: list[Column], first_bin: Ints, n_panels: int, n_threads: int) -> Panels:
    """Deal the columns, in order, into panels of nearly equal width."""
    n_rows = max((len(column.codes) for column in columns), default=0)
    first_column = np.arange(n_panels + 1) * len(columns) // max(n_panels, 1)
    first_member = np.cumsum([0, *(len(column.features) for column in columns)])
    bin_of_code = np.zeros((256, first_member[-1]), np.uint8)
    for column, first in zip(columns, first_member, strict=False):
        n_codes, n_members = column.bin_of_code.shape
        bin_of_code[:n_codes, first : first + n_members] = column.bin_of_code
    panels = Panels(
        codes=aligned_zeros((n_panels, n_rows * np.diff(first_column).max(initial=0)), np.uint8),
        first_column=first_column,
        n_codes=np.array([len(column.bin_of_code) for column in columns], np.int64),
        first_member=first_member,
        members=np.array([feature for column in columns for feature in column.features], np.int64),
        bin_of_code=bin_of_code,
        first_bin=first_bin,
    )

    if columns:
        codes, bounds = Pinned(column.codes for column in columns), first_column.tolist()

        def fill(piece: tuple[int, tuple[int, int]]) -> None:
            panel, span = piece
            transpose_into(codes, (bounds[panel], bounds[panel + 1]), span, panels.codes[panel])

        pieces = list(product(range(n_panels), spans(n_rows, _ROWS_AT_ONCE)))
        map_threads(fill, pieces, n_threads)
    return panels
