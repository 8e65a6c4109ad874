"""Trees whose leaves hold a value for each class, as the learners of gradient boosting."""

from dataclasses import replace

import numpy as np

from fastboost.data.sample import Sample
from fastboost.kernels.vector_leaves import Steps, project, take_steps
from fastboost.losses import Loss, Task
from fastboost.losses.custom import computed_already
from fastboost.model.forest import Forest
from fastboost.records import GROWING_NODE, Floats
from fastboost.rows.scored import ScoredRows
from fastboost.training.newton_trees import NewtonTrees, TreeSettings


class _Projection(Loss):
    """Its derivatives are written from outside."""

    differentiate = staticmethod(computed_already)

    def parameters(self, samples: list[Sample]) -> Floats:
        return np.zeros((1, sum(len(sample.targets) for sample in samples)))


class VectorTrees:
    """Implements `Regressors`, with one tree a round."""

    may_reverse = True

    def __init__(
        self, samples: list[Sample], loss: Loss, settings: TreeSettings, n_threads: int
    ) -> None:
        unweighted = [sample._replace(weights=None) for sample in samples]
        limits, n_classes = settings.limits, loss.n_outputs
        self._shapes = NewtonTrees(unweighted, _Projection(Task(1, 0, {})), settings, n_threads)
        self.rows = ScoredRows(samples, loss, self._shapes.rows.team)
        self._steps = Steps(limits.l1 or 0.0, limits.l2, limits.max_step, limits.learning_rate)
        self._seed, self._sides = settings.seed, np.empty(n_classes, np.bool_)
        self._values: list[Floats] = []

    def add_round(self, round_: int, subsample: float) -> None:
        board, projected, (_, _, scores, derivatives, _) = (
            self.rows.team.board,
            self._shapes.rows,
            self.rows.arrays,
        )
        project(
            board, self._seed, round_, self._sides, derivatives, projected.arrays.derivatives[0]
        )
        projected.differentiate()
        self._shapes.add_round(round_, subsample)
        n_leaves = (len(self._shapes.trees[-1]) // GROWING_NODE.itemsize + 1) // 2
        sums = np.zeros((len(scores), n_leaves, 2))
        take_steps(
            board, projected.leaves(), self.rows.n_train, (derivatives, scores), self._steps, sums
        )
        self._values.append(sums[..., 0].T.copy())

    def model(self, base: Floats, n_rounds: int) -> Forest:
        shapes = self._shapes.model(np.zeros(1), n_rounds)
        values = np.zeros((len(shapes.trees.nodes), len(base)))
        values[shapes.trees.nodes["left"] == 0] = np.vstack([values[:0], *self._values[:n_rounds]])
        return replace(shapes, base=base, trees=shapes.trees._replace(values=values))
