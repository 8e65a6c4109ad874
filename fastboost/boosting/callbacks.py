"""What happens between rounds: the history, early stopping, the progress bar and the like."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, Self

import numpy as np

from fastboost.arrays import Floats
from fastboost.model.model import FitRecord

Metrics = dict[str, float]
# Early stopping watches the first of these that exists, times its sign.
_WATCHED = {"score": -1, "validation_error": 1, "validation_loss": 1, "train_loss": 1}


class History:
    """Each metric's value before the first round, which may be NaN, and after each."""

    def __init__(self, earlier: FitRecord | None = None) -> None:
        record = earlier or FitRecord()
        self.values = {
            name: [record.initial.get(name, math.nan), *values.tolist()]
            for name, values in record.history.items()
        }
        self.unchanged: set[str] = set()  # the metrics that `start` found as they had been left

    def start(self, metrics: Metrics, n_rounds: int) -> None:
        """With the metrics of the model so far, measured on this fit's rows."""
        earlier, self.values = self.values, {}
        for name, now in metrics.items():
            *past, last = earlier.get(name, [math.nan] * (n_rounds + 1))
            self.values[name] = [*past, last if name == "step" else now]
            self.unchanged |= {name} if last == now else set()

    def append(self, metrics: Metrics) -> None:
        for name, value in metrics.items():
            self.values.setdefault(name, [math.nan]).append(value)

    def by_round(self, n_rounds: int) -> dict[str, Floats]:
        return {name: np.array(values[1 : n_rounds + 1]) for name, values in self.values.items()}


class Callback:
    """It is entered as a context before the first round."""

    should_stop = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        pass

    def start(self, history: History) -> None:
        pass

    def before_round(self) -> None:
        pass

    def after_round(self, round_: int, metrics: Metrics) -> None:
        """Rounds count from 1."""


class Callbacks(ExitStack):
    """Several, with the history that they follow. Use it in a `with` block."""

    def __init__(self, callbacks: Sequence[Callback], history: History) -> None:
        super().__init__()
        self._callbacks, self._history = callbacks, history

    def __enter__(self) -> Self:
        with ExitStack() as entered:
            for callback in self._callbacks:
                entered.enter_context(callback).start(self._history)
            self.push(entered.pop_all())
        return self

    @property
    def should_stop(self) -> bool:
        return any(callback.should_stop for callback in self._callbacks)

    def before_round(self) -> None:
        for callback in self._callbacks:
            callback.before_round()

    def after_round(self, round_: int, metrics: Metrics) -> None:
        self._history.append(metrics)
        for callback in self._callbacks:
            callback.after_round(round_, metrics)


class EarlyStopping(Callback):
    """Stops after `patience` rounds in a row that do not beat the best by more than `tol`.

    A score such as F1 moves in steps, so while it ties with its best, the loss decides.
    """

    def __init__(self, patience: int, tol: float | None) -> None:
        """A `tol` of None is scaled to the first value, for targets in small units."""
        self._patience, self._tol, self._waited = patience, tol, 0
        self._to_beat, self._best = math.inf, (math.inf, math.inf)
        self.best_round = 1

    def start(self, history: History) -> None:
        """Take in the rounds so far. If they were measured on other rows, only the last counts."""
        if not history.values:
            return
        name = next(name for name in _WATCHED if name in history.values)
        values = history.values[name]
        if math.isnan(values[-1]):
            raise ValueError(
                "Early stopping has nothing to watch: the score or loss is NaN. A loss function "
                "must return (gradient, hessian, loss), unless there is a scoring."
            )
        for round_ in range(0 if name in history.unchanged else len(values) - 1, len(values)):
            if not math.isnan(values[round_]):
                self.after_round(round_, {n: own[round_] for n, own in history.values.items()})

    def after_round(self, round_: int, metrics: Metrics) -> None:
        cost = next(sign * metrics[name] for name, sign in _WATCHED.items() if name in metrics)
        loss = metrics.get("validation_loss", metrics["train_loss"]) if "score" in metrics else 0
        if self._tol is None:
            self._tol = 1e-7 * min(abs(cost), 1.0)
        wins_tie = cost == self._best[0] and loss < self._best[1]
        if round_ and (cost < self._best[0] or wins_tie):  # a model has at least one round
            self._best, self.best_round = (cost, loss), round_
        if cost < self._to_beat or wins_tie:
            self._to_beat, self._waited = min(cost - self._tol, self._to_beat), 0
        else:
            self._waited += 1
        self.should_stop = self._waited >= self._patience


class StopWhen(Callback):
    def __init__(self, is_done: Callable[[int, Metrics], Any]) -> None:
        self._is_done = is_done

    def after_round(self, round_: int, metrics: Metrics) -> None:
        self.should_stop = bool(self._is_done(round_, metrics))


class Progress(Callback):
    """A bar, in a terminal or a notebook, if `verbose`."""

    def __init__(self, verbose: int, n_rounds: int, done: int = 0, unit: str = "round") -> None:
        self._bar = None
        if verbose:
            from tqdm.auto import tqdm  # slow to import, and it warns in some notebooks

            self._bar = tqdm(total=n_rounds, initial=done, unit=unit)

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def after_round(self, round_: int, metrics: Metrics) -> None:
        self(**metrics)

    def __call__(self, **metrics: float) -> None:
        """Count one round."""
        if self._bar is not None:
            self._bar.set_postfix({name: f"{value:.5g}" for name, value in metrics.items()}, False)
            self._bar.update()
