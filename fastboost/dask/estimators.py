"""The gradient boosting estimators, with their rows on a Dask cluster."""

import copy
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import dask
from distributed import Client

from fastboost import parameters as p
from fastboost.arrays import Floats
from fastboost.backends.base import Backend
from fastboost.dask.backend import ClusterBackend
from fastboost.dask.cluster import Cluster
from fastboost.dask.predicting import gathered, gathered_scores, lazily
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
        twin = copy.copy(self).set_params(client=None)  # a client cannot be copied
        return super(OnCluster, twin).__sklearn_clone__().set_params(client=self.client)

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
