"""A forest as ONNX's TreeEnsemble operator, whose leaves hold one value each.

The operator allows any numbering of nodes, but its readers do not:

- ONNX's reference evaluator hands out the sets of levels depth first, and onnxruntime in the order
  of the splits. In preorder the two agree.
- onnxruntime up to 1.23 takes a root for a leaf if its children have the same number, even where
  one is a leaf and the other a split. The reference does so where both are leaves.
"""

from typing import TYPE_CHECKING

import numpy as np

from fastboost.export.layout import Layout
from fastboost.export.onnx_columns import FIRST_CODE, MISSING_CODE, Features
from fastboost.jit import spans
from fastboost.model.forest import Forest
from fastboost.records import Floats, Ints

if TYPE_CHECKING:
    from fastboost.export.onnx_graph import Graph

_AT_MOST, _MEMBER = 0, 6  # a split's modes
_VALUES_AT_ONCE = 512  # for each row, of leaves that hold vectors
# A root's first split is numbered one after it. Behind this many, its leaves' numbers are higher.
_UNUSED_LEAVES = 2


class Ensembles:
    def __init__(self, graph: "Graph", forest: Forest, features: Features) -> None:
        self._graph, self._forest, self._layout = graph, forest, Layout(forest)
        self._preorder = self._layout.preorder()
        used = np.unique(forest.trees.nodes["feature"][self._layout.splits]).astype(np.int64)
        self._features, order = features.matrix(used if len(used) else np.array([0]))
        self._columns = np.zeros(forest.n_features, np.int64)
        self._columns[order] = np.arange(len(order))

    def scores(self) -> str:
        """[row, output]."""
        trees, base = self._forest.trees, self._forest.base
        if trees.values.shape[1] > 1:
            return self._vector_sums()
        sums = self._ensemble(0, trees.values[:, 0], trees.first_output, len(base))
        return self._graph.add("Add", sums, base)

    def answers(self) -> str:
        """[row, tree]: the first value of each row's leaf."""
        n_trees = self._forest.n_trees
        return self._ensemble(0, self._forest.trees.values[:, 0], np.arange(n_trees), n_trees)

    def _vector_sums(self) -> str:
        """Find each leaf's number and then its vector, so that no tree is repeated for each output.

        They are added in the model's own order, so a forest's tied votes stay tied.
        """
        graph, forest, total = self._graph, self._forest, self._graph.constant(self._forest.base)
        for first, end in spans(forest.n_trees, max(_VALUES_AT_ONCE // len(forest.base), 1)):
            nodes, count = slice(*forest.trees.roots[[first, end]]), end - first
            is_leaf = self._layout.is_leaf[nodes]
            numbers = self._ensemble(first, is_leaf.cumsum() - 1.0, np.arange(count), count)
            numbers = graph.add("Transpose", graph.cast(numbers, np.int64))
            # Flat and back, as older reference evaluators gather only by contiguous indices.
            numbers = graph.add("Reshape", graph.add("Reshape", numbers, [-1]), [count, -1])
            vectors = graph.add("Gather", forest.trees.values[nodes][is_leaf], numbers)
            by_tree = graph.several(count, "Split", vectors, num_outputs=count)
            total = graph.add("Sum", total, *by_tree)
        return graph.add("Squeeze", total, [0])

    def _ensemble(self, first: int, values: Floats, targets: Ints, n_targets: int) -> str:
        """Trees from the `first` on, one for each of `targets`. `values` is for their nodes."""
        layout, roots = self._layout, self._forest.trees.roots[first : first + len(targets) + 1]
        own, start = slice(roots[0], roots[-1]), roots[0]
        is_leaf, order = layout.is_leaf[own], self._preorder[own] - start
        # A tree of one leaf needs a split too, which leads to a copy of that leaf either way.
        is_root = np.zeros(len(is_leaf), np.bool_)
        is_root[roots[:-1] - start] = True
        n_copies = is_leaf.astype(np.int64) * (1 + is_root)
        splits, leaves = order[(is_root | ~is_leaf)[order]], np.arange(len(order)).repeat(n_copies)
        numbers = _UNUSED_LEAVES + n_copies.cumsum() - n_copies
        numbers[splits[~is_leaf[splits]]] = np.flatnonzero(~is_leaf[splits])
        nodes, left = layout.trees.nodes[own][splits], layout.left[own][splits] - start
        right, by_level = left + ~is_leaf[splits], nodes["n_words"] > 0
        members = self._members(splits[by_level] + start)
        unused = _UNUSED_LEAVES, 0
        return self._graph.add(
            "TreeEnsemble",
            self._features,
            n_targets=n_targets,
            tree_roots=np.flatnonzero(is_root[splits]),
            nodes_featureids=self._columns[nodes["feature"]],
            nodes_modes=np.where(by_level, _MEMBER, _AT_MOST).astype(np.uint8),
            nodes_splits=nodes["threshold"],
            nodes_missing_value_tracks_true=nodes["missing_left"] & ~by_level,
            nodes_truenodeids=numbers[left],
            nodes_trueleafs=is_leaf[left],
            nodes_falsenodeids=numbers[right] + is_leaf[splits],
            nodes_falseleafs=is_leaf[right],
            leaf_targetids=np.pad(targets[layout.tree_of[own][leaves] - first], unused),
            leaf_weights=np.pad(values[leaves], unused),
            **({"membership_values": members} if len(members) else {}),
        )

    def _members(self, splits: Ints) -> Floats:
        """The codes that each split sends left, and then NaN."""
        levels, first = self._layout.level_sets(splits)
        marks = np.tile([MISSING_CODE, np.nan], len(splits))
        wanted = np.ones(len(marks), np.bool_)
        wanted[::2] = self._layout.trees.nodes["missing_left"][splits]
        codes = levels.astype(np.float64) + FIRST_CODE
        return np.insert(codes, first[1:].repeat(2)[wanted], marks[wanted])
