"""The compiled side of `ThreadRows`: the seam's calls, shared out among a team."""

from typing import NamedTuple

import numpy as np

from fastboost.jit import Board, Pinned, compiled_methods, inner, kernel, parallel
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


class Shard(NamedTuple):
    """A range of rows, which one thread partitions."""

    sets: RowSets
    first_word: int
    end_word: int
    leaves: Array  # [row of the shard]
    leaf_values: Floats


class Counter(NamedTuple):
    """A shard's rows in a range of panels, which one thread counts."""

    sets: RowSets
    sampled: Masks  # [word]
    panels: Panels
    first_panel: int
    end_panel: int
    listed: Indices
    cells: Ints  # all zero between calls
    partial: int  # where its sums go; -1, for the first shard, is the histogram itself


@compiled_methods
class CrewRows(NamedTuple):
    """Implements `TreeRows` for the threads that work on one tree."""

    board: Board
    bins: Bytes  # [feature, row]
    derivatives: Floats  # [output, 2 * row]
    scores: Floats  # [output, row]
    scales: Floats  # [output, (gradient, hessian)]
    count_bits: int
    shards: Pinned[Shard]
    counters: Pinned[Counter]
    partials: Ints  # [shard - 1, 2, bin]
    output: Ints  # [1]: that of the tree in hand

    def start(self, output: int) -> FixedPoint:
        self.output[0] = output
        for number in range(len(self.shards)):
            shard = self.shards[number]
            rowsets.fill_root(shard.sets, shard.first_word, shard.end_word)
        return _units(self)

    def split(self, tree: Array, node: int, smaller: int) -> None:
        split = tree[node]
        rule = rowsets.Rule(self.bins[split.feature], split.cut, split.missing_left)
        _partition(self.board, len(self.shards), self.shards, rule, node, split.left, smaller)

    def fill_histogram(self, node: int, out: Ints) -> None:
        n_tasks, derivatives = len(self.counters), self.derivatives[self.output[0]]
        _count(self.board, n_tasks, self.counters, node, derivatives, _units(self), self.partials, out)
        if len(self.partials):
            _merge(self.board, n_tasks, n_tasks, self.partials, out)

    def add_leaves(self, tree: Array) -> None:
        _add_leaves(self.board, len(self.shards), self.shards, tree, self.scores[self.output[0]])


@inner
def _units(rows: CrewRows) -> FixedPoint:
    scales = rows.scales[rows.output[0]]
    return FixedPoint(scales[0], scales[1], rows.count_bits)


@parallel
def _partition(
    task: int, shards: Pinned[Shard], rule: rowsets.Rule, node: int, left: int, smaller: int
) -> None:
    rowsets.partition(shards[task].sets, rule, node, left, smaller)


@parallel
def _count(
    task: int,
    counters: Pinned[Counter],
    node: int,
    derivatives: Floats,
    units: FixedPoint,
    partials: Ints,
    out: Ints,
) -> None:
    sets, sampled, panels, first_panel, end_panel, listed, cells, partial = counters[task]
    for panel in range(first_panel, end_panel):
        entry, end = sets.spans[node, 0], sets.spans[node, 1]
        while entry < end:
            entry, n_rows = rowsets.list_rows(sets, entry, end, sampled, listed)
            histogram.add_rows(panels, panel, listed[:n_rows], derivatives, units, cells)
        histogram.empty_cells(panels, panel, cells, out if partial < 0 else partials[partial])


@parallel
def _merge(task: int, n_tasks: int, partials: Ints, out: Ints) -> None:
    start, stop = out.shape[1] * task // n_tasks, out.shape[1] * (task + 1) // n_tasks
    for shard in range(len(partials)):
        histogram.add_scaled(out, partials[shard], np.int64(1), start, stop)


@parallel
def _add_leaves(task: int, shards: Pinned[Shard], tree: Array, scores: Floats) -> None:
    sets, first_word, end_word, leaves, leaf_values = shards[task]
    n_leaves = 0
    for node in range(len(tree)):
        if not tree[node].left:
            rowsets.label_rows(sets, node, n_leaves, first_word, leaves)
            leaf_values[n_leaves] = tree[node].value
            n_leaves += 1
    scores = scores[first_word * WORD : end_word * WORD]
    for row in range(len(scores)):
        scores[row] += leaf_values[leaves[row]]


@kernel
def resample(board: Board, seed: int, round_: int, rate: float, n_rows: int, out: Masks) -> None:
    seed = derive(derive(seed, ROW_STREAM), round_)
    _resample(board, len(board), len(board), seed, rate, n_rows, out)


@parallel
def _resample(task: int, n_tasks: int, seed: int, rate: float, n_rows: int, out: Masks) -> None:
    start, stop = len(out) * task // n_tasks, len(out) * (task + 1) // n_tasks
    sample_rows(seed, rate, start * WORD, min(stop * WORD, n_rows), out)
