"""subsample="auto" on the GPU."""

import numpy as np

from fastboost.arrays import Array, Bytes, Floats, Ints
from fastboost.backends.cpu.sampling import draw_mvs_row, set_sums
from fastboost.backends.cuda.worker import TreeJob, units_of
from fastboost.jit.gpu import to_gpu, xp
from fastboost.jit.gpu.launch import gpu_kernel
from fastboost.jit.gpu.threads import atomic_add, grid_stride
from fastboost.jit.simd import fixed_point
from fastboost.numeric.random import row_seed, subseed

_COPIES = 64  # of the leaves' sums: threads add to different ones, and so seldom meet


def draw_mvs(seed: int, round_: int, rates: Floats, derivatives: Floats, n_rows: int) -> Bytes:
    """Return the factors [output, row], by which the kept rows' derivatives are now multiplied."""
    factors = xp.empty((len(rates), n_rows), np.uint8)
    _draw_mvs(n_rows, seed, round_, to_gpu(rates), derivatives, factors)
    return factors


def recount(job: TreeJob, factors: Bytes, leaves: Array) -> None:
    """Give every node the sums of all its training rows, which `factors` spans."""
    sums = xp.zeros((_COPIES, len(job.starts), 2), np.int64)
    _sum_leaves(len(factors), job, factors, leaves, sums)
    _sum_upward(1, job, sums.sum(axis=0))


@gpu_kernel()
def _draw_mvs(seed: int, round_: int, rates: Floats, derivatives: Floats, factors: Bytes) -> None:
    seed = row_seed(seed, round_)
    for output in range(len(rates)):
        own_seed, own_rates = subseed(seed, output), (rates[output, 0], rates[output, 1])
        for row in grid_stride(factors.shape[1]):
            factors[output, row] = draw_mvs_row(derivatives[output], row, own_rates, own_seed, row)


@gpu_kernel()
def _sum_leaves(job: TreeJob, factors: Bytes, leaves: Array, sums: Ints) -> None:
    units, pairs = units_of(job), job.derivatives[job.state[0].output]
    for row in grid_stride(len(factors)):
        undo = 1 / max(np.float64(factors[row]), 1.0)
        gradient, packed = fixed_point(
            pairs, row, units.gradient_scale * undo, units.hessian_scale * undo, units.count_bits
        )
        atomic_add(sums, (row % len(sums), leaves[row], 0), gradient)
        atomic_add(sums, (row % len(sums), leaves[row], 1), packed)


@gpu_kernel(1)
def _sum_upward(job: TreeJob, sums: Ints) -> None:
    for node in range(job.state[0].n_nodes - 1, -1, -1):
        set_sums(job.growth.tree, node, (sums[node, 0], sums[node, 1]), job.count_bits)
