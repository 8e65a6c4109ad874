"""One tree for all classes (Iosipoi and Vakhrushev, 2022).

It splits on a projection of the gradients, and each leaf then takes a Newton step for each class.
"""

from typing import Any

import numpy as np

from fastboost.arrays import Array, Floats, Ints
from fastboost.backends.cpu.scores import CpuScores
from fastboost.data.dataset import Dataset
from fastboost.jit import JobSlots, inner, kernel, parallel
from fastboost.jit.simd import as_int, fixed_point
from fastboost.objectives.base import Objective

_BLOCK = 1024  # derivatives: the projection's stay in cache while each class is added


class CpuVectorRows(CpuScores):
    """Implements `VectorRows`."""

    def __init__(self, datasets: list[Dataset], objective: Objective, tree_rows: Any) -> None:
        super().__init__(datasets, objective, tree_rows.pool)
        self._tree_rows, self._leaves = tree_rows, None

    def project(self, factors: Floats) -> None:
        projection = self._tree_rows.arrays.derivatives[0]
        project(self.pool.job_slots, factors, self.arrays.derivatives, projection)

    def sum_leaves(self, n_leaves: int) -> Floats:
        self._leaves = self._tree_rows.leaves()
        sums = np.zeros((self.n_outputs, n_leaves, 2), np.int64)
        trained = self._leaves[: self.n_train]
        sum_leaves(self.pool.job_slots, trained, self.arrays.derivatives, self.scales, sums)
        return sums / self.scales[:, None]

    def add_steps(self, steps: Floats) -> None:
        # A rebuilt Dask worker repeats the steps without their sums.
        leaves = self._tree_rows.leaves() if self._leaves is None else self._leaves
        add_steps(self.pool.job_slots, leaves, steps, self.arrays.scores)
        self._leaves = None


@kernel
def project(job_slots: JobSlots, factors: Floats, derivatives: Floats, out: Floats) -> None:
    _project(job_slots, len(job_slots), len(job_slots), factors, derivatives, out)


@inner
def project_pairs(factors: Floats, derivatives: Floats, start: int, pairs: Floats) -> None:
    """Fill `pairs` from `derivatives[output, start:]`."""
    for k in range(len(pairs)):
        pairs[k] = 0.0
    for output in range(len(factors)):
        own, factor = derivatives[output, start:], factors[output]
        for k in range(len(pairs)):
            pairs[k] += own[k] * (factor * factor if k & 1 else factor)


@kernel
def sum_leaves(
    job_slots: JobSlots, leaves: Array, derivatives: Floats, scales: Floats, sums: Ints
) -> None:
    """Add the rows that `leaves` has to `sums[output, leaf, (gradient, hessian)]`."""
    _sum_leaves(job_slots, len(job_slots), len(job_slots), leaves, derivatives, scales, sums)


@inner
def whole_pair(pairs: Floats, row: int, units: tuple[float, float]) -> tuple[int, int]:
    """A row's gradient and hessian in fixed point, with no count."""
    gradient, packed = fixed_point(pairs, row, units[0], units[1], as_int(1))
    return gradient, packed >> 1


@kernel
def add_steps(job_slots: JobSlots, leaves: Array, steps: Floats, scores: Floats) -> None:
    _add_steps(job_slots, len(job_slots), len(job_slots), leaves, steps, scores)


@parallel
def _project(task: int, n_tasks: int, factors: Floats, derivatives: Floats, out: Floats) -> None:
    n_blocks = -(-len(out) // _BLOCK)
    for block in range(n_blocks * task // n_tasks, n_blocks * (task + 1) // n_tasks):
        start = block * _BLOCK
        project_pairs(factors, derivatives, start, out[start : start + _BLOCK])


@parallel
def _sum_leaves(
    task: int, n_tasks: int, leaves: Array, derivatives: Floats, scales: Floats, sums: Ints
) -> None:
    for output in range(len(sums) * task // n_tasks, len(sums) * (task + 1) // n_tasks):
        own, pairs = sums[output], derivatives[output]
        units = scales[output, 0], scales[output, 1]
        for row in range(len(leaves)):
            gradient, hessian = whole_pair(pairs, row, units)
            own[np.uint64(leaves[row]), 0] += gradient
            own[np.uint64(leaves[row]), 1] += hessian


@parallel
def _add_steps(task: int, n_tasks: int, leaves: Array, steps: Floats, scores: Floats) -> None:
    start, stop = len(leaves) * task // n_tasks, len(leaves) * (task + 1) // n_tasks
    for output in range(len(steps)):
        own, values, own_leaves = scores[output, start:stop], steps[output], leaves[start:stop]
        for row in range(len(own)):
            own[row] += values[own_leaves[row]]
