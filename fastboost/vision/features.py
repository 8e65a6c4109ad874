"""Haar-like features, as rows of (kind, x, y, width, height): boxes cut into equal cells."""

from typing import Any

import numpy as np

from fastboost.estimators.parameters import integer
from fastboost.kernels.haar import PLACED
from fastboost.records import Array, Bools, Ints

KINDS = ("type-2-x", "type-2-y", "type-3-x", "type-3-y", "type-4")  # scikit-image's names
CELLS = np.array([(2, 1), (1, 2), (3, 1), (1, 3), (2, 2)])  # [kind, (columns, rows)]


def haar_features(height: int, width: int) -> Ints:
    """Every feature of a window, as rows of (kind, x, y, width, height).

    A kind is a position in `KINDS`. The order is that of scikit-image's `haar_like_feature`.
    """
    integer(1).check("height", height)
    integer(1).check("width", width)
    parts = []
    for kind, (n_columns, n_rows) in enumerate(CELLS):
        y, x, tall, wide = np.nonzero(
            _fits(height, n_rows)[:, None, :, None] & _fits(width, n_columns)[:, None, :]
        )
        parts.append(np.column_stack([np.full_like(x, kind), x, y, wide, tall]))
    return np.concatenate(parts, dtype=np.int64)


def _fits(length: int, n_cells: int) -> Bools:
    """[start, size]: whether that many equal cells fill the size and end within the length."""
    start, size = np.ogrid[: int(length), : int(length) + 1]
    return (size > 0) & (size % n_cells == 0) & (start + size <= length)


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
