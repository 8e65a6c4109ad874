"""Huber loss: squared up to the `alpha` quantile of the absolute residuals, and linear beyond."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np

from fastboost.arrays import Floats, Ints
from fastboost.data.dataset import Dataset, by_column
from fastboost.data.inputs import on_host
from fastboost.numeric.quantile import quantile_of
from fastboost.objectives.base import Objective, Task
from fastboost.objectives.derivatives import RowArrays, elementwise

_SAMPLE_ROWS = 8192


@elementwise
def _huber(target: float, score: float, delta: float, first_delta: float) -> tuple[float, ...]:
    # The reported loss keeps the first round's delta, so that rounds can be compared.
    error = score - target
    squared_part = min(abs(error), first_delta)
    return squared_part * (abs(error) - squared_part / 2), max(-delta, min(error, delta)), 1.0


class Huber(Objective, kind="regressor", name="huber"):
    differentiate = staticmethod(_huber)
    defaults: ClassVar = {"alpha": 0.9}
    trims_leaves = True  # a leaf is its median, and one Huber step from there (Friedman, 2001)

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.leaf_quantiles = np.full(task.n_targets, 0.5)

    def best_constant(self, train: Dataset) -> Floats:
        return np.array([quantile_of(y, train.weights, 0.5) for y in by_column(train.targets)])

    def least_loss(self, data: Dataset) -> float:
        return 0.0

    def parameters(self, datasets: list[Dataset]) -> Floats:
        train = datasets[0]
        rows = _rows_for_delta(len(train.targets))
        centred = by_column(train.targets) - (0 if train.offsets is None else train.offsets.T)
        medians = self.best_constant(train.replace(targets=centred.T))
        deltas = self._deltas(centred[:, rows] - medians[:, None], train.row_weights[rows])
        return np.column_stack([deltas, deltas])

    def preparation(self, datasets: list[Dataset]) -> Callable[[RowArrays], None]:
        chosen = _rows_for_delta(datasets[0].n_rows)
        weights = datasets[0].row_weights[chosen]

        def update_deltas(rows: RowArrays) -> None:
            residuals = on_host(rows.targets[:, chosen] - rows.scores[:, chosen])
            for output, delta in enumerate(self._deltas(residuals, weights)):
                rows.parameters[output, 0] = delta

        return update_deltas

    def _deltas(self, residuals: Floats, weights: Floats) -> list[float]:
        """If most residuals are 0, the largest stands in, or nothing would be learned."""
        alpha = self.options["alpha"]
        return [quantile_of(r, weights, alpha) or r.max() or 1e100 for r in np.abs(residuals)]


def _rows_for_delta(n_rows: int) -> Ints:
    """The same in every round, spaced by the golden ratio against periodic tables."""
    places = np.arange(_SAMPLE_ROWS) * 0.6180339887498949 % 1 * n_rows
    return np.sort(places.astype(np.int64)) if n_rows > _SAMPLE_ROWS else np.arange(n_rows)
