"""The compiled side of `ThreadRows`: the seam's calls, shared out among a team."""

from typing import NamedTuple

import numpy as np

from fastboost.jit import compiled_methods, parallel
from fastboost.jit.team import Board
from fastboost.kernels import histogram, rowsets
from fastboost.kernels.sampling import ROW_STREAM, derive, sample_rows
from fastboost.records import (
    WORD,
    Array,
    Bytes,
    FixedPoint,
    Floats,
    Indices,
    Ints,
    Masks,
    Panels,
    RowSets,
)


class Counters(NamedTuple):
    """What each thread on a tree needs to build histograms."""

    listed: Indices  # [task, row]
    cells: Ints  # [task, cell, 2], all zero between calls
    partials: Ints  # [shard - 1, 2, bin]: the histograms of all shards but the first


@compiled_methods
class TreeShards(NamedTuple):
    """Implements `TreeRows`."""

    units: FixedPoint
    board: Board
    bins: Bytes  # [feature, row]
    panels: Panels
    sampled: Masks  # [word]
    first_word: Ints  # [shard + 1]
    sets: RowSets  # with a leading axis for the shard
    counters: Counters
    derivatives: Floats
    scores: Floats
    leaves: Array  # [row]
    leaf_values: Floats

    def reset(self) -> None:
        for shard in range(len(self.first_word) - 1):
            sets = rowsets.part(self.sets, shard)
            rowsets.fill_root(sets, self.first_word[shard], self.first_word[shard + 1])

    def split(self, tree: Array, node: int, smaller: int) -> None:
        bins = self.bins[tree[node].feature]
        _partition(self.board, len(self.first_word) - 1, self.sets, bins, tree, node, smaller)

    def count(self, node: int, out: Ints) -> None:
        n_tasks = len(self.counters.cells)
        source = self.sets, self.sampled, self.derivatives, self.units
        _count(self.board, n_tasks, source, self.panels, self.counters, node, out)
        if len(self.counters.partials):
            _merge(self.board, n_tasks, n_tasks, self.counters.partials, out)

    def add_leaves(self, tree: Array) -> None:
        n_leaves = 0
        for node in range(len(tree)):
            if not tree[node].left:
                self.leaf_values[n_leaves] = tree[node].value
                n_leaves += 1
        target = self.leaves, self.leaf_values, self.scores
        _add_leaves(self.board, len(self.first_word) - 1, self.sets, self.first_word, tree, target)


@compiled_methods
class Shards(NamedTuple):
    """`TreeShards` for every crew and output."""

    scales: Floats  # [output, (gradient, hessian)]
    count_bits: int
    board: Board
    bins: Bytes
    panels: Panels
    sampled: Masks
    first_word: Ints
    sets: RowSets  # [crew, ...]
    counters: Counters  # [crew, ...]
    derivatives: Floats  # [output, ...]
    scores: Floats  # [output, ...]
    leaves: Array  # [crew, ...]
    leaf_values: Floats  # [crew, ...]

    def for_tree(self, crew: int, output: int) -> TreeShards:
        listed, cells, partials = self.counters
        return TreeShards(
            FixedPoint(self.scales[output, 0], self.scales[output, 1], self.count_bits),
            self.board,
            self.bins,
            self.panels,
            self.sampled,
            self.first_word,
            rowsets.part(self.sets, crew),
            Counters(listed[crew], cells[crew], partials[crew]),
            self.derivatives[output],
            self.scores[output],
            self.leaves[crew],
            self.leaf_values[crew],
        )


@parallel
def _partition(shard: int, sets: RowSets, bins: Bytes, tree: Array, node: int, small: int) -> None:
    rowsets.partition(rowsets.part(sets, shard), bins, tree, node, small)


@parallel
def _count(
    task: int,
    source: tuple[RowSets, Masks, Floats, FixedPoint],
    panels: Panels,
    counters: Counters,
    node: int,
    out: Ints,
) -> None:
    all_sets, sampled, derivatives, units = source
    n_strips = len(counters.cells) // len(all_sets.spans)
    shard, strip, n_panels = task // n_strips, task % n_strips, len(panels.codes) // n_strips
    sets, listed, cells = rowsets.part(all_sets, shard), counters.listed[task], counters.cells[task]
    for panel in range(strip * n_panels, (strip + 1) * n_panels):
        entry, end = sets.spans[node, 0], sets.spans[node, 1]
        while entry < end:
            entry, n_rows = rowsets.list_rows(sets, entry, end, sampled, listed)
            histogram.add_rows(panels, panel, listed[:n_rows], derivatives, units, cells)
        histogram.empty_cells(panels, panel, cells, counters.partials[shard - 1] if shard else out)


@parallel
def _merge(task: int, n_tasks: int, partials: Ints, out: Ints) -> None:
    start, stop = out.shape[1] * task // n_tasks, out.shape[1] * (task + 1) // n_tasks
    for shard in range(len(partials)):
        histogram.add_scaled(out, partials[shard], np.int64(1), start, stop)


@parallel
def _add_leaves(
    shard: int, sets: RowSets, first_word: Ints, tree: Array, target: tuple[Array, Floats, Floats]
) -> None:
    leaves, leaf_values, scores = target
    n_leaves = 0
    for node in range(len(tree)):
        if not tree[node].left:
            rowsets.label_rows(rowsets.part(sets, shard), node, n_leaves, leaves)
            n_leaves += 1
    start, stop = first_word[shard] * WORD, first_word[shard + 1] * WORD
    leaves, scores = leaves[start:stop], scores[start:stop]
    for row in range(len(scores)):
        scores[row] += leaf_values[leaves[row]]


@parallel
def resample(
    task: int, n_tasks: int, seed: int, round_: int, rate: float, n_rows: int, sampled: Masks
) -> None:
    start, stop = len(sampled) * task // n_tasks, len(sampled) * (task + 1) // n_tasks
    seed = derive(derive(seed, ROW_STREAM), round_)
    sample_rows(seed, rate, start * WORD, min(stop * WORD, n_rows), sampled)
