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
def store_order(data: Presorted, feature: int, rows: Ints, keys: Ints, n_present: int) -> None:
    """Record a feature's sorted rows. Their `keys` are equal where their values are."""
    order, buckets, has_cut = data.order[feature], data.buckets[feature], data.has_cut[feature]
    data.n_present[feature] = n_present
    for bucket in range(len(has_cut)):
        start, any_cut = bucket * data.bucket_size, False
        for rank in range(np.uint64(start), np.uint64(min(start + data.bucket_size, n_present))):
            # The cut after the last value parts present from missing.
            cut = keys[rank] != keys[np.uint64(min(np.int64(rank) + 1, len(keys) - 1))]
            order[rank] = rows[rank] | (CUT_FOLLOWS if cut else 0)
            buckets[np.uint64(rows[rank])] = bucket
            any_cut |= cut
        has_cut[bucket] = any_cut
    for missing in range(n_present, len(rows)):
        order[missing], buckets[rows[missing]] = rows[missing], len(has_cut)
