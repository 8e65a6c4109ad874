"""Stacks of windows: their contrast, their integral images and their features' values."""

from typing import Any

import numpy as np

from fastboost.jit.wide_lanes import LANES
from fastboost.kernels import haar
from fastboost.records import Floats, Ints
from fastboost.vision.features import place, read_features
from fastboost.vision.pixels import read_windows


def normalize_contrast(windows: Any) -> Floats:
    """Give each of (count, height, width) windows mean 0 and variance 1. A constant one is 0."""
    result = read_windows(windows)
    flat = result.reshape(len(result), result.shape[1] * result.shape[2])
    flat /= 2  # so that no difference can overflow
    flat -= flat.min(axis=1, keepdims=True)
    _divide(flat, flat.max(axis=1))
    flat -= flat.mean(axis=1, keepdims=True)
    _divide(flat, np.sqrt(np.einsum("ij,ij->i", flat, flat) / flat.shape[1]))
    return result


def _divide(rows: Floats, divisors: Floats) -> None:
    rows /= np.where(divisors > 0, divisors, 1)[:, None]


def integral_images(windows: Any) -> Floats:
    """For (count, height, width) windows, the sum up to and including each pixel."""
    return read_windows(windows).cumsum(axis=1).cumsum(axis=2)


def haar_values(windows: Any, features: Any) -> Floats:
    """The features' values, as (windows, features), with scikit-image's signs.

    The windows are taken as they are. A detector sees `normalize_contrast(windows)`.
    """
    given = read_windows(windows)
    return Integrals(given).values(read_features(features, *given.shape[1:])).T


class Integrals:
    """Integral images, interleaved so that one load reads a corner of `LANES` windows."""

    def __init__(self, windows: Floats) -> None:
        self._count, height, width = windows.shape
        padded = np.zeros((-(-self._count // LANES) * LANES, height + 1, width + 1))
        padded[: self._count, 1:, 1:] = integral_images(windows)
        n_corners, self._row_step = (height + 1) * (width + 1), (width + 1) * LANES
        blocks = padded.reshape(-1, LANES, n_corners).transpose(0, 2, 1)
        self._blocks = blocks.reshape(-1, n_corners * LANES)

    def values(self, features: Ints) -> Floats:
        """[feature, window]."""
        values = np.empty((len(features), self._count))
        placed = place(features, self._row_step, LANES)
        haar.read_features(self._blocks, placed, np.empty(LANES), values)
        return values
