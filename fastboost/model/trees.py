"""Trees as flat arrays, the form that every kernel reads."""

from typing import Any, NamedTuple

import numpy as np

from fastboost.arrays import WORD, Array, Floats, Ints, Masks
from fastboost.jit import compiled_methods

NODE = np.dtype(
    [
        ("left", np.int32),  # the left child, with the right one after it; 0 in a leaf
        ("feature", np.int32),
        ("threshold", np.float64),  # values up to and including it go left
        ("first_word", np.int64),  # a categorical split has a set of levels that go left instead
        ("n_words", np.int32),
        ("missing_left", np.bool_),
        ("gain", np.float64),  # what the split adds to its feature's importance
        ("n_rows", np.int64),
    ],
    align=True,
)


@compiled_methods
class Trees(NamedTuple):
    """Flat trees. A leaf adds `values[node]` to the outputs from `first_output[tree]` on."""

    nodes: Array  # [node] of NODE; a child's number counts from its tree's root
    values: Floats  # [node, output]
    roots: Ints  # [tree + 1]
    first_output: Ints  # [tree]
    level_sets: Masks  # bit i of a set stands for level i

    def test_of(self, node: Any) -> Any:
        return node

    def value_index(self, tree: int, leaf: int) -> int:
        """The row of `values` for a leaf, whose number counts from its tree's root."""
        return self.roots[tree] + leaf


NO_TREES = Trees(
    np.empty(0, NODE),
    np.empty((0, 1)),
    np.zeros(1, np.int64),
    np.empty(0, np.int64),
    np.empty(0, np.uint64),
)


class TreeList:
    """Trees put end to end as they come, so that a large forest is never held twice."""

    def __init__(self, *parts: Trees) -> None:
        self._buffers = [bytearray() for _ in Trees._fields]
        self._n_nodes = self._n_words = 0
        for part in parts:
            self.append(part)

    def append(self, part: Trees) -> None:
        nodes = part.nodes
        if self._n_words:
            nodes = nodes.view(np.uint8).copy().view(NODE)  # NumPy copies records field by field
            nodes["first_word"] += self._n_words * (nodes["n_words"] > 0)
        shifted = part._replace(nodes=nodes, roots=part.roots[:-1] + self._n_nodes)
        for buffer, array in zip(self._buffers, shifted, strict=True):
            buffer += array.reshape(-1).view(np.uint8).data
        self._n_nodes += len(nodes)
        self._n_words += len(part.level_sets)

    def finish(self) -> Trees:
        kinds: list[Any] = [NODE, np.float64, np.int64, np.int64, np.uint64]
        arrays: list[Array] = list(map(np.frombuffer, self._buffers, kinds))
        nodes, values, roots, first_output, level_sets = arrays
        roots = np.append(roots, len(nodes))
        return Trees(nodes, values.reshape(len(nodes), -1), roots, first_output, level_sets)


def renumbered(trees: Trees, features: Ints) -> Trees:
    nodes = trees.nodes.copy()
    nodes["feature"] = features[nodes["feature"]] * (nodes["left"] > 0)
    return trees._replace(nodes=nodes)


def attach_level_sets(nodes: Array, numbers: Ints, counts: Array, levels: Array) -> Masks:
    """Make each of these nodes send its count of `levels` left; return the sets that they use."""
    owners, words = np.repeat(np.arange(len(numbers)), counts), levels.astype(np.int64) // WORD
    n_words = np.ones(len(numbers), np.int64)
    np.maximum.at(n_words, owners, words + 1)
    first_words = n_words.cumsum() - n_words
    nodes["first_word"][numbers], nodes["n_words"][numbers] = first_words, n_words
    level_sets = np.zeros(n_words.sum(), np.uint64)
    bits = np.uint64(1) << (levels % WORD).astype(np.uint64)
    np.add.at(level_sets, first_words[owners] + words, bits)
    return level_sets


def unpack_level_sets(trees: Trees, splits: Ints) -> tuple[Ints, Ints]:
    """The levels that these splits send left, end to end, and where each one's begin."""
    first_words, n_words = trees.nodes["first_word"][splits], trees.nodes["n_words"][splits]
    owners = np.repeat(np.arange(len(splits)), n_words)
    places = np.arange(len(owners)) - (n_words.cumsum() - n_words)[owners]
    words = trees.level_sets[first_words[owners] + places]
    filled = np.flatnonzero(words)
    bits = np.unpackbits(words[filled].astype("<u8").view(np.uint8), bitorder="little")
    word, bit = np.divmod(np.flatnonzero(bits), WORD)
    first = np.searchsorted(owners[filled[word]], np.arange(len(splits) + 1))
    return places[filled[word]] * WORD + bit, first
