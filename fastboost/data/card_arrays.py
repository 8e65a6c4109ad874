"""Arrays that the user keeps on a GPU, such as CuPy's. Only they import the GPU's libraries."""

from typing import Any

import numpy as np


def is_on_card(values: Any) -> bool:
    return hasattr(values, "__cuda_array_interface__")


def on_host(values: Any) -> Any:
    """A copy, if the values are on a GPU."""
    if not is_on_card(values):
        return values
    from fastboost.jit.gpu.machine import to_host, xp

    return to_host(xp.asarray(values))


def card_floats(values: Any, argument: str) -> Any:
    """As float32 or float64, still on the card."""
    from fastboost.jit.gpu.machine import xp

    array = xp.asanyarray(values)
    if array.dtype.kind not in "biuf":
        raise ValueError(
            f"{argument} is on a GPU, so it must hold real numbers, not {array.dtype}."
        )
    return array.astype(np.result_type(array.dtype, np.float32), copy=False)
