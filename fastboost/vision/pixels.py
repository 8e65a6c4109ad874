"""Check a user's windows and images, and bring them to one form whatever their range."""

from typing import Any

import numpy as np

from fastboost.records import Array, Floats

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
