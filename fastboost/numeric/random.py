"""Random choices as hashes of what is chosen, so that no thread or worker count can alter them."""

from typing import NamedTuple

import numpy as np

from fastboost.arrays import WORD, Array, Bools, Floats, Indices, Ints, Masks
from fastboost.jit import inner, kernel
from fastboost.jit.simd import add_in_any_order, as_int, prefetch

ROW_STREAM, FEATURE_STREAM, DIRECTION_STREAM = range(3)
_DRAWS_AHEAD = 16


class Draw(NamedTuple):
    """Each stratum is shuffled, and gives the rows of its fold-th quota."""

    seed: int
    sizes: Ints  # [stratum]
    quotas: Ints  # [stratum]
    fold: int


@inner
def subseed(seed: int, key: int) -> int:
    """The key-th output of the SplitMix64 generator that starts from `seed`, in 63 bits."""
    z = np.uint64(seed) + np.uint64(key + 1) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return as_int((z ^ (z >> np.uint64(31))) >> np.uint64(1))


@inner
def uniform(seed: int, key: int) -> float:
    return (subseed(seed, key) >> 10) * 2.0**-53


@inner
def row_seed(seed: int, round_: int) -> int:
    """That of a round's draw of rows, wherever they are held."""
    return subseed(subseed(seed, ROW_STREAM), round_)


@inner
def drawn_mask(seed: int, rate: float, first: int, n_rows: int) -> np.uint64:
    """A bit for each of up to a word of rows from `first`, set with probability `rate`."""
    mask = np.uint64(0)
    for bit in range(min(WORD, n_rows)):
        mask |= np.uint64(uniform(seed, first + bit) < rate) << np.uint64(bit)
    return mask


@inner
def sample_rows(seed: int, rate: float, start: int, stop: int, sampled: Masks) -> None:
    """Keep each row from `start`, which begins a word, to `stop` with probability `rate`."""
    for first in range(start, stop, WORD):
        sampled[first // WORD] = drawn_mask(seed, rate, first, stop - first)


@inner
def sample_features(seed: int, share: float, chosen: Bools) -> None:
    """Keep this share of the chosen features, rounded up, each subset being equally likely."""
    remaining = 0
    for feature in range(len(chosen)):
        remaining += chosen[feature]
    count = max(1, int(np.ceil(share * remaining - 1e-9)))
    for feature in range(len(chosen)):
        if chosen[feature]:
            chosen[feature] = uniform(seed, feature) * remaining < count
            count, remaining = count - chosen[feature], remaining - 1


@kernel
def index_weights(weights: Floats, ends: Floats, guide: Indices) -> None:
    """Lay the weights end to end on [0, rows). `guide[k]` is the first row that reaches k."""
    total = 0.0
    for row in range(len(weights)):
        total = add_in_any_order(total, weights[row])
        guide[row + 1] = 0
    scale, end, guide[0] = len(weights) / total, 0.0, 0
    for row in range(len(weights)):
        end += weights[row] * scale
        ends[row], guide[np.uint64(min(as_int(end) + 1, len(weights)))] = end, row + 1
    first = np.uint32(0)
    for k in range(len(guide)):
        first = guide[k] = min(max(first, guide[k]), np.uint32(len(weights) - 1))


@kernel
def draw_rows(
    seed: int, round_: int, ends: Floats, guide: Indices, n_draws: int, counts: Floats
) -> None:
    """Count each row's draws with replacement: by its weight, or evenly if `ends` is empty."""
    seed = row_seed(seed, round_)
    for row in range(len(counts)):
        counts[row] = 0.0
    for draw in range(0 if len(ends) else n_draws):
        counts[np.uint64(as_int(uniform(seed, draw) * len(counts)))] += 1
    for draw in range(n_draws if len(ends) else 0):
        prefetch(guide, as_int(uniform(seed, draw + 2 * _DRAWS_AHEAD) * ends[-1]))
        soon = guide[np.uint64(as_int(uniform(seed, draw + _DRAWS_AHEAD) * ends[-1]))]
        prefetch(ends, soon)
        prefetch(counts, soon)
        point = uniform(seed, draw) * ends[-1]
        drawn = np.uint64(guide[np.uint64(as_int(point))])
        for _ in range(2):  # without a branch, as this is nearly always far enough
            drawn += np.uint64(ends[drawn] < point)
        while ends[drawn] < point:
            drawn += np.uint64(1)
        counts[drawn] += 1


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
        place = _shuffled(subseed(draw.seed, stratum), ranks[stratum], size)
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
            left, right = right, left ^ subseed(seed, right * n_rounds + round_) & mask
        place = left << half | right
        if place < size:
            return place
