"""Grow a round's trees with a thread pool: the grower's calls on the rows, shared among threads."""

from functools import partial
from typing import NamedTuple

import numpy as np

from fastboost.arrays import WORD, Array, Floats, Ints, Masks
from fastboost.backends.base import TreeSettings
from fastboost.backends.cpu import histogram
from fastboost.backends.cpu.layout import SparseBins
from fastboost.backends.cpu.partition import fill_root, list_rows, partition
from fastboost.backends.cpu.quantiles import Refit, set_to_quantiles
from fastboost.backends.cpu.sampling import MvsSample, recount
from fastboost.backends.cpu.worker import Worker, label_leaves
from fastboost.data.binning import Binning
from fastboost.jit import (
    JobSlots,
    RecordList,
    ThreadPool,
    aligned_zeros,
    atomics,
    compiled_methods,
    inner,
    is_dismissed,
    kernel,
    parallel,
    shared,
)
from fastboost.jit.simd import as_int
from fastboost.tree.hist.grower import SPARE_SLOTS, Growth, empty_growth, grow, tree_seed
from fastboost.tree.hist.split_search import add_scaled, make_scanners
from fastboost.tree.params import GROWING_NODE, NO_NODE, FixedPoint

RowTerms = tuple[
    Floats, FixedPoint, Masks
]  # one output's derivatives, their units, the sampled rows
HISTOGRAM_BYTES = 2**30  # beyond this, open leaves give their histograms up


@compiled_methods
class BuilderRows(NamedTuple):
    """Implements `TreeRows` for the threads that work on one tree."""

    job_slots: JobSlots
    derivatives: Floats  # [output, 2 * row]
    scores: Floats  # [output, row]
    scales: Floats  # [output, (gradient, hessian)]
    count_bits: int
    sampled: Masks  # [word]
    mvs: MvsSample
    workers: RecordList[Worker]
    partials: Ints  # [shard - 1, channel, bin]
    refit: Refit | None
    output: Ints  # [1]: that of the tree in hand

    def start(self, output: int) -> FixedPoint:
        self.output[0] = output
        _fill_roots(self.job_slots, len(self.workers), self.workers)
        return _units(self)

    def split(self, tree: Array, node: int, smaller: int, fill: bool, histogram: Ints) -> None:
        _work(self, (tree, node), smaller, fill, histogram)

    def fill_histogram(self, tree: Array, node: int, histogram: Ints) -> None:
        fill = node != NO_NODE  # always true; a literal would compile `_work` a second time
        _work(self, (tree, as_int(NO_NODE)), node, fill, histogram)

    def refit_leaves(self, tree: Array) -> bool:
        mvs, output = self.mvs, self.output[0]
        if mvs.is_on[0]:
            factors = mvs.factors[output, : mvs.n_rows]
            derivatives = self.derivatives[output]
            recount(self.job_slots, self.workers, factors, derivatives, _units(self), tree)
        return _refit(self, self.refit, tree)

    def add_leaves(self, tree: Array) -> None:
        scores, is_labelled = self.scores[self.output[0]], self.mvs.is_on[0]
        _add_leaves(self.job_slots, len(self.workers), self.workers, tree, is_labelled, scores)


class TreeBuilder(NamedTuple):
    rows: BuilderRows
    growth: Growth
    trees: Array  # [output, node], shared
    n_nodes: Ints  # [output], shared
    claims: Ints  # [output], shared: how many rounds' trees have been taken on


class CpuGrower:
    """Implements `Grower`."""

    def __init__(
        self,
        rows: list[BuilderRows],
        features_by_task: list[Ints],
        pool: ThreadPool,
        binning: Binning,
        settings: TreeSettings,
    ) -> None:
        """Each of `rows` is for the threads that build one tree at a time."""
        self._pool, self._seed, n_outputs = pool, settings.seed, len(rows[0].scores)
        self._trees = np.empty((n_outputs, 2 * settings.limits.max_leaves - 1), GROWING_NODE)
        self._n_nodes, claims = np.empty(n_outputs, np.int64), np.zeros(n_outputs, np.int64)
        growth = partial(make_growth, binning, settings, features_by_task, pool.job_slots)
        self._builders = RecordList(
            TreeBuilder(own, growth(len(rows)), self._trees, self._n_nodes, claims) for own in rows
        )

    def grow_trees(self, round_: int) -> list[bytes]:
        self._pool.lead(_grow_trees, self._builders, self._seed, round_)
        sizes = enumerate(self._n_nodes.tolist())
        return [self._trees[output, :size].tobytes() for output, size in sizes]


def make_growth(
    binning: Binning,
    settings: TreeSettings,
    features_by_task: list[Ints],
    job_slots: JobSlots,
    n_builders: int = 1,
) -> Growth:
    limits, constraints, n_bins = settings.limits, settings.constraints, int(binning.first_bin[-1])
    n_channels = 2 if settings.labels is None else 3 + int(settings.labels.max())
    affordable = HISTOGRAM_BYTES // (8 * n_channels * n_bins * n_builders)
    n_slots = SPARE_SLOTS + min(limits.max_leaves, affordable)
    histograms = aligned_zeros((n_slots, n_channels, n_bins), np.int64)
    scanners = make_scanners(
        histograms, binning, constraints.directions, settings.impurity, features_by_task
    )
    return empty_growth(scanners, job_slots, limits, constraints)


@inner
def _units(rows: BuilderRows) -> FixedPoint:
    scales = rows.scales[rows.output[0]]
    return FixedPoint(scales[0], scales[1], rows.count_bits)


@shared
def _work(rows: BuilderRows, split: tuple[Array, int], node: int, fill: bool, out: Ints) -> None:
    n_tasks, output = len(rows.workers), rows.output[0]
    sampled = rows.mvs.kept[output] if rows.mvs.is_on[0] else rows.sampled
    source = rows.derivatives[output], _units(rows), sampled
    _split_and_count(rows.job_slots, n_tasks, rows.workers, split, node, fill, source, out)
    if fill and len(rows.partials):
        _merge(rows.job_slots, n_tasks, n_tasks, rows.partials, out)
    if fill and len(out) > 2:
        histogram.total_classes(out, rows.count_bits)


@inner
def _refit(rows: BuilderRows, refit: Refit | None, tree: Array) -> bool:
    if refit is None:
        return False
    set_to_quantiles(rows.job_slots, len(rows.workers), rows.workers, refit, rows.output[0], tree)
    return True


@parallel
def _fill_roots(task: int, workers: RecordList[Worker]) -> None:
    fill_root(workers[task].sets, *workers[task].words)


@parallel
def _split_and_count(
    task: int,
    workers: RecordList[Worker],
    split: tuple[Array, int],
    node: int,
    fill: bool,
    source: RowTerms,
    out: Ints,
) -> None:
    worker = workers[task]
    if split[1] != NO_NODE:
        place = split[0], split[1], node
        partition(worker.sets, worker.binned, worker.marks, worker.strided, worker.buffer, place)
    if fill:
        _count(worker, worker.members, node, source, worker.partial if len(worker.partial) else out)


@inner
def _count(worker: Worker, members: Masks | None, node: int, source: RowTerms, out: Ints) -> None:
    if members is None:
        _count_rows(worker, source[2], node, source, out)
    else:  # each class overwrites the gradients of the one before, which nobody wants
        for k in range(len(members) - 1, -1, -1):
            _count_rows(worker, members[k], node, source, out[k + 1 : k + 3])


@inner
def _count_rows(worker: Worker, chosen: Masks, node: int, source: RowTerms, out: Ints) -> None:
    sets, groups, buffer, cells = worker.sets, worker.groups, worker.buffer, worker.cells
    for group in range(worker.feature_range[0], worker.feature_range[1]):
        entry, end = sets.spans[node, 0], sets.spans[node, 1]
        while entry < end:
            entry, n_rows = list_rows(sets, entry, end, chosen, buffer)
            histogram.add_rows(groups, group, buffer[:n_rows], source[0], source[1], cells)
        histogram.empty_cells(groups, group, cells, buffer, out)
    _count_sparse(worker, worker.sparse_bins, chosen, node, source, out)


@inner
def _count_sparse(
    worker: Worker,
    sparse_bins: SparseBins | None,
    chosen: Masks,
    node: int,
    source: RowTerms,
    out: Ints,
) -> None:
    if sparse_bins is None:
        return
    entry, end = worker.sets.spans[node, 0], worker.sets.spans[node, 1]
    while entry < end and len(sparse_bins.features):
        entry, n_rows = list_rows(worker.sets, entry, end, chosen, worker.buffer)
        rows = worker.buffer[:n_rows]
        histogram.add_sparse_rows(sparse_bins, rows, source[0], source[1], worker.cells)
    histogram.empty_sparse_cells(sparse_bins, worker.groups.first_bin, worker.cells, out)


@parallel
def _merge(task: int, n_tasks: int, partials: Ints, out: Ints) -> None:
    start, stop = out.shape[1] * task // n_tasks, out.shape[1] * (task + 1) // n_tasks
    for shard in range(len(partials)):
        add_scaled(out, partials[shard], as_int(1), start, stop)


@parallel
def _add_leaves(
    task: int, workers: RecordList[Worker], tree: Array, is_labelled: bool, scores: Floats
) -> None:
    worker, n_leaves = workers[task], 0
    if not is_labelled:
        label_leaves(worker, tree)
    for node in range(len(tree)):
        if not tree[node].left:
            worker.leaf_values[n_leaves] = tree[node].value
            n_leaves += 1
    start, stop = worker.scored
    scores, leaves = scores[start:stop], worker.leaves[start - worker.words[0] * WORD :]
    for row in range(len(scores)):
        scores[row] += worker.leaf_values[leaves[row]]


@kernel
def _grow_trees(
    job_slots: JobSlots, builders: RecordList[TreeBuilder], seed: int, round_: int
) -> None:
    _claim_trees(job_slots, len(builders), builders, seed, round_)


@parallel
def _claim_trees(task: int, builders: RecordList[TreeBuilder], seed: int, round_: int) -> None:
    builder = builders[task]
    growth, trees, n_nodes = builder.growth, builder.trees, builder.n_nodes
    for output in range(len(trees)):
        is_claimed = atomics.raise_to(builder.claims, output, round_ + 1) <= round_
        if is_claimed and not is_dismissed(growth.job_slots):
            n_nodes[output] = grow(builder.rows, growth, output, tree_seed(seed, round_, output))
            for node in range(n_nodes[output]):
                trees[output, node] = growth.tree[node]
