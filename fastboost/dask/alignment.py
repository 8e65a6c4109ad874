"""Whether y, weights, offsets and groups have the rows of X, in its order."""

import re
from operator import attrgetter
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd  # type: ignore[import-untyped]
from distributed import Client, futures_of

from fastboost.dask.cluster import task
from fastboost.dask.partitions import FRAMES, to_partitions

# The keys of a shuffle's inner tasks. They are all that shows it once a frame has become an array.
_SHUFFLING = re.compile(
    r"(shuffle|hash-join)-transfer-|shuffle-partition-|inter-broadcastjoin-"
    r"|split-(stage-\d+-)?(task|simple)shuffle-"
)
_FRAME_TO_ARRAY = re.compile(r"\b(values|to_records)-")
# Dask's classes of expression that keep every row in its place. They are private, so they go by
# name: one that is renamed leads to a comparison of indexes, not to an error on import.
_KEEPING_ROWS = {"Elemwise", "UFuncElemwise", "Categorize", "GetDummies", "Repartition"}
_PANDAS = pd.DataFrame | pd.Series


def is_shuffled(values: Any) -> bool:
    """If so, each computation may give its rows in another order."""
    return dask.is_dask_collection(values) and _has_key(to_partitions(values)[0], _SHUFFLING)


def split_columns(X: Any, arguments: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """X without the columns that arguments name, and the arguments with those for the names."""
    named = {argument: value for argument, value in arguments.items() if _is_name(X, value)}
    taken = []
    for argument, value in named.items():
        for name in [value] if isinstance(value, str) else value:
            if not isinstance(X, dd.DataFrame | pd.DataFrame) or name not in X.columns:
                raise ValueError(
                    f"{argument} names the column {name!r}, but its table is not a Dask or pandas "
                    "frame with that column."
                )
            taken.append(name)
    if not taken:
        return X, arguments
    columns = {argument: X[value] for argument, value in named.items()}
    return X.drop(columns=list(dict.fromkeys(taken))), arguments | columns


def check_aligned(X: Any, arguments: dict[str, Any], client: Client | None) -> None:
    """Refuse each argument that cannot be shown to pair with X by position."""
    for argument, values in arguments.items():
        if X is None or values is None or np.isscalar(values) or _is_name(X, values):
            continue
        if doubt := _doubt(X, values, client):
            raise ValueError(
                f"The rows of {argument} cannot be paired with those of its table: {doubt}. Keep "
                f"them in one frame, and name the column, as in {argument}='column'."
            )


def _is_name(X: Any, value: Any) -> bool:
    if isinstance(value, list) and value and all(isinstance(item, str) for item in value):
        # Beside a local table, a list with an item for each row is one of labels.
        return isinstance(X, dd.DataFrame) or (isinstance(X, pd.DataFrame) and len(value) != len(X))
    return isinstance(value, str)


def _doubt(X: Any, values: Any, client: Client | None) -> str | None:
    pair = X, values
    if any(map(is_shuffled, pair)):
        return "after a merge, a sort or another shuffle, Dask may order each in its own way"
    if not any(isinstance(own, FRAMES) for own in pair):
        return _doubt_of_arrays(X, values)
    if not all(isinstance(own, FRAMES | _PANDAS) for own in pair):
        return "only one has an index, and Dask may have reordered that one, as from_pandas does"
    if all(isinstance(own, FRAMES) for own in pair) and _sources(X.expr) == _sources(values.expr):
        return None
    return _doubt_of_indexes(X, values, client)


def _doubt_of_arrays(X: Any, values: Any) -> str | None:
    """An array is in the order that the user gave it, unless it was made from a Dask frame."""
    were_frames = [isinstance(a, da.Array) and _has_key(a, _FRAME_TO_ARRAY) for a in (X, values)]
    if not any(were_frames):
        return None
    if not all(were_frames):
        return "only one was made from a Dask frame, which Dask may have reordered"
    if {own.key for own in futures_of(X)} != {own.key for own in futures_of(values)}:
        return "they were made from Dask frames and persisted apart, and have no index to compare"
    return None


def _doubt_of_indexes(X: Any, values: Any, client: Client | None) -> str | None:
    (index, is_numbered), (other, is_other_numbered) = _index(X, client), _index(values, client)
    if len(index) != len(other):
        return f"it has {len(other)} rows, but its table has {len(index)}"
    if not index.equals(other):
        return (
            f"their indexes differ, starting {other[:3].tolist()} and {index[:3].tolist()} "
            "(from_pandas sorts by the index unless sort=False)"
        )
    if is_numbered or is_other_numbered or not index.is_unique:
        return (
            "they are computed apart, and an index that repeats, or that counts from 0 in each "
            "partition as after a merge, does not tell which row is which"
        )
    return None


def _index(values: Any, client: Client | None) -> tuple[pd.Index, bool]:
    """All of it, and whether it may be no more than Dask's numbering of each partition."""
    if isinstance(values, _PANDAS):
        return values.index, False
    tasks = [task(attrgetter("index"), part) for part in to_partitions(values)]
    parts = dask.compute(*tasks, scheduler=client)
    is_users = all(
        _is_a(expr, "FromPandas", *_KEEPING_ROWS) and not _is_a(expr, "ResetIndex")
        for expr in values.expr.walk()
    )
    is_numbered = not is_users and all(own.equals(pd.RangeIndex(len(own))) for own in parts)
    filled = [own for own in parts if len(own)] or parts
    return filled[0].append(list(filled[1:])), is_numbered


def _sources(expr: Any) -> frozenset[Any]:
    """The last steps that chose or ordered a frame's rows. The same steps give the same rows."""
    found, seen, waiting = set(), set(), [expr]
    while waiting:
        expr = waiting.pop()
        if expr._name in seen:
            continue
        seen.add(expr._name)
        if _is_a(expr, "Filter"):
            found.add((_sources(expr.frame), expr.predicate._name))
        elif _is_a(expr, "Assign", "Isin"):
            waiting.append(expr.frame)
        elif _is_a(expr, *_KEEPING_ROWS) and (inputs := _row_inputs(expr)):
            waiting += inputs
        else:
            found.add(expr._name)
    return frozenset(found)


def _row_inputs(expr: Any) -> list[Any]:
    """Without those that are broadcast, such as a mean."""
    return [own for own in expr.dependencies() if own.ndim and not _is_a(own, "Reduction")]


def _is_a(expr: Any, *class_names: str) -> bool:
    return any(base.__name__ in class_names for base in type(expr).__mro__)


def _has_key(collection: Any, pattern: re.Pattern[str]) -> bool:
    return any(map(pattern.search, map(str, collection.dask)))
