"""The gradient boosting estimators, with their rows on a Dask cluster."""

import copy
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import dask
from distributed import Client

from fastboost.dask import reading
from fastboost.dask.cluster import Cluster
from fastboost.dask.holder import ClusterHolder
from fastboost.dask.predicting import gathered, gathered_scores, lazily
from fastboost.dask.reading import GivenOnCluster
from fastboost.data.sample import Sample
from fastboost.estimators import classifier, regressor
from fastboost.estimators import parameters as p
from fastboost.estimators.gradient_devices import GradientOnDevice
from fastboost.estimators.reading import Given, Training
from fastboost.estimators.watching import Hooks
from fastboost.losses import Loss
from fastboost.model.fitted import Fitted
from fastboost.records import Array, Floats
from fastboost.training.newton_trees import Holder

_DOC = """`fastboost.{}`, fitted to Dask frames or arrays.

    It takes the same parameters, and reaches the same model. Given a Dask collection, it predicts
    a lazy Dask array. `y`, `sample_weight`, `offset` and `groups` may name columns of `X`, which
    are then not features, as in `fit(table, "target")`.

    Parameters
    ----------
    client : distributed.Client, default=None
        The cluster to fit on; by default, the current client's. It is not pickled or saved.
    """

_CLIENT = p.Rule("a distributed.Client", lambda value: isinstance(value, Client)) | p.NONE


class OnCluster(GradientOnDevice):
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
        local._known = X, rows.pop("scores")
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

    def _write(self, fitted: Fitted, path: str | os.PathLike[str], **notes: Any) -> None:
        self.to_local()._write(fitted, path, **notes)

    def _check_parameters(self) -> None:
        _CLIENT.check("client", self.client)
        refusals = {
            f"loss={self.loss!r}": self.loss in ("absolute_error", "quantile", "huber")
            and "its leaves are quantiles of all their rows",
            "line_search": self.line_search and "it needs every row's scores in one place",
            "estimator": self.estimator is not None and "it needs the table in one place",
            "device='cuda'": self.device == "cuda" and "workers use their processors",
        }
        for what, reason in refusals.items():
            if reason:
                raise ValueError(
                    f"{what} cannot be distributed exactly: {reason}. Fit "
                    f"fastboost.{self._local.__name__} in one process."
                )
        super()._check_parameters()

    def _fit(self, given: Given, given_val: Given, hooks: Hooks) -> Fitted:
        with Cluster(self.client) as cluster:
            given, given_val = (GivenOnCluster.of(own, cluster) for own in (given, given_val))
            return super()._fit(given, given_val, hooks)

    def _holder(self) -> Holder:
        return ClusterHolder()

    def _make_loss(self, classes: Array | None, targets: Array) -> Loss:
        return self._portable()._make_loss(classes, targets)

    def _read_training(
        self, given: Any, earlier: Fitted | None
    ) -> tuple[Training, Loss, Floats | None]:
        return reading.read_training(self._portable(), given, earlier)

    def _read_validation(
        self, given: Any, training: Training, loss: Loss, factors: Floats | None
    ) -> Sample:
        return reading.read_validation(self._portable(), given, training, loss, factors)

    def _portable(self) -> Any:
        """The parameters that workers need, without the user's code or an earlier model."""
        parameters = self.to_local().get_params(deep=False)
        return self._local(**parameters | {"scoring": "loss", "random_state": None})


@dataclass(kw_only=True, eq=False, repr=False)
class GradientBoostingClassifier(OnCluster, classifier.GradientBoostingClassifier):
    __doc__ = _DOC.format("GradientBoostingClassifier")
    _local = classifier.GradientBoostingClassifier

    loss: Any = _local.loss
    client: Client | None = None

    predict = lazily(_local.predict)
    predict_proba = lazily(_local.predict_proba)
    predict_log_proba = lazily(_local.predict_log_proba)
    predict_set = lazily(_local.predict_set)
    decision_function = lazily(_local.decision_function)
    apply = lazily(_local.apply)
    shap_values = lazily(_local.shap_values)


@dataclass(kw_only=True, eq=False, repr=False)
class GradientBoostingRegressor(OnCluster, regressor.GradientBoostingRegressor):
    __doc__ = _DOC.format("GradientBoostingRegressor")
    _local = regressor.GradientBoostingRegressor

    loss: Any = _local.loss
    client: Client | None = None

    predict = lazily(_local.predict)
    predict_interval = lazily(_local.predict_interval)
    apply = lazily(_local.apply)
    shap_values = lazily(_local.shap_values)
