"""What happens between rounds: the progress bar, callbacks, the time budget and checkpoints."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from fastboost.model.fitted import Fitted
from fastboost.training.gradient import Booster
from fastboost.training.progress import Progress

if find_spec("sklearn.callback"):
    from sklearn.callback import CallbackSupportMixin, with_callbacks
else:  # before scikit-learn 1.9

    class CallbackSupportMixin:  # type: ignore[no-redef]
        pass

    def with_callbacks(method: Callable[..., Any]) -> Callable[..., Any]:
        return method


__all__ = ["CallbackSupportMixin", "Watcher", "watching", "with_callbacks"]


class Watcher:
    """Called before each round, and after it to say whether the fit should go on."""

    def __init__(
        self,
        estimator: Any,
        snapshot: Callable[[], Fitted],
        progress: Progress,
        context: Any,
        arguments: dict[str, Any],
    ) -> None:
        self._estimator, self._snapshot, self._progress = estimator, snapshot, progress
        self._context, self._arguments = context, arguments
        self._saved = time.monotonic()

    def before_round(self) -> None:
        if self._context is not None:
            self._round = self._context.subcontext(task_name="round")
            self._round.call_on_fit_task_begin(**self._hook_arguments())

    def after_round(self, booster: Booster) -> bool:
        estimator, now = self._estimator, time.monotonic()
        figures = {name: values[-1] for name, values in booster.curves.items()}
        self._progress(**figures)
        checkpoint, callback = self._arguments["checkpoint"], self._arguments["callback"]
        if checkpoint is not None and now - self._saved >= estimator.checkpoint_interval:
            estimator._write(self._snapshot(), checkpoint)
            self._saved = time.monotonic()
        stop = (
            estimator.max_time is not None
            and now - self._arguments["started"] >= estimator.max_time
        )
        if callback is not None:
            stop |= bool(callback(booster.n_rounds, figures))
        if self._context is not None:
            stop |= self._round.call_on_fit_task_end(**self._hook_arguments())
        return not stop

    def _hook_arguments(self, fitted: bool = True) -> dict[str, Any]:
        return {
            "estimator": self._estimator,
            "X": self._arguments["X"],
            "y": self._arguments["y"],
            "reconstruction_attributes": (lambda: {"_model": self._snapshot()}) if fitted else None,
        }


@contextmanager
def watching(
    estimator: Any, booster: Booster, snapshot: Callable[[], Fitted], **arguments: Any
) -> Iterator[Watcher]:
    """Watch a fit, in scikit-learn's protocol too if the estimator has such callbacks."""
    context = None
    if getattr(estimator, "_skl_callbacks", None) or hasattr(estimator, "_parent_callback_ctx"):
        rounds_left = estimator.n_estimators - booster.n_rounds
        context = estimator._init_callback_context(max_subtasks=rounds_left)
    with Progress(estimator.verbose, estimator.n_estimators, booster.n_rounds) as progress:
        watcher = Watcher(estimator, snapshot, progress, context, arguments)
        if context is not None:
            context.call_on_fit_task_begin(**watcher._hook_arguments(fitted=False))
        yield watcher
        if context is not None:
            context.call_on_fit_task_end(**watcher._hook_arguments())
