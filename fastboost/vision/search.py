"""Find the objects in an image: scan every scale, and merge the windows that overlap."""

import math
from typing import NamedTuple

import numpy as np

from fastboost.arrays import Array, Floats, Ints
from fastboost.jit import inner, kernel, map_threads, spans
from fastboost.jit.simd.wide_lanes import LANES
from fastboost.vision.cascade import Cascade, ScanSums, scan
from fastboost.vision.pixels import WHITE, resize

MIN_CONTRAST = 0.01  # normalising a flatter window would only magnify noise
_BAND_PIXELS = 2**17  # with their sums, they stay in cache

_CELL = 16  # pixels
_SAME_OBJECT = 0.4  # the least intersection over union of two windows on one object
_COVERED = 0.5  # a box is dropped if it shares more of the smaller one with a stronger box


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


class BoxGrid(NamedTuple):
    """Boxes by the cell that their middle is in."""

    n_columns: int
    starts: Ints  # [row * n_columns + column, and the end], into members
    members: Ints
    reach: Ints  # [box, (column, row, end column, end row)]: the cells of those it may overlap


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
        sums = ScanSums(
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


def find_windows(
    image: Array, cascade: Cascade, scales: Floats, min_contrast: float, n_threads: int
) -> Floats:
    """Those that pass the cascade, as rows of (x, y, width, height, score)."""
    pyramid, (height, width) = Pyramid(image, cascade, scales), cascade.shape

    def search(band: Band) -> Floats:
        hits = pyramid.search(band, min_contrast)
        found = np.empty((len(hits.x), 5))
        if len(found):
            found[:, 0], found[:, 1], found[:, 2:4] = hits.x, hits.y + band.top, (width, height)
            found[:, :4] *= band.scale
            found[:, 4] = hits.scores
        return found

    return np.concatenate([np.empty((0, 5)), *map_threads(search, pyramid.bands, n_threads)])


def merge(windows: Floats, min_neighbors: int) -> Ints:
    """The mean box of each group of enough windows, the largest group first."""
    boxes = windows[:, :4]
    leaders = _leaders(boxes, windows[:, 4], False, _SAME_OBJECT)
    counts = np.bincount(leaders)
    groups = np.flatnonzero(counts >= min_neighbors)
    groups = groups[np.argsort(-counts[groups], kind="stable")]
    sums = np.column_stack([np.bincount(leaders, side)[groups] for side in boxes.T])
    means = sums / counts[groups, None]
    means = means[_leaders(means, counts[groups], True, _COVERED) == np.arange(len(means))]
    starts, ends = np.rint(means[:, :2]), np.rint(means[:, :2] + means[:, 2:])
    return np.hstack([starts, ends - starts]).astype(np.int64)


@kernel
def follow_leaders(
    boxes: Floats, order: Ints, grid: BoxGrid, of_smaller: bool, least: float, leaders: Ints
) -> None:
    """In `order`, each free box leads the free ones that it overlaps. `leaders` starts as -1.

    Boxes are (x, y, width, height). An overlap must be above `least`, as a share of the smaller
    box or else of the two's union.
    """
    for leader in order:
        if leaders[leader] >= 0:
            continue
        box, reach = boxes[leader], grid.reach[leader]
        for row in range(reach[1], reach[3]):
            starts = grid.starts[row * grid.n_columns :]
            for other in grid.members[starts[reach[0]] : starts[reach[2]]]:
                if leaders[other] < 0 and _overlap(box, boxes[other], of_smaller) > least:
                    leaders[other] = leader


def _resized(image: Array, factor: float, top: int, shape: tuple[int, int]) -> Array:
    if factor == 1:
        return image[top : top + shape[0]]
    out = np.empty(shape, np.uint16)
    scratch = np.empty((4, max(image.shape[1], shape[1]) + 2), np.float32)
    resize(image, factor, top, np.empty(shape[1], np.uint32), scratch, out)
    return out


def _leaders(boxes: Floats, strengths: Array, of_smaller: bool, least: float) -> Ints:
    """For each box, the strongest that overlaps it and follows no other."""
    if len(boxes) == 0:
        return np.empty(0, np.int64)
    middles, sizes = boxes[:, :2] + boxes[:, 2:] / 2, boxes[:, 2:]
    # Boxes that overlap this much have their middles this close.
    radius = sizes.max(axis=0) / 2 if of_smaller else sizes
    cells, low, high = ((middles + k * radius) // _CELL for k in (0, -1, 1))
    n_columns, n_rows = cells.max(axis=0).astype(np.int64) + 1
    numbers = (cells[:, 1] * n_columns + cells[:, 0]).astype(np.int64)
    reach = np.hstack([low.clip(0), np.minimum(high + 1, (n_columns, n_rows))]).astype(np.int64)
    starts = np.append(0, np.bincount(numbers, minlength=n_rows * n_columns).cumsum())
    grid = BoxGrid(n_columns, starts, np.argsort(numbers, kind="stable"), reach)
    order, leaders = np.argsort(-strengths, kind="stable"), np.full(len(boxes), -1)
    follow_leaders(np.ascontiguousarray(boxes), order, grid, of_smaller, least, leaders)
    return leaders


@inner
def _overlap(a: Floats, b: Floats, of_smaller: bool) -> float:
    width = min(a[0] + a[2], b[0] + b[2]) - max(a[0], b[0])
    height = min(a[1] + a[3], b[1] + b[3]) - max(a[1], b[1])
    common, area_a, area_b = max(width, 0.0) * max(height, 0.0), a[2] * a[3], b[2] * b[3]
    return common / (min(area_a, area_b) if of_smaller else area_a + area_b - common)
