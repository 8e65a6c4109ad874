"""Random orders in which a row can find its own place, without a list of all the others."""

from fastboost.jit import inner, kernel
from fastboost.jit.simd import as_int
from fastboost.kernels.sampling import derive, uniform
from fastboost.records import Array, Bools, Floats, Ints

_FEISTEL_ROUNDS = 4


@kernel
def hash_keys(seed: int, keys: Ints, out: Floats) -> None:
    """To numbers from 0 to 1."""
    for k in range(len(keys)):
        out[k] = uniform(seed, keys[k])


@kernel
def mark_drawn(
    seed: int, strata: Array, sizes: Ints, quotas: Ints, fold: int, ranks: Ints, out: Bools
) -> None:
    """Shuffle each stratum, and mark the rows of its fold-th quota.

    `ranks[stratum]` counts its rows so far. It starts with those before these rows.
    """
    for row in range(len(strata)):
        stratum = as_int(strata[row])
        size, quota = sizes[stratum], quotas[stratum]
        place = _shuffled(derive(seed, stratum), ranks[stratum], size)
        out[row] = (place - fold * quota) % size < quota
        ranks[stratum] += 1


@inner
def _shuffled(seed: int, place: int, size: int) -> int:
    """A permutation of range(size): a Feistel network, repeated until it lands in range."""
    half = 1
    while 1 << 2 * half < size:
        half += 1
    mask = (1 << half) - 1
    while True:
        left, right = place >> half, place & mask
        for round_ in range(_FEISTEL_ROUNDS):
            left, right = right, left ^ derive(seed, right * _FEISTEL_ROUNDS + round_) & mask
        place = left << half | right
        if place < size:
            return place
