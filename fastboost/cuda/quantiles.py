"""Set leaves to quantiles of their residuals. A card sorts them faster than it could select."""

import numpy as np

from fastboost.cuda.job import Job
from fastboost.cuda.scored import CardScores
from fastboost.jit.gpu.launch import card_kernel
from fastboost.jit.gpu.machine import xp
from fastboost.jit.gpu.threads import own_share
from fastboost.kernels.quantile import TIE
from fastboost.records import Array, Floats, Ints


def set_to_quantiles(
    rows: CardScores, output: int, quantile: float, leaves: Array, job: Job
) -> None:
    sampled, (targets, weights, scores, *_) = rows.sampled[: rows.n_sampled], rows.arrays
    if len(sampled) == 0:
        return
    residuals = targets[min(output, len(targets) - 1)][sampled] - scores[output][sampled]
    order = xp.lexsort(xp.stack([residuals, leaves[sampled]]))
    ordered, below = sampled[order], xp.arange(len(order) + 1.0)
    if len(weights):
        below[1:] = xp.cumsum(weights[ordered])
    bounds = xp.searchsorted(leaves[ordered], xp.arange(len(job.starts), dtype=np.int32))
    _take_quantiles(len(bounds), job, float(quantile), residuals[order], below, bounds)


@card_kernel()
def _take_quantiles(job: Job, quantile: float, values: Floats, below: Floats, bounds: Ints) -> None:
    """As `weighted_quantile`. `values` rise within each leaf, with the weight `below` each."""
    for node in own_share(job.state[0].n_nodes):
        start, stop = bounds[node], bounds[node + 1]
        if start == stop:
            continue
        total = below[stop] - below[start]
        wanted, slack, low, high = quantile * total, TIE * total, start, stop - 1
        while low < high:
            middle = (low + high) // 2
            is_enough = below[middle + 1] - below[start] >= wanted - slack
            low, high = (low, middle) if is_enough else (middle + 1, high)
        value = values[low]
        if below[low + 1] - below[start] <= wanted + slack and low + 1 < stop:
            value = value / 2 + values[low + 1] / 2
        job.growth.tree[node].value = value
