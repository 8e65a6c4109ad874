"""Replace values by their ranks, for trees that are grown in full."""

from typing import NamedTuple

import numpy as np

from fastboost.arrays import Array, Bools, Floats, Indices, Ints
from fastboost.data.binning import count_common, level_numbers, min_level_rows
from fastboost.data.sorting import batches, sorted_columns
from fastboost.data.source import Columns
from fastboost.data.table import SparseTable, Table
from fastboost.jit import kernel, map_threads

MAX_LEVELS = 4096  # a split keeps a bit for each, and a forest has millions of splits
_FEW_LEVELS = 32  # too few to be ids, so that none need be pooled


class Entries(NamedTuple):
    """A sparse table's ranks, for the rows that are not 0."""

    first: Ints  # [feature + 1]
    rows: Indices  # ascending within a feature
    ranks: Indices
    zero_rank: Ints  # [feature]


class Ranked(NamedTuple):
    """Each value's place among its feature's distinct values, from 1; 0 if it is missing.

    A categorical feature's level i has rank i + 1, and its last rank holds its rare levels.
    """

    ranks: Array | None  # [feature, row] for a dense table
    entries: Entries | None  # for a sparse one
    first_value: Ints  # [feature + 1]
    values: Floats  # each feature's, by rank
    varied: Ints  # the features that have more than one rank
    is_plain: Bools  # [feature]: numeric, dense, and never missing
    rare_rank: Ints  # [feature], if it is categorical
    is_categorical: Bools  # [feature]


def rank_features(table: Table, n_threads: int) -> Ranked:
    first = np.append(0, table.n_entries.cumsum())
    ranks, n_values = np.empty(first[-1], np.uint32), np.empty(table.n_features, np.int64)
    rows = np.empty(first[-1] if isinstance(table, SparseTable) else 0, np.int64)

    def rank_batch(batch: tuple[int, int]) -> Floats:
        columns, own = sorted_columns(table, *batch), slice(first[batch[0]], first[batch[1]])
        if len(rows):
            rows[own] = columns.rows
        n_distinct = store_ranks(columns, len(rows) == 0, ranks[own], n_values[slice(*batch)])
        return columns.values[:n_distinct].copy()

    values = np.concatenate(map_threads(rank_batch, batches(table), n_threads))
    first_value = np.append(0, n_values.cumsum())
    if isinstance(table, SparseTable):
        varied = np.minimum.reduceat(ranks, first[:-1]) < np.maximum.reduceat(ranks, first[:-1])
        kinds = np.flatnonzero(varied), np.zeros_like(varied), n_values, table.is_categorical
        return Ranked(None, _by_row(rows, ranks, table), first_value, values, *kinds)

    by_feature = ranks.reshape(table.n_features, -1)
    for feature in np.flatnonzero(table.is_categorical).tolist():
        numbers = level_numbers(table, feature)
        min_rows = min_level_rows(table.n_rows) if n_values[feature] > _FEW_LEVELS else 1
        n_common = min(count_common(numbers, min_rows), MAX_LEVELS)
        by_feature[feature] = np.nan_to_num(np.minimum(numbers, n_common) + 1)
        n_values[feature] = n_common + 1
    narrowest = by_feature.astype(np.uint16) if n_values.max() < 2**16 else by_feature
    lowest = narrowest.min(axis=1)
    varied, is_plain = lowest < narrowest.max(axis=1), (lowest > 0) & ~table.is_categorical
    kinds = np.flatnonzero(varied), is_plain, n_values, table.is_categorical
    return Ranked(narrowest, None, first_value, values, *kinds)


@kernel
def store_ranks(columns: Columns, by_row: bool, ranks: Indices, n_values: Ints) -> int:
    """Rank sorted columns. Their distinct values move to the front; return how many they are."""
    n_distinct = 0
    for feature in range(len(n_values)):
        start, rank, previous = columns.first[feature], 0, np.nan
        for k in range(start, columns.first[feature + 1]):
            value = columns.values[k]
            columns.values[n_distinct + rank] = value
            rank, previous = rank + ((value != previous) & (value == value)), value
            ranks[start + columns.rows[k] if by_row else k] = rank if value == value else 0
        n_values[feature], n_distinct = rank, n_distinct + rank
    return n_distinct


def _by_row(rows: Ints, ranks: Indices, table: SparseTable) -> Entries:
    """Put each feature's entries back in order of row, and its zeros aside."""
    features = np.repeat(np.arange(table.n_features), table.n_entries)
    is_zeros, zero_rank = rows == table.n_rows, np.zeros(table.n_features, np.int64)
    zero_rank[features[is_zeros]] = ranks[is_zeros]
    order = np.argsort((features << 32 | rows)[~is_zeros])
    first = table.by_column.indptr.astype(np.int64)
    rows, ranks = rows[~is_zeros][order], ranks[~is_zeros][order]
    return Entries(first, rows.astype(np.uint32), ranks, zero_rank)
