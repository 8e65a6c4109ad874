"""Random choices as hashes of what is chosen, so that no thread or worker count can alter them."""

import numpy as np

from fastboost.jit import inner
from fastboost.jit.simd import as_int
from fastboost.records import WORD, Bools, Masks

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
