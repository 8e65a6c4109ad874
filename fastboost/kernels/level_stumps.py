"""The best set of levels for a weighted stump.

With two classes, the best set is a prefix of the levels in order of their class share
(Breiman et al., 1984). With more, the best such prefix over all classes stands in for it.
"""

from fastboost.jit import shared
from fastboost.kernels import heap
from fastboost.kernels.stumps import TIE, Scratch, cut_gain
from fastboost.records import Bytes, Floats, Ints


@shared
def best_level_stump(
    sums: Floats,
    scales: Floats,
    gini: bool,
    scratch: Scratch,
    entries: Ints | None,
    goes_left: Bytes,
) -> float:
    """Return the best gain, and mark the buckets on its left. `sums` is [class, bucket]."""
    if entries is None:
        return 0.0
    n_classes, n_buckets = sums.shape
    left, totals, weights = scratch.left, scratch.totals, scratch.work[0]
    for c in range(n_classes + 1):
        totals[c] = 0.0
    for bucket in range(n_buckets):
        weights[bucket] = goes_left[bucket] = 0
        for c in range(n_classes):
            weights[bucket] += sums[c, bucket] * scales[c]
            totals[c] += sums[c, bucket] * scales[c]
        totals[-1] += weights[bucket]

    best = 0.0
    for ordering in range(1 if n_classes == 2 else n_classes):
        n_levels = 0
        for bucket in range(n_buckets):
            if weights[bucket] > 0:
                share = sums[ordering, bucket] * scales[ordering] / weights[bucket]
                entries[n_levels] = heap.entry(1 + share, bucket)
                n_levels += 1
        heap.heapify(entries[:n_levels])
        for c in range(n_classes + 1):
            left[c] = 0.0
        first_left = n_levels
        for size in range(n_levels, 1, -1):
            bucket = heap.pop(entries[:size])
            for c in range(n_classes):
                left[c] += sums[c, bucket] * scales[c]
            left[-1] += weights[bucket]
            gain = cut_gain(left, left[-1], totals, gini)
            if gain > best + TIE:
                best, first_left = gain, size - 1
        if first_left < n_levels:
            for k in range(n_levels):
                goes_left[heap.level_of(entries[k])] = k >= first_left
    return best
