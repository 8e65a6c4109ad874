"""The gradient boosting estimators for Dask: fitted on a cluster, and predicting lazily."""

import copy
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any, ClassVar, Self

import dask
import dask.array as da
import numpy as np
import pandas as pd  # type: ignore[import-untyped]
from distributed import Client

from fastboost import parameters as p
from fastboost.arrays import Array, Floats
from fastboost.backends.base import Backend
from fastboost.dask.alignment import check_aligned, is_shuffled, split_columns
from fastboost.dask.backend import ClusterBackend
from fastboost.dask.cluster import Cluster, task
from fastboost.dask.partitions import computed, to_partitions
from fastboost.dask.reading import ClusterReader
from fastboost.data.reader import Arguments, Reader
from fastboost.estimators import gradient_boosting
from fastboost.estimators.base import fitted_model, showing
from fastboost.estimators.gradient_boosting import GradientBoosting
from fastboost.parameters import parameter

_CLIENT = p.Rule("a distributed.Client", lambda value: isinstance(value, Client)) | p.NONE


class OnCluster(GradientBoosting):
    _local: ClassVar[Any]  # the class that does the same in one process
    client: Client | None

    def to_local(self) -> Any:
        """The same estimator, fitted or not, as one that needs no Dask."""
        local = object.__new__(self._local)
        local.__dict__ = {name: value for name, value in vars(self).items() if name != "client"}
        return local

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an ordinary model file, which `fastboost.load` reads without Dask."""
        self.to_local().save(path)

    def score(self, X: Any, y: Any, sample_weight: Any = None, **options: Any) -> float:
        """As the local estimator's. The predictions and y are gathered into this process."""
        local, rows = self.to_local(), {"y": y, "sample_weight": sample_weight}
        if "offset" in options:
            rows["offset"] = options.pop("offset")
        if not dask.is_dask_collection(X):
            X, rows = gathered(X, rows, self.client)
            return local.score(X, **rows, **options)
        rows, X = gathered_scores(self.to_local(), X, rows, self.client), object()
        local = showing(local, fitted_model(self), (X, rows.pop("scores")))
        return local.score(X, **rows, **options)

    def calibrate(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> Self:
        """As the local estimator's. All the rows are gathered into this process."""
        rows = {"y": y, "sample_weight": sample_weight, "offset": offset}
        X, rows = gathered(X, rows, self.client)
        return self._local.calibrate(self, X, **rows)

    def _staged_scores(self, X: Any, offset: Any = None) -> Iterator[Floats]:
        X, rows = gathered(X, {"offset": offset}, self.client)
        return super()._staged_scores(X, **rows)

    def __sklearn_clone__(self) -> Self:
        unbound = copy.copy(self).set_params(client=None)  # a client cannot be copied
        return super(OnCluster, unbound).__sklearn_clone__().set_params(client=self.client)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return state | {"attributes": state["attributes"] | {"client": None}}

    def _file_header(self) -> dict[str, Any]:
        return GradientBoosting._file_header(self.to_local())

    def _backend(self) -> Backend:
        if self.device == "cuda":
            why = "workers use their processors"
            raise ValueError(ClusterBackend.refusal.format(what="device='cuda'", why=why))
        return ClusterBackend()

    @contextmanager
    def _opened(self, arguments: list[Arguments]) -> Iterator[tuple[Reader, list[Arguments]]]:
        with Cluster(self.client) as cluster:
            reader = ClusterReader(self._reader(), cluster)
            yield reader, list(map(reader.aligned, arguments))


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


@dataclass(eq=False, repr=False)
class GradientBoostingClassifier(
    OnCluster, gradient_boosting.GradientBoostingClassifier, public="fastboost.dask"
):
    """`fastboost.GradientBoostingClassifier`, fitted to Dask frames or arrays.

    It takes the same parameters, and reaches the same model. Given a Dask collection, it predicts
    a lazy Dask array. `y`, `sample_weight`, `offset` and `groups` may name columns of `X`, which
    are then not features, as in `fit(table, "target")`.

    Parameters
    ----------
    client : distributed.Client, default=None
        The cluster to fit on; by default, the current client's. It is not pickled or saved.
    """

    _local = gradient_boosting.GradientBoostingClassifier
    loss: Any = parameter(_local.loss, p.ANYTHING)
    client: Client | None = parameter(None, _CLIENT)

    predict = lazily(_local.predict)
    predict_proba = lazily(_local.predict_proba)
    predict_log_proba = lazily(_local.predict_log_proba)
    predict_set = lazily(_local.predict_set)
    decision_function = lazily(_local.decision_function)
    apply = lazily(_local.apply)
    shap_values = lazily(_local.shap_values)


@dataclass(eq=False, repr=False)
class GradientBoostingRegressor(
    OnCluster, gradient_boosting.GradientBoostingRegressor, public="fastboost.dask"
):
    """`fastboost.GradientBoostingRegressor`, fitted to Dask frames or arrays.

    It takes the same parameters, and reaches the same model. Given a Dask collection, it predicts
    a lazy Dask array. `y`, `sample_weight`, `offset` and `groups` may name columns of `X`, which
    are then not features, as in `fit(table, "target")`.

    Parameters
    ----------
    client : distributed.Client, default=None
        The cluster to fit on; by default, the current client's. It is not pickled or saved.
    """

    _local = gradient_boosting.GradientBoostingRegressor
    loss: Any = parameter(_local.loss, p.ANYTHING)
    client: Client | None = parameter(None, _CLIENT)

    predict = lazily(_local.predict)
    predict_interval = lazily(_local.predict_interval)
    apply = lazily(_local.apply)
    shap_values = lazily(_local.shap_values)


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
    parts = to_partitions(X, optimize=is_alone and not is_by_row)
    if not isinstance(X, da.Array) and len(parts) != X.npartitions:
        # The optimiser has fused some, and the result would not line up with the user's frame.
        parts = to_partitions(X, optimize=False)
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
    parts = to_partitions(offset, optimize=False)
    if not dask.is_dask_collection(offset) or len(parts) != n_parts:
        raise ValueError("offset must name a column, or be a collection with the partitions of X.")
    return parts
