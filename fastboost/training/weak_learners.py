"""What AdaBoost needs of its learners, and the weights that they are fitted to."""

from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np

from fastboost.kernels.sampling import draw_rows, mark_stretches
from fastboost.model.forest import Forest
from fastboost.records import Array, Floats


class Series(Protocol):
    """The learners so far. Each predicts a number, or a position among the classes."""

    @property
    def team(self) -> AbstractContextManager[Any]:
        """Learners are fitted inside a `with` block of it."""

    def predict_held_out(self) -> Array:
        """The latest learner's predictions for the validation rows."""

    def model(self) -> Forest:
        """A round for each learner, which adds its prediction."""


class Learners(Series, Protocol):
    def fit(self, weights: Floats) -> Array:
        """Add a learner, and return its predictions for all training rows, until the next call."""


class Resampled:
    """`Learners` that are fitted to rows drawn, with replacement, in proportion to the weights."""

    def __init__(self, learners: Learners, n_rows: int, seed: int) -> None:
        self._fit, self._seed, self._n_fits = learners.fit, seed, 0
        self._ends, self._counts = np.empty((2, n_rows))
        self._guide = np.empty(n_rows + 1, np.uint32)
        self.team, self.model = learners.team, learners.model
        self.predict_held_out = learners.predict_held_out

    def fit(self, weights: Floats) -> Array:
        mark_stretches(weights, self._ends, self._guide)
        draw_rows(self._seed, self._n_fits, self._ends, self._guide, len(weights), self._counts)
        self._n_fits += 1
        return self._fit(self._counts)
