"""Users' windows and images: checked, brought to one range, resized and warped."""

from typing import Any

import numpy as np

from fastboost.arrays import Array, Floats, Indices
from fastboost.jit import inner, kernel

WHITE = 65_000  # under 2**16, with room for rounding in each halving of an image
_LUMA = (0.299, 0.587, 0.114)


def read_windows(windows: Any, shape: tuple[int, int] | None = None) -> Floats:
    """As float64 [window, y, x]. `shape` is the (height, width) that they must have."""
    given = _numbers(windows, "windows")
    if given.ndim != 3 or 0 in given.shape[1:]:
        raise ValueError(
            f"windows must be grey, with shape (count, height, width); got {given.shape}. "
            "Pass one window as window[None]."
        )
    if shape is not None and given.shape[1:] != shape:
        raise ValueError(
            f"windows must have shape (count, {shape[0]}, {shape[1]}), as at fit; got "
            f"{given.shape}. Resize them, or search a whole image with detect."
        )
    _check_finite(given, "windows")
    return np.array(given, np.float64, order="C")


def read_image(image: Any, name: str = "image") -> Array:
    """As grey uint16 [y, x], stretched so that its darkest pixel is 0 and its lightest WHITE."""
    given = _numbers(image, name)
    if given.ndim != 2 and (given.ndim != 3 or given.shape[2] not in (1, 3, 4)):
        raise ValueError(
            f"{name} must have shape (height, width) if it is grey, or (height, width, 3 or 4) "
            f"if it is RGB or RGBA; got {given.shape}."
        )
    if given.size == 0:
        return np.zeros(given.shape[:2], np.uint16)
    channels = np.atleast_3d(given)[..., :3]
    _check_finite(channels, name)
    kind = np.float32 if given.dtype.itemsize <= 2 else np.float64
    # Halved, so that no difference can overflow.
    shares = [share / 2 for share in (_LUMA if channels.shape[2] == 3 else [1])]
    grey = np.multiply(channels[..., 0], shares[0], dtype=kind, order="C")
    for channel in range(1, len(shares)):
        grey += np.multiply(channels[..., channel], shares[channel], dtype=kind)
    grey -= grey.min()
    grey /= grey.max() or 1
    grey *= WHITE
    return grey.astype(np.uint16)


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


def _numbers(given: Any, name: str) -> Array:
    try:
        array = np.asarray(given)
    except ValueError as error:
        raise ValueError(f"{name} must be one array, but its parts differ in size.") from error
    if array.dtype.kind not in "buif":
        advice = " Read the file into an array first." if isinstance(given, str) else ""
        raise TypeError(
            f"{name} must be an array of real numbers; got {type(given).__name__} of "
            f"{array.dtype}.{advice}"
        )
    return array


def _check_finite(array: Array, name: str) -> None:
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        place = np.argwhere(~np.isfinite(array))[0]
        raise ValueError(
            f"{name} has {array[tuple(place)]} at {tuple(place[:2].tolist())}, but pixels must "
            "be finite. Fill such pixels in, for example with the mean of the others."
        )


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


@inner
def _between_pixels(position: float, length: int) -> tuple[int, float]:
    position = min(max(position, 0.0), length - 1.0)
    first = min(int(position), length - 2)
    return first, position - first
