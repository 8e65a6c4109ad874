"""What happens between rounds: the progress bar, callbacks, the time budget and checkpoints."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, NamedTuple

from sklearn import get_config
from sklearn.utils.metadata_routing import get_routing_for_object

from fastboost.estimators.checkpoint import Checkpoint
from fastboost.estimators.reading import Given
from fastboost.model.fitted import Fitted
from fastboost.training.gradient import Figures, Watcher
from fastboost.training.progress import Progress

if find_spec("sklearn.callback"):
    from sklearn.callback import CallbackSupportMixin, with_callbacks
else:  # before scikit-learn 1.9

    class CallbackSupportMixin:  # type: ignore[no-redef]
        pass

    def with_callbacks(method: Callable[..., Any]) -> Callable[..., Any]:
        return method


__all__ = ["CallbackSupportMixin", "Hooks", "watching", "with_callbacks"]


class Hooks(NamedTuple):
    callback: Callable[[int, dict[str, float]], Any] | None
    checkpoint: Checkpoint | None
    started: float


@dataclass
class _Watcher:
    estimator: Any
    snapshot: Callable[[], Fitted]
    given: Given
    given_val: Given
    hooks: Hooks
    progress: Progress
    context: Any  # scikit-learn's, or None if the estimator has no callbacks of that kind
    saved: float

    def before_round(self) -> None:
        if self.context is not None:
            self._round = self.context.subcontext(task_name="round")
            self._round.call_on_fit_task_begin(**self.arguments("begin"))

    def after_round(self, round_: int, figures: Figures) -> bool:
        self.progress(**figures)
        now, max_time = time.monotonic(), self.estimator.max_time
        if now - self.saved >= self.estimator.checkpoint_interval:
            self.write_checkpoint()
        stop = max_time is not None and now - self.hooks.started >= max_time
        if self.hooks.callback is not None:
            stop |= bool(self.hooks.callback(round_, figures))
        if self.context is not None:
            stop |= self._round.call_on_fit_task_end(**self.arguments("end"))
        return not stop

    def write_checkpoint(self) -> None:
        if self.hooks.checkpoint is not None:
            self.hooks.checkpoint.write(self.snapshot())
            self.saved = time.monotonic()

    def _metadata(self, hook: str) -> dict[str, Any] | None:
        """With routing on, what the callbacks have asked for; with it off, only the weights."""
        offered = {"sample_weight": self.given.sample_weight}
        if get_config()["enable_metadata_routing"]:
            names = ["X_val", "y_val", "sample_weight_val", "offset_val"]
            offered |= dict(zip(names, self.given_val, strict=False), offset=self.given.offset)
            routes = map(get_routing_for_object, getattr(self.estimator, "_skl_callbacks", []))
            asked = set().union(
                *(
                    r.consumes(hook, offered)
                    for r in routes
                    if hasattr(r, hook) or hasattr(r, "route_params")
                )
            )
            offered = {name: offered[name] for name in asked}
        return {name: value for name, value in offered.items() if value is not None} or None

    def arguments(self, moment: str, fitted: bool = True) -> dict[str, Any]:
        return {
            "estimator": self.estimator,
            "X": self.given.X,
            "y": self.given.y,
            "metadata": self._metadata(f"on_fit_task_{moment}"),
            "reconstruction_attributes": (lambda: {"_model": self.snapshot()}) if fitted else None,
        }


@contextmanager
def watching(
    estimator: Any,
    n_rounds: int,
    n_done: int,
    snapshot: Callable[[], Fitted],
    given: Given,
    given_val: Given,
    hooks: Hooks,
) -> Iterator[Watcher]:
    context = None
    if getattr(estimator, "_skl_callbacks", None) or hasattr(estimator, "_parent_callback_ctx"):
        context = estimator._init_callback_context(max_subtasks=n_rounds - n_done)
    with Progress(estimator.verbose, n_rounds, n_done) as progress:
        watcher = _Watcher(
            estimator, snapshot, given, given_val, hooks, progress, context, time.monotonic()
        )
        if context is not None:
            context.call_on_fit_task_begin(**watcher.arguments("begin", fitted=False))
        yield watcher
        watcher.write_checkpoint()
        if context is not None:
            context.call_on_fit_task_end(**watcher.arguments("end"))
