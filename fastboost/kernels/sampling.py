"""Random choices as hashes of what is chosen, so that no thread or worker count can alter them."""

import numpy as np

from fastboost.jit import inner, kernel
from fastboost.jit.simd import add_in_any_order, as_int, prefetch
from fastboost.records import WORD, Bools, Floats, Indices, Masks

ROW_STREAM, FEATURE_STREAM, DIRECTION_STREAM = range(3)
MOST_FACTOR = 255  # the rows that one sampled row may stand for
_DRAWS_AHEAD = 16


@inner
def derive(seed: int, key: int) -> int:
    """The key-th output of the SplitMix64 generator that starts from `seed`, in 63 bits."""
    z = np.uint64(seed) + np.uint64(key + 1) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return as_int((z ^ (z >> np.uint64(31))) >> np.uint64(1))


@inner
def uniform(seed: int, key: int) -> float:
    return (derive(seed, key) >> 10) * 2.0**-53


@inner
def row_seed(seed: int, round_: int) -> int:
    """That of a round's draw of rows, wherever they are held."""
    return derive(derive(seed, ROW_STREAM), round_)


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
def thinning_factor(gradient: float, hessian: float, rates: tuple[float, float]) -> float:
    """A whole number k, for a row that is kept one time in k and then counts k times."""
    chance = abs(gradient) * rates[0] + hessian * rates[1]
    # The nudge keeps rounding from deciding a first round, in which all rows may be alike.
    return np.floor((1 + 1e-9) / min(max(chance, 1 / MOST_FACTOR), 1.0))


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
def mark_stretches(weights: Floats, ends: Floats, guide: Indices) -> None:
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
    """Count each row's draws with replacement: by its stretch, or evenly if `ends` is empty."""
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
