"""The compiled side of `ThreadRows`: the seam's calls, shared out among a team."""

from typing import NamedTuple

from fastboost.jit import Board, Pinned, compiled_methods, inner, kernel, parallel, shared
from fastboost.jit.simd import as_int
from fastboost.kernels import histogram, rowsets
from fastboost.kernels.partition import partition
from fastboost.kernels.sampling import row_seed, sample_rows
from fastboost.records import (
    NO_NODE,
    WORD,
    Array,
    FixedPoint,
    Floats,
    Ints,
    Lists,
    Masks,
)
from fastboost.rows.refit import Refit, set_to_quantiles
from fastboost.rows.thinning import Thinned, recount
from fastboost.rows.worker import Worker, label_leaves

Terms = tuple[Floats, FixedPoint, Masks]  # one output's derivatives, their units, the sampled rows


@compiled_methods
class CrewRows(NamedTuple):
    """Implements `TreeRows` for the threads that work on one tree."""

    board: Board
    derivatives: Floats  # [output, 2 * row]
    scores: Floats  # [output, row]
    scales: Floats  # [output, (gradient, hessian)]
    count_bits: int
    sampled: Masks  # [word]
    thinned: Thinned
    workers: Pinned[Worker]
    partials: Ints  # [shard - 1, plane, bin]
    refit: Refit | None
    output: Ints  # [1]: that of the tree in hand

    def start(self, output: int) -> FixedPoint:
        self.output[0] = output
        _fill_roots(self.board, len(self.workers), self.workers)
        return _units(self)

    def split(self, tree: Array, node: int, smaller: int, fill: bool, histogram: Ints) -> None:
        _work(self, (tree, node), smaller, fill, histogram)

    def fill_histogram(self, tree: Array, node: int, histogram: Ints) -> None:
        fill = node != NO_NODE  # always true; a literal would compile `_work` a second time
        _work(self, (tree, as_int(NO_NODE)), node, fill, histogram)

    def refit_leaves(self, tree: Array) -> bool:
        thinned, output = self.thinned, self.output[0]
        if thinned.is_on[0]:
            factors, derivatives = (
                thinned.factors[output, : thinned.n_rows],
                self.derivatives[output],
            )
            recount(self.board, self.workers, factors, derivatives, _units(self), tree)
        return _refit(self, self.refit, tree)

    def add_leaves(self, tree: Array) -> None:
        scores, is_labelled = self.scores[self.output[0]], self.thinned.is_on[0]
        _add_leaves(self.board, len(self.workers), self.workers, tree, is_labelled, scores)


@inner
def _units(rows: CrewRows) -> FixedPoint:
    scales = rows.scales[rows.output[0]]
    return FixedPoint(scales[0], scales[1], rows.count_bits)


@shared
def _work(rows: CrewRows, split: tuple[Array, int], node: int, fill: bool, out: Ints) -> None:
    n_tasks, output = len(rows.workers), rows.output[0]
    sampled = rows.thinned.kept[output] if rows.thinned.is_on[0] else rows.sampled
    source = rows.derivatives[output], _units(rows), sampled
    _split_and_count(rows.board, n_tasks, rows.workers, split, node, fill, source, out)
    if fill and len(rows.partials):
        _merge(rows.board, n_tasks, n_tasks, rows.partials, out)
    if fill and len(out) > 2:
        histogram.total_classes(out, rows.count_bits)


@inner
def _refit(rows: CrewRows, refit: Refit | None, tree: Array) -> bool:
    if refit is None:
        return False
    set_to_quantiles(rows.board, len(rows.workers), rows.workers, refit, rows.output[0], tree)
    return True


@parallel
def _fill_roots(task: int, workers: Pinned[Worker]) -> None:
    rowsets.fill_root(workers[task].sets, *workers[task].words)


@parallel
def _split_and_count(
    task: int,
    workers: Pinned[Worker],
    split: tuple[Array, int],
    node: int,
    fill: bool,
    source: Terms,
    out: Ints,
) -> None:
    worker = workers[task]
    if split[1] != NO_NODE:
        place = split[0], split[1], node
        partition(worker.sets, worker.binned, worker.marks, worker.shed, worker.listed, place)
    if fill:
        _count(worker, worker.members, node, source, worker.partial if len(worker.partial) else out)


@inner
def _count(worker: Worker, members: Masks | None, node: int, source: Terms, out: Ints) -> None:
    if members is None:
        _count_rows(worker, source[2], node, source, out)
    else:  # each class overwrites the gradients of the one before, which nobody wants
        for k in range(len(members) - 1, -1, -1):
            _count_rows(worker, members[k], node, source, out[k + 1 : k + 3])


@inner
def _count_rows(worker: Worker, chosen: Masks, node: int, source: Terms, out: Ints) -> None:
    sets, panels, listed, cells = worker.sets, worker.panels, worker.listed, worker.cells
    for panel in range(worker.strip[0], worker.strip[1]):
        entry, end = sets.spans[node, 0], sets.spans[node, 1]
        while entry < end:
            entry, n_rows = rowsets.list_rows(sets, entry, end, chosen, listed)
            histogram.add_rows(panels, panel, listed[:n_rows], source[0], source[1], cells)
        histogram.empty_cells(panels, panel, cells, listed, out)
    _count_listed(worker, worker.lists, chosen, node, source, out)


@inner
def _count_listed(
    worker: Worker, lists: Lists | None, chosen: Masks, node: int, source: Terms, out: Ints
) -> None:
    if lists is None:
        return
    entry, end = worker.sets.spans[node, 0], worker.sets.spans[node, 1]
    while entry < end and len(lists.features):
        entry, n_rows = rowsets.list_rows(worker.sets, entry, end, chosen, worker.listed)
        histogram.add_listed(lists, worker.listed[:n_rows], source[0], source[1], worker.cells)
    histogram.empty_listed(lists, worker.panels.first_bin, worker.cells, out)


@parallel
def _merge(task: int, n_tasks: int, partials: Ints, out: Ints) -> None:
    start, stop = out.shape[1] * task // n_tasks, out.shape[1] * (task + 1) // n_tasks
    for shard in range(len(partials)):
        histogram.add_scaled(out, partials[shard], as_int(1), start, stop)


@parallel
def _add_leaves(
    task: int, workers: Pinned[Worker], tree: Array, is_labelled: bool, scores: Floats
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
def resample(board: Board, seed: int, round_: int, rate: float, n_rows: int, out: Masks) -> None:
    seed = row_seed(seed, round_)
    _resample(board, len(board), len(board), seed, rate, n_rows, out)


@parallel
def _resample(task: int, n_tasks: int, seed: int, rate: float, n_rows: int, out: Masks) -> None:
    start, stop = len(out) * task // n_tasks, len(out) * (task + 1) // n_tasks
    sample_rows(seed, rate, start * WORD, min(stop * WORD, n_rows), out)
