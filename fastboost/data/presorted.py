"""Sort every feature once, for the exact stump search."""

import numpy as np

from fastboost.data.levels import count_common, level_numbers
from fastboost.data.sorting import batches, sorted_columns
from fastboost.data.table import SparseTable, Table
from fastboost.jit import map_threads
from fastboost.kernels.sorting import store_orders
from fastboost.records import Array, Presorted

_MOST_BUCKETS = 60_000  # their numbers must fit in 16 bits
_SPARE_BUCKETS = 5  # two around the zeros, a short one, the missing one, and the end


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


def _coarseness(table: Table, n_classes: int) -> float:
    """Among many features few come near the best, so looser bounds still rule the rest out."""
    if isinstance(table, SparseTable) or n_classes > 2:
        return 1.0
    return max(table.n_features / 100, 1) ** 0.25


def min_level_rows(n_rows: int) -> int:
    """Rarer levels are pooled. Otherwise one stump on a column of ids would fit every row."""
    return min(max(n_rows // 500, 2), 10)
