"""Sort columns, for binning and for the stump search."""

from itertools import pairwise

import numpy as np

from fastboost.arrays import Array, Bools, Floats, Ints
from fastboost.data.source import Columns
from fastboost.data.table import Table
from fastboost.jit import inner, kernel
from fastboost.jit.simd import as_int
from fastboost.numeric.heap import ordered_bits

_ENTRIES_AT_ONCE = 2**17
_ENTRIES_PER_FEATURE = 128  # what its own bookkeeping is worth
_LARGEST = np.finfo(np.float64).max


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
        result.values[span] = result.values[span][order]
        result.rows[span] = result.rows[span][order]
    return result


def threshold_between(below: Array, above: Array) -> Floats:
    """For each pair, a t with `below <= t < above`."""
    thresholds = np.array(below, np.float64, order="C")
    move_midway(thresholds.reshape(-1), np.array(above, np.float64, order="C").reshape(-1))
    return thresholds


@kernel
def pack_keys(columns: Columns, position_bits: int, keys: Ints) -> None:
    for feature in range(len(columns.first) - 1):
        start, stop = columns.first[feature], columns.first[feature + 1]
        values, out = columns.values[start:stop], keys[start:stop]
        for k in range(len(values)):
            rank = ordered_bits(values[k]) if values[k] == values[k] else 2**63 - 1
            out[k] = (rank >> position_bits << position_bits) | k


@kernel
def unpack_keys(columns: Columns, position_bits: int, out: Columns, in_order: Bools) -> None:
    """Turn the sorted keys in `out.rows` into rows and values."""
    for feature in range(len(in_order)):
        span = slice(columns.first[feature], columns.first[feature + 1])
        values, rows = columns.values[span], columns.rows[span]
        out_values, out_rows, previous, ascending = out.values[span], out.rows[span], -np.inf, True
        for k in range(len(values)):
            position = np.uint64(out_rows[k] & ((1 << position_bits) - 1))
            value = out_values[k] = values[position]
            out_rows[k] = rows[position] if len(rows) else as_int(position)
            ascending, previous = ascending & (not value < previous), value
        in_order[feature] = ascending


@inner
def midway(below: float, above: float) -> float:
    """A t with `below <= t < above`: midway, or next to an infinity."""
    middle = _LARGEST if above == np.inf else below / 2 + above / 2
    return middle if below <= middle < above else below


@kernel
def move_midway(below: Floats, above: Floats) -> None:
    for k in range(len(below)):
        below[k] = midway(below[k], above[k])
