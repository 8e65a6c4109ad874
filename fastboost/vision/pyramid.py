"""An image at many scales, and the windows in it that pass a cascade."""

import math
from typing import NamedTuple

import numpy as np

from fastboost.arrays import Array, Floats
from fastboost.jit import spans
from fastboost.jit.simd.wide_lanes import LANES
from fastboost.vision.cascade import Cascade, Sums, scan
from fastboost.vision.pixels import WHITE, resize

MIN_CONTRAST = 0.01  # normalising a flatter window would only magnify noise
_BAND_PIXELS = 2**17  # with their sums, they stay in cache


class Band(NamedTuple):
    """Some rows of an image that is shrunk by `scale`."""

    scale: float
    top: int
    bottom: int


class Hits(NamedTuple):
    pixels: Array  # the band's
    y: Array
    x: Array
    scores: Array


def scales_between(least: float, most: float, step: float) -> Floats:
    if most < least:
        return np.empty(0)
    return least * step ** np.arange(int(math.log(most / least, step) + 1e-9) + 1)


class Pyramid:
    """The `bands` hold each window at each scale once. Any thread may `search` one."""

    def __init__(self, image: Array, cascade: Cascade, scales: Floats) -> None:
        self._shape, self._octaves, self.bands = image.shape, [image], []
        window, widest = cascade.shape, 0
        for scale in scales.tolist():
            height, width = self._size(scale)
            if height < window[0] or width < window[1]:
                break
            while 2 ** len(self._octaves) <= scale:
                halved = len(self._octaves[-1]) // 2, self._octaves[-1].shape[1] // 2
                self._octaves.append(_resized(self._octaves[-1], 2.0, 0, halved))
            n_rows, widest = max(_BAND_PIXELS // width, 4 * window[0]), max(widest, width)
            for top, end in spans(height - window[0] + 1, n_rows):
                self.bands.append(Band(scale, top, end + window[0] - 1))
        # An odd number of cache lines, so that the rows under a window do not evict each other.
        self._row_step = (widest // LANES + 2 | 1) * LANES
        self._stages = cascade.for_scan(self._row_step)

    def search(self, band: Band, min_contrast: float = MIN_CONTRAST) -> Hits:
        octave = max(math.frexp(band.scale)[1] - 1, 0)
        height, width = band.bottom - band.top, self._size(band.scale)[1]
        pixels = _resized(self._octaves[octave], band.scale / 2**octave, band.top, (height, width))
        sums = Sums(
            np.empty((height + 1, self._row_step), np.int32),
            np.empty((self._stages.height + 1, self._row_step), np.int64),
            *np.empty((3, self._row_step), np.float32),
        )
        places, scores = np.empty(pixels.size, np.int32), np.empty(pixels.size, np.float32)
        count = scan(pixels, self._stages, min_contrast * WHITE, sums, places, scores)
        y, x = np.divmod(places[:count], width)
        return Hits(pixels, y, x, scores[:count].copy())

    def _size(self, scale: float) -> tuple[int, int]:
        return int(self._shape[0] / scale + 1e-9), int(self._shape[1] / scale + 1e-9)


def _resized(image: Array, factor: float, top: int, shape: tuple[int, int]) -> Array:
    if factor == 1:
        return image[top : top + shape[0]]
    out = np.empty(shape, np.uint16)
    scratch = np.empty((4, max(image.shape[1], shape[1]) + 2), np.float32)
    resize(image, factor, top, np.empty(shape[1], np.uint32), scratch, out)
    return out
