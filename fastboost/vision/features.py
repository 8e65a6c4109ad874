"""Haar-like features, as rows of (kind, x, y, width, height): boxes cut into equal cells."""

from typing import Any

import numpy as np

from fastboost.arrays import Array, Bools, Floats, Ints
from fastboost.jit import inner, kernel
from fastboost.jit.simd.wide_lanes import LANES, load, store
from fastboost.parameters import integer
from fastboost.vision.pixels import read_windows

KINDS = ("type-2-x", "type-2-y", "type-3-x", "type-3-y", "type-4")  # scikit-image's names
CELLS = np.array([(2, 1), (1, 2), (3, 1), (1, 3), (2, 2)])  # [kind, (columns, rows)]

# Where a feature's corners lie in a flat integral image, counted from its window's first.
PLACED = np.dtype(
    [
        ("origin", np.int32),
        ("along", np.int32),  # from a cell to the next
        ("across", np.int32),  # from one side of a cell to the other, at right angles to that
        ("n_cells", np.int32),
    ],
    align=True,
)


def haar_features(height: int, width: int) -> Ints:
    """Every feature of a window, as rows of (kind, x, y, width, height).

    A kind is a position in `KINDS`. The order is that of scikit-image's `haar_like_feature`.
    """
    integer(1).check("height", height)
    integer(1).check("width", width)
    parts = []
    for kind, (n_columns, n_rows) in enumerate(CELLS):
        fits = _fits(height, n_rows)[:, None, :, None] & _fits(width, n_columns)[:, None, :]
        y, x, tall, wide = np.nonzero(fits)
        parts.append(np.column_stack([np.full_like(x, kind), x, y, wide, tall]))
    return np.concatenate(parts, dtype=np.int64)


def read_features(features: Any, height: int, width: int) -> Ints:
    """Check that these are features of such a window, since kernels will index by them."""
    given = np.asarray(features)
    if given.ndim != 2 or given.shape[1] != 5 or given.dtype.kind not in "iuf":
        raise ValueError(
            "features must be rows of (kind, x, y, width, height), as from haar_features; got "
            f"shape {given.shape} and type {given.dtype}."
        )
    is_valid: Any = np.isin(given, np.arange(max(height, width, len(KINDS)) + 1)).all(axis=1)
    whole = np.where(is_valid[:, None], given, 0).astype(np.int64)
    kinds, starts, sizes = whole[:, 0], whole[:, 1:3], whole[:, 3:]
    fits = (sizes > 0) & (sizes % CELLS[kinds % len(KINDS)] == 0)
    is_valid &= (kinds < len(KINDS)) & (fits & (starts + sizes <= (width, height))).all(axis=1)
    if not is_valid.all():
        row = np.flatnonzero(~is_valid)[0]
        raise ValueError(
            f"Row {row} of features, {given[row].tolist()}, is not a feature of a window "
            f"{height} high and {width} wide. Take them from haar_features({height}, {width})."
        )
    return whole


def place(features: Ints, row_step: int, column_step: int) -> Array:
    """The features as kernels take them, for a flat integral image with these steps."""
    kind, x, y, width, height = features.T
    n_columns, n_rows = CELLS[kind].T
    right, down = width // n_columns * column_step, height // n_rows * row_step
    placed = np.empty(len(features), PLACED)
    placed["origin"], placed["n_cells"] = y * row_step + x * column_step, n_columns * n_rows
    placed["along"], placed["across"] = np.where(n_columns > 1, (right, down), (down, right))
    return placed


def net_areas(features: Ints) -> Ints:
    """Each feature's value on a window of ones. Only an odd cell has none to cancel it."""
    n_cells = CELLS[features[:, 0]].prod(axis=1)
    return -(n_cells % 2) * features[:, 3] * features[:, 4] // n_cells


@inner
def feature_sum(integral: Array, window: int, placed: Any) -> Any:
    """The sum of a feature's odd cells less that of its even ones."""
    at, along, across = window + placed.origin, placed.along, placed.across
    pair = _second_less_first(integral, at, along, across)
    if placed.n_cells == 2:
        return pair
    if placed.n_cells == 3:
        return pair - rectangle_sum(integral, at + 2 * along, along, across)
    return pair - _second_less_first(integral, at + across, along, across)


@inner
def rectangle_sum(integral: Array, at: int, along: int, across: int) -> Any:
    near = load(integral, at + across) - load(integral, at)
    return load(integral, at + along + across) - load(integral, at + along) - near


@kernel
def read_haar_values(integrals: Floats, features: Array, spare: Floats, out: Floats) -> None:
    """Fill `out[feature, window]` from `integrals[block of windows, corner * LANES + lane]`."""
    n_windows = out.shape[1]
    for block in range(len(integrals)):
        first = block * LANES
        for k in range(len(features)):
            values = feature_sum(integrals[block], 0, features[k])
            if first + LANES <= n_windows:
                store(out[k], first, values)
                continue
            store(spare, 0, values)
            for window in range(first, n_windows):
                out[k, window] = spare[window - first]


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
        read_haar_values(self._blocks, placed, np.empty(LANES), values)
        return values


def _fits(length: int, n_cells: int) -> Bools:
    """[start, size]: whether that many equal cells fill the size and end within the length."""
    start, size = np.ogrid[: int(length), : int(length) + 1]
    return (size > 0) & (size % n_cells == 0) & (start + size <= length)


@inner
def _second_less_first(integral: Array, at: int, along: int, across: int) -> Any:
    second = rectangle_sum(integral, at + along, along, across)
    return second - rectangle_sum(integral, at, along, across)


def _divide(rows: Floats, divisors: Floats) -> None:
    rows /= np.where(divisors > 0, divisors, 1)[:, None]
