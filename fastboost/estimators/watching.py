"""What happens between rounds: the progress bar, callbacks, the time budget and checkpoints."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, NamedTuple

from sklearn import get_config

from fastboost.estimators.reading import Given
from fastboost.model.fitted import Fitted
from fastboost.training.gradient import Booster, Watcher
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
    checkpoint: str | os.PathLike[str] | None
    started: float


@dataclass
class _Watcher:
    estimator: Any
    snapshot: Callable[[], Fitted]
    given: Given
    hooks: Hooks
    progress: Progress
    context: Any  # scikit-learn's, or None if the estimator has no callbacks of that kind
    saved: float

    def before_round(self) -> None:
        if self.context is not None:
            self._round = self.context.subcontext(task_name="round")
            self._round.call_on_fit_task_begin(**self.arguments())

    def after_round(self, booster: Booster) -> bool:
        figures = {name: values[-1] for name, values in booster.curves.items()}
        self.progress(**figures)
        now, max_time = time.monotonic(), self.estimator.max_time
        if now - self.saved >= self.estimator.checkpoint_interval:
            self.write_checkpoint()
        stop = max_time is not None and now - self.hooks.started >= max_time
        if self.hooks.callback is not None:
            stop |= bool(self.hooks.callback(booster.n_rounds, figures))
        if self.context is not None:
            stop |= self._round.call_on_fit_task_end(**self.arguments())
        return not stop

    def write_checkpoint(self) -> None:
        if self.hooks.checkpoint is not None:
            self.estimator._write(self.snapshot(), self.hooks.checkpoint)
            self.saved = time.monotonic()

    def arguments(self, fitted: bool = True) -> dict[str, Any]:
        # With routing on, a callback may get only what it has asked for.
        weights = None if get_config()["enable_metadata_routing"] else self.given.sample_weight
        return {
            "estimator": self.estimator,
            "X": self.given.X,
            "y": self.given.y,
            "metadata": None if weights is None else {"sample_weight": weights},
            "reconstruction_attributes": (lambda: {"_model": self.snapshot()}) if fitted else None,
        }


@contextmanager
def watching(
    estimator: Any, n_done: int, snapshot: Callable[[], Fitted], given: Given, hooks: Hooks
) -> Iterator[Watcher]:
    context = None
    if getattr(estimator, "_skl_callbacks", None) or hasattr(estimator, "_parent_callback_ctx"):
        context = estimator._init_callback_context(max_subtasks=estimator.n_estimators - n_done)
    with Progress(estimator.verbose, estimator.n_estimators, n_done) as progress:
        watcher = _Watcher(estimator, snapshot, given, hooks, progress, context, time.monotonic())
        if context is not None:
            context.call_on_fit_task_begin(**watcher.arguments(fitted=False))
        yield watcher
        watcher.write_checkpoint()
        if context is not None:
            context.call_on_fit_task_end(**watcher.arguments())
