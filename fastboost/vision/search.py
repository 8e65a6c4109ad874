"""Find the objects in an image: scan every scale, and merge the windows that overlap."""

from typing import NamedTuple

import numpy as np

from fastboost.arrays import Array, Floats, Ints
from fastboost.jit import inner, kernel, map_threads
from fastboost.vision.cascade import Cascade
from fastboost.vision.pyramid import Band, Pyramid

_CELL = 16  # pixels
_SAME_OBJECT = 0.4  # the least intersection over union of two windows on one object
_COVERED = 0.5  # a box is dropped if it shares more of the smaller one with a stronger box


class Grid(NamedTuple):
    """Boxes by the cell that their middle is in."""

    n_columns: int
    starts: Ints  # [row * n_columns + column, and the end], into members
    members: Ints
    reach: Ints  # [box, (column, row, end column, end row)]: the cells of those it may overlap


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
    grid = Grid(n_columns, starts, np.argsort(numbers, kind="stable"), reach)
    order, leaders = np.argsort(-strengths, kind="stable"), np.full(len(boxes), -1)
    follow_leaders(np.ascontiguousarray(boxes), order, grid, of_smaller, least, leaders)
    return leaders


@kernel
def follow_leaders(
    boxes: Floats, order: Ints, grid: Grid, of_smaller: bool, least: float, leaders: Ints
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


@inner
def _overlap(a: Floats, b: Floats, of_smaller: bool) -> float:
    width = min(a[0] + a[2], b[0] + b[2]) - max(a[0], b[0])
    height = min(a[1] + a[3], b[1] + b[3]) - max(a[1], b[1])
    common, area_a, area_b = max(width, 0.0) * max(height, 0.0), a[2] * a[3], b[2] * b[3]
    return common / (min(area_a, area_b) if of_smaller else area_a + area_b - common)
