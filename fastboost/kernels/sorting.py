"""Sort keys for a column, and the buckets of its order."""

import numpy as np

from fastboost.jit import kernel
from fastboost.records import CUT_FOLLOWS, Array, Ints, Presorted


@kernel
def pack_keys(column: Array, keys: Ints) -> None:
    """Put each float32 value above its row number, so that one plain sort orders both."""
    for row in range(len(column)):
        value = np.float32(column[row] + np.float32(0))  # -0.0 becomes 0.0
        bits = np.int64(value.view(np.int32))
        rank = bits ^ ((bits >> 31) & 0x7FFFFFFF) if value == value else 0x7FFFFFFF
        keys[row] = (rank << 32) | row


@kernel
def store_order(
    data: Presorted, feature: int, rows: Ints, keys: Ints, n_present: int, bucket_size: int
) -> None:
    """Record a feature's sorted rows. Their `keys` are equal where their values are."""
    order, starts, inside = data.order[feature], data.starts[feature], data.inside[feature]
    bucket = start = value_start = 0
    for rank in range(n_present):
        end = rank + 1
        is_last = end == n_present or keys[rank] != keys[end]
        order[rank] = rows[rank] | (CUT_FOLLOWS if is_last else 0)
        if is_last and (end - start >= bucket_size or end == n_present):
            if end - start >= 2 * bucket_size and value_start > start:
                # A common value would loosen the bound of those before it.
                starts[bucket], inside[bucket] = start, value_start - start
                bucket, start = bucket + 1, value_start
            starts[bucket], inside[bucket] = start, value_start - start
            bucket, start = bucket + 1, end
        value_start = end if is_last else value_start
    data.n_buckets[feature], starts[bucket], starts[bucket + 1] = bucket, n_present, len(rows)

    buckets = data.buckets[feature]
    for number in range(bucket + 1):
        for rank in range(np.uint64(starts[number]), np.uint64(starts[number + 1])):
            buckets[np.uint64(rows[rank])] = number
    for rank in range(n_present, len(rows)):
        order[rank] = rows[rank]
