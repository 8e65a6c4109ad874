"""The best cut of one feature for a weighted stump: exact, yet most rows are never read.

The class weights in a bucket of sorted rows bound the gain of every cut inside it, so only the
few buckets that could hold the winner are scanned. Weights sum to 1, and a cut's *gain* is how
far it lowers the Gini impurity, or the error, below that of the best constant.

With two classes, the best set is a prefix of the levels in order of their class share
(Breiman et al., 1984). With more, the best such prefix over all classes stands in for it.
"""

from typing import NamedTuple

from fastboost.arrays import Bytes, Floats, Indices, Ints
from fastboost.jit import inner, shared
from fastboost.jit.simd import as_int, float_bits, float_of_bits, prefetch
from fastboost.numeric import heap
from fastboost.tree.stump.presort import CUT_FOLLOWS, ROW_BITS, Presorted

TIE = 1e-12  # gains closer than this are equal
NO_CUT = -1
_LEAST_WEIGHT = 1e-13  # keeps a side that holds only rounding error from scoring


class ClassWeights(NamedTuple):
    """A row's weight is `stored[row] * scales[its class]`."""

    stored: Floats  # [row]
    scales: Floats  # [class]
    totals: Floats  # [class]; they sum to 1


class StumpScratch(NamedTuple):
    """One feature's sums. An entry after the last class's is for all classes together."""

    below: Floats  # [class + 1, bucket + 1]: present weight before each bucket
    missing: Floats  # [class + 1]
    totals: Floats  # [class + 1]; its own, so that their rounding matches that of `below`
    left: Floats  # [class + 1]
    work: Floats  # [4, bucket]


@inner
def accumulate(sums: Floats, scales: Floats, scratch: StumpScratch) -> None:
    """Fill `below`, `missing` and `totals` from one feature's bucket sums [class, bucket]."""
    n_classes, n_buckets = len(sums), sums.shape[1] - 1
    below, overall = scratch.below, scratch.below[-1]
    for a in range(0, n_classes, 2):  # two at a time, as one sum would wait on itself
        b = min(a + 1, n_classes - 1)
        sums_a, sums_b, below_a, below_b = sums[a], sums[b], below[a], below[b]
        scale_a, scale_b, total_a, total_b = scales[a], scales[b], 0.0, 0.0
        for bucket in range(n_buckets + 1):
            below_a[bucket], below_b[bucket] = total_a * scale_a, total_b * scale_b
            total_a, total_b = total_a + sums_a[bucket], total_b + sums_b[bucket]
    missing = 0.0
    for c in range(n_classes):
        scratch.missing[c] = sums[c, n_buckets] * scales[c]
        scratch.totals[c] = below[c, n_buckets] + scratch.missing[c]
        missing += scratch.missing[c]
        for bucket in range(n_buckets + 1):
            overall[bucket] = below[c, bucket] + (overall[bucket] if c else 0.0)
    scratch.missing[-1], scratch.totals[-1] = missing, overall[n_buckets] + missing


@inner
def bound_buckets(
    data: Presorted, feature: int, gini: bool, scratch: StumpScratch, bounds: Floats
) -> tuple[float, int]:
    """Bound the gain in each bucket. Return the highest bound, and the most promising bucket."""
    inside = data.inside[data.first_bucket[feature] :][: data.n_buckets[feature]]
    bound, promise = scratch.work[0], scratch.work[1]
    highest = most_promising = 0
    for missing_left in range(1 + data.has_missing[feature]):
        if gini:
            _bound_gini(inside, missing_left, scratch)
        else:
            _bound_error(inside, missing_left, scratch)
        for bucket in range(len(inside)):
            bounds[bucket] = max(bound[bucket], bounds[bucket] if missing_left else 0.0)
            highest = max(highest, float_bits(bound[bucket]))
            key = (float_bits(promise[bucket]) & ~0xFFFF) | bucket
            most_promising = max(most_promising, key)
    return float_of_bits(highest), most_promising & 0xFFFF


@inner
def largest(values: Floats) -> float:
    top = values[0]
    for k in range(1, len(values)):
        top = max(top, values[k])
    return top


@inner
def cut_gain(left: Floats, left_weight: float, totals: Floats, gini: bool) -> float:
    n_classes, total, gain = len(totals) - 1, totals[-1], 0.0
    if gini:
        copies = 2 if n_classes == 2 else 1
        for c in range(n_classes // copies):
            gain += copies * _gini_term(left[c], left_weight, totals[c] / total, total)
        return gain
    for c in range(n_classes):
        gain = max(gain, totals[c] - left[c])
    return gain + largest(left[:n_classes]) - largest(totals[:n_classes])


@shared
def scan_bucket(
    data: Presorted,
    weights: ClassWeights,
    place: tuple[int, int],
    gini: bool,
    enough: float,
    scratch: StumpScratch,
) -> tuple[float, int]:
    """Try each cut in a (feature, bucket), with `scratch` accumulated for that feature.

    Return the best gain, and the first cut that gains `enough` as `2 * rank + missing_left`.
    """
    feature, bucket = place
    at = data.first_bucket[feature] + bucket
    start, end = as_int(data.starts[at]), as_int(data.starts[at + 1])
    order = data.order[data.first_rank[feature] + start :][: data.inside[at]]
    for k in range(len(order)):
        prefetch(weights.stored, order[k] & ROW_BITS)
        prefetch(data.labels, order[k] & ROW_BITS)

    best, first, left = 0.0, NO_CUT, scratch.left
    for missing_left in range(1 + data.has_missing[feature]):
        for c in range(len(left)):
            left[c] = scratch.below[c, bucket] + missing_left * scratch.missing[c]
        left_weight = left[-1]
        for k in range(len(order) + 1):
            if k < len(order):
                rank, row = start + k, order[k] & ROW_BITS
                weight = weights.stored[row] * weights.scales[data.labels[row]]
                left[data.labels[row]] += weight
                left_weight += weight
                if not order[k] & CUT_FOLLOWS:
                    continue
            else:  # the bucket's last value, however many rows have it
                for c in range(len(left)):
                    left[c] = scratch.below[c, bucket + 1] + missing_left * scratch.missing[c]
                rank, left_weight = end - 1, left[-1]
            gain = cut_gain(left, left_weight, scratch.totals, gini)
            best = max(best, gain)
            if gain >= enough and (first == NO_CUT or 2 * rank + missing_left < first):
                first = 2 * rank + missing_left
    return best, first


@shared
def best_level_stump(
    sums: Floats,
    scales: Floats,
    gini: bool,
    scratch: StumpScratch,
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


@inner
def _gini_term(own: float, left: float, share: float, total: float) -> float:
    """One class's part of the Gini gain, where it holds `own` of the `left` side's weight."""
    excess = own - share * left
    return excess * excess / max(left * (total - left), _LEAST_WEIGHT)


@inner
def _bound_gini(inside: Indices, missing_left: int, scratch: StumpScratch) -> None:
    """A class's term is largest when the bucket's rows of that class come first, or last."""
    n_classes, bound, promise = len(scratch.totals) - 1, scratch.work[0], scratch.work[1]
    overall, extra = scratch.below[-1], missing_left * scratch.missing[-1]
    total, copies = scratch.totals[-1], 2 if n_classes == 2 else 1  # two classes' terms are equal
    for c in range(n_classes // copies):
        below, own_extra = scratch.below[c], missing_left * scratch.missing[c]
        share = scratch.totals[c] / total
        for bucket in range(len(inside)):
            # A bucket of one value has only the cut at its end, so its bound is exact.
            end, mixed = below[bucket + 1], inside[bucket] > 0
            own = (end - below[bucket]) * mixed
            others = (overall[bucket + 1] - overall[bucket]) * mixed - own
            left = overall[bucket + 1] + extra
            first = _gini_term(end + own_extra, left - others, share, total)
            last = _gini_term(end + own_extra - own, left - own, share, total)
            bound[bucket] = copies * max(first, last) + (bound[bucket] if c else 0.0)
            promise[bucket] = min(first, last) + (promise[bucket] if c else 0.0)


@inner
def _bound_error(inside: Indices, missing_left: int, scratch: StumpScratch) -> None:
    """At best, all of a bucket's rows are on the side that votes for them, of two that differ."""
    bound, promise, totals = scratch.work[0], scratch.work[1], scratch.totals[:-1]
    best_left, best_right, constant = scratch.work[2], scratch.work[3], largest(totals)
    for bucket in range(len(inside)):
        bound[bucket], best_left[bucket], best_right[bucket] = 0.0, -1.0, -1.0
    for c in range(len(totals)):
        below, extra, total = scratch.below[c], missing_left * scratch.missing[c], totals[c]
        for bucket in range(len(inside)):
            left = below[bucket + 1] + extra
            right = total - left + (below[bucket + 1] - below[bucket]) * (inside[bucket] > 0)
            correct = max(left + best_right[bucket], best_left[bucket] + right)
            bound[bucket] = promise[bucket] = max(bound[bucket], correct - constant)
            best_left[bucket] = max(best_left[bucket], left)
            best_right[bucket] = max(best_right[bucket], right)
