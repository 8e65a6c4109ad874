"""Histograms on the GPU. Blocks count in shared memory, and add their counts to common cells."""

from typing import NamedTuple

import numpy as np

from fastboost.arrays import Ints
from fastboost.backends.cuda.layout import COLUMNS_PER_WORD, OVERFLOW
from fastboost.backends.cuda.worker import TreeJob, rows_of, units_of, wants_histograms
from fastboost.jit import inner
from fastboost.jit.gpu.launch import gpu_kernel
from fastboost.jit.gpu.threads import (
    add_wide,
    atomic_add,
    barrier,
    block,
    block_stride,
    grid_stride,
    n_blocks,
    n_threads,
    plus,
    read_wide,
    running_total,
    shared_halves,
    shared_ints,
    thread,
)
from fastboost.jit.simd import fixed_point
from fastboost.tree.params import NO_NODE

_TURNS_PER_BLOCK = 8  # with fewer, clearing and emptying shared memory would be most of the work


class GpuCells(NamedTuple):
    """Sums by bin, all zero between splits."""

    by_code: Ints  # [group, channel, code * the group's width + column]
    overflow: Ints  # [channel, bin], for wide categories


@gpu_kernel(1024)
def count_rows(job: TreeJob, cells: GpuCells) -> None:
    """Count the smaller child. A thread takes four features of a row."""
    if not wants_histograms(job):
        return
    rows, (n_groups, _, n_words) = rows_of(job, job.state[0].smaller), job.bins.groups.shape
    group, part, abreast = block() % n_groups, block() // n_groups, n_threads() // n_words
    n_parts = min(n_blocks() // n_groups, len(rows) // (_TURNS_PER_BLOCK * abreast) + 1)
    if part >= n_parts:
        return
    halves, size = shared_halves(), cells.by_code.shape[2]
    for half in block_stride(4 * size):
        halves[half] = 0
    barrier()

    word, lane, stride = thread() % n_words, thread() // n_words, n_parts * abreast
    n_own = len(job.bins.by_feature) - COLUMNS_PER_WORD * (group * n_words + word)
    first, last = part * abreast + lane, len(rows) - 1
    if n_own > 0 and first <= last:
        # Each load is a turn ahead of its use, as one block has too few threads to hide it.
        loaded, later = _load(job, group, rows[first], word), rows[min(first + stride, last)]
        for place in range(first, len(rows), stride):
            codes, gradient, packed = loaded
            loaded, later = _load(job, group, later, word), rows[min(place + 2 * stride, last)]
            for turn in range(COLUMNS_PER_WORD):
                byte = (turn + lane) & 3  # a warp then meets every column, and so each bank once
                cell = ((codes >> 8 * byte & 255) * n_words + word) * COLUMNS_PER_WORD + byte
                add_wide(halves, cell, size, gradient)
                add_wide(halves, 2 * size + cell, size, packed)
    barrier()

    for channel in range(2):
        for cell in block_stride(size):
            total = read_wide(halves, 2 * channel * size + cell, size)
            if total:
                atomic_add(cells.by_code, (group, channel, cell), total)


@gpu_kernel()
def count_overflow(job: TreeJob, cells: GpuCells) -> None:
    """Levels are numbered from the commonest down, so threads seldom meet in these cells."""
    if not wants_histograms(job):
        return
    rows = rows_of(job, job.state[0].smaller)
    for place in grid_stride(len(rows)):
        gradient, packed = _sums_of(job, rows[place])
        for feature in job.bins.wide:
            b = np.int64(job.bins.by_feature[feature, rows[place]])
            if b >= OVERFLOW:
                atomic_add(cells.overflow, (0, job.bins.first_bin[feature] + b), gradient)
                atomic_add(cells.overflow, (1, job.bins.first_bin[feature] + b), packed)


@gpu_kernel()
def empty_cells(job: TreeJob, cells: GpuCells) -> None:
    """Make the smaller child's cumulative histogram, and take it from its parent's."""
    if not wants_histograms(job):
        return
    state, histograms = job.state[0], job.growth.scanners[0].histograms
    width = COLUMNS_PER_WORD * job.bins.groups.shape[2]
    for task in range(block(), 2 * len(job.bins.by_feature), n_blocks()):
        feature, channel, carried = task >> 1, task & 1, 0
        start, stop = job.bins.first_bin[feature], job.bins.first_bin[feature + 1]
        by_code = cells.by_code[feature // width, channel]
        n_bins = stop - start
        n_coded = n_bins if n_bins <= OVERFLOW + 1 else OVERFLOW
        for first in range(0, n_bins, n_threads()):
            b, own = first + thread(), 0
            if b < n_coded:
                cell = b * width + feature % width
                own, by_code[cell] = by_code[cell], 0
            elif b < n_bins:
                own, cells.overflow[channel, start + b] = cells.overflow[channel, start + b], 0
            below, total = running_total(shared_ints(), own, plus)
            if b < n_bins:
                histograms[state.small_slot, channel, start + b] = carried + below
                if state.node != NO_NODE:
                    histograms[state.large_slot, channel, start + b] -= carried + below
            carried += total


@inner
def _load(job: TreeJob, group: int, row: int, word: int) -> tuple[int, int, int]:
    gradient, packed = _sums_of(job, row)
    return np.int64(job.bins.groups[group, np.uint32(row), word]), gradient, packed  # type: ignore[return-value]


@inner
def _sums_of(job: TreeJob, row: int) -> tuple[int, int]:
    units, pairs = units_of(job), job.derivatives[job.state[0].output]
    return fixed_point(pairs, row, units.gradient_scale, units.hessian_scale, units.count_bits)
