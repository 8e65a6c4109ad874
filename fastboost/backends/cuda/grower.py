"""Grow trees on the GPU. The host launches the steps, and waits only for the finished trees."""

from typing import NamedTuple

import numpy as np

from fastboost.arrays import Array, Ints
from fastboost.backends.base import TreeSettings
from fastboost.backends.cuda import histogram, partition
from fastboost.backends.cuda.layout import BYTES_PER_CELL, COLUMNS_PER_WORD, GpuBins
from fastboost.backends.cuda.quantiles import set_to_quantiles
from fastboost.backends.cuda.sampling import recount
from fastboost.backends.cuda.scores import GpuScores
from fastboost.backends.cuda.worker import (
    STATE,
    TreeJob,
    set_step,
    step_of,
    units_of,
    wants_histograms,
)
from fastboost.data.binning import MISSING_BIN, Binning
from fastboost.jit import inner
from fastboost.jit.gpu import gpu_info, to_gpu, to_host, xp
from fastboost.jit.gpu.launch import Launch, gpu_kernel
from fastboost.jit.gpu.threads import (
    atomic_max,
    block,
    block_stride,
    grid_stride,
    larger,
    n_blocks,
    running_total,
    shared_ints,
    thread,
)
from fastboost.objectives.base import Objective
from fastboost.tree.constraints import direction_of
from fastboost.tree.gain import NO_RANK, place_of, ranked_cut
from fastboost.tree.hist import grower
from fastboost.tree.hist.grower import NO_SLOT, ROOT_SLOT, SPARE_SLOTS, Growth, Step, empty_growth
from fastboost.tree.hist.split_search import (
    CANDIDATE,
    Scan,
    Scanner,
    make_scanners,
    offer_cut,
    try_feature,
)
from fastboost.tree.params import GROWING_NODE, NO_NODE

_BLIND_STEPS = 64  # then the host asks whether the tree is grown, and Ctrl-C gets its chance


class BestSplits(NamedTuple):
    candidates: Array  # [sibling, feature] of CANDIDATE
    best: Ints  # [sibling]: the highest rank, with its feature in the dropped bits
    work: Ints | None  # [block, 2, level]; None without categorical features


class GpuGrower:
    """Implements `Grower`. `leaves` has each row's node in the latest tree."""

    def __init__(
        self,
        rows: GpuScores,
        bins: GpuBins,
        binning: Binning,
        objective: Objective,
        settings: TreeSettings,
    ) -> None:
        self._rows, self._seed, self._objective = rows, settings.seed, objective
        self._max_leaves, (n_outputs, n_rows) = settings.limits.max_leaves, rows.arrays.scores.shape
        job = self._job = TreeJob(
            to_gpu(np.zeros(1, STATE)),
            _growth_on_gpu(binning, settings),
            bins,
            rows.arrays.derivatives,
            rows.scales,
            rows.count_bits,
            rows.sampled,
            row_indices=xp.empty((2, rows.n_train), np.int32),
            starts=xp.zeros(2 * self._max_leaves, np.int64),
            filled=xp.zeros(2, np.int64),
        )
        self.leaves, self._n_nodes = xp.empty(n_rows, np.int32), xp.empty(n_outputs, np.int64)
        self._trees = to_gpu(np.zeros((n_outputs, 2 * self._max_leaves - 1), GROWING_NODE))

        counting, deciding = _counting(job, binning), _deciding(job, binning)
        dividing = partition.partition.bind(partition.partition.blocks_for(rows.n_train), job)
        n_blocks = partition.find_leaves.blocks_for(n_rows)
        self._start = start.bind(1, job, self._seed, 0, 0, 0)
        self._root = [*counting, init_root.bind(1, job), *deciding]
        self._split = [dividing, *counting, *deciding]
        self._find_leaves = partition.find_leaves.bind(n_blocks, bins, job.growth.tree, self.leaves)
        self._end = [
            finish.bind(1, job, objective.leaf_quantiles is not None, self._n_nodes),
            partition.add_leaves.bind(n_blocks, job, self.leaves, rows.arrays.scores),
            keep_tree.bind(1, job, self._trees),
        ]

    def grow_trees(self, round_: int) -> list[bytes]:
        for output in range(len(self._n_nodes)):
            self._grow(round_, output)
        pairs = zip(to_host(self._trees), to_host(self._n_nodes), strict=True)
        trees = [tree[:n_nodes] for tree, n_nodes in pairs]
        self.is_leaf = trees[-1]["left"] == 0
        return [tree.tobytes() for tree in trees]

    def _grow(self, round_: int, output: int) -> None:
        rows, factors = self._rows, self._rows.factors
        if factors is not None:
            rows.keep(factors[output])
        self._start(round_, output, rows.n_sampled)
        for n_leaves in range(1, self._max_leaves + 1):
            for launch in self._root if n_leaves == 1 else self._split:
                launch()
            if n_leaves % _BLIND_STEPS == 0 and to_host(self._job.state)["node"] == NO_NODE:
                break
        self._find_leaves()
        if factors is not None:
            recount(self._job, factors[output], self.leaves)
            rows.keep(xp.ones(rows.n_train, np.bool_))
        if self._objective.leaf_quantiles is not None:
            set_to_quantiles(rows, output, self._objective, self.leaves, self._job)
        for launch in self._end:
            launch()


@gpu_kernel(1)
def start(job: TreeJob, seed: int, round_: int, output: int, n_sampled: int) -> None:
    job.state[0].output, job.state[0].seed = output, grower.tree_seed(seed, round_, output)
    job.growth.tree[0].n_rows = n_sampled
    set_step(job, Step(NO_NODE, (0, 0), (ROOT_SLOT, NO_SLOT), False, 1))


@gpu_kernel(1)
def init_root(job: TreeJob) -> None:
    grower.init_root(job.growth, units_of(job))
    grower.draw_features(job.growth, job.state[0].seed, step_of(job))


@gpu_kernel()
def scan_features(job: TreeJob, splits: BestSplits) -> None:
    if not wants_histograms(job):
        return
    scanner, scan = job.growth.scanners[0], _scan_of(job)
    for task in range(block(), splits.candidates.size, n_blocks()):
        feature, k = task >> 1, task & 1
        if not (scan.wanted[k] and scanner.allowed[k, feature]):
            continue
        own = splits.candidates[k, feature]
        if thread() == 0:
            own.rank = NO_RANK
        if not (scanner.is_categorical[feature] or scan.params.random_cuts):
            _try_every_cut(scanner, scan, k, feature, own)
        elif thread() == 0:
            _try_alone(scanner, splits.work, scan, k, feature, own)
        if thread() == 0:
            atomic_max(splits.best, k, own.rank ^ feature)


@gpu_kernel(1)
def decide(job: TreeJob, splits: BestSplits) -> None:
    """Choose the next split. Once the tree is grown, this and all other launches do nothing."""
    growth, done = job.growth, step_of(job)
    if done.node == NO_NODE and done.slots[0] == NO_SLOT:
        return
    for k in range(2):
        growth.scanners[0].found[k].rank = NO_RANK
        if splits.best[k] > NO_RANK:
            growth.scanners[0].found[k] = splits.candidates[k, ~splits.best[k] & NO_RANK]
        splits.best[k] = job.filled[k] = 0
    step = grower.decide(growth, units_of(job), done, _scan_of(job), True)
    set_step(job, step)
    if step.node == NO_NODE:
        job.state[0].small_slot = NO_SLOT
        return
    left = growth.tree[step.node].left
    job.starts[left] = job.starts[step.node]
    job.starts[left + 1] = job.starts[step.node] + growth.tree[left].n_rows
    grower.draw_features(growth, job.state[0].seed, step)


@gpu_kernel(1)
def finish(job: TreeJob, refitted: bool, n_nodes: Ints) -> None:
    grower.finish(job.growth, units_of(job), job.state[0].n_nodes, refitted)
    n_nodes[job.state[0].output] = job.state[0].n_nodes


@gpu_kernel()
def keep_tree(job: TreeJob, trees: Array) -> None:
    for node in grid_stride(job.state[0].n_nodes):
        trees[job.state[0].output, node] = job.growth.tree[node]


def _growth_on_gpu(binning: Binning, settings: TreeSettings) -> Growth:
    limits, constraints, nothing = settings.limits, settings.constraints, np.empty(0, np.int64)
    shape = SPARE_SLOTS + limits.max_leaves, 2, int(binning.first_bin[-1])
    scanner = make_scanners(nothing, binning, constraints.directions, None, [nothing])[0]
    scanners = (scanner._replace(histograms=xp.zeros(shape, np.int64), work=None),)
    return to_gpu(empty_growth(scanners, nothing, limits, constraints))


def _counting(job: TreeJob, binning: Binning) -> list[Launch]:
    n_groups, _, n_words = job.bins.groups.shape
    size, has_wide = job.bins.n_codes * COLUMNS_PER_WORD * n_words, len(job.bins.wide) > 0
    cells = histogram.GpuCells(
        by_code=xp.zeros((n_groups, 2, size), np.int64),
        overflow=xp.zeros((2, binning.first_bin[-1] * has_wide), np.int64),
    )
    # Equal parts of one wave of blocks; or, with many groups, enough waves to even them out.
    n_processors = gpu_info().n_processors
    is_one_wave = 8 * n_groups <= n_processors
    n_parts = n_processors // n_groups if is_one_wave else -(-4 * n_processors // n_groups)
    n_bytes = BYTES_PER_CELL * size
    launches = [histogram.count_rows.bind(n_groups * n_parts, job, cells, shared_bytes=n_bytes)]
    if has_wide:
        n_blocks = histogram.count_overflow.blocks_for(len(job.sampled))
        launches.append(histogram.count_overflow.bind(n_blocks, job, cells))
    return [*launches, histogram.empty_cells.bind(_feature_blocks(binning), job, cells)]


def _deciding(job: TreeJob, binning: Binning) -> list[Launch]:
    n_blocks, widest = _feature_blocks(binning), int(np.diff(binning.first_bin).max())
    splits = BestSplits(
        candidates=to_gpu(np.zeros((2, len(binning.edges)), CANDIDATE)),
        best=xp.zeros(2, np.int64),
        work=xp.empty((n_blocks, 2, widest), np.int64) if binning.is_categorical.any() else None,
    )
    return [scan_features.bind(n_blocks, job, splits), decide.bind(1, job, splits)]


def _feature_blocks(binning: Binning) -> int:
    """Two for each feature, or enough to fill the GPU."""
    return scan_features.blocks_for(2 * len(binning.edges) * scan_features.n_threads)


@inner
def _try_every_cut(scanner: Scanner, scan: Scan, k: int, feature: int, own: Array) -> None:
    """As `gain.best_cut`, with a thread for each."""
    span, best = slice(scanner.first_bin[feature], scanner.first_bin[feature + 1]), 0
    histogram = scanner.histograms[scan.slots[k]]
    direction = direction_of(scanner.directions, feature)
    gradients, packed, parent = histogram[0, span], histogram[1, span], scan.parents[k]
    for cut in block_stride(len(packed) - 1):
        for missing_left in range(2 if packed[MISSING_BIN] else 1):
            place = cut, missing_left
            best = max(best, ranked_cut(gradients, packed, place, parent, direction, scan.params))
    best = running_total(shared_ints(), best, larger)[1]
    if thread() == 0:
        offer_cut(gradients, packed, feature, place_of(best, len(packed)), own)


@inner
def _try_alone(
    scanner: Scanner, work: Ints | None, scan: Scan, k: int, feature: int, own: Array
) -> None:
    if work is None:
        try_feature(scanner, None, None, scan, k, feature, own)
    else:
        try_feature(scanner, None, work[block()], scan, k, feature, own)


@inner
def _scan_of(job: TreeJob) -> Scan:
    return grower.scan_for(job.growth, units_of(job), job.state[0].seed, step_of(job))
