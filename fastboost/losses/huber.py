"""Huber loss: squared up to the `alpha` quantile of the absolute residuals, and linear beyond."""

import numpy as np

from fastboost.data.card_arrays import on_host
from fastboost.data.sample import Sample
from fastboost.kernels.derivatives import Targets, elementwise
from fastboost.losses.base import Loss, Task, by_column, quantile_of
from fastboost.records import Floats

USUAL_ALPHA = 0.9
_SAMPLE_ROWS = 8192


@elementwise
def _huber(target: float, score: float, delta: float, first_delta: float) -> tuple[float, ...]:
    # The reported loss keeps the first round's delta, so that rounds can be compared.
    error = score - target
    squared_part = min(abs(error), first_delta)
    return squared_part * (abs(error) - squared_part / 2), max(-delta, min(error, delta)), 1.0


class Huber(Loss, kind="regressor", name="huber"):
    differentiate = staticmethod(_huber)
    trims_leaves = True  # a leaf is its median, and one Huber step from there (Friedman, 2001)

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.leaf_quantiles = np.full(task.n_targets, 0.5)

    def best_constant(self, train: Sample) -> Floats:
        return np.array([quantile_of(y, train.weights, 0.5) for y in by_column(train.targets)])

    def parameters(self, samples: list[Sample]) -> Floats:
        train = samples[0]
        # The same rows in every round, spread by the golden ratio against periodic tables.
        n_rows = len(train.targets)
        spread = np.arange(_SAMPLE_ROWS) * 0.6180339887498949 % 1 * n_rows
        self._rows = (
            np.sort(spread.astype(np.int64)) if n_rows > _SAMPLE_ROWS else np.arange(n_rows)
        )
        self._weights = train.row_weights[self._rows]
        centred = by_column(train.targets) - (0 if train.offsets is None else train.offsets.T)
        medians = self.best_constant(train._replace(targets=centred.T))
        deltas = self._deltas(centred[:, self._rows] - medians[:, None])
        return np.column_stack([deltas, deltas])

    def prepare(self, rows: Targets, n_train: int) -> None:
        residuals = on_host(rows.targets[:, self._rows] - rows.scores[:, self._rows])
        for output, delta in enumerate(self._deltas(residuals)):
            rows.parameters[output, 0] = delta

    def _deltas(self, residuals: Floats) -> list[float]:
        """If most residuals are 0, the largest stands in, or nothing would be learned."""
        alpha = self.task.options["alpha"] or USUAL_ALPHA
        return [quantile_of(r, self._weights, alpha) or r.max() or 1e100 for r in np.abs(residuals)]
