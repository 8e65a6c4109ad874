"""Early stopping, and the validation rows that it watches."""

import math

import numpy as np

from fastboost.records import Array, Bools, Ints

_WATCHED = {"score": -1, "validation_loss": 1, "train_loss": 1}  # the first that exists; its sign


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


def at_random(strata: Array, size: int, seed: int) -> Bools:
    """Hold out about `size` rows, each stratum in proportion."""
    counts = np.bincount(strata)
    quotas = np.diff(np.round(np.cumsum(counts) * size / len(strata)), prepend=0)
    quotas = np.minimum(quotas, counts - 1)  # each stratum keeps a row for training
    shuffled = np.random.RandomState(seed).permutation(len(strata))
    by_stratum = shuffled[np.argsort(strata[shuffled], kind="stable")]
    held_out = np.empty(len(strata), np.bool_)
    held_out[by_stratum] = np.arange(len(strata)) < np.repeat(
        counts.cumsum() - counts + quotas, counts
    )
    return held_out


def by_group(groups: Ints, size: int, seed: int, latest: bool) -> Bools:
    """Hold out whole groups, at random or those that end last, until they have `size` rows."""
    _, from_end, codes, counts = np.unique(groups[::-1], True, True, True)
    order = np.argsort(from_end) if latest else np.random.RandomState(seed).permutation(len(counts))
    n_held = min(np.searchsorted(counts[order].cumsum(), size) + 1, len(counts) - 1)
    return np.isin(codes[::-1], order[:n_held])


def sparing_each_class(held_out: Bools, groups: Ints, labels: Array) -> Bools:
    """Give a group back to training for each class that would have no row there."""
    for label in np.setdiff1d(labels, labels[~held_out]):
        held_out = held_out & (groups != groups[np.argmax(labels == label)])
    return held_out
