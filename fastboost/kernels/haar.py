"""Rectangle features from integral images, for `LANES` windows at once."""

from typing import Any

import numpy as np

from fastboost.jit import inner, kernel
from fastboost.jit.wide_lanes import LANES, load, store
from fastboost.records import Array, Floats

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


@inner
def _second_less_first(integral: Array, at: int, along: int, across: int) -> Any:
    second = rectangle_sum(integral, at + along, along, across)
    return second - rectangle_sum(integral, at, along, across)


@kernel
def read_features(integrals: Floats, features: Array, spare: Floats, out: Floats) -> None:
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
