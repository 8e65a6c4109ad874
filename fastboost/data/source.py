"""Read columns of any number type and stride where they lie, so that no table is copied."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastboost.arrays import Array, Floats, Ints
from fastboost.jit import inner, kernel, shared
from fastboost.jit.simd import as_int, number_reader, prefetch_address

NUMBER_TYPES = tuple(map(np.dtype, ("f8", "f4", "i8", "i4", "i2", "i1", "u8", "u4", "u2", "u1")))
_read_number = number_reader(NUMBER_TYPES)
_FLOAT64, _FLOAT32 = (NUMBER_TYPES.index(np.dtype(name)) for name in ("f8", "f4"))
TILE_ROWS = 256  # they stay in cache while each of their features is read
_LONG_ROW_BYTES = 1024  # beyond it, the next tile would not stay in cache beside this one
_BYTES_AHEAD = 128
_TURNS = 4


class Source(NamedTuple):
    """Where a table's values lie. Either the first four fields are empty, or the last three."""

    addresses: Ints  # [feature]: of its first value
    strides: Ints  # [feature], in bytes
    types: Ints  # [feature]: a position in NUMBER_TYPES
    rows: Ints  # which rows of the columns the table has; empty for all
    first_entry: Ints  # [row + 1]: a sparse table's rows
    entry_features: NDArray[np.int32]
    entry_values: Floats


class Columns(NamedTuple):
    """Some features' values, end to end. In a sparse column, row `n_rows` stands for all zeros."""

    first: Ints  # [feature + 1]
    values: Floats
    rows: Ints


@shared
def read_column(source: Source, feature: int, start: int, out: Floats) -> None:
    """Fill `out` with a dense feature's values, from row `start` on."""
    address, stride = source.addresses[feature], source.strides[feature]
    kind = source.types[feature]
    # The usual cases get loops with no choice inside.
    first, single, double = address + start * stride, as_int(_FLOAT32), as_int(_FLOAT64)
    if len(source.rows):
        rows = source.rows[start:]
        if kind == single:
            _read_rows(address, stride, single, rows, out)
        elif kind == double:
            _read_rows(address, stride, double, rows, out)
        else:
            _read_rows(address, stride, kind, rows, out)
        return
    if kind == single and stride == 4:
        _read_run(first, as_int(4), single, out)
    elif kind == double and stride == 8:
        _read_run(first, as_int(8), double, out)
    elif kind == single:
        _read_run(first, stride, single, out)
    elif kind == double:
        _read_run(first, stride, double, out)
    else:
        _read_run(first, stride, kind, out)
    _fetch_ahead(first, stride, feature, min(len(out), TILE_ROWS))


@inner
def position_in(ascending: Array, value: int) -> int:
    """The last position whose item is at most `value`, or 0."""
    position, size = 0, len(ascending)
    while size > 1:
        half = size >> 1
        position += half * (ascending[np.uint64(position + half)] <= value)
        size -= half
    return position


@inner
def read_cell(source: Source, feature: int, row: int) -> float:
    """One value, of a dense or a sparse table."""
    if len(source.first_entry):
        span = slice(source.first_entry[row], source.first_entry[row + 1])
        stored = source.entry_features[span]
        k = position_in(stored, as_int(feature))
        return source.entry_values[span][k] if len(stored) and stored[k] == feature else 0.0
    row, at = source.rows[np.uint64(row)] if len(source.rows) else row, np.uint64(feature)
    return _read_number(source.addresses[at] + row * source.strides[at], source.types[at])


@kernel
def read_columns(source: Source, first_feature: int, out: Floats) -> None:
    """Fill `out[feature - first_feature, row]`."""
    for start in range(0, out.shape[1], TILE_ROWS):
        for k in range(len(out)):
            read_column(source, first_feature + k, start, out[k, start : start + TILE_ROWS])


@kernel
def read_cells(source: Source, rows: Ints, features: Ints, out: Floats) -> None:
    for k in range(len(out)):
        out[k] = read_cell(source, features[k], rows[k])


@kernel
def widen_ranges(source: Source, span: tuple[int, int], tile: Floats, ranges: Floats) -> None:
    """Update `ranges[feature, (lowest, highest)]` with these rows, NaN aside."""
    for start in range(span[0], span[1], len(tile)):
        values = tile[: min(len(tile), span[1] - start)]
        for feature in range(len(ranges)):
            read_column(source, feature, start, values)
            lowest, highest, outside = ranges[feature, 0], ranges[feature, 1], False
            for k in range(len(values)):  # this vectorises, and soon is all that runs
                outside |= (values[k] < lowest) | (values[k] > highest)
            if outside:
                for k in range(len(values)):
                    lowest = values[k] if values[k] < lowest else lowest
                    highest = values[k] if values[k] > highest else highest
            ranges[feature, 0], ranges[feature, 1] = lowest, highest


@inner
def _read_run(address: int, stride: int, kind: int, out: Floats) -> None:
    for k in range(len(out)):
        out[k] = _read_number(address + k * stride, kind)


@inner
def _read_rows(address: int, stride: int, kind: int, rows: Ints, out: Floats) -> None:
    for k in range(len(out)):
        out[k] = _read_number(address + rows[k] * stride, kind)


@inner
def _fetch_ahead(address: int, stride: int, feature: int, n_rows: int) -> None:
    """A tile is read in too many streams for the processor to foresee."""
    if 0 < stride <= 8:  # a column of its own
        for ahead in range(n_rows * stride, 2 * n_rows * stride, 64):
            prefetch_address(address + ahead)
        return
    # Neighbouring features share cache lines, so they take turns at the rows.
    address += n_rows * stride if stride <= _LONG_ROW_BYTES else _BYTES_AHEAD
    for row in range(feature % _TURNS, n_rows, _TURNS):
        prefetch_address(address + row * stride)
