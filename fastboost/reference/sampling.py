"""Random choices as hashes of (seed, round, row) and (seed, round, output, node, feature)."""

import math

import numpy as np

from fastboost.reference.tree import Array

_ROWS, _FEATURES = 0, 1


def _uniform(seed: int, *keys: int) -> float:
    for key in keys:  # the key-th output of SplitMix64 seeds the next level
        z = (seed + (key + 1) * 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        seed = (z ^ z >> 31) >> 1
    return (seed >> 10) / 2**53


def sample_rows(n_rows: int, rate: float, seed: int, round_: int) -> list[int]:
    return [row for row in range(n_rows) if _uniform(seed, _ROWS, round_, row) < rate]


def mvs_factors(
    gradients: Array, hessians: Array, max_leaves: float, seed: int, round_: int, output: int
) -> Array:
    """For subsample="auto": how many rows each stands for as a tree grows; 0 if left out."""
    n_wanted = 0.6 * max_leaves * math.sqrt((round_ + 1) * max(len(gradients), 2**20))
    if n_wanted > len(gradients) / 2:
        return np.ones(len(gradients))
    shares = 0.8 * abs(gradients) / abs(gradients).sum() + 0.2 * hessians / hessians.sum()
    factors = np.floor((1 + 1e-9) / np.clip(n_wanted * shares, 1 / 255, 1))
    draws = np.array([_uniform(seed, _ROWS, round_, output, row) for row in range(len(factors))])
    return factors * (draws * factors < 1)


def sample_features(
    share: float, seed: int, round_: int, output: int, node: int, features: list[int]
) -> list[int]:
    """Selection sampling: take each feature with the chance that still fills the quota."""
    quota, chosen = max(1, math.ceil(share * len(features) - 1e-9)), list[int]()
    for k, feature in enumerate(features):
        draw = _uniform(seed, _FEATURES, round_, output, node, feature)
        if draw * (len(features) - k) < quota - len(chosen):
            chosen.append(feature)
    return chosen
