"""Several fits that go round by round together, and whose mean is the model."""

import time
from collections import deque
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from fastboost.jit import map_threads
from fastboost.model.forest import Forest, TreeList
from fastboost.training.gradient import Booster, Figures

_SECONDS_AHEAD = 0.05


class Members:
    """Implements `Fit`. Members share a base but not validation rows; figures are their means.

    Members work a few rounds ahead, each on a thread, so that they seldom wait for each other.
    """

    def __init__(self, boosters: list[Booster], most_ahead: int, n_threads: int) -> None:
        self._boosters, self._most_ahead, self._n_threads = boosters, most_ahead, n_threads
        self._ahead: deque[Figures] = deque()
        self._stride, self._teams = 1, ExitStack()
        self.settings, self.n_rounds = boosters[0].settings, boosters[0].n_rounds

    def __enter__(self) -> Figures:
        with ExitStack() as teams:
            figures = _mean([teams.enter_context(booster) for booster in self._boosters])
            self._teams = teams.pop_all()
        return figures

    def __exit__(self, *exception: object) -> None:
        self._teams.close()

    def add_round(self) -> Figures:
        if not self._ahead:
            started, stride = (
                time.monotonic(),
                min(self._stride, self.settings.n_rounds - self.n_rounds),
            )
            by_member = map_threads(
                lambda booster: [booster.add_round() for _ in range(stride)],
                self._boosters,
                self._n_threads,
            )
            self._ahead.extend(_mean(list(figures)) for figures in zip(*by_member, strict=True))
            affordable = int(stride * _SECONDS_AHEAD / (time.monotonic() - started + 1e-6))
            self._stride = max(1, min(affordable, self._most_ahead))
        self.n_rounds += 1
        return self._ahead.popleft()

    def forest(self, n_rounds: int | None = None) -> Forest:
        n_rounds, trees = self.n_rounds if n_rounds is None else n_rounds, TreeList()
        forests = [booster.forest(n_rounds) for booster in self._boosters]
        per_round = forests[0].trees_per_round
        mean = replace(forests[0], trees_per_round=per_round * len(forests))
        if n_rounds == 0:
            return mean
        for forest in forests:
            trees.append(forest.trees._replace(values=forest.trees.values / len(forests)))
        by_round = np.arange(len(forests) * n_rounds * per_round).reshape(
            len(forests), n_rounds, -1
        )
        return replace(mean, trees=trees.finish()).reordered(by_round.swapaxes(0, 1).ravel())


def share_of(mean: Forest, member: int, n_members: int) -> Forest:
    """One member's own model. It is exact if their number is a power of two."""
    own = np.arange(mean.n_trees).reshape(mean.n_rounds, n_members, -1)[:, member]
    alone = replace(mean, trees_per_round=own.shape[1]).reordered(own.ravel())
    return alone.scaled(np.full(len(own), n_members))


def _mean(figures: list[Figures]) -> Figures:
    return {name: sum(own[name] for own in figures) / len(figures) for name in figures[0]}
