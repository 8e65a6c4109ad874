"""scikit-learn's scorers and callbacks, as a gradient boosting fit calls them between rounds."""

import inspect
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.utils.metadata_routing import get_routing_for_object

from fastboost.arrays import Floats
from fastboost.auto.fit import Fit
from fastboost.boosting.callbacks import Callback, History, Metrics
from fastboost.data.reader import Arguments, Reader
from fastboost.estimators.base import showing
from fastboost.model.model import Model
from fastboost.objectives import Objective
from fastboost.objectives.metrics import compiled_metric

if find_spec("sklearn.callback"):
    from sklearn.callback import CallbackSupportMixin, with_callbacks
else:  # before scikit-learn 1.9

    class CallbackSupportMixin:  # type: ignore[no-redef]
        pass

    def with_callbacks(method: Callable[..., Any]) -> Callable[..., Any]:
        return method


__all__ = ["CallbackSupportMixin", "SklearnCallbacks", "make_scorer", "with_callbacks"]


class SklearnCallbacks(Callback):
    """Those that `set_callbacks` has given an estimator, in its callback `context`."""

    def __init__(
        self,
        estimator: Any,
        context: Any,
        arguments: list[Arguments],
        snapshot: Callable[[], Model],
    ) -> None:
        self._estimator, self._context, self._snapshot = estimator, context, snapshot
        self._train, self._validation = arguments

    def start(self, history: History) -> None:
        self._context.call_on_fit_task_begin(**self._arguments("begin", is_fitted=False))

    def before_round(self) -> None:
        self._round = self._context.subcontext(task_name="round")
        self._round.call_on_fit_task_begin(**self._arguments("begin"))

    def after_round(self, round_: int, metrics: Metrics) -> None:
        self.should_stop = self._round.call_on_fit_task_end(**self._arguments("end"))

    def __exit__(self, *exception: Any) -> None:
        if exception[0] is None:
            self._context.call_on_fit_task_end(**self._arguments("end"))

    def _arguments(self, moment: str, is_fitted: bool = True) -> dict[str, Any]:
        attributes = (lambda: {"_model": self._snapshot()}) if is_fitted else None
        return {
            "estimator": self._estimator,
            "X": self._train.X,
            "y": self._train.y,
            "metadata": self._metadata(f"on_fit_task_{moment}"),
            "reconstruction_attributes": attributes,
        }

    def _metadata(self, hook: str) -> dict[str, Any] | None:
        """With routing on, what the callbacks have asked for; with it off, only the weights."""
        offered = {"sample_weight": self._train.sample_weight}
        if get_config()["enable_metadata_routing"]:
            offered |= self._validation.per_row | {"X_val": self._validation.X}
            offered["offset"] = self._train.offset
            routes = map(get_routing_for_object, getattr(self._estimator, "_skl_callbacks", []))
            takers = (r for r in routes if hasattr(r, hook) or hasattr(r, "route_params"))
            offered = {name: offered[name] for r in takers for name in r.consumes(hook, offered)}
        return {name: value for name, value in offered.items() if value is not None} or None


def make_scorer(
    estimator: Any, objective: Objective, fit: Fit, reader: Reader, arguments: Arguments
) -> Callable[[Floats], float] | None:
    """What `scoring` makes of the watched rows' raw scores. They come from these arguments."""
    scoring = estimator.scoring
    if isinstance(scoring, str) and scoring == "loss":
        return None
    data = fit.datasets[-1].gathered()
    if isinstance(scoring, str):
        if metric := compiled_metric(scoring, data, objective):
            return lambda scores: metric(np.ascontiguousarray(objective.output.apply(scores)))
        if scoring not in get_scorer_names():
            raise ValueError(
                f"scoring must be 'loss', a scorer's name or a callable; got {scoring!r}."
            )
    scorer, extras = get_scorer(scoring), {}
    X, y = (reader.rows_of(values, data.origins) for values in (arguments.X, arguments.y))
    takes = inspect.signature(getattr(scorer, "_score_func", scorer)).parameters
    for name in "sample_weight", "groups":
        if name in takes and (values := getattr(arguments, name)) is not None and np.ndim(values):
            extras[name] = np.asarray(reader.rows_of(values, data.origins))
    return lambda scores: float(
        scorer(showing(estimator, fit.model(), (X, scores)), X, y, **extras)
    )
