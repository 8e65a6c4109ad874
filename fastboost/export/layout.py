"""A forest as both formats list it: its splits apart from its leaves."""

import numpy as np

from fastboost.model.forest import Forest
from fastboost.records import WORD, Ints


class Layout:
    """Nodes are counted from the forest's first."""

    def __init__(self, forest: Forest) -> None:
        self.trees = trees = forest.trees
        self.is_leaf = trees.nodes["left"] == 0
        self.splits, self.leaves = np.flatnonzero(~self.is_leaf), np.flatnonzero(self.is_leaf)
        self.tree_of = np.repeat(np.arange(forest.n_trees), np.diff(trees.roots))  # [node]
        self.left = trees.roots[self.tree_of] + trees.nodes["left"]  # [node]; a leaf has its root

    def splits_by_depth(self) -> list[Ints]:
        by_depth, reached = [], self.trees.roots[:-1]
        while len(reached := reached[~self.is_leaf[reached]]):
            by_depth.append(reached)
            reached = np.append(self.left[reached], self.left[reached] + 1)
        return by_depth

    def preorder(self) -> Ints:
        """The nodes, tree by tree: a split, all that lies to its left, and then the rest."""
        by_depth, sizes = self.splits_by_depth(), np.ones(len(self.left), np.int64)
        for splits in reversed(by_depth):
            sizes[splits] += sizes[self.left[splits]] + sizes[self.left[splits] + 1]
        places = np.arange(len(self.left))  # a root keeps its own
        for splits in by_depth:
            left = self.left[splits]
            places[left] = places[splits] + 1
            places[left + 1] = places[left] + sizes[left]
        return np.argsort(places)

    def level_sets(self, splits: Ints) -> tuple[Ints, Ints]:
        """The levels that these splits send left, end to end, and where each one's begin."""
        first_words, n_words = (self.trees.nodes[n][splits] for n in ("first_word", "n_words"))
        owners = np.repeat(np.arange(len(splits)), n_words)
        places = np.arange(len(owners)) - (n_words.cumsum() - n_words)[owners]
        words = self.trees.level_sets[first_words[owners] + places]
        filled = np.flatnonzero(words)
        bits = np.unpackbits(words[filled].astype("<u8").view(np.uint8), bitorder="little")
        word, bit = np.divmod(np.flatnonzero(bits), WORD)
        first = np.searchsorted(owners[filled[word]], np.arange(len(splits) + 1))
        return places[filled[word]] * WORD + bit, first
