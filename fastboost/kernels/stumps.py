"""The best cut of one feature for a weighted stump: exact, yet most rows are never read.

The class weights in a bucket of sorted rows bound the gain of every cut inside it, so only the
few buckets that could hold the winner are scanned. Weights sum to 1, and a cut's *gain* is how
far it lowers the Gini impurity, or the error, below that of the best constant.
"""

from typing import NamedTuple

import numpy as np

from fastboost.jit import inner
from fastboost.jit.simd import prefetch
from fastboost.records import CUT_FOLLOWS, ROW_BITS, ClassWeights, Floats, Presorted

TIE = 1e-12  # gains closer than this are equal; the sums are good to about 5e-14
_LEAST_WEIGHT = 1e-13  # keeps a side that holds only rounding error from scoring


class Scratch(NamedTuple):
    below: Floats  # [class, bucket + 1]: weight before each bucket, and in the last row, of all
    missing: Floats  # [class + 1]
    left: Floats  # [class]
    work: Floats  # [4, bucket]


@inner
def accumulate(sums: Floats, weights: ClassWeights, scratch: Scratch) -> None:
    """Fill `below` and `missing` from one feature's bucket sums."""
    n_classes, n_buckets = len(sums), sums.shape[1] - 1
    below, missing, overall = scratch.below, scratch.missing, scratch.below[n_classes]
    for first in range(0, n_classes, 2):  # two at a time, as one sum would wait on itself
        second = min(first + 1, n_classes - 1)
        sums_a, sums_b, below_a, below_b = sums[first], sums[second], below[first], below[second]
        scale_a, scale_b, total_a, total_b = weights.scales[first], weights.scales[second], 0.0, 0.0
        for bucket in range(n_buckets + 1):
            below_a[bucket], below_b[bucket] = total_a * scale_a, total_b * scale_b
            total_a, total_b = total_a + sums_a[bucket], total_b + sums_b[bucket]
    missing[n_classes] = 0.0
    for c in range(n_classes):
        missing[c] = sums[c, n_buckets] * weights.scales[c]
        missing[n_classes] += missing[c]
        for bucket in range(n_buckets + 1):
            overall[bucket] = below[c, bucket] + (overall[bucket] if c else 0.0)


@inner
def bound_buckets(
    data: Presorted, feature: int, totals: Floats, gini: bool, scratch: Scratch, bounds: Floats
) -> tuple[float, int]:
    """Bound the gain in each bucket. Return the highest bound, and the most promising bucket."""
    has_cut, bound, promise = data.has_cut[feature], scratch.work[0], scratch.work[1]
    highest = most_promising = 0
    for missing_left in range(n_directions(data, feature)):
        if gini:
            _bound_gini(totals, missing_left, scratch)
        else:
            _bound_error(totals, missing_left, scratch)
        for bucket in range(len(bounds)):
            earlier = bounds[bucket] if missing_left else 0.0
            bounds[bucket] = max(bound[bucket], earlier) if has_cut[bucket] else 0.0
            # Non-negative floats order as their bits do, and an integer maximum vectorises.
            highest = max(highest, np.float64(bounds[bucket]).view(np.int64))
            key = (np.float64(promise[bucket]).view(np.int64) & ~0xFFFF) | bucket
            most_promising = max(most_promising, key if has_cut[bucket] else 0)
    return np.int64(highest).view(np.float64), most_promising & 0xFFFF


@inner
def n_directions(data: Presorted, feature: int) -> int:
    """2 if the feature has missing values to send either way."""
    return 1 + (data.n_present[feature] < len(data.labels))


@inner
def _gini_term(own: float, left: float, share: float) -> float:
    """One class's part of the Gini gain, where it holds `own` of the `left` side's weight."""
    excess = own - share * left
    return excess * excess / max(left * (1 - left), _LEAST_WEIGHT)


@inner
def _bound_gini(totals: Floats, missing_left: int, scratch: Scratch) -> None:
    """A class's term is largest when the bucket's rows of that class come first, or last."""
    n_classes, bound, promise = len(totals), scratch.work[0], scratch.work[1]
    overall, extra = scratch.below[n_classes], missing_left * scratch.missing[n_classes]
    copies = 2 if n_classes == 2 else 1  # two classes have equal terms
    for c in range(n_classes // copies):
        below, own_extra, share = scratch.below[c], missing_left * scratch.missing[c], totals[c]
        for bucket in range(len(bound)):
            before, after = below[bucket] + own_extra, below[bucket + 1] + own_extra
            first = _gini_term(after, overall[bucket] + extra + (after - before), share)
            last = _gini_term(before, overall[bucket + 1] + extra - (after - before), share)
            bound[bucket] = copies * max(first, last) + (bound[bucket] if c else 0.0)
            promise[bucket] = min(first, last) + (promise[bucket] if c else 0.0)


@inner
def _bound_error(totals: Floats, missing_left: int, scratch: Scratch) -> None:
    """At best, all of a bucket's rows are on the side that votes for them, of two that differ."""
    bound, promise, work = scratch.work[0], scratch.work[1], scratch.work
    best_left, best_right, constant = work[2], work[3], largest(totals)
    for bucket in range(len(bound)):
        bound[bucket], best_left[bucket], best_right[bucket] = 0.0, -1.0, -1.0
    for c in range(len(totals)):
        below, extra, total = scratch.below[c], missing_left * scratch.missing[c], totals[c]
        for bucket in range(len(bound)):
            left, right = below[bucket + 1] + extra, total - extra - below[bucket]
            correct = max(left + best_right[bucket], best_left[bucket] + right)
            bound[bucket] = promise[bucket] = max(bound[bucket], correct - constant)
            best_left[bucket] = max(best_left[bucket], left)
            best_right[bucket] = max(best_right[bucket], right)


@inner
def largest(values: Floats) -> float:
    largest = values[0]
    for k in range(1, len(values)):
        largest = max(largest, values[k])
    return largest


@inner
def _gain(left: Floats, left_weight: float, totals: Floats, gini: bool) -> float:
    if gini and len(totals) == 2:
        return 2 * _gini_term(left[0], left_weight, totals[0])
    if gini:
        squares = 0.0
        for c in range(len(totals)):
            squares += (left[c] - totals[c] * left_weight) ** 2
        return squares / max(left_weight * (1 - left_weight), _LEAST_WEIGHT)
    right = 0.0
    for c in range(len(totals)):
        right = max(right, totals[c] - left[c])
    return largest(left) + right - largest(totals)


@inner
def scan_bucket(
    data: Presorted,
    weights: ClassWeights,
    place: tuple[int, int],
    gini: bool,
    enough: float,
    scratch: Scratch,
) -> tuple[float, int]:
    """Try each cut in a (feature, bucket), with `scratch` accumulated for that feature.

    Return the best gain, and the first cut that gains `enough` as `2 * rank + missing_left`,
    or -1.
    """
    feature, bucket = place
    start = bucket * data.bucket_size
    order = data.order[feature, start : min(start + data.bucket_size, data.n_present[feature])]
    for k in range(len(order)):
        prefetch(weights.stored, order[k] & ROW_BITS)
        prefetch(data.labels, order[k] & ROW_BITS)
    best, first, left, n_classes = 0.0, -1, scratch.left, len(scratch.left)
    for missing_left in range(n_directions(data, feature)):
        for c in range(n_classes):
            left[c] = scratch.below[c, bucket] + missing_left * scratch.missing[c]
        left_weight = scratch.below[n_classes, bucket] + missing_left * scratch.missing[n_classes]
        for k in range(len(order)):
            row = order[k] & ROW_BITS
            label = data.labels[row]
            weight = weights.stored[row] * weights.scales[label]
            left[label] += weight
            left_weight += weight
            gain = _gain(left, left_weight, weights.totals, gini)
            gain = gain if order[k] & CUT_FOLLOWS else 0.0
            best = max(best, gain)
            if gain >= enough and (first < 0 or 2 * (start + k) + missing_left < first):
                first = 2 * (start + k) + missing_left
    return best, first
