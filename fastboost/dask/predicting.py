"""Apply a local model to each partition of a Dask collection, lazily."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd  # type: ignore[import-untyped]
from distributed import Client

from fastboost.arrays import Array
from fastboost.dask.alignment import check_aligned, is_shuffled, split_columns
from fastboost.dask.cluster import task
from fastboost.dask.partitions import computed, partitions


def lazily(method: Callable[..., Array]) -> Callable[..., Any]:
    """Let a method that gives a result for each row of X give a Dask array for a collection."""

    @wraps(method)
    def dispatch(self: Any, X: Any, *args: Any, **options: Any) -> Any:
        if not dask.is_dask_collection(X):
            if options.get("offset") is not None:
                X, rows = gathered(X, {"offset": options["offset"]}, self.client)
                options |= rows
            return method(self, X, *args, **options)
        if is_shuffled(X):
            raise ValueError(
                "The rows come from a merge, a sort or another shuffle, which Dask may order in "
                "one way for the table and in another for its predictions. Persist the whole table "
                "first, or write it to Parquet."
            )
        rows = {"offset": options.pop("offset", None)}
        check_aligned(X, rows, self.client)
        X, rows = split_columns(X, rows)
        call = partial(_call, method.__name__, args, options)
        return _map(call, self.to_local(), X, rows["offset"], is_alone=True)

    return dispatch


def gathered(X: Any, rows: dict[str, Any], client: Client | None) -> tuple[Any, dict[str, Any]]:
    """A table and the arguments that have a value for each of its rows, in this process."""
    check_aligned(X, rows, client)
    if any(map(dask.is_dask_collection, (X, *rows.values()))):
        rows = computed(rows | {"X": X}, client)
        X = rows.pop("X")
    return split_columns(X, rows)


def gathered_scores(
    model: Any, X: Any, rows: dict[str, Any], client: Client | None
) -> dict[str, Any]:
    """As `gathered`, with raw "scores" in place of X and the offset."""
    check_aligned(X, rows, client)
    X, rows = split_columns(X, rows)
    call, offset = partial(_call, "_scores", (), {}), rows.pop("offset", None)
    return computed(rows | {"scores": _map(call, model, X, offset, is_alone=False)}, client)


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


def _map(call: Callable[..., Array], model: Any, X: Any, offset: Any, is_alone: bool) -> da.Array:
    """Only what `is_alone` is optimised: X must share its tasks with any columns beside it."""
    model, is_by_row = model.set_params(n_jobs=1), not (offset is None or np.isscalar(offset))
    meta = call(model, _blank_row(X), np.zeros(1) if is_by_row else offset)[:0].copy()
    parts = partitions(X, optimize=is_alone and not is_by_row)
    if not isinstance(X, da.Array) and len(parts) != X.npartitions:
        # The optimiser has fused some, and the result would not line up with the user's frame.
        parts = partitions(X, optimize=False)
    sizes = X.chunks[0] if isinstance(X, da.Array) else [np.nan] * len(parts)
    offsets = _offset_blocks(offset, X, len(parts)) if is_by_row else [offset] * len(parts)
    work = partial(_call_unless_empty, call, meta)
    shared = dask.delayed(model, traverse=False)  # so that the graph holds it once
    blocks = [
        da.from_delayed(task(work, shared, part, own), (size, *meta.shape[1:]), meta=meta)
        for part, own, size in zip(parts, offsets, sizes, strict=True)
    ]
    return da.concatenate(blocks)


def _offset_blocks(offset: Any, X: Any, n_parts: int) -> list[Any]:
    if isinstance(X, da.Array) and not np.isnan(X.shape[0] + np.shape(offset)[0]):
        offset = da.asarray(offset).rechunk({0: X.chunks[0]})
    parts = partitions(offset, optimize=False)
    if not dask.is_dask_collection(offset) or len(parts) != n_parts:
        raise ValueError("offset must name a column, or be a collection with the partitions of X.")
    return parts
