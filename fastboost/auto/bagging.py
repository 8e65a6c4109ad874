"""Bagging: several boosters that go round by round together, and whose mean is the model."""

import time
from collections import deque
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from fastboost.boosting.callbacks import Metrics
from fastboost.boosting.gbdt import Booster
from fastboost.jit import map_threads
from fastboost.model.forest import Forest

_SECONDS_AHEAD = 0.05


class BaggedBoosters:
    """Implements `Boosting`. They share a base but not validation rows; metrics are their means.

    Each works a few rounds ahead on a thread of its own, so that they seldom wait for each other.
    """

    def __init__(
        self, boosters: list[Booster], most_rounds: int, most_ahead: int, n_threads: int
    ) -> None:
        self._boosters, self._most_ahead, self._n_threads = boosters, most_ahead, n_threads
        self._ahead: deque[Metrics] = deque()
        self._stride, self._pools = 1, ExitStack()
        self._most_rounds, self.n_rounds = most_rounds, boosters[0].n_rounds

    def __enter__(self) -> Metrics:
        with ExitStack() as pools:
            metrics = _mean([pools.enter_context(booster) for booster in self._boosters])
            self._pools = pools.pop_all()
        return metrics

    def __exit__(self, *exception: Any) -> None:
        self._pools.__exit__(*exception)

    def add_round(self) -> Metrics:
        if not self._ahead:
            started = time.monotonic()
            stride = min(self._stride, self._most_rounds - self.n_rounds)
            by_booster = map_threads(
                lambda booster: [booster.add_round() for _ in range(stride)],
                self._boosters,
                self._n_threads,
            )
            self._ahead.extend(_mean(list(metrics)) for metrics in zip(*by_booster, strict=True))
            affordable = int(stride * _SECONDS_AHEAD / (time.monotonic() - started + 1e-6))
            self._stride = max(1, min(affordable, self._most_ahead))
        self.n_rounds += 1
        return self._ahead.popleft()

    def forest(self, n_rounds: int | None = None) -> Forest:
        n_rounds = self.n_rounds if n_rounds is None else n_rounds
        first, *rest = (booster.forest(n_rounds) for booster in self._boosters)
        shape = len(self._boosters), n_rounds, first.trees_per_round
        joined = replace(first.followed_by(*rest), trees_per_round=shape[0] * shape[2])
        mean = joined.reordered(np.arange(joined.n_trees).reshape(shape).swapaxes(0, 1).ravel())
        mean.trees.values[:] /= len(self._boosters)  # in place, as a copy may be large
        return mean


def booster_of(mean: Forest, booster: int, n_boosters: int) -> Forest:
    """One booster's own model. It is exact if their number is a power of two."""
    own = np.arange(mean.n_trees).reshape(mean.n_rounds, n_boosters, -1)[:, booster]
    alone = replace(mean, trees_per_round=own.shape[1]).reordered(own.ravel())
    return alone.scaled(np.full(len(own), n_boosters))


def _mean(metrics: list[Metrics]) -> Metrics:
    return {name: sum(own[name] for own in metrics) / len(metrics) for name in metrics[0]}
