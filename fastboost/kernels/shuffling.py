"""Random orders in which a row can find its own place, without a list of all the others."""

from typing import NamedTuple

from fastboost.jit import inner, kernel
from fastboost.jit.simd import as_int
from fastboost.kernels.sampling import derive, uniform
from fastboost.records import Array, Bools, Floats, Ints


class Draw(NamedTuple):
    """Each stratum is shuffled, and gives the rows of its fold-th quota."""

    seed: int
    sizes: Ints  # [stratum]
    quotas: Ints  # [stratum]
    fold: int


@kernel
def hash_keys(seed: int, keys: Ints, out: Floats) -> None:
    """To numbers from 0 to 1."""
    for k in range(len(keys)):
        out[k] = uniform(seed, keys[k])


@kernel
def mark_drawn(draw: Draw, strata: Array, ranks: Ints, out: Bools) -> None:
    """`ranks[stratum]` counts its rows so far. It starts with those before these rows."""
    for row in range(len(strata)):
        stratum = as_int(strata[row])
        size, quota = draw.sizes[stratum], draw.quotas[stratum]
        place = _shuffled(derive(draw.seed, stratum), ranks[stratum], size)
        out[row] = (place - draw.fold * quota) % size < quota
        ranks[stratum] += 1


@inner
def _shuffled(seed: int, place: int, size: int) -> int:
    """A permutation of range(size): a Feistel network, repeated until it lands in range."""
    half = 1
    while 1 << 2 * half < size:
        half += 1
    mask, n_rounds = (1 << half) - 1, max(4, 24 // half)  # narrow halves mix slowly
    while True:
        left, right = place >> half, place & mask
        for round_ in range(n_rounds):
            left, right = right, left ^ derive(seed, right * n_rounds + round_) & mask
        place = left << half | right
        if place < size:
            return place
