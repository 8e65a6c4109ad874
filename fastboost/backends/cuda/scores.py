"""Rows' scores on the GPU, and a loss's derivatives there."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import lru_cache
from typing import Any

import numpy as np

from fastboost.arrays import Array, Bools, Bytes, Floats, Ints
from fastboost.backends.base import Losses
from fastboost.backends.cuda.prediction import add_trees_on_gpu
from fastboost.backends.cuda.sampling import draw_mvs
from fastboost.data.dataset import Dataset, by_column
from fastboost.jit.gpu import to_gpu, to_host, xp
from fastboost.jit.gpu.launch import GpuKernel, gpu_kernel
from fastboost.jit.gpu.threads import block, grid_stride, plus, running_total, shared_floats, thread
from fastboost.model.forest import Forest
from fastboost.numeric.random import row_seed, uniform
from fastboost.objectives.base import Objective
from fastboost.objectives.derivatives import RowArrays, weigh
from fastboost.tree.params import checked_sizes, scales_for


class GpuScores:
    """Implements `TrainingRows`. Validation rows follow the training rows in its arrays."""

    pool = nullcontext()

    def __init__(self, datasets: list[Dataset], objective: Objective) -> None:
        self._prepare = objective.preparation(datasets)
        self.factors: Bytes | None = None  # [output, row], during minimal variance sampling
        self._datasets, self.n_train = datasets, datasets[0].table.n_rows
        self._total_weights = [objective.total_weight(data) for data in datasets]
        self.arrays = _join(datasets, objective)
        n_outputs, n_rows = self.arrays.scores.shape
        self.scales, self.count_bits = xp.zeros((n_outputs, 2)), self.n_train.bit_length()
        self.sampled, self.n_sampled = xp.arange(self.n_train, dtype=np.int32), self.n_train

        first_row = _first_rows(datasets, objective) if objective.has_queries else None
        scratch = xp.empty((objective.n_scratch_rows, n_rows))
        run = loss_on_gpu(objective.differentiate)
        self._run_loss = run.bind(run.blocks_for(n_rows), self.arrays, first_row, scratch)
        n_blocks = _total.blocks_for(n_rows)
        self._totals = xp.empty((n_outputs + 1, 2, n_blocks))
        self._total = _total.bind(n_blocks, self.arrays, scratch[0], self.n_train, self._totals)

    def set_scores(self, base: Floats) -> None:
        self.arrays.scores[:] = to_gpu(base)[:, None]
        for k, data in enumerate(self._datasets):
            if data.offsets is not None:
                self._scores_of(k)[:] += to_gpu(data.offsets).T

    def resume(self, forest: Forest, n_threads: int) -> None:
        self.set_scores(forest.base)
        for k, data in enumerate(self._datasets):
            scores = xp.ascontiguousarray(self._scores_of(k).T)
            add_trees_on_gpu(forest, data.table, scores, n_threads)
            self._scores_of(k)[:] = scores.T

    def scores(self, part: int) -> Floats:
        return to_host(self._scores_of(part).T)

    def sample_uniformly(self, seed: int, round_: int, rate: float) -> None:
        is_kept = xp.empty(self.n_train, np.bool_)
        _draw_rows(self.n_train, seed, round_, rate, is_kept)
        self.keep(is_kept)

    def sample_by_gradient(self, seed: int, round_: int, rates: Floats) -> None:
        draw = seed, round_, rates, self.arrays.derivatives, self.n_train
        self.factors = draw_mvs(*draw) if len(rates) else None

    def keep(self, chosen: Array) -> None:
        """Sample the training rows for which it is not 0."""
        kept = xp.flatnonzero(chosen)
        self.sampled[: len(kept)], self.n_sampled = kept, len(kept)

    def compute_gradients(self) -> Losses:
        self._prepare(self.arrays)
        self._run_loss()
        self._total()
        totals = to_host(self._totals).sum(axis=2)
        self.derivative_sums = checked_sizes(totals[:-1])
        self.host_scales = scales_for(self.derivative_sums, self.count_bits)
        self.scales[:] = to_gpu(self.host_scales)
        pairs = zip(totals[-1], self._total_weights, strict=False)
        train, *rest = (loss / total for loss, total in pairs)
        return Losses(train, rest[0] if rest else None)

    def _scores_of(self, part: int) -> Floats:
        return self.arrays.scores[:, slice(self.n_train, None) if part else slice(self.n_train)]


@lru_cache(maxsize=32)
def loss_on_gpu(loss_kernel: Any) -> GpuKernel:
    """The processor's loss kernel, with a thread for each row, or for each query of `first_row`."""
    differentiate: Callable[..., None] = loss_kernel.on_rows

    def run(rows: RowArrays, first_row: Ints | None, scratch: Floats) -> None:
        for unit in grid_stride(scratch.shape[1] if first_row is None else len(first_row) - 1):
            start = unit if first_row is None else first_row[unit]
            stop = unit + 1 if first_row is None else first_row[unit + 1]
            differentiate(rows, start, stop, scratch[:, start:])
            weigh(rows, start, stop, scratch[0, start:])

    run.__module__, run.__qualname__ = loss_kernel.__module__, f"{loss_kernel.__qualname__}.gpu"
    return GpuKernel(run, cache=loss_kernel.is_cached)


@lru_cache(maxsize=32)
def check_compiles(function: Any) -> None:
    """A GPU lacks some of what Numba splits a user's loss on the processor."""

    def trial(numbers: Floats) -> None:
        numbers[0] = function(numbers[0], numbers[1])[0]

    numbers = xp.empty(2)
    try:
        GpuKernel(trial, cache=False).bind(1, numbers)
    except Exception as error:  # numba-cuda raises KeyError, among others
        raise ValueError(
            f"device='cuda' cannot compile this loss function ({type(error).__name__}: {error}). "
            "Write it with arithmetic and the math module, or use device='cpu'."
        ) from error


def _join(datasets: list[Dataset], objective: Objective) -> RowArrays:
    targets = xp.concatenate([to_gpu(by_column(data.targets)) for data in datasets], axis=1)
    weights, shape = xp.empty(0), (objective.n_outputs, targets.shape[1])
    if any(data.weights is not None for data in datasets):
        weights = xp.concatenate([to_gpu(data.row_weights) for data in datasets])
    derivatives, parameters = xp.zeros((shape[0], 2 * shape[1])), objective.parameters(datasets)
    targets = xp.ascontiguousarray(targets)
    return RowArrays(targets, weights, xp.zeros(shape), derivatives, to_gpu(parameters))


def _first_rows(datasets: list[Dataset], objective: Objective) -> Ints:
    bounds = np.cumsum([0, *(data.table.n_rows for data in datasets)])
    starts = [objective.block_starts(data) + bounds[k] for k, data in enumerate(datasets)]
    return to_gpu(np.concatenate([*starts, bounds[-1:]]))


@gpu_kernel()
def _total(rows: RowArrays, losses: Floats, n_train: int, totals: Floats) -> None:
    """`totals[:, :, block]` has each output's (|gradient|, hessian), and then the two losses."""
    for output in range(len(totals)):
        first = second = 0.0
        if output < len(rows.derivatives):
            for row in grid_stride(n_train):
                first += abs(rows.derivatives[output, 2 * row])
                second += rows.derivatives[output, 2 * row + 1]
        else:
            for row in grid_stride(n_train):
                first += losses[row]
            for row in grid_stride(len(losses) - n_train):
                second += losses[n_train + row]
        first = running_total(shared_floats(), first, plus)[1]
        second = running_total(shared_floats(), second, plus)[1]
        if thread() == 0:
            totals[output, 0, block()], totals[output, 1, block()] = first, second


@gpu_kernel()
def _draw_rows(seed: int, round_: int, rate: float, is_kept: Bools) -> None:
    seed = row_seed(seed, round_)
    for row in grid_stride(len(is_kept)):
        is_kept[row] = uniform(seed, row) < rate
