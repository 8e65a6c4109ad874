"""The one model: raw score = base + the sum of one leaf from each tree."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from fastboost.jit import map_threads
from fastboost.kernels import predict
from fastboost.records import WORD, Array, Floats, Ints, RowSource, Trees

Result = TypeVar("Result")

_VISITS_PER_SPAN = 2**20  # rows times trees: about a millisecond, which is worth a thread


@dataclass(frozen=True, eq=False)
class Forest:
    base: Floats  # [output]
    trees: Trees
    trees_per_round: int
    n_features: int

    @property
    def n_trees(self) -> int:
        return len(self.trees.first_output)

    def scores(self, table: RowSource, n_threads: int) -> Floats:
        """[row, output]."""
        scores = np.full((table.n_rows, len(self.base)), self.base)
        self._add_trees(table, 0, self.n_trees, scores, n_threads)
        return scores

    def staged_scores(self, table: RowSource, n_threads: int) -> Iterator[Floats]:
        """The scores after each round."""
        scores = np.full((table.n_rows, len(self.base)), self.base)
        for first in range(0, self.n_trees, self.trees_per_round):
            self._add_trees(table, first, first + self.trees_per_round, scores, n_threads)
            yield scores.copy()

    def leaves(self, table: RowSource, n_threads: int) -> Ints:
        """[row, tree]: the node that each row ends in, counted from the tree's root."""
        leaves = np.empty((table.n_rows, self.n_trees), np.int64)

        def work(span: slice, block: Array, tile: predict.Tile) -> None:
            predict.find_leaves(self.trees, block, tile, leaves[span])

        self._map_blocks(work, table, 0, self.n_trees, n_threads)
        return leaves

    def staged_errors(self, table: RowSource, labels: Array, weights: Floats, n_threads: int) -> Floats:
        """For a classifier with a base of 0: the weighted error rate after each tree."""

        def work(span: slice, block: Array, tile: predict.Tile) -> Floats:
            mistakes = np.zeros(self.n_trees)
            predict.weigh_mistakes(self.trees, block, labels[span], weights[span], tile, mistakes)
            return mistakes

        return sum(self._map_blocks(work, table, 0, self.n_trees, n_threads)) / weights.sum()

    def importances(self) -> Floats:
        """Each feature's share of the gain of all splits; all zero if there are none."""
        nodes = self.trees.nodes
        gains = np.bincount(nodes["feature"], nodes["gain"], self.n_features)
        return gains / (gains.sum() or 1)

    def _add_trees(self, table: RowSource, first: int, end: int, scores: Floats, n_threads: int) -> None:
        def work(span: slice, block: Array, tile: predict.Tile) -> None:
            predict.add_trees(self.trees, first, end, block, tile, scores[span])

        self._map_blocks(work, table, first, end, n_threads)

    def _map_blocks(
        self,
        work: Callable[[slice, Array, predict.Tile], Result],
        table: RowSource,
        first: int,
        end: int,
        n_threads: int,
    ) -> list[Result]:
        features = self._used_features if end - first == self.n_trees else self._features(first, end)

        def on_span(span: slice) -> Result:
            tile = predict.Tile(
                features,
                values=np.empty((self.n_features, WORD)),
                missing=np.empty(self.n_features, np.uint64),
                scores=np.zeros((len(self.base), WORD)),
                top=np.empty((2, WORD)),
                visits=np.empty((2, self._most_nodes), np.int64),
                reach=np.empty(self._most_nodes, np.uint64),
            )
            return work(span, table.block(span), tile)

        return map_threads(on_span, table.spans(_VISITS_PER_SPAN // (end - first)), n_threads)

    def _features(self, first: int, end: int) -> Ints:
        nodes = self.trees.nodes[self.trees.roots[first] : self.trees.roots[end]]
        return np.unique(nodes["feature"][nodes["left"] > 0]).astype(np.int64)

    @cached_property
    def _used_features(self) -> Ints:
        return self._features(0, self.n_trees)

    @cached_property
    def _most_nodes(self) -> int:
        return int(np.diff(self.trees.roots).max())
