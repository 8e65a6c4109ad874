"""Trees whose leaves hold a value for each class, as the learners of gradient boosting."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastboost.data.sample import Sample
from fastboost.kernels.vector_leaves import Steps, draw_contrast, newton_steps
from fastboost.losses import Loss, Task
from fastboost.losses.custom import computed_already
from fastboost.model.forest import Forest
from fastboost.records import GROWING_NODE, Floats
from fastboost.training.newton_trees import Holder, NewtonTrees, TreeSettings


class Projection(Loss):
    """Its derivatives are written from outside."""

    differentiate = staticmethod(computed_already)

    def parameters(self, samples: list[Sample]) -> Floats:
        return np.zeros((1, sum(len(sample.targets) for sample in samples)))


def without_weights(piece: Sample) -> Sample:
    return piece._replace(weights=None)


class VectorTrees:
    """Implements `Regressors`, with one tree a round."""

    may_reverse = True

    def __init__(
        self,
        samples: list[Sample],
        loss: Loss,
        settings: TreeSettings,
        n_threads: int,
        holder: Holder,
    ) -> None:
        unweighted = [sample.changed(without_weights) for sample in samples]
        limits, projection = settings.limits, Projection(Task(1, 0, {}))
        self._shapes = NewtonTrees(unweighted, projection, settings, n_threads, holder)
        self.rows = holder.hold_classes(samples, loss, self._shapes.rows)
        self._steps = Steps(limits.l1 or 0.0, limits.l2, limits.max_step, limits.learning_rate)
        self._seed, self._factors = settings.seed, np.empty(loss.n_outputs)
        self._values: list[Floats] = []

    def resume(self, earlier: Forest, n_threads: int) -> None:
        self.rows.resume(earlier, n_threads)

    def add_round(self, round_: int, subsample: Any) -> None:
        draw_contrast(self._seed, round_, np.empty(len(self._factors), np.bool_), self._factors)
        self.rows.project(self._factors)
        self._shapes.rows.differentiate()
        self._shapes.add_round(round_, subsample)
        n_leaves = (len(self._shapes.trees[-1]) // GROWING_NODE.itemsize + 1) // 2
        steps = np.empty((len(self._factors), n_leaves))
        newton_steps(self.rows.sum_leaves(n_leaves), self._steps, steps)
        self.rows.add_steps(steps)
        self._values.append(steps.T)

    def model(self, base: Floats, n_rounds: int) -> Forest:
        shapes = self._shapes.model(np.zeros(1), n_rounds)
        values = np.zeros((len(shapes.trees.nodes), len(base)))
        values[shapes.trees.nodes["left"] == 0] = np.vstack([values[:0], *self._values[:n_rounds]])
        return replace(shapes, base=base, trees=shapes.trees._replace(values=values))
