"""Early stopping."""

import math

# The first that exists is watched, times its sign.
_WATCHED = {"score": -1, "validation_error": 1, "validation_loss": 1, "train_loss": 1}


class Stopping:
    """Done after `patience` rounds in a row that do not beat the best by more than `tol`."""

    def __init__(self, patience: int, tol: float | None) -> None:
        """A `tol` of None is scaled to the first value, for targets in small units."""
        self._patience, self._tol = patience, tol
        self._to_beat = self._best = math.inf
        self._waited, self.best_round = 0, 1

    @property
    def is_done(self) -> bool:
        return self._waited >= self._patience

    def resume(self, curves: dict[str, list[float]], earlier: dict[str, list[float]]) -> None:
        """Take in the rounds so far. If they were measured on other rows, only the last counts."""
        self._name = next(name for name in _WATCHED if name in curves)
        values = curves[self._name]
        if math.isnan(values[-1]):
            raise ValueError(
                "Early stopping has nothing to watch: the score or loss is NaN. A loss function "
                "must return (gradient, hessian, loss), unless there is a scoring."
            )
        same_rows = earlier.get(self._name, [None])[-1] == values[-1]
        for round_ in range(0 if same_rows else len(values) - 1, len(values)):
            if not math.isnan(values[round_]):
                self._take(round_, values[round_])

    def observe(self, curves: dict[str, list[float]]) -> None:
        self._take(len(curves[self._name]) - 1, curves[self._name][-1])

    def ends_with(self, rounds: list[dict[str, float]]) -> bool:
        """Take in the latest of AdaBoost's rounds."""
        self._name = next(name for name in _WATCHED if name in rounds[-1])
        self._take(len(rounds), rounds[-1][self._name])
        return self.is_done

    def _take(self, round_: int, value: float) -> None:
        cost = _WATCHED[self._name] * value
        if self._tol is None:
            self._tol = 1e-7 * min(abs(cost), 1.0)
        if round_ and cost < self._best:  # a model has at least one round
            self._best, self.best_round = cost, round_
        if cost < self._to_beat:
            self._to_beat, self._waited = cost - self._tol, 0
        else:
            self._waited += 1
