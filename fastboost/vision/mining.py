"""Find false alarms: windows without the object that pass the cascade so far."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import gaussian_filter

from fastboost.arrays import Array, Floats
from fastboost.jit import map_threads
from fastboost.vision.cascade import Cascade
from fastboost.vision.features import normalize_contrast
from fastboost.vision.pixels import WHITE, read_image, warp
from fastboost.vision.search import Pyramid, scales_between

_N_TURNS = 16
_MISSES_TRIED = 4  # for each false alarm wanted
_SCALE_STEP = 1.2
_MOSAIC_TILES = 4096
_PATCH = 32  # pixels

# The most of each.
_SHIFT = 0.6  # pixels
_LOG_SCALE = 0.06
_ANGLE = 0.2  # radians
_BLUR = 1.0  # pixels, as a standard deviation
_NOISE = 0.15  # standard deviations of the window

# The least of each, in a near miss.
_MISS_SHIFT = 0.25  # of the window
_MISS_LOG_SCALE = 0.35


class Alarms(NamedTuple):
    windows: Floats
    lots: Floats  # [window]: a random number that neighbours share, to be held out together


class Miner:
    def __init__(
        self, objects: Floats, others: Floats, backgrounds: list[Array], n_threads: int
    ) -> None:
        """`objects` and `others` are normalised windows, with the object and without."""
        self._objects, self._others = objects, others
        self._backgrounds, self._n_threads = backgrounds, n_threads
        self._mosaics = [_mosaic(others)] if len(others) else []

    def mine(self, cascade: Cascade, count: int, generator: np.random.Generator) -> Alarms:
        """At most `count`: from the images as they are, then turned, and then near misses."""
        self._others = cascade.passing(self._others, self._n_threads)
        n_given = min(len(self._others), count // 2)
        given = generator.choice(self._others, n_given, replace=False)
        found, lacking = [Alarms(given, generator.random(n_given))], count - n_given
        for turn in range(_N_TURNS):
            images = self._backgrounds + (self._mosaics if turn else [])
            if lacking == 0 or not images:
                continue
            # A share for each image, so that a large one does not crowd out the rest.
            search = partial(_alarms_in, cascade, turn, math.ceil(2 * lacking / len(images)))
            jobs = list(zip(images, generator.spawn(len(images)), strict=True))
            alarms = _joined(map_threads(search, jobs, self._n_threads))
            kept = generator.permutation(len(alarms.lots))[:lacking]
            found.append(Alarms(normalize_contrast(alarms.windows[kept]), alarms.lots[kept]))
            lacking -= len(kept)
        if lacking:  # last, since they would lengthen the early stages, which set the speed
            misses = near_misses(self._objects, _MISSES_TRIED * count, generator)
            misses = cascade.passing(misses, self._n_threads)[:lacking]
            found.append(Alarms(misses, generator.random(len(misses))))
        return _joined(found)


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


def _joined(parts: list[Alarms]) -> Alarms:
    return Alarms(*map(np.concatenate, zip(*parts, strict=True)))


def _alarms_in(
    cascade: Cascade, turn: int, most: int, job: tuple[Array, np.random.Generator]
) -> Alarms:
    """A uniform sample of one image's false alarms at every scale."""
    image, generator = _turned(job[0], turn), job[1]
    largest = min(np.divide(image.shape, cascade.shape))
    least = max(min(_SCALE_STEP, largest), 1) ** generator.random()  # new scales each time
    pyramid = Pyramid(image, cascade, scales_between(least, largest, _SCALE_STEP))
    patches = generator.random([side // _PATCH + 1 for side in image.shape])
    found, counts = [Alarms(np.empty((0, *cascade.shape), np.uint16), np.empty(0))], [0]
    for band in pyramid.bands:
        hits = pyramid.search(band)
        kept = generator.choice(len(hits.x), min(len(hits.x), most), replace=False)
        y, x = hits.y[kept], hits.x[kept]
        patch = (np.array([y + band.top, x]) * band.scale // _PATCH).astype(np.intp)
        found.append(Alarms(sliding_window_view(hits.pixels, cascade.shape)[y, x], patches[*patch]))
        counts.append(len(hits.x))
    drawn = generator.choice(sum(counts), min(sum(counts), most), replace=False)
    shares = np.bincount(np.cumsum(counts).searchsorted(drawn, "right"), minlength=len(counts))
    return _joined([Alarms(a.windows[:n], a.lots[:n]) for a, n in zip(found, shares, strict=True)])


def _turned(image: Array, turn: int) -> Array:
    """The four bits of `turn` mirror, upend, transpose and invert it."""
    image = image[:: -1 if turn & 2 else 1, :: -1 if turn & 1 else 1]
    image = np.ascontiguousarray(image.T if turn & 4 else image)
    return WHITE - image if turn & 8 else image


def _mosaic(windows: Floats) -> Array:
    """Windows side by side: a background for those who have few or none."""
    side, (height, width) = math.isqrt(min(len(windows), _MOSAIC_TILES)), windows.shape[1:]
    tiles = windows[np.linspace(0, len(windows) - 1, side**2).astype(np.intp)].clip(-4, 4)
    rows = tiles.reshape(side, side, height, width).transpose(0, 2, 1, 3)
    return read_image(rows.reshape(side * height, side * width))


def _warped(windows: Floats, turn: Array, x: Floats, y: Floats) -> Floats:
    """`turn` scales and rotates, as a complex number."""
    moved = np.empty_like(windows)
    warp(windows, np.column_stack([turn.real, turn.imag, x, y]), moved)
    return moved
