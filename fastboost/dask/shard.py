"""A worker's part of a fit: an actor with a shard of rows for each thread, driven by the client."""

import copy
import mmap
import pickle
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
from distributed import get_worker

from fastboost.arrays import WORD, Array, Floats, Ints, Masks
from fastboost.backends.cpu.backend import CpuRows
from fastboost.backends.cpu.grower import BuilderRows
from fastboost.backends.cpu.sampling import draw_mvs, make_mvs_sample
from fastboost.backends.cpu.scores import CpuScores
from fastboost.backends.cpu.vector_leaves import CpuVectorRows
from fastboost.boosting.learners import without_weights
from fastboost.dask.dataset import joined, no_columns
from fastboost.data.binning import Binned, Binning, apply_bins
from fastboost.data.dataset import Dataset
from fastboost.jit import RecordList, aligned_zeros, kernel, map_threads
from fastboost.numeric.random import drawn_mask, row_seed
from fastboost.objectives.base import BLOCK_ROWS, Objective
from fastboost.tree.params import GROWING_NODE, NO_NODE

TREES, CLASSES = range(2)  # the scores that trees are grown on; those of vector leaves

Command = tuple[str, tuple[Any, ...]]  # a method of Shard, and its arguments

_MOST_SHARD_ROWS = 2**22  # bounds what is held twice while shards are built
_MOST_RESIDENT_BINS = 2**28  # a worker with more keeps one of its two copies of the bins in files


class ShardSpec(NamedTuple):
    binning: Binning
    objectives: list[Objective]  # of TREES, and of CLASSES if there are such
    max_leaves: int
    n_train: int  # in all shards


class BinnedChunk(NamedTuple):
    """Consecutive rows of the training (0) or validation (1) dataset."""

    part: int
    first_row: int
    rows: Dataset  # without columns
    binned: Binned

    def cut(self, start: int, stop: int) -> "BinnedChunk":
        """A view of those of its rows that lie in this range of the dataset's."""
        first, end = np.clip([start - self.first_row, stop - self.first_row], 0, self.rows.n_rows)
        own, binned = slice(first, end), self.binned
        per_row: Any = {name: v if v is None else v[own] for name, v in self.rows.per_row.items()}
        rows = Dataset(no_columns(end - first), **per_row)
        binned = binned._replace(bytes=binned.bytes[:, own], shorts=binned.shorts[:, own])
        return BinnedChunk(self.part, self.first_row + int(first), rows, binned)


def bin_partition(binning: Binning, partition: Dataset, part: int, first_row: int) -> BinnedChunk:
    table = no_columns(partition.n_rows)
    rows = Dataset(table, partition.targets, partition.weights, partition.offsets)
    return BinnedChunk(part, first_row, rows, apply_bins([partition.table], binning, 1))


def copy_of(start: int, stop: int, chunk: BinnedChunk) -> BinnedChunk:
    return copy.deepcopy(chunk.cut(start, stop))


class Shard:
    """Whole blocks of the rows of each dataset, so that its float sums are those of one process.

    Its methods are the client's commands and requests. An answer for each block or row has their
    numbers in its first row.
    """

    def __init__(
        self, spec: ShardSpec, chunks: list[list[BinnedChunk]], folder: str | None
    ) -> None:
        """With a `folder`, the bins that only partitions read are kept in a file there."""
        self._blocks = [blocks_of(own) for own in chunks]
        self._n_train_blocks = -(-spec.n_train // BLOCK_ROWS)
        self._out = aligned_zeros((0, 2, spec.binning.first_bin[-1]), np.int64)
        self._file: mmap.mmap | None = None
        datasets = [joined([chunk.rows for chunk in own]) for own in chunks if own]
        has_classes = len(spec.objectives) > CLASSES
        folder = folder if hasattr(mmap, "MADV_DONTNEED") else None
        self._trees = CpuRows(
            list(map(without_weights, datasets)) if has_classes else datasets,
            spec.binning,
            partial(self._join_bins, list(chain.from_iterable(chunks)), folder),
            spec.objectives[TREES],
            spec.max_leaves,
            n_threads=1,
            n_all_rows=spec.n_train,
            may_evict=folder is None,  # that would bring the file's bins back into memory
        )
        self._scored: list[CpuScores] = [self._trees]
        if has_classes:
            self._classes = CpuVectorRows(datasets, spec.objectives[CLASSES], self._trees)
            self._scored.append(self._classes)
        self._builder = RecordList(self._trees.builders)
        self._tree = np.zeros(2 * spec.max_leaves - 1, GROWING_NODE)
        self.rest()

    def rest(self) -> None:
        """Hand the file's pages back. The system keeps them in its cache while it has room."""
        if self._file is not None:
            self._file.madvise(mmap.MADV_DONTNEED)

    def set_scores(self, kind: int, base: Floats) -> None:
        self._scored[kind].set_scores(base)

    def scores(self, kind: int, part: int) -> Floats:
        """[(row number, each output), row]."""
        if len(self._blocks[part]) == 0:
            return np.empty((1 + self._scored[kind].n_outputs, 0))
        scores = self._scored[kind].scores(part).T
        rows = (BLOCK_ROWS * self._blocks[part][:, None] + np.arange(BLOCK_ROWS)).ravel()
        return np.vstack([rows[: scores.shape[1]], scores])

    def sample_uniformly(self, seed: int, round_: int, rate: float) -> None:
        rows = self._trees
        sample_blocks(seed, round_, rate, self._blocks[0], rows.n_train, rows.sampled)

    def sample_by_gradient(self, seed: int, round_: int, rates: Floats) -> None:
        """A chunk at a time, as a row's draw depends on its number in the whole table."""
        rows, blocks = self._trees, self._blocks[0]
        mvs = rows.mvs_sample
        mvs.is_on[0] = len(rates) > 0
        starts = BLOCK_ROWS * np.flatnonzero(np.diff(blocks, prepend=-2) != 1)
        for start, stop in pairwise([*starts.tolist(), mvs.n_rows] if mvs.is_on[0] else []):
            first, end = start // WORD, -(-stop // WORD)
            own = make_mvs_sample(len(rates), end - first, stop - start)
            pairs = rows.arrays.derivatives[:, 2 * start : 2 * stop]
            draw = seed, round_, BLOCK_ROWS * int(blocks[start // BLOCK_ROWS])
            draw_mvs(rows.pool.job_slots, draw, rates, scaled := np.ascontiguousarray(pairs), own)
            pairs[:] = scaled
            mvs.factors[:, start : end * WORD], mvs.kept[:, first:end] = own.factors, own.kept

    def differentiate(self, kind: int) -> None:
        self._scored[kind].evaluate()

    def block_sums(self, kind: int) -> Floats:
        """[(block number, loss, each output's two sizes), block]. Validation blocks come last."""
        numbers = np.concatenate([self._blocks[0], self._n_train_blocks + self._blocks[1]])
        blocks = self._scored[kind].blocks
        return np.vstack([numbers, blocks.losses, *blocks.sizes])

    def set_scales(self, kind: int, scales: Floats) -> None:
        self._scored[kind].scales[:] = scales

    def start(self, output: int) -> None:
        self._tree["left"] = 0
        start_tree(self._builder, output)

    def split(self, splits: bytes, nodes: list[int], smaller: list[int]) -> None:
        self._tree[nodes] = np.frombuffer(splits, GROWING_NODE)
        self._work(nodes, smaller, 1)

    def histograms(self, nodes: list[int]) -> Ints:
        return self._work([NO_NODE] * len(nodes), nodes, len(nodes))

    def recount(self, n_nodes: int) -> None:
        recount(self._builder, self._tree[:n_nodes])

    def node_sums(self, nodes: list[int]) -> Ints:
        """[(gradient, packed), node], after `recount`."""
        return np.array([self._tree["gradient"][nodes], self._tree["packed"][nodes]])

    def add_leaves(self, values: Floats) -> None:
        self._tree["value"][: len(values)] = values
        add_leaves(self._builder, self._tree[: len(values)])

    def project(self, factors: Floats) -> None:
        self._classes.project(factors)

    def sum_leaves(self, n_leaves: int) -> Floats:
        return self._classes.sum_leaves(n_leaves)

    def add_steps(self, steps: Floats) -> None:
        self._classes.add_steps(steps)

    def _work(self, parents: list[int], nodes: list[int], n_histograms: int) -> Ints:
        if len(self._out) < n_histograms:  # fresh pages would cost more than a small node does
            self._out = aligned_zeros((n_histograms, *self._out.shape[1:]), np.int64)
        out = self._out[:n_histograms]
        split_and_count(self._builder, self._tree, np.array([parents, nodes]), out)
        return out

    def _join_bins(self, chunks: list[BinnedChunk], folder: str | None) -> Binned:
        parts, n_rows = [s.binned for s in chunks], sum(s.rows.n_rows for s in chunks)
        shape = len(parts[0].bytes), -(-n_rows // WORD) * WORD
        bytes_ = aligned_zeros(shape, np.uint8)
        if folder is not None and bytes_.size:
            with tempfile.TemporaryFile(dir=folder) as file:
                file.truncate(bytes_.size)
                self._file = mmap.mmap(file.fileno(), 0)
            bytes_ = np.frombuffer(self._file, np.uint8).reshape(shape)
        shorts = aligned_zeros((len(parts[0].shorts), shape[1]), np.uint16)
        np.concatenate([part.bytes for part in parts], axis=1, out=bytes_[:, :n_rows])
        np.concatenate([part.shorts for part in parts], axis=1, out=shorts[:, :n_rows])
        return parts[0]._replace(bytes=bytes_, shorts=shorts)


def blocks_of(chunks: list[BinnedChunk]) -> Array:
    """The numbers of the blocks that start in them."""
    ranges = [(s.first_row, s.first_row + s.rows.n_rows) for s in chunks]
    numbers = [np.arange(-(-start // BLOCK_ROWS), -(-stop // BLOCK_ROWS)) for start, stop in ranges]
    return np.concatenate([np.empty(0, np.int64), *numbers])


@kernel
def start_tree(builder: RecordList[BuilderRows], output: int) -> None:
    builder[0].start(output)


@kernel
def split_and_count(builder: RecordList[BuilderRows], tree: Array, jobs: Ints, out: Ints) -> None:
    """`jobs` is [(parent, node), job]. Part a node from its sibling; with no parent, count it."""
    for job in range(jobs.shape[1]):
        parent, node = jobs[0, job], jobs[1, job]
        if parent == NO_NODE:
            builder[0].fill_histogram(tree, node, out[job])
        else:  # the test is false; a literal would compile the work a second time
            builder[0].split(tree, parent, node, parent == NO_NODE, out[0])


@kernel
def recount(builder: RecordList[BuilderRows], tree: Array) -> None:
    builder[0].refit_leaves(tree)


@kernel
def add_leaves(builder: RecordList[BuilderRows], tree: Array) -> None:
    builder[0].add_leaves(tree)


@kernel
def sample_blocks(
    seed: int, round_: int, rate: float, blocks: Ints, n_rows: int, sampled: Masks
) -> None:
    """As `resample`, for rows that are these blocks of the table's."""
    seed = row_seed(seed, round_)
    for start in range(0, n_rows, WORD):
        first = blocks[start // BLOCK_ROWS] * BLOCK_ROWS + start % BLOCK_ROWS
        sampled[start // WORD] = drawn_mask(seed, rate, first, n_rows - start)


def added(parts: list[Array]) -> Array:
    return sum(parts[1:], parts[0])


class Request(NamedTuple):
    """A call of a method of Shard that changes nothing."""

    method: str
    arguments: tuple[Any, ...]
    combine: Callable[[list[Array]], Array] = added  # on each worker, and then on the client


class WorkerRows:
    def __init__(self, spec: ShardSpec, spans: list[tuple[int, int]], *chunks: BinnedChunk) -> None:
        """It holds the span of each chunk. Together they must be whole blocks, in order."""
        worker, own = get_worker(), [s.cut(*span) for s, span in zip(chunks, spans, strict=True)]
        by_part = [[chunk for chunk in own if chunk.part == k] for k in range(2)]
        self._n_threads, self._n_applied = worker.state.nthreads, 0
        n_rounds = -(-sum(s.rows.n_rows for s in own) // (_MOST_SHARD_ROWS * self._n_threads))
        n_shards = min(n_rounds * self._n_threads, len(blocks_of(by_part[0])))
        is_large = sum(chunk.binned.bytes.size for chunk in own) > _MOST_RESIDENT_BINS
        folder = worker.local_directory if is_large else None
        parts = zip(*(_by_shard(chunks, n_shards) for chunks in by_part), strict=True)
        make = partial(Shard, spec, folder=folder)
        self._shards = map_threads(make, list(map(list, parts)), self._n_threads)

    def run(self, message: bytes) -> list[Array] | None:
        """Apply the commands, then answer the requests. None if it has missed earlier commands."""
        n_earlier, commands, requests = pickle.loads(message)
        if n_earlier != self._n_applied:  # Dask has made it anew
            return None
        self._n_applied += len(commands)

        def serve(shard: Shard) -> list[Array]:
            for method, arguments in commands:
                getattr(shard, method)(*arguments)
            answers = [getattr(shard, request.method)(*request.arguments) for request in requests]
            shard.rest()
            return answers

        return combined(requests, map_threads(serve, self._shards, self._n_threads))


def combined(requests: Sequence[Request], replies: list[list[Array]]) -> list[Array]:
    return [q.combine([reply[k] for reply in replies]) for k, q in enumerate(requests)]


def _by_shard(chunks: list[BinnedChunk], n_shards: int) -> list[list[BinnedChunk]]:
    def within(blocks: Array) -> list[BinnedChunk]:
        span = (blocks[0] * BLOCK_ROWS, (blocks[-1] + 1) * BLOCK_ROWS) if len(blocks) else (0, 0)
        return [own for chunk in chunks if (own := chunk.cut(*span)).rows.n_rows]

    return list(map(within, np.array_split(blocks_of(chunks), n_shards)))
