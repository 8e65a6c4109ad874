"""The user's own loss: `function(y, raw)` returns (gradient, hessian), and may add the loss."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from fastboost.arrays import Array, Floats
from fastboost.data.dataset import Dataset
from fastboost.jit import takes_two_numbers
from fastboost.objectives.base import Need, Objective
from fastboost.objectives.derivatives import RowArrays, elementwise, over_blocks

_WANTED = "loss(y, raw) must return (gradient, hessian) or (gradient, hessian, loss)"


@over_blocks
def computed_already(rows: RowArrays, start: int, stop: int, scratch: Floats) -> None:
    for row in range(start, stop):
        scratch[0, row - start] = rows.parameters[0, row]


@lru_cache(maxsize=16)
def _compiled(function: Callable[..., Any]) -> Callable[..., None]:
    n_results = len(function(1.0, 1.0))
    if n_results not in (2, 3):
        raise ValueError(f"{_WANTED}.")

    def formula(target: float, score: float, a: float, b: float) -> tuple[float, ...]:
        result = function(target, score)
        loss = float(result[-1]) if n_results == 3 else np.nan
        return loss, float(result[0]), max(float(result[1]), 0.0)

    return elementwise(formula, cache=False)  # the cache cannot see the user's source change


def _largest_sizes(partition: Dataset) -> tuple[Any, Any]:
    offsets = partition.offsets
    return abs(partition.targets).max(), 0 if offsets is None else abs(offsets).max()


class Custom(Objective):
    """It has the outputs and the `Output` of the estimator's default loss."""

    def __init__(self, function: Callable[..., Any], default: Objective) -> None:
        super().__init__(default.task)
        self.function, self._default, self.n_outputs = function, default, default.n_outputs
        self.output, self.max_step = default.output, default.max_step
        self._is_compiled = not self.output.is_coupled and takes_two_numbers(function)
        self.differentiate = _compiled(function) if self._is_compiled else computed_already
        self.needs = () if self._is_compiled else (Need.PYTHON_LOSS,)

    def __reduce__(self) -> tuple[Any, ...]:
        return Custom, (self.function, self._default)

    def step_bound(self, train: Dataset) -> float:
        """For a regression, more than any target is from any other, or than a log link needs."""
        if self.task.n_classes:
            return self.max_step
        reach = np.max(train.each(_largest_sizes), axis=0).sum()
        return max(2 * float(reach), 10.0)

    def hessian_unit(self, train: Dataset) -> float:
        """A loss in tiny units must not be stopped by guards that expect hessians near 1."""
        if self.task.n_classes:
            return 1.0
        y = train.sampled_values("targets")
        if self._is_compiled:
            hessians = np.array([self.function(target, 0.0)[1] for target in y.ravel()[:1000]])
        else:
            hessians = self.results(y, np.zeros((len(y), self.n_outputs)))[1]
        return float(np.clip(np.nan_to_num(np.mean(hessians)), 0, 1))

    def parameters(self, datasets: list[Dataset]) -> Floats:
        if self._is_compiled:
            return super().parameters(datasets)
        return np.full((1, sum(data.n_rows for data in datasets)), np.nan)  # each row's loss

    def preparation(self, datasets: list[Dataset]) -> Callable[[RowArrays], None]:
        targets = [] if self._is_compiled else [data.targets for data in datasets]

        def call_function(rows: RowArrays) -> None:
            for k, y in enumerate(targets):
                start, stop = k * len(targets[0]), k * len(targets[0]) + len(y)
                raw = rows.scores[:, start:stop].T
                gradients, hessians, rows.parameters[0, start:stop] = self.results(y, raw)
                rows.derivatives[:, 2 * start : 2 * stop : 2] = gradients.T
                rows.derivatives[:, 2 * start + 1 : 2 * stop : 2] = np.maximum(hessians.T, 0)

        return call_function

    def results(self, y: Array, scores: Floats) -> tuple[Floats, Floats, Floats]:
        """The function's gradients, hessians and losses. It gets copies of the arguments."""
        raw = (scores[:, 0] if self.n_outputs == 1 else scores).copy()
        results = self.function(y.astype(np.int64 if self.task.n_classes else np.float64), raw)
        try:
            gradients, hessians, losses = results if len(results) == 3 else (*results, np.nan)
            losses = np.mean(losses, axis=1) if np.ndim(losses) == 2 else losses
            by_output = [np.broadcast_to(part, raw.shape) for part in (gradients, hessians)]
            return by_output[0], by_output[1], np.broadcast_to(losses, len(raw))
        except (TypeError, ValueError) as error:
            raise ValueError(f"{_WANTED}, each of shape {raw.shape}.") from error
