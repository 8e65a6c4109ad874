"""Send rows down a tree that is growing on the GPU."""

from typing import Any

import numpy as np

from fastboost.arrays import Array, Floats
from fastboost.backends.cuda.layout import GpuBins
from fastboost.backends.cuda.worker import TreeJob, rows_of, wants_histograms
from fastboost.data.binning import MISSING_BIN
from fastboost.jit import inner
from fastboost.jit.gpu.launch import gpu_kernel
from fastboost.jit.gpu.threads import (
    atomic_add,
    barrier,
    block,
    grid_stride,
    n_blocks,
    n_threads,
    shared_halves,
    thread,
)

_LEFT, _RIGHT, _BASES = 0, 1, 2  # in shared memory: a tile's rows on each side, and their places


@gpu_kernel(1024)
def partition(job: TreeJob) -> None:
    """List each child's rows. A block takes a tile of them at a time, which stays together."""
    if not wants_histograms(job):  # children that will not split need no rows
        return
    split, rows = job.growth.tree[job.state[0].node], rows_of(job, job.state[0].node)
    counts, out = shared_halves(), job.row_indices[(split.depth + 1) & 1]
    for first in range(block() * n_threads(), len(rows), n_blocks() * n_threads()):
        if thread() < 2:
            counts[thread()] = 0
        barrier()
        has_row, row, side, place = first + thread() < len(rows), 0, _LEFT, 0
        if has_row:
            row = rows[first + thread()]
            if goes_left(job.bins, split, row):  # with a fixed address, a warp adds only once
                place = atomic_add(counts, _LEFT, np.uint32(1))
            else:
                side, place = _RIGHT, atomic_add(counts, _RIGHT, np.uint32(1))
        barrier()
        if thread() < 2:
            taken = atomic_add(job.filled, thread(), np.int64(counts[thread()]))
            counts[_BASES + thread()] = job.starts[split.left + thread()] + taken
        barrier()
        if has_row:
            out[counts[_BASES + side] + place] = row


@inner
def goes_left(bins: GpuBins, split: Any, row: int) -> bool:
    b = bins.by_feature[split.feature, row]
    if b == MISSING_BIN:
        return split.missing_left
    if not bins.is_categorical[split.feature]:
        return b <= split.cut
    is_listed = False
    for k in range(split.cut):
        is_listed |= split.levels[k] == b
    return is_listed


@gpu_kernel()
def find_leaves(bins: GpuBins, tree: Array, leaves: Array) -> None:
    """For every row, sampled or not."""
    for row in grid_stride(len(leaves)):
        node = 0
        while tree[node].left:
            node = tree[node].left + 1 - goes_left(bins, tree[node], row)
        leaves[row] = node


@gpu_kernel()
def add_leaves(job: TreeJob, leaves: Array, scores: Floats) -> None:
    own = scores[job.state[0].output]
    for row in grid_stride(len(leaves)):
        own[row] += job.growth.tree[leaves[row]].value
