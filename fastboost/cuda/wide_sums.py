"""64-bit sums in shared memory, which has atomic additions of only 32 bits.

A sum's low half is at `halves[at]`, and its high half at `halves[at + gap]`.
"""

from typing import Any

import numpy as np

from fastboost.jit import inner
from fastboost.jit.gpu.threads import atomic_add


@inner
def add_wide(halves: Any, at: int, gap: int, value: int) -> None:
    low = np.uint32(value & 0xFFFFFFFF)
    before = atomic_add(halves, np.uint32(at), low)
    high = np.uint32((value >> 32) + (np.uint32(before + low) < low) & 0xFFFFFFFF)
    if high:
        atomic_add(halves, np.uint32(at + gap), high)


@inner
def read_wide(halves: Any, at: int, gap: int) -> np.int64:
    return np.int64(halves[at + gap]) << 32 | np.int64(halves[at])
