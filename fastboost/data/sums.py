"""Exact sums, as fractions. They are the same however a table is cut into pieces."""

from fractions import Fraction

import numpy as np

from fastboost.jit import spans
from fastboost.kernels.summing import LOW_BITS, N_EXPONENTS, add_by_exponent
from fastboost.records import Array, Floats, Ints

_LABELS_AT_ONCE = 2**17  # NumPy counts a copy of them in 64 bits
_UNITS_IN_ONE = 2**1075  # a significand's last bit is worth 2 ** (biased exponent - 1075)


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
    """[piece, value], from each piece's `bincount`."""
    return np.array([np.pad(own, (0, max(map(len, counts)) - len(own))) for own in counts])


def weights_by_class(labels: Array, weights: Floats | None, n_classes: int) -> Array:
    counts = np.zeros(n_classes, np.int64)
    for start, stop in spans(len(labels), _LABELS_AT_ONCE):
        counts += np.bincount(labels[start:stop], minlength=n_classes)
    if weights is None:
        return counts
    by_class = np.split(weights[np.argsort(labels, kind="stable")], counts.cumsum()[:-1])
    return np.array([exact_sum(own) for own in by_class])
