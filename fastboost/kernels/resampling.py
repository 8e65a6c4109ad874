"""Shrink, enlarge and warp grey images."""

import numpy as np

from fastboost.jit import inner, kernel
from fastboost.records import Array, Floats, Indices


@kernel
def resize(
    image: Array, factor: float, top: int, starts: Indices, scratch: Array, out: Array
) -> None:
    """Fill `out` with the rows from `top` on of a uint16 image shrunk by a factor of at most 2.

    A new pixel is the mean of the area that it covers. `starts` is [new column], and `scratch`
    is float32 [4, the greater width + 2].
    """
    height, width = image.shape
    near, middle, far, blend = scratch[0], scratch[1], scratch[2], scratch[3]
    for x in range(out.shape[1]):
        starts[x], near[x], middle[x], far[x] = _covered(x, factor, width)
    blend[width] = blend[width + 1] = 0
    one, two = np.uint64(1), np.uint64(2)
    for y in range(len(out)):
        first, a, b, c = _covered(top + y, factor, height)
        upper, row = image[first], out[y]
        centre, lower = image[min(first + 1, height - 1)], image[min(first + 2, height - 1)]
        for x in range(width):
            blend[x] = a * upper[x] + b * centre[x] + c * lower[x] + np.float32(0.5)
        for x in range(len(row)):
            at = np.uint64(starts[x])
            value = near[x] * blend[at] + middle[x] * blend[at + one] + far[x] * blend[at + two]
            row[x] = np.int32(value)


@inner
def _covered(
    new: int, factor: float, length: int
) -> tuple[int, np.float32, np.float32, np.float32]:
    """The first old pixel under a new one, and the shares of it and the next two."""
    span = max(factor, 1.0)  # to enlarge, this interpolates
    start = max(min((new + 0.5) * factor - span / 2, length - span), 0.0)
    first = int(start)
    near, far = (first + 1 - start) / span, max(start + span - first - 2, 0.0) / span
    return first, np.float32(near), np.float32(1 - near - far), np.float32(far)


@kernel
def warp(windows: Floats, moves: Floats, out: Floats) -> None:
    """Read each window through its (cosine, sine, x shift, y shift), about its centre."""
    _, height, width = windows.shape
    for k in range(len(windows)):
        window, cosine, sine = windows[k], moves[k, 0], moves[k, 1]
        for row in range(height):
            for column in range(width):
                right, down = column - (width - 1) / 2, row - (height - 1) / 2
                x = (width - 1) / 2 + cosine * right - sine * down + moves[k, 2]
                y = (height - 1) / 2 + sine * right + cosine * down + moves[k, 3]
                left, across = _between_pixels(x, width)
                top, along = _between_pixels(y, height)
                upper = window[top, left] * (1 - across) + window[top, left + 1] * across
                lower = window[top + 1, left] * (1 - across) + window[top + 1, left + 1] * across
                out[k, row, column] = upper * (1 - along) + lower * along


@inner
def _between_pixels(position: float, length: int) -> tuple[int, float]:
    position = min(max(position, 0.0), length - 1.0)
    first = min(int(position), length - 2)
    return first, position - first
