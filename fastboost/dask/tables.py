"""The partitions of a user's X. Each is read several times, and must come out the same."""

import zlib
from collections.abc import Callable
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from dask.delayed import Delayed
from scipy import sparse

from fastboost.dask.cluster import Cluster, task
from fastboost.dask.partitions import bounds_of, partitions
from fastboost.data.inputs import Input
from fastboost.data.table import rows_of
from fastboost.records import MAX_ROWS

_HASHED_ROWS = 64


class Partition(NamedTuple):
    source: Delayed
    first_row: int
    n_rows: int
    open: Callable[[Any], Input]  # for the computed source


def find_partitions(
    cluster: Cluster, X: Any, argument: str, look: Callable[[Input], Any] | None
) -> tuple[list[Partition], list[Any]]:
    """Those that have rows, and what `look` makes of each."""
    if X is None and argument == "X_val":
        Input.for_validation(X)
    if sparse.issparse(getattr(X, "_meta", X)):
        raise ValueError(f"{argument} is sparse, but training on Dask needs a dense table.")
    sources = partitions(X)
    tasks = (task(partial(_first_reading, argument, look), source) for source in sources)
    sizes, hashes, seen = zip(*cluster.run(tasks), strict=True)
    if not 0 < sum(sizes) <= MAX_ROWS:
        raise ValueError(f"{argument} has {sum(sizes):,} rows, but needs 1 to {MAX_ROWS:,}.")
    openers = (partial(_reopen, argument, expected) for expected in hashes)
    found = map(Partition, sources, bounds_of(sizes).tolist(), sizes, openers)
    return list(compress(found, sizes)), list(compress(seen, sizes))


def _first_reading(
    argument: str, look: Callable[[Input], Any] | None, X: Any
) -> tuple[int, int, Any]:
    if np.shape(X)[:1] == (0,):
        return 0, 0, None
    opened = Input(X, argument)
    return opened.n_rows, _hash(X), look and look(opened)


def _reopen(argument: str, expected: int, X: Any) -> Input:
    if _hash(X) != expected:
        raise ValueError(
            f"A partition of {argument} came out differently when it was computed again, as can "
            "happen after a shuffle or a merge. Persist the table first, or write it to Parquet."
        )
    return Input(X, argument)


def _hash(X: Any) -> int:
    """Of the number of rows, and of a few of them."""
    few = np.asarray(rows_of(X, np.arange(0, len(X), len(X) // _HASHED_ROWS + 1)))
    content = repr(few.tolist()).encode() if few.dtype == object else few.tobytes()
    return zlib.crc32(content, len(X))
