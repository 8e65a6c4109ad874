"""Set leaves to quantiles of their residuals, for losses that have no Newton step."""

from typing import NamedTuple

import numpy as np

from fastboost.arrays import Array, Floats, Masks
from fastboost.backends.cpu.partition import list_rows
from fastboost.backends.cpu.worker import Worker
from fastboost.jit import RecordList, parallel
from fastboost.numeric.quantile import total_distance, weighted_quantile
from fastboost.objectives.derivatives import RowArrays


class Refit(NamedTuple):
    """What it takes to set leaves to quantiles of their residuals."""

    rows: RowArrays
    quantiles: Floats  # [output]
    trims: bool  # add the mean distance from it, each held within the output's first parameter
    sampled: Masks  # [word]
    n_ranges: int
    residuals: Floats  # [(value, weight), row], leaf after leaf


@parallel
def set_to_quantiles(
    task: int, workers: RecordList[Worker], refit: Refit, output: int, tree: Array
) -> None:
    """Take the leaves whose middles lie in this task's part of the rows."""
    targets, weights, scores = refit.rows.targets, refit.rows.weights, refit.rows.scores[output]
    own_targets, buffer, start = targets[min(output, len(targets) - 1)], workers[task].buffer, 0
    for node in range(len(tree)):
        size = 0 if tree[node].left else tree[node].n_rows
        start += size
        if size == 0 or (start - size // 2 - 1) * len(workers) // tree[0].n_rows != task:
            continue
        values = refit.residuals[0, start - size : start]
        masses = refit.residuals[1, start - size : start]
        filled = 0
        for shard in range(0, len(workers), refit.n_ranges):
            sets, sampled = workers[shard].sets, refit.sampled
            entry, end = sets.spans[node, 0], sets.spans[node, 1]
            while entry < end:
                entry, n_rows = list_rows(sets, entry, end, sampled, buffer)
                for row in buffer[:n_rows]:
                    values[np.uint64(filled)] = own_targets[row] - scores[row]
                    masses[np.uint64(filled)] = weights[row] if len(weights) else 1.0
                    filled += 1
        value = weighted_quantile(values, masses, refit.quantiles[output])
        if refit.trims:
            distance, mass = total_distance(values, masses, value, refit.rows.parameters[output, 0])
            value += distance / mass
        tree[node].value = value
