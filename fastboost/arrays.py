"""Type aliases for arrays. In comments, shapes are given as [axis, axis]."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Bools = NDArray[np.bool_]
Bytes = NDArray[np.uint8]
Floats = NDArray[np.float64]
Indices = NDArray[np.uint32]
Ints = NDArray[np.int64]
Masks = NDArray[np.uint64]
Array = NDArray[Any]

WORD = 64  # rows to a mask
