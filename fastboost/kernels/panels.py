"""From bins to the columns of a panel."""

import numpy as np

from fastboost.jit import Pinned, kernel
from fastboost.kernels.reading import TILE_ROWS
from fastboost.records import Array, Bytes

Span = tuple[int, int]


@kernel
def extend_bundle(codes: Bytes, bins: Bytes, max_codes: int, seen: Array, out: Bytes) -> int:
    """Number each distinct pair (code, bin), and return the count, or 0 if it exceeds the limit.

    `seen[code, bin]` comes filled with -1 and is left holding each pair's number.
    """
    n_codes = 0
    for row in range(len(codes)):
        number = seen[codes[row], bins[row]]
        if number < 0:
            if n_codes == max_codes:
                return 0
            number = seen[codes[row], bins[row]] = n_codes
            n_codes += 1
        out[row] = number
    return n_codes


@kernel
def transpose_into(columns: Pinned[Bytes], own: Span, span: Span, by_row: Bytes) -> None:
    """Write a span of rows of these columns to a flat array, row by row."""
    width = own[1] - own[0]
    for start in range(span[0], span[1], TILE_ROWS):
        for column in range(width):
            values = columns[own[0] + column][start : min(start + TILE_ROWS, span[1])]
            out = by_row[start * width + column :]
            for row in range(len(values)):
                out[np.uint64(row * width)] = values[row]
