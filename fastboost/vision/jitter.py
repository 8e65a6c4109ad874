"""Copies of the objects as a scan would meet them: a little off, or too far off to count."""

import numpy as np
from scipy.ndimage import gaussian_filter

from fastboost.kernels.resampling import warp
from fastboost.records import Array, Floats
from fastboost.vision.windows import normalize_contrast

# The most of each.
_SHIFT = 0.6  # pixels
_LOG_SCALE = 0.06
_ANGLE = 0.2  # radians
_BLUR = 1.0  # pixels, as a standard deviation
_NOISE = 0.15  # standard deviations of the window

# The least of each, in a near miss.
_MISS_SHIFT = 0.25  # of the window
_MISS_LOG_SCALE = 0.35


def jittered(windows: Floats, count: int, generator: np.random.Generator) -> Floats:
    """That many copies of normalised windows, of each about as many."""
    chosen = np.resize(generator.permutation(len(windows)), count)
    copies, blurred = windows[chosen], gaussian_filter(windows, (0, _BLUR, _BLUR), mode="nearest")
    copies += (blurred[chosen] - copies) * generator.random((count, 1, 1))

    log_scale, angle, x, y = generator.uniform(-1, 1, (4, count))
    turn = np.exp(_LOG_SCALE * log_scale + 1j * _ANGLE * angle)
    moved = _warped(copies, turn, _SHIFT * x, _SHIFT * y)
    moved += generator.uniform(-1, 1, moved.shape) * generator.uniform(0, _NOISE, (count, 1, 1))
    return normalize_contrast(moved)


def near_misses(windows: Floats, count: int, generator: np.random.Generator) -> Floats:
    """Copies far off in place or size. Only these teach where a plain object's box belongs."""
    offsets = generator.uniform(-3, 3, (3, count)) * generator.random(count)
    far = generator.choice([-1, 1], count) * generator.uniform(1, 3, count)
    offsets[generator.integers(3, size=count), np.arange(count)] = far
    log_scale, x, y = offsets
    copies = np.pad(generator.choice(windows, count), [(0, 0), (1, 1), (1, 1)], "edge")
    # What lies around an object is unknown: continue the border of half, and level the others'.
    is_border = np.pad(np.zeros(windows.shape[1:], np.bool_), 1, constant_values=True)
    copies[::2, is_border] = copies[::2, is_border].mean(axis=1, keepdims=True)
    height, width = np.multiply(windows.shape[1:], _MISS_SHIFT)
    moved = _warped(copies, np.exp(_MISS_LOG_SCALE * log_scale), width * x, height * y)
    return normalize_contrast(moved[:, 1:-1, 1:-1])


def _warped(windows: Floats, turn: Array, x: Floats, y: Floats) -> Floats:
    """`turn` scales and rotates, as a complex number."""
    moved = np.empty_like(windows)
    warp(windows, np.column_stack([turn.real, turn.imag, x, y]), moved)
    return moved
