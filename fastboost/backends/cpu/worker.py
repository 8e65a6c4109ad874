"""One thread's part in a tree."""

from typing import NamedTuple

import numpy as np

from fastboost.arrays import WORD, Array, Floats, Indices, Ints, Masks
from fastboost.backends.cpu.layout import FeatureGroups, SparseBins
from fastboost.backends.cpu.partition import ENTRIES_AHEAD, Marks, RowSets, StridedBins, label_rows
from fastboost.data.binning import Binned
from fastboost.jit import aligned_zeros, inner


class Worker(NamedTuple):
    """What one thread does for a tree: it counts a shard of rows in a range of feature groups.

    The workers of a shard each partition it, which costs less than sharing the result.
    """

    binned: Binned  # shared
    groups: FeatureGroups  # shared
    sparse_bins: SparseBins | None  # of its feature range; None if all features are in groups
    members: Masks | None  # [class, word], shared: the sampled rows, if classes are counted apart
    words: tuple[int, int]  # the shard
    feature_range: tuple[int, int]
    scored: tuple[int, int]  # the rows of the shard whose scores it updates
    partial: Ints  # [channel, bin]: the shard's histogram; empty for the first, which needs no copy
    sets: RowSets
    marks: Marks
    strided: StridedBins
    buffer: Indices
    cells: Ints  # all zero between calls
    leaves: Array  # [row of the shard]
    leaf_values: Floats
    leaf_sums: Ints  # [2 * leaf + (gradient, packed)]; all zero between calls


@inner
def label_leaves(worker: Worker, tree: Array) -> None:
    """Write each row's leaf, counting only leaves."""
    n_leaves = 0
    for node in range(len(tree)):
        if not tree[node].left:
            label_rows(worker.sets, node, n_leaves, worker.words[0], worker.leaves)
            n_leaves += 1


def make_marks(binned: Binned) -> Marks:
    n_words = binned.bytes.shape[1] // WORD
    return Marks(
        left_bins=np.zeros(2**16, np.uint8) if binned.is_categorical.any() else None,
        unlike_zero=np.zeros(n_words, np.uint64) if len(binned.zero_bin) else None,
    )


def make_row_sets(n_words: int, max_leaves: int, log_rows: int) -> RowSets:
    # Each split moves at most one entry a word, and a row is in the smaller child at most
    # log2(rows) times. Pages that no tree reaches are never touched.
    n_entries = (1 + min(max_leaves, WORD * log_rows)) * n_words + ENTRIES_AHEAD + 1
    return RowSets(
        words=aligned_zeros((n_entries,), np.uint32),
        masks=aligned_zeros((n_entries,), np.uint64),
        spans=aligned_zeros((2 * max_leaves, 2), np.int64),
        free=aligned_zeros((1,), np.int64),
    )
