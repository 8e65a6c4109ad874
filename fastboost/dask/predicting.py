"""Apply a local model to each partition of a Dask collection, lazily."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd  # type: ignore[import-untyped]

from fastboost.dask.cluster import task
from fastboost.dask.partitions import partitions
from fastboost.records import Array


def lazily(method: Callable[..., Array]) -> Callable[..., Any]:
    """Let a method that gives a result for each row of X give a Dask array for a collection."""

    @wraps(method)
    def dispatch(self: Any, X: Any, *args: Any, **options: Any) -> Any:
        if not dask.is_dask_collection(X):
            return method(self, X, *args, **options)
        model, offset = self.to_local().set_params(n_jobs=1), options.pop("offset", None)
        call = partial(_call, method.__name__, args, options)
        meta = call(model, _blank_row(X), None if offset is None else np.zeros(1))[:0].copy()
        return _map(partial(_call_unless_empty, call, meta), model, X, offset, meta)

    return dispatch


def _call(name: str, args: Any, options: Any, model: Any, X: Any, offset: Any) -> Array:
    options = options if offset is None else options | {"offset": offset}
    return getattr(model, name)(X, *args, **options)


def _call_unless_empty(call: Any, meta: Array, model: Any, X: Any, offset: Any) -> Array:
    return call(model, X, offset) if len(X) else meta


def _blank_row(X: Any) -> Any:
    """One row of missing values. It shows the result's shape, and any mistake in the columns."""
    if X.ndim != 2:
        raise ValueError(f"X must be a table of rows and columns, but its ndim is {X.ndim}.")
    if isinstance(X, da.Array):
        return np.full((1, X.shape[1]), np.nan)
    return pd.DataFrame(np.nan, [0], X.columns)


def _map(work: Callable[..., Array], model: Any, X: Any, offset: Any, meta: Array) -> da.Array:
    parts, sizes = _blocks(X)
    offsets = [None] * len(parts) if offset is None else _offset_blocks(offset, X, len(parts))
    shared = dask.delayed(model, traverse=False)  # so that the graph holds it once
    blocks = [
        da.from_delayed(task(work, shared, part, own), (size, *meta.shape[1:]), meta=meta)
        for part, own, size in zip(parts, offsets, sizes, strict=True)
    ]
    return da.concatenate(blocks)


def _blocks(X: Any) -> tuple[list[Any], Any]:
    """A frame's partitions must stay as the user sees them, for the result to line up with it."""
    parts = partitions(X)
    if isinstance(X, da.Array):
        return parts, X.chunks[0]
    if len(parts) != X.npartitions:  # the optimiser has fused some
        parts = X.to_delayed(optimize_graph=False)
    return parts, [np.nan] * len(parts)


def _offset_blocks(offset: Any, X: Any, n_parts: int) -> list[Any]:
    if isinstance(X, da.Array) and not np.isnan(X.shape[0] + np.shape(offset)[0]):
        offset = da.asarray(offset).rechunk({0: X.chunks[0]})
    if not dask.is_dask_collection(offset) or len(parts := _blocks(offset)[0]) != n_parts:
        raise ValueError("offset must be a Dask collection with the partitions of X.")
    return parts
