"""Random choices as hashes of what is chosen, so that no thread or worker count can alter them."""

import numpy as np

from fastboost.jit import inner, kernel
from fastboost.jit.simd import as_int
from fastboost.records import WORD, Bools, Floats, Indices, Masks

ROW_STREAM, FEATURE_STREAM = range(2)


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
def sample_rows(seed: int, rate: float, start: int, stop: int, sampled: Masks) -> None:
    """Keep each row from `start`, which begins a word, to `stop` with probability `rate`."""
    for first in range(start, stop, WORD):
        mask = np.uint64(0)
        for bit in range(min(WORD, stop - first)):
            mask |= np.uint64(uniform(seed, first + bit) < rate) << np.uint64(bit)
        sampled[first // WORD] = mask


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
def draw_rows(
    seed: int, round_: int, cumulative: Floats, n_draws: int, guide: Indices, counts: Floats
) -> None:
    """Count each row's draws with replacement, in proportion to weights that sum to `cumulative`.

    If that is empty, rows are equally likely. `guide` is scratch, one longer than it.
    """
    seed, n_rows = derive(derive(seed, ROW_STREAM), round_), len(counts)
    for row in range(n_rows):
        counts[row] = 0.0
    if len(cumulative) == 0:
        for draw in range(n_draws):
            counts[np.uint64(uniform(seed, draw) * n_rows)] += 1
        return
    # guide[k] is the first row whose weight ends in or beyond the k-th of n equal stretches.
    scale = n_rows / cumulative[-1]
    for k in range(n_rows + 1):
        guide[k] = 0
    for row in range(n_rows):
        guide[np.uint64(min(cumulative[row] * scale + 1, n_rows))] = row + 1
    for k in range(n_rows):
        guide[k + 1] = max(guide[k], guide[k + 1])
    for draw in range(n_draws):
        point = uniform(seed, draw) * cumulative[-1]
        drawn = np.uint64(guide[np.uint64(min(point * scale, n_rows - 1))])
        for _ in range(2):  # without a branch, as this is nearly always far enough
            drawn += np.uint64(cumulative[drawn] < point)
        while cumulative[drawn] < point:
            drawn += np.uint64(1)
        counts[drawn] += 1
