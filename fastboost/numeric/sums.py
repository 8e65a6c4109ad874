"""Exact sums, as fractions. They are the same however a table is partitioned."""

from fractions import Fraction

import numpy as np

from fastboost.arrays import Array, Floats, Ints
from fastboost.jit import kernel, spans

_LABELS_AT_ONCE = 2**17  # NumPy counts a copy of them in 64 bits
_UNITS_IN_ONE = 2**1075  # a significand's last bit is worth 2 ** (biased exponent - 1075)
N_EXPONENTS = 2**11
LOW_BITS = 26  # a significand is summed in two halves, so that 2**36 of them cannot overflow
_FRACTION_BITS = 52


def exact_sum(values: Floats) -> Fraction:
    """Of finite values."""
    sums = np.zeros((N_EXPONENTS, 2), np.int64)
    add_by_exponent(np.require(values, np.float64, ("C", "A", "W")).view(np.int64), sums)
    used = np.flatnonzero(sums[:, 0] | sums[:, 1])
    terms = zip(used.tolist(), sums[used].tolist(), strict=True)
    return Fraction(sum((high << LOW_BITS) + low << e for e, (high, low) in terms), _UNITS_IN_ONE)


def exact_sums(rows: Floats) -> Array:
    """Of each row of a matrix."""
    return np.array([exact_sum(row) for row in rows])


def stacked(counts: list[Ints]) -> Ints:
    """[partition, value], from each partition's `bincount`."""
    return np.array([np.pad(own, (0, max(map(len, counts)) - len(own))) for own in counts])


def weights_by_class(labels: Array, weights: Floats | None, n_classes: int) -> Array:
    counts = np.zeros(n_classes, np.int64)
    for start, stop in spans(len(labels), _LABELS_AT_ONCE):
        counts += np.bincount(labels[start:stop], minlength=n_classes)
    if weights is None:
        return counts
    by_class = np.split(weights[np.argsort(labels, kind="stable")], counts.cumsum()[:-1])
    return np.array([exact_sum(own) for own in by_class])


@kernel
def add_by_exponent(bits: Ints, sums: Ints) -> None:
    """Add each float's significand to `sums[its biased exponent, (high half, low half)]`."""
    for word in bits:
        exponent = word >> _FRACTION_BITS & N_EXPONENTS - 1
        significand = word & (1 << _FRACTION_BITS) - 1 | min(exponent, 1) << _FRACTION_BITS
        signed, place = -significand if word < 0 else significand, np.uint64(max(exponent, 1))
        sums[place, 0] += signed >> LOW_BITS
        sums[place, 1] += signed & (1 << LOW_BITS) - 1
