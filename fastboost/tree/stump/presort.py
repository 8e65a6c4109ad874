"""Sort every feature once, for the exact stump search."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastboost.arrays import Array, Bools, Floats, Indices, Ints
from fastboost.data.binning import count_common, level_numbers, min_level_rows
from fastboost.data.sorting import batches, sorted_columns
from fastboost.data.source import Columns
from fastboost.data.table import SparseTable, Table
from fastboost.jit import inner, kernel, map_threads

CUT_FOLLOWS = np.uint32(1 << 31)  # marks the last row of a value
ROW_BITS = np.uint32((1 << 31) - 1)
_MOST_BUCKETS = 60_000  # their numbers must fit in 16 bits
_SPARE_BUCKETS = 5  # two around the zeros, a short one, the missing one, and the end


class Presorted(NamedTuple):
    """Rows grouped by class, each feature's order over them, and that order cut into buckets.

    Buckets end between distinct values. Missing values come last, in bucket `n_buckets[feature]`.
    A categorical feature has a bucket for each level, the last for rare ones, and no order.
    """

    first_rank: Ints  # [feature + 1], into order
    order: Indices  # a row, with CUT_FOLLOWS; in a sparse feature, row `n_rows` is all its zeros
    first_bucket: Ints  # [feature + 1], into the next two
    starts: Indices  # a bucket's first rank
    inside: Indices  # its rows up to the last cut inside it; 0 if it has none
    n_buckets: Ints  # [feature]
    has_missing: Bools  # [feature]
    is_categorical: Bools  # [feature]
    buckets: NDArray[np.uint16]  # [feature, row]; empty for a sparse table
    first_row: Ints  # [class + 1]
    labels: NDArray[np.uint16]  # [row]


def presort(table: Table, labels: Array, n_classes: int, n_threads: int) -> Presorted:
    """`labels` must be sorted: with rows grouped by class, no loop has to look a class up."""
    n_rows, n_features = table.n_rows, table.n_features
    lengths = table.n_entries * ~table.is_categorical
    # A round bounds every bucket for each class, and scans a few buckets row by row.
    sizes = (np.sqrt(lengths * n_classes / 50) * _coarseness(table, n_classes)).astype(np.int64)
    sizes = np.maximum(sizes, np.maximum(lengths // _MOST_BUCKETS + 1, 4 * n_classes - 2))
    first_bucket = np.append(0, np.cumsum(lengths // sizes + _SPARE_BUCKETS))
    data = Presorted(
        first_rank=np.append(0, lengths.cumsum()),
        order=np.empty(lengths.sum(), np.uint32),
        first_bucket=first_bucket,
        starts=np.empty(first_bucket[-1], np.uint32),
        inside=np.empty(first_bucket[-1], np.uint32),
        n_buckets=np.empty(n_features, np.int64),
        has_missing=np.empty(n_features, np.bool_),
        is_categorical=table.is_categorical,
        buckets=np.empty((0 if isinstance(table, SparseTable) else n_features, n_rows), np.uint16),
        first_row=np.searchsorted(labels, np.arange(n_classes + 1)),
        labels=labels.astype(np.uint16),
    )

    def sort_batch(batch: tuple[int, int]) -> None:
        store_orders(data, batch[0], sorted_columns(table, *batch), sizes)

    map_threads(sort_batch, batches(table), n_threads)
    for feature in np.flatnonzero(table.is_categorical).tolist():
        numbers = level_numbers(table, feature)
        n_common, missing = count_common(numbers, min_level_rows(n_rows)), np.isnan(numbers)
        data.buckets[feature] = np.where(missing, n_common + 1, np.minimum(numbers, n_common))
        data.n_buckets[feature], data.has_missing[feature] = n_common + 1, missing.any()
    return data


@kernel
def store_orders(data: Presorted, first_feature: int, columns: Columns, bucket_sizes: Ints) -> None:
    """Record the sorted columns of numeric features."""
    for k in range(len(columns.first) - 1):
        feature, span = first_feature + k, slice(columns.first[k], columns.first[k + 1])
        if data.is_categorical[feature]:
            continue
        values = columns.values[span]
        rows = columns.rows[span]
        order = data.order[data.first_rank[feature] :]
        n_present = len(values)
        while n_present and values[n_present - 1] != values[n_present - 1]:
            n_present -= 1
        for rank in range(len(rows)):
            order[rank] = rows[rank]

        starts = data.starts[data.first_bucket[feature] :]
        inside = data.inside[data.first_bucket[feature] :]
        n_buckets = _cut_buckets(
            values[:n_present], len(data.labels), bucket_sizes[feature], order, starts, inside
        )
        starts[n_buckets], starts[n_buckets + 1] = n_present, len(rows)
        data.n_buckets[feature], data.has_missing[feature] = n_buckets, n_present < len(rows)
        if len(data.buckets):
            for bucket in range(n_buckets + 1):
                for rank in range(np.uint64(starts[bucket]), np.uint64(starts[bucket + 1])):
                    data.buckets[np.uint64(feature), order[rank] & ~CUT_FOLLOWS] = bucket


def _coarseness(table: Table, n_classes: int) -> float:
    """Among many features few come near the best, so looser bounds still rule the rest out."""
    if isinstance(table, SparseTable) or n_classes > 2:
        return 1.0
    return max(table.n_features / 100, 1) ** 0.25


@inner
def _cut_buckets(
    values: Floats, zeros_row: int, size: int, order: Indices, starts: Indices, inside: Indices
) -> int:
    """Mark the last row of each value, group values into buckets, and return their number."""
    bucket = start = value_start = 0
    for rank in range(len(values)):
        end, is_zeros = rank + 1, order[rank] == zeros_row
        is_last = end == len(values) or values[rank] != values[np.uint64(end)]
        order[rank] |= CUT_FOLLOWS if is_last else np.uint32(0)
        if is_last & ((end - start >= size) | (end == len(values)) | is_zeros):
            if (end - start >= 2 * size or is_zeros) and value_start > start:
                # A common value would loosen the bound of those before it.
                starts[bucket], inside[bucket] = start, value_start - start
                bucket, start = bucket + 1, value_start
            starts[bucket], inside[bucket] = start, value_start - start
            bucket, start = bucket + 1, end
        value_start = end if is_last else value_start
    return bucket
