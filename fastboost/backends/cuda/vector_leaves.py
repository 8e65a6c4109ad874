"""Scores for several classes on the GPU, whose trees are shaped by a projection of gradients."""

import numpy as np

from fastboost.arrays import Array, Floats, Ints
from fastboost.backends.cpu.vector_leaves import project_pairs, whole_pair
from fastboost.backends.cuda.grower import GpuGrower
from fastboost.backends.cuda.scores import GpuScores
from fastboost.data.dataset import Dataset
from fastboost.jit.gpu import to_gpu, to_host, xp
from fastboost.jit.gpu.launch import gpu_kernel
from fastboost.jit.gpu.threads import atomic_add, grid_stride
from fastboost.objectives.base import Objective

_MOST_SUMS, _MOST_COPIES = 2**20, 256  # threads add to different copies, and so seldom meet


class GpuVectorRows(GpuScores):
    """Implements `VectorRows`."""

    def __init__(
        self, datasets: list[Dataset], objective: Objective, tree_rows: GpuScores, grower: GpuGrower
    ) -> None:
        super().__init__(datasets, objective)
        self._projection, self._grower = tree_rows.arrays.derivatives[0], grower

    def project(self, factors: Floats) -> None:
        n_rows = len(self._projection) // 2
        _project(n_rows, to_gpu(factors), self.arrays.derivatives, self._projection)

    def sum_leaves(self, n_leaves: int) -> Floats:
        shape = len(self.scales), len(self._grower.is_leaf), 2
        n_copies = int(np.clip(_MOST_SUMS // np.prod(shape), 1, _MOST_COPIES))
        sums, leaves = xp.zeros((n_copies, *shape), np.int64), self._grower.leaves[: self.n_train]
        _sum_leaves(self.n_train, leaves, self.arrays.derivatives, self.scales, sums)
        by_leaf = to_host(sums.sum(axis=0)).compress(self._grower.is_leaf, axis=1)
        return by_leaf / self.host_scales[:, None]

    def add_steps(self, steps: Floats) -> None:
        by_node = np.zeros((len(steps), len(self._grower.is_leaf)))
        by_node[:, self._grower.is_leaf] = steps
        leaves = self._grower.leaves
        _add_steps(len(leaves), leaves, to_gpu(by_node), self.arrays.scores)


@gpu_kernel()
def _project(factors: Floats, derivatives: Floats, out: Floats) -> None:
    for row in grid_stride(len(out) // 2):
        project_pairs(factors, derivatives, 2 * row, out[2 * row : 2 * row + 2])


@gpu_kernel()
def _sum_leaves(leaves: Array, derivatives: Floats, scales: Floats, sums: Ints) -> None:
    for row in grid_stride(len(leaves)):
        own = sums[row % len(sums)]
        for output in range(len(own)):
            units = scales[output, 0], scales[output, 1]
            gradient, hessian = whole_pair(derivatives[output], row, units)
            atomic_add(own, (output, leaves[row], 0), gradient)
            atomic_add(own, (output, leaves[row], 1), hessian)


@gpu_kernel()
def _add_steps(leaves: Array, steps: Floats, scores: Floats) -> None:
    for row in grid_stride(len(leaves)):
        for output in range(len(steps)):
            scores[output, row] += steps[output, leaves[row]]
