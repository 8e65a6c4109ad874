"""The tree in hand, which the launches that grow it pass on to each other in the GPU's memory."""

from typing import NamedTuple

import numpy as np

from fastboost.arrays import Array, Floats, Ints
from fastboost.backends.cuda.layout import GpuBins
from fastboost.jit import inner
from fastboost.jit.gpu.translation import pasted
from fastboost.tree.hist.grower import NO_SLOT, Growth, Step
from fastboost.tree.params import NO_NODE, FixedPoint

_FIELDS = "output", "seed", "node", "smaller", "larger", "small_slot", "large_slot", "n_nodes"
STATE = np.dtype([(name, np.int64) for name in _FIELDS], align=True)


class TreeJob(NamedTuple):
    """No leaf gives its histogram up, so the larger child's is always a subtraction."""

    state: Array  # [1] of STATE
    growth: Growth
    bins: GpuBins
    derivatives: Floats  # [output, 2 * row]
    scales: Floats  # [output, (gradient, hessian)]
    count_bits: int
    sampled: Array  # the root's rows
    row_indices: Array  # [depth % 2, place]: other nodes' rows, in any order, as sums are exact
    starts: Ints  # [node]: its first place
    filled: Ints  # [side]: the places that a partition has handed out


@inner
def step_of(job: TreeJob) -> Step:
    state = job.state[0]
    siblings, slots = (state.smaller, state.larger), (state.small_slot, state.large_slot)
    return Step(state.node, siblings, slots, state.node != NO_NODE, state.n_nodes)


@inner
def set_step(job: TreeJob, step: Step) -> None:
    state = job.state[0]
    state.node, state.n_nodes = step.node, step.n_nodes
    state.smaller, state.larger = step.siblings
    state.small_slot, state.large_slot = step.slots


@inner
def wants_histograms(job: TreeJob) -> bool:
    return job.state[0].small_slot != NO_SLOT


@inner
def units_of(job: TreeJob) -> FixedPoint:
    scales = job.scales[job.state[0].output]
    return FixedPoint(scales[0], scales[1], job.count_bits)


@pasted
def rows_of(job: TreeJob, node: int) -> Array:
    start, own = job.starts[node], job.growth.tree[node]
    listed = job.row_indices[own.depth & 1] if node else job.sampled
    return listed[start : start + own.n_rows]
