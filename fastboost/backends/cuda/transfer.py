"""A table's values on the GPU, a piece at a time, so that a large one never has to fit there."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastboost.arrays import Array
from fastboost.data.source import NUMBER_TYPES, TILE_ROWS, Source, read_column
from fastboost.data.table import GPU_CELLS_COPIED, GpuTable, SparseTable, Table
from fastboost.jit import kernel, map_threads, spans
from fastboost.jit.gpu.machine import send, staging_array, wait_for_gpu, xp

_CELLS_SENT = 2**21  # at a time, from the host
_MOST_SENDERS = 8  # more would only wait for the bus

Work = Callable[[int, Any], None]  # (first row, values [feature, row] as float32 or float64)


def for_pieces(table: Table, work: Work, n_threads: int) -> None:
    """Call `work` for every piece, in any order. Its values last for the launches that it makes."""
    if isinstance(table, GpuTable):
        for start, stop in spans(table.n_rows, max(GPU_CELLS_COPIED // table.n_features, 1)):
            work(start, xp.ascontiguousarray(table.values(start, stop).T))
        return
    pieces = spans(table.n_rows, max(_CELLS_SENT // table.n_features, 1))
    n_senders = min(n_threads, _MOST_SENDERS, len(pieces))
    shares = [pieces[k::n_senders] for k in range(n_senders)]
    wait_for_gpu()
    map_threads(partial(_send_pieces, table, work), shares, n_senders)


def _send_pieces(table: Table, work: Work, pieces: list[tuple[int, int]]) -> None:
    shape, dtype = ((pieces[0][1] - pieces[0][0]) * table.n_features,), _narrowest_float(table)
    staged, sent = staging_array(shape, dtype), xp.empty(shape, dtype)
    for start, stop in pieces:
        size = (stop - start) * table.n_features
        values = staged[:size].reshape(table.n_features, -1)
        if isinstance(table, SparseTable):
            table.matrix[start:stop].toarray(out=values.T)
        else:
            _read_rows(table.source, start, values)
        send(staged[:size], sent[:size])
        work(start, sent[:size].reshape(values.shape))
    wait_for_gpu()


def _narrowest_float(table: Table) -> np.dtype:
    if isinstance(table, SparseTable):
        return table.matrix.dtype
    return np.result_type(np.float32, *(NUMBER_TYPES[k] for k in set(table.source.types.tolist())))


@kernel
def _read_rows(source: Source, first_row: int, out: Array) -> None:
    for start in range(0, out.shape[1], TILE_ROWS):
        for feature in range(len(out)):
            read_column(source, feature, first_row + start, out[feature, start : start + TILE_ROWS])
