"""Scores for several classes whose trees are shaped by one projection of their gradients."""

import numpy as np

from fastboost.data.sample import Sample
from fastboost.kernels import vector_leaves
from fastboost.losses import Loss
from fastboost.records import Floats
from fastboost.rows.scored import ScoredRows
from fastboost.rows.threads import ThreadRows


class ProjectedRows(ScoredRows):
    """Implements `VectorRows`."""

    def __init__(self, samples: list[Sample], loss: Loss, shapes: ThreadRows) -> None:
        super().__init__(samples, loss, shapes.team)
        self._shapes = shapes

    def project(self, factors: Floats) -> None:
        projection = self._shapes.arrays.derivatives[0]
        vector_leaves.project(self.team.board, factors, self.arrays.derivatives, projection)

    def sum_leaves(self, n_leaves: int) -> Floats:
        self._leaves = self._shapes.leaves()
        sums, trained = (
            np.zeros((self.n_outputs, n_leaves, 2), np.int64),
            self._leaves[: self.n_train],
        )
        vector_leaves.sum_leaves(
            self.team.board, trained, self.arrays.derivatives, self._scales, sums
        )
        return sums / self._scales[:, None]

    def add_steps(self, steps: Floats) -> None:
        vector_leaves.add_steps(self.team.board, self._leaves, steps, self.arrays.scores)
