"""Dask collections as lists of partitions, with the same rows in each."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd  # type: ignore[import-untyped]
from dask.delayed import Delayed
from distributed import Client

from fastboost.arrays import Ints
from fastboost.dask.cluster import Cluster, task
from fastboost.data.table import rows_of

FRAMES = dd.DataFrame | dd.Series | dd.Index


def to_partitions(values: Any, optimize: bool = True) -> list[Delayed]:
    """Something that is no Dask collection is one partition.

    Unless they are optimised, columns of one frame share the tasks that make its partitions.
    """
    if not dask.is_dask_collection(values):
        return [dask.delayed(values, traverse=False)]
    if isinstance(values, da.Array):
        return list(with_whole_rows(values).to_delayed(optimize_graph=optimize).ravel())
    if isinstance(values, FRAMES):
        return values.to_delayed(optimize_graph=optimize)
    raise ValueError(f"Make a Dask frame or array of this {type(values).__name__}.")


def computed(arguments: dict[str, Any], client: Client | None) -> dict[str, Any]:
    """All rows of each, in this process, from one computation."""
    lazy = {name: own for name, own in arguments.items() if dask.is_dask_collection(own)}
    parts = [to_partitions(own, optimize=len(lazy) == 1) for own in lazy.values()]
    results = dask.compute(*parts, scheduler=client)
    return arguments | dict(zip(lazy, map(_concatenate, results), strict=True))


def held(cluster: Cluster, table: dd.DataFrame) -> dd.DataFrame:
    """Computed once, and kept on the workers until the fit ends."""
    parts = cluster.start(task(pd.DataFrame, part) for part in to_partitions(table))
    return dd.from_delayed(parts, meta=table._meta, verify_meta=False)


def with_whole_rows(array: da.Array) -> da.Array:
    return array.rechunk(dict.fromkeys(range(1, array.ndim), -1))


def aligned(cluster: Cluster, values: Any, bounds: Ints, argument: str) -> list[Any]:
    """Cut at these rows. Even two columns of one frame may come in different partitions."""
    if values is None or np.isscalar(values):
        return [values] * (len(bounds) - 1)
    parts = cluster.start(to_partitions(values))
    own_bounds = _measure(cluster, parts)
    if own_bounds[-1] != bounds[-1]:
        raise ValueError(f"{argument} has {own_bounds[-1]} rows, but its table has {bounds[-1]}.")

    def joined(start: int, stop: int) -> Delayed:
        found = dict(overlaps(own_bounds, start, stop))
        return task(partial(_join, list(found.values())), *(parts[k] for k in found))

    return [joined(start, stop) for start, stop in pairwise(bounds)]


def gather_rows(cluster: Cluster, values: Any, rows: Ints | None) -> Any:
    """These rows, which ascend, or all, in this process."""
    if rows is None:
        return computed({"rows": values}, cluster.client)["rows"]
    if not dask.is_dask_collection(values):
        return rows_of(values, rows)
    parts = to_partitions(values)
    bounds = _measure(cluster, parts)
    wanted = zip(parts, split_rows(rows, bounds[:-1]), strict=True)
    return _concatenate(cluster.run(task(partial(rows_of, rows=own), p) for p, own in wanted))


def bounds_of(sizes: Sequence[int]) -> Ints:
    return np.cumsum([0, *sizes])


def split_rows(rows: Ints, first_rows: Any) -> list[Ints]:
    """Ascending rows by partition, counted from its first."""
    parts = np.split(rows, np.searchsorted(rows, first_rows[1:]))
    return [own - first for own, first in zip(parts, first_rows, strict=True)]


def overlaps(bounds: Ints, start: int, stop: int) -> Iterator[tuple[int, slice]]:
    """The partitions that have rows of this range, and which of their own those are."""
    for k in range(np.searchsorted(bounds, start, "right") - 1, np.searchsorted(bounds, stop)):
        if bounds[k] < bounds[k + 1]:
            yield k, slice(max(start - bounds[k], 0), min(stop, bounds[k + 1]) - bounds[k])


def _measure(cluster: Cluster, parts: list[Any]) -> Ints:
    return bounds_of(cluster.run(task(len, part) for part in parts))


def _join(spans: list[slice], *parts: Any) -> Any:
    pairs = zip(parts, spans, strict=True)
    return _concatenate([getattr(part, "iloc", part)[span] for part, span in pairs])


def _concatenate(parts: list[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    return pd.concat(parts) if hasattr(parts[0], "iloc") else np.concatenate(parts)
