"""Sort keys for columns, and the buckets of their order."""

import numpy as np

from fastboost.jit import inner, kernel
from fastboost.jit.simd import as_int
from fastboost.kernels.heap import ordered_bits
from fastboost.records import CUT_FOLLOWS, Bools, Columns, Floats, Indices, Ints, Presorted

_LARGEST = np.finfo(np.float64).max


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
