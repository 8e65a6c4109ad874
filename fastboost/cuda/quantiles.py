"""Set leaves to quantiles of their residuals. A card sorts them faster than it could select."""

from typing import Any

import numpy as np

from fastboost.cuda.job import Job
from fastboost.cuda.scored import CardScores
from fastboost.jit.gpu.launch import card_kernel
from fastboost.jit.gpu.machine import xp
from fastboost.jit.gpu.threads import (
    block,
    n_blocks,
    n_threads,
    own_share,
    plus,
    running_total,
    shared_floats,
    thread,
)
from fastboost.kernels.quantile import TIE, total_distance
from fastboost.records import Array, Floats, Ints


def set_to_quantiles(rows: CardScores, output: int, loss: Any, leaves: Array, job: Job) -> None:
    sampled, (targets, weights, scores, *_) = rows.sampled[: rows.n_sampled], rows.arrays
    if len(sampled) == 0:
        return
    residuals = targets[min(output, len(targets) - 1)][sampled] - scores[output][sampled]
    order = xp.lexsort(xp.stack([residuals, leaves[sampled]]))
    ordered, values = sampled[order], residuals[order]
    masses = weights[ordered] if len(weights) else xp.ones(len(order))
    bounds = xp.searchsorted(leaves[ordered], xp.arange(len(job.starts), dtype=np.int32))
    up_to = xp.empty(len(order))
    _sum_masses(len(bounds) * _sum_masses.n_threads, masses, bounds, up_to)
    _take_quantiles(len(bounds), job, float(loss.leaf_quantiles[output]), values, up_to, bounds)
    if loss.trims_leaves:
        limit = rows.arrays.parameters[output]
        _add_mean_distances(
            len(bounds) * _add_mean_distances.n_threads, job, values, masses, bounds, limit
        )


@card_kernel(1024)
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


@card_kernel()
def _take_quantiles(job: Job, quantile: float, values: Floats, up_to: Floats, bounds: Ints) -> None:
    """As `weighted_quantile`. `values` rise within each leaf, with its weight `up_to` each."""
    for node in own_share(job.state[0].n_nodes):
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


@card_kernel()
def _add_mean_distances(
    job: Job, values: Floats, masses: Floats, bounds: Ints, limit: Floats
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
