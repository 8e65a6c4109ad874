"""Sort columns, for binning and for the stump search."""

from itertools import pairwise

import numpy as np

from fastboost.data.table import Table
from fastboost.kernels.sorting import move_midway, pack_keys, unpack_keys
from fastboost.records import Array, Columns, Floats

_ENTRIES_AT_ONCE = 2**17
_ENTRIES_PER_FEATURE = 128  # what its own bookkeeping is worth


def batches(table: Table) -> list[tuple[int, int]]:
    """Ranges of features that are worth a call each, and small enough to sort in cache."""
    batch_of = ((table.n_entries + _ENTRIES_PER_FEATURE).cumsum() - 1) // _ENTRIES_AT_ONCE
    starts = np.flatnonzero(np.diff(batch_of, prepend=-1)).tolist()
    return list(pairwise([*starts, table.n_features]))


def sorted_columns(table: Table, first: int, end: int) -> Columns:
    """These features' values with their rows, each feature ascending and its NaN last."""
    columns = table.columns(first, end)
    lengths = np.diff(columns.first)
    position_bits = int(lengths.max()).bit_length()

    # A position rides in the low bits of its value: NumPy's sort is several times its argsort.
    keys = np.empty(len(columns.values), np.int64)
    pack_keys(columns, position_bits, keys)
    if (lengths == lengths[0]).all():
        keys.reshape(len(lengths), -1).sort(axis=1)
    else:
        for start, stop in pairwise(columns.first.tolist()):
            keys[start:stop].sort()
    result = Columns(columns.first, np.empty(len(keys)), keys)
    in_order = np.empty(len(lengths), np.bool_)
    unpack_keys(columns, position_bits, result, in_order)

    for k in np.flatnonzero(~in_order):  # values that differ only in the bits that were dropped
        span = slice(columns.first[k], columns.first[k + 1])
        order = np.argsort(result.values[span], kind="stable")
        result.values[span], result.rows[span] = (
            result.values[span][order],
            result.rows[span][order],
        )
    return result


def threshold_between(below: Array, above: Array) -> Floats:
    """For each pair, a t with `below <= t < above`."""
    thresholds = np.array(below, np.float64, order="C")
    move_midway(thresholds.reshape(-1), np.array(above, np.float64, order="C").reshape(-1))
    return thresholds
