"""Bootstrap samples as weights, and what the rows that they leave out can tell."""

import zlib

import numpy as np

from fastboost.data.sample import Sample
from fastboost.jit import map_threads
from fastboost.kernels.sampling import draw_rows, mark_stretches
from fastboost.kernels.shuffling import hash_keys
from fastboost.kernels.walk import weigh_shuffles
from fastboost.model.forest import Forest
from fastboost.records import Bools, Floats


class Bags:
    """Each tree's `n_draws` rows, drawn in proportion to their weights.

    Every tree would draw a heavy row, which could then have no out-of-bag prediction. So a tree
    leaves it out as often as it would a row of mean weight, and otherwise counts it for more.
    """

    def __init__(self, sample: Sample, n_draws: int, seed: int) -> None:
        self._sample, self._n_draws, self._seed = sample, n_draws, seed
        is_even = sample.weights is None or not np.ptp(sample.weights)
        self._ends = np.empty(0 if is_even else len(sample.targets))
        self._guide = np.empty(len(self._ends) + 1, np.uint32)
        if not is_even:
            mark_stretches(sample.row_weights, self._ends, self._guide)
        relative = np.empty(0) if is_even else sample.row_weights / sample.row_weights.mean()
        self._heavy = np.flatnonzero(relative > 1)
        self._kept_shares = np.expm1(-1) / np.expm1(-relative[self._heavy])

    def digest(self) -> int:
        """It changes with the draws, and with the targets of the rows that they fall on."""
        parts = self._ends, self._heavy, np.ascontiguousarray(self._sample.targets)
        return zlib.crc32(b"".join(part.data for part in parts), self._n_draws)

    def counts(self, tree: int) -> Floats:
        counts = np.empty(len(self._sample.targets))
        draw_rows(self._seed, tree, self._ends, self._guide, self._n_draws, counts)
        if len(self._heavy):
            chances, thinned = np.empty(len(self._heavy)), counts.copy()
            hash_keys(self._seed << 31 | tree, self._heavy, chances)
            thinned[self._heavy] *= (chances < self._kept_shares) / self._kept_shares
            return thinned if thinned.any() else counts
        return counts

    def drawn(self, n_trees: int, n_threads: int) -> Bools:
        """[tree, row]."""
        return np.array(map_threads(lambda tree: self.counts(tree) > 0, range(n_trees), n_threads))

    def importances(self, forest: Forest, targets: Floats, n_threads: int) -> Floats:
        """How far shuffling each feature raises a tree's out-of-bag squared error, on average."""
        table, weights = self._sample.table, self._sample.row_weights
        whole = forest.scaled(np.full(forest.n_trees, forest.n_trees)).trees

        def of_tree(tree: int) -> Floats:
            rows, damage = np.flatnonzero(self.counts(tree) == 0), np.zeros(forest.n_features)
            place, seen = (tree, ~(self._seed << 31 | tree)), np.full(forest.n_features, -1)
            weigh_shuffles(whole, table.source, place, rows, (targets, weights), seen, damage)
            return damage / (weights[rows].sum() or 1)

        return np.mean(map_threads(of_tree, range(forest.n_trees), n_threads), axis=0)
