"""The user's own loss: `function(y, raw)` returns (gradient, hessian), and may add the loss."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from fastboost.data.sample import Sample
from fastboost.jit import takes_two_numbers
from fastboost.kernels.derivatives import Targets, elementwise, over_blocks
from fastboost.losses.base import Loss
from fastboost.records import Array, Floats

_WANTED = "loss(y, raw) must return (gradient, hessian) or (gradient, hessian, loss)"


@over_blocks
def computed_already(rows: Targets, start: int, stop: int, scratch: Floats) -> None:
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


def _largest_sizes(piece: Sample) -> tuple[Any, Any]:
    return abs(piece.targets).max(), 0 if piece.offsets is None else abs(piece.offsets).max()


class Custom(Loss):
    """It has the outputs and the link of the estimator's default loss."""

    def __init__(self, function: Callable[..., Any], default: Loss) -> None:
        self._function, self.task, self.n_outputs = function, default.task, default.n_outputs
        self._default, self.link, self.max_step = default, default.link, default.max_step
        self.is_compiled = self.link != "softmax" and takes_two_numbers(function)
        self.differentiate = _compiled(function) if self.is_compiled else computed_already

    def __reduce__(self) -> tuple[Any, ...]:
        return Custom, (self._function, self._default)

    def best_constant(self, train: Sample) -> Floats:
        return np.zeros(self.n_outputs)  # a search goes on from here

    def least_loss(self, sample: Sample) -> None:
        return None

    def step_bound(self, train: Sample) -> float:
        """For a regression, more than any target is from any other, or than a log link needs."""
        if self.task.n_classes:
            return self.max_step
        reach = np.max(train.each(_largest_sizes), axis=0).sum()
        return max(2 * float(reach), 10.0)

    def hessian_unit(self, train: Sample) -> float:
        """A loss in tiny units must not be stopped by guards that expect hessians near 1."""
        if self.task.n_classes:
            return 1.0
        y = train.spread_values("targets")
        if self.is_compiled:
            hessians = np.array([self._function(target, 0.0)[1] for target in y.ravel()[:1000]])
        else:
            hessians = self.results(y, np.zeros((len(y), self.n_outputs)))[1]
        return float(np.clip(np.nan_to_num(np.mean(hessians)), 0, 1))

    def parameters(self, samples: list[Sample]) -> Floats:
        if self.is_compiled:
            return super().parameters(samples)
        self._targets = [sample.targets for sample in samples]
        return np.full((1, sum(map(len, self._targets))), np.nan)  # each row's loss

    def prepare(self, rows: Targets, n_train: int) -> None:
        for k, y in enumerate([] if self.is_compiled else self._targets):
            start, stop = k * n_train, k * n_train + len(y)
            raw = rows.scores[:, start:stop].T
            gradients, hessians, rows.parameters[0, start:stop] = self.results(y, raw)
            rows.derivatives[:, 2 * start : 2 * stop : 2] = gradients.T
            rows.derivatives[:, 2 * start + 1 : 2 * stop : 2] = np.maximum(hessians.T, 0)

    def results(self, y: Array, scores: Floats) -> tuple[Floats, Floats, Floats]:
        """The function's gradients, hessians and losses. It gets copies of the arguments."""
        raw = (scores[:, 0] if self.n_outputs == 1 else scores).copy()
        results = self._function(y.astype(np.int64 if self.task.n_classes else np.float64), raw)
        try:
            gradients, hessians, losses = results if len(results) == 3 else (*results, np.nan)
            losses = np.mean(losses, axis=1) if np.ndim(losses) == 2 else losses
            by_output = [np.broadcast_to(part, raw.shape) for part in (gradients, hessians)]
            return by_output[0], by_output[1], np.broadcast_to(losses, len(raw))
        except (TypeError, ValueError) as error:
            raise ValueError(f"{_WANTED}, each of shape {raw.shape}.") from error
