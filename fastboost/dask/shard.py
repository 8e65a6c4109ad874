"""What one thread of a worker holds: `ThreadRows`, taking its orders from the client."""

import copy
import mmap
import tempfile
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from fastboost.dask.kernels import add_leaves, recount, sample_blocks, split_and_count, start_tree
from fastboost.dask.sample import joined
from fastboost.dask.stretches import Stretch
from fastboost.data.sample import Sample
from fastboost.jit import Pinned, aligned_zeros
from fastboost.losses import Loss
from fastboost.losses.base import BLOCK_ROWS
from fastboost.records import GROWING_NODE, NO_NODE, WORD, Array, Binned, Binning, Floats, Ints
from fastboost.rows.projected import ProjectedRows
from fastboost.rows.scored import ScoredRows
from fastboost.rows.thinning import make_thinned, thin
from fastboost.rows.threads import ThreadRows
from fastboost.training.vector_trees import without_weights

TREES, CLASSES = range(2)  # the scores that trees are grown on; those of vector leaves


class Layout(NamedTuple):
    binning: Binning
    losses: list[Loss]  # of TREES, and of CLASSES if there are such
    max_leaves: int
    n_train: int  # in all shards


class Shard:
    """Whole blocks of the rows of each sample, so that its float sums are those of one process.

    Its methods are the client's orders and questions. An answer for each block or row has their
    numbers in its first row.
    """

    def __init__(self, layout: Layout, stretches: list[list[Stretch]], folder: str | None) -> None:
        """With a `folder`, the bins that only partitions read are kept in a file there."""
        self._blocks = [blocks_of(own) for own in stretches]
        self._n_train_blocks = -(-layout.n_train // BLOCK_ROWS)
        self._out = aligned_zeros((0, 2, layout.binning.first_bin[-1]), np.int64)
        self._file: mmap.mmap | None = None
        samples = [joined([stretch.rows for stretch in own]) for own in stretches if own]
        binned = self._join_bins([stretch for own in stretches for stretch in own], folder)
        has_classes = len(layout.losses) > CLASSES
        self._trees = _BinnedRows(
            list(map(without_weights, samples)) if has_classes else samples,
            binned,
            layout,
            self._file is not None,
        )
        self._scored: list[ScoredRows] = [self._trees]
        if has_classes:
            self._classes = ProjectedRows(samples, copy.copy(layout.losses[CLASSES]), self._trees)
            self._scored.append(self._classes)
        self._crew = Pinned(self._trees.crews)
        self._tree = np.zeros(2 * layout.max_leaves - 1, GROWING_NODE)
        self.rest()

    def rest(self) -> None:
        """Hand the file's pages back. The system keeps them in its cache while it has room."""
        if self._file is not None:
            self._file.madvise(mmap.MADV_DONTNEED)

    def set_scores(self, kind: int, base: Floats) -> None:
        self._scored[kind].set_scores(base)

    def scores(self, kind: int, sample: int) -> Floats:
        """[(row number, each output), row]."""
        if len(self._blocks[sample]) == 0:
            return np.empty((1 + self._scored[kind].n_outputs, 0))
        scores = self._scored[kind].scores(sample).T
        rows = (BLOCK_ROWS * self._blocks[sample][:, None] + np.arange(BLOCK_ROWS)).ravel()
        return np.vstack([rows[: scores.shape[1]], scores])

    def sample(self, seed: int, round_: int, rate: float) -> None:
        rows = self._trees
        sample_blocks(seed, round_, rate, self._blocks[0], rows.n_train, rows._sampled)

    def thin(self, seed: int, round_: int, rates: Floats) -> None:
        """A stretch at a time, as a row's draw depends on its number in the whole table."""
        rows, blocks = self._trees, self._blocks[0]
        is_on, factors, kept, n_rows = rows._thinned
        is_on[0] = len(rates) > 0
        starts = BLOCK_ROWS * np.flatnonzero(np.diff(blocks, prepend=-2) != 1)
        for start, stop in pairwise([*starts.tolist(), n_rows] if is_on[0] else []):
            first, end = start // WORD, -(-stop // WORD)
            own = make_thinned(len(rates), end - first, stop - start)
            pairs = rows.arrays.derivatives[:, 2 * start : 2 * stop]
            draw = seed, round_, BLOCK_ROWS * int(blocks[start // BLOCK_ROWS])
            thin(rows.team.board, draw, rates, scaled := np.ascontiguousarray(pairs), own)
            pairs[:] = scaled
            factors[:, start : end * WORD], kept[:, first:end] = own.factors, own.kept

    def differentiate(self, kind: int) -> None:
        self._scored[kind]._evaluate()

    def block_sums(self, kind: int) -> Floats:
        """[(block number, loss, each output's two sizes), block]. Validation blocks come last."""
        numbers = np.concatenate([self._blocks[0], self._n_train_blocks + self._blocks[1]])
        blocks = self._scored[kind]._blocks
        return np.vstack([numbers, blocks.losses, *blocks.sizes])

    def set_scales(self, kind: int, scales: Floats) -> None:
        self._scored[kind]._scales[:] = scales

    def start(self, output: int) -> None:
        self._tree["left"] = 0
        start_tree(self._crew, output)

    def split(self, splits: bytes, nodes: list[int], smaller: list[int]) -> None:
        self._tree[nodes] = np.frombuffer(splits, GROWING_NODE)
        self._work(nodes, smaller, 1)

    def histograms(self, nodes: list[int]) -> Ints:
        return self._work([NO_NODE] * len(nodes), nodes, len(nodes))

    def recount(self, n_nodes: int) -> None:
        recount(self._crew, self._tree[:n_nodes])

    def node_sums(self, nodes: list[int]) -> Ints:
        """[(gradient, packed), node], after `recount`."""
        return np.array([self._tree["gradient"][nodes], self._tree["packed"][nodes]])

    def add_leaves(self, values: Floats) -> None:
        self._tree["value"][: len(values)] = values
        add_leaves(self._crew, self._tree[: len(values)])

    def project(self, factors: Floats) -> None:
        self._classes.project(factors)

    def sum_leaves(self, n_leaves: int) -> Floats:
        return self._classes.sum_leaves(n_leaves)

    def add_steps(self, steps: Floats) -> None:
        self._classes._leaves = self._trees.leaves()  # a replay skips `sum_leaves`
        self._classes.add_steps(steps)

    def _work(self, parents: list[int], nodes: list[int], n_histograms: int) -> Ints:
        if len(self._out) < n_histograms:  # fresh pages would cost more than a small node does
            self._out = aligned_zeros((n_histograms, *self._out.shape[1:]), np.int64)
        out = self._out[:n_histograms]
        split_and_count(self._crew, self._tree, np.array([parents, nodes]), out)
        return out

    def _join_bins(self, stretches: list[Stretch], folder: str | None) -> Binned:
        parts, n_rows = [s.binned for s in stretches], sum(s.rows.n_rows for s in stretches)
        shape = len(parts[0].bytes), -(-n_rows // WORD) * WORD
        bytes_ = aligned_zeros(shape, np.uint8)
        if folder is not None and bytes_.size and hasattr(mmap, "MADV_DONTNEED"):
            with tempfile.TemporaryFile(dir=folder) as file:
                file.truncate(bytes_.size)
                self._file = mmap.mmap(file.fileno(), 0)
            bytes_ = np.frombuffer(self._file, np.uint8).reshape(shape)
        shorts = aligned_zeros((len(parts[0].shorts), shape[1]), np.uint16)
        np.concatenate([part.bytes for part in parts], axis=1, out=bytes_[:, :n_rows])
        np.concatenate([part.shorts for part in parts], axis=1, out=shorts[:, :n_rows])
        return parts[0]._replace(bytes=bytes_, shorts=shorts)


class _BinnedRows(ThreadRows):
    """Rows that come binned, and whose sums leave room for those of all shards."""

    def __init__(
        self, samples: list[Sample], binned: Binned, layout: Layout, is_in_file: bool
    ) -> None:
        self._may_shed = not is_in_file  # that would bring the other bins back into memory
        self._binned, self._n_all_rows = binned, layout.n_train
        loss = copy.copy(layout.losses[TREES])  # it may remember its rows
        super().__init__(samples, layout.binning, loss, layout.max_leaves, 1)

    def _bin(self, *_: Any) -> Binned:
        return vars(self).pop("_binned")  # so that it is freed if the rows lay it out anew

    def _make_crew(self, *parts: Any) -> Any:
        self._count_bits = self._n_all_rows.bit_length()
        return super()._make_crew(*parts)


def blocks_of(stretches: list[Stretch]) -> Array:
    """The numbers of the blocks that start in them."""
    ranges = [(s.first_row, s.first_row + s.rows.n_rows) for s in stretches]
    numbers = [np.arange(-(-start // BLOCK_ROWS), -(-stop // BLOCK_ROWS)) for start, stop in ranges]
    return np.concatenate([np.empty(0, np.int64), *numbers])
