"""Set leaves to quantiles of their residuals. A GPU sorts them faster than it could select."""

from typing import Any

import numpy as np

from fastboost.arrays import Array, Floats, Ints
from fastboost.backends.cuda.scores import GpuScores
from fastboost.backends.cuda.worker import TreeJob
from fastboost.jit.gpu import xp
from fastboost.jit.gpu.launch import gpu_kernel
from fastboost.jit.gpu.threads import (
    block,
    grid_stride,
    n_blocks,
    n_threads,
    plus,
    running_total,
    shared_floats,
    thread,
)
from fastboost.numeric.quantile import TIE, total_distance


def set_to_quantiles(
    rows: GpuScores, output: int, objective: Any, leaves: Array, job: TreeJob
) -> None:
    sampled, arrays = rows.sampled[: rows.n_sampled], rows.arrays
    targets, weights, scores = arrays.targets, arrays.weights, arrays.scores
    if len(sampled) == 0:
        return
    residuals = targets[min(output, len(targets) - 1)][sampled] - scores[output][sampled]
    order = xp.lexsort(xp.stack([residuals, leaves[sampled]]))
    ordered, values = sampled[order], residuals[order]
    masses = weights[ordered] if len(weights) else xp.ones(len(order))
    bounds = xp.searchsorted(leaves[ordered], xp.arange(len(job.starts), dtype=np.int32))
    up_to = xp.empty(len(order))
    _sum_masses(len(bounds) * _sum_masses.n_threads, masses, bounds, up_to)
    quantile = float(objective.leaf_quantiles[output])
    _take_quantiles(len(bounds), job, quantile, values, up_to, bounds)
    if objective.trims_leaves:
        limit = rows.arrays.parameters[output]
        n_items = len(bounds) * _add_mean_distances.n_threads
        _add_mean_distances(n_items, job, values, masses, bounds, limit)


@gpu_kernel(1024)
def _sum_masses(masses: Floats, bounds: Ints, up_to: Floats) -> None:
    """Each leaf from 0: in one running sum, other leaves' weight would round its ties away."""
    for node in range(block(), len(bounds) - 1, n_blocks()):
        stop, carried = bounds[node + 1], 0.0
        for first in range(bounds[node], stop, n_threads()):
            at = first + thread()
            own, total = running_total(shared_floats(), masses[at] if at < stop else 0.0, plus)
            if at < stop:
                up_to[at] = carried + own
            carried += total


@gpu_kernel()
def _take_quantiles(
    job: TreeJob, quantile: float, values: Floats, up_to: Floats, bounds: Ints
) -> None:
    """As `weighted_quantile`. `values` rise within each leaf, with its weight `up_to` each."""
    for node in grid_stride(job.state[0].n_nodes):
        start, stop = bounds[node], bounds[node + 1]
        if start == stop:
            continue
        total = up_to[stop - 1]
        wanted, slack, low, high = quantile * total, TIE * total, start, stop - 1
        while low < high:
            middle = (low + high) // 2
            is_enough = up_to[middle] >= wanted - slack
            low, high = (low, middle) if is_enough else (middle + 1, high)
        value = values[low]
        if up_to[low] <= wanted + slack and low + 1 < stop:
            value = value / 2 + values[low + 1] / 2
        job.growth.tree[node].value = value


@gpu_kernel()
def _add_mean_distances(
    job: TreeJob, values: Floats, masses: Floats, bounds: Ints, limit: Floats
) -> None:
    """A block takes a leaf."""
    for node in range(block(), job.state[0].n_nodes, n_blocks()):
        leaf, start, stop = job.growth.tree[node], bounds[node] + thread(), bounds[node + 1]
        own = slice(start, stop, np.int64(n_threads()))
        distance, mass = total_distance(values[own], masses[own], leaf.value, limit[0])
        distance = running_total(shared_floats(), distance, plus)[1]
        mass = running_total(shared_floats(), mass, plus)[1]
        if thread() == 0 and mass > 0:
            leaf.value += distance / mass
