"""Sort every feature once, for the exact stump search."""

import math

import numpy as np

from fastboost.data.table import Table
from fastboost.jit import map_threads
from fastboost.kernels.sorting import pack_keys, store_order
from fastboost.records import Array, Ints, Presorted

_CELLS_AT_ONCE = 2**22
_MOST_FEATURES_AT_ONCE = 16


def presort(table: Table, labels: Array, n_classes: int, n_threads: int) -> Presorted:
    """`labels` must be sorted: with rows grouped by class, no loop has to look a class up."""
    n_rows, n_features = table.n_rows, table.n_features
    # A round bounds every bucket for each class, and scans a few buckets row by row.
    bucket_size = max(int(__import__("os").environ.get("BS", 16)), math.isqrt(n_rows * n_classes // 50), 4 * n_classes)
    most_buckets = n_rows // bucket_size + 3  # with a short one, the missing one and its end
    assert most_buckets < 2**16
    data = Presorted(
        order=np.empty((n_features, n_rows), np.uint32),
        buckets=np.empty((n_features, n_rows), np.uint16),
        n_buckets=np.empty(n_features, np.int64),
        starts=np.empty((n_features, most_buckets), np.uint32),
        inside=np.empty((n_features, most_buckets), np.uint32),
        first_row=np.searchsorted(labels, np.arange(n_classes + 1)),
        labels=labels.astype(np.uint16),
    )
    step = min(max(1, _CELLS_AT_ONCE // n_rows), _MOST_FEATURES_AT_ONCE)

    def sort_features(first: int) -> None:
        for feature, column in enumerate(table.columns(slice(first, first + step)), first):
            n_present = n_rows - np.count_nonzero(np.isnan(column))
            store_order(data, feature, *_sort(column), n_present, bucket_size)

    map_threads(sort_features, range(0, n_features, step), n_threads)
    return data


def _sort(column: Array) -> tuple[Ints, Ints]:
    """The rows in order of value, NaN last, and keys that differ where their values do."""
    if column.dtype == np.float32:  # several times faster than argsort
        keys = np.empty(len(column), np.int64)
        pack_keys(column, keys)
        keys.sort()
        rows = keys & 0xFFFFFFFF
        keys >>= 32
        return rows, keys
    rows = np.argsort(column)
    return rows, (column[rows] + 0.0).view(np.int64)
