"""C&RT trees, and random forests of them."""

import math
import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastboost.data.ranked import MAX_LEVELS, rank_features
from fastboost.data.sample import Sample, without_idle_features
from fastboost.jit import Pinned, aligned_zeros, map_threads
from fastboost.kernels.cells import FEW_ROWS, N_DIGITS, Listing, Sorter
from fastboost.kernels.node_sums import COPIES, PAIRED_ROWS, Terms
from fastboost.losses.base import by_column
from fastboost.model.forest import Forest, TreeList, renumbered
from fastboost.records import NODE, WORD, Floats, Ranked, Trees
from fastboost.training.deep_grower import EXTENT, PROGRESS, Growth, Limits, grow, plant
from fastboost.training.node_search import MANY_CELLS, Searcher
from fastboost.training.pruning import pruned

_SPARE_WORDS = 2 * (MAX_LEVELS // WORD + 1)  # for the level sets of two siblings


class Settings(NamedTuple):
    limits: Limits
    n_drawn: int  # features, for each node
    shuffles: bool
    at_random: bool
    most_cells: int
    ccp_alpha: float


class Planter:
    """Grows trees on one table, from any thread. `n_classes` is 0 for numeric targets."""

    def __init__(self, sample: Sample, n_classes: int, settings: Settings, n_threads: int) -> None:
        self._n_features = sample.table.n_features
        (useful,), self._features = without_idle_features([sample], 1)
        self._data = rank_features(useful.table, n_threads)
        # Features with one value would have used up their share of the draws.
        n_drawn = math.ceil(settings.n_drawn * len(self._data.varied) / self._n_features)
        self._settings = settings._replace(n_drawn=n_drawn)
        self._labels = np.ascontiguousarray(sample.targets) if n_classes else None
        self._targets = None if n_classes else np.array(by_column(sample.targets), float, order="C")
        self.n_outputs = n_classes or len(by_column(sample.targets))
        self._n_rows, self._own, self._stopped = len(sample.targets), threading.local(), False

    def grow_all(
        self,
        numbers: range,
        weights_of: Callable[[int], Floats],
        seed: int,
        n_threads: int,
        after_tree: Callable[[], None],
    ) -> Forest:
        """A tree for each number, with its values divided by the number after the last."""
        forest, early, lock = TreeList(), dict[int, Trees](), threading.Lock()
        due = numbers.start

        def grow_one(number: int) -> None:
            nonlocal due
            tree = self.grow(weights_of(number), seed << 31 | number, numbers.stop)[0]
            with lock:
                early[number] = tree
                while due in early:
                    forest.append(early.pop(due))
                    after_tree()
                    due += 1

        map_threads(grow_one, numbers, n_threads, on_failure=self._stop)
        return Forest(np.zeros(self.n_outputs), forest.finish(), 1, self._n_features)

    def grow(self, weights: Floats, seed: int, n_trees: int = 1) -> tuple[Trees, float]:
        """One tree's part in a mean of so many, and the impurity of its root."""
        if not hasattr(self._own, "growth"):
            self._own.growth = Pinned([self._make_growth()])
        pinned, level_sets = self._own.growth, np.empty(2 * _SPARE_WORDS, np.uint64)
        growth, progress = pinned[0], pinned[0].progress[0]
        plant(pinned, weights, seed)
        while not grow(pinned, level_sets, _SPARE_WORDS):
            if self._stopped:
                raise InterruptedError
            if progress["n_words"] + _SPARE_WORDS > len(level_sets):
                level_sets = np.resize(level_sets, 8 * len(level_sets))
        n_nodes = progress["n_nodes"]
        trees = Trees(
            growth.nodes[:n_nodes].view(np.uint8).copy().view(NODE),
            growth.values[:n_nodes] / n_trees,
            np.array([0, n_nodes]),
            np.zeros(1, np.int64),
            level_sets[: progress["n_words"]].copy(),
        )
        if len(self._features) < self._n_features:
            trees = renumbered(trees, self._features)
        alpha = self._settings.ccp_alpha
        return pruned(trees, alpha) if alpha else trees, float(growth.extents[0]["impurity"])

    def _stop(self) -> None:
        self._stopped = True

    def _make_growth(self) -> Growth:
        n_rows, limits = self._n_rows, self._settings.limits
        n_nodes = 2 * min(limits.max_leaves, n_rows)
        return Growth(
            self._labels,
            self._targets,
            limits,
            _make_searcher(
                self._data, self._settings, n_rows, self.n_outputs, self._labels is None
            ),
            nodes=np.zeros(n_nodes, NODE),
            values=np.empty((n_nodes, self.n_outputs)),
            extents=np.empty(n_nodes, EXTENT),
            queue=np.empty(n_nodes, np.int64),
            progress=aligned_zeros((1,), PROGRESS),
            packed=np.empty(n_rows, np.int64),
            rows=np.zeros(n_rows + WORD, np.uint32),
            spare=np.empty(n_rows + WORD, np.uint32),
            goes_left=np.empty(n_rows + WORD, np.uint8),
        )


def _make_searcher(
    data: Ranked, settings: Settings, n_rows: int, n_outputs: int, has_targets: bool
) -> Searcher:
    """Pages that no node reaches are never touched."""
    n_features, length = len(data.is_categorical), (n_rows + 2 * FEW_ROWS) & -16
    n_cells = min(2 * n_rows, max(settings.most_cells, MAX_LEVELS)) + 2 * FEW_ROWS
    first, second = (Listing(*aligned_zeros((3, length), np.uint32)) for _ in range(2))
    return Searcher(
        data,
        *settings[1:5],
        terms=Terms(
            amounts=aligned_zeros(
                (1 + (n_outputs if has_targets else min(n_outputs, PAIRED_ROWS)), length), np.int64
            ),
            planes=aligned_zeros((length,), np.uint32),
            totals=aligned_zeros((n_outputs + 1,), np.int64),
            numbering=aligned_zeros((n_outputs,), np.int64),
        ),
        listings=(first, second),
        left_cells=aligned_zeros((2, n_cells), np.uint8),
        features=aligned_zeros((len(data.varied),), np.int64),
        constant_in=aligned_zeros((n_features, 2), np.int64),
        place_of_row=aligned_zeros((n_rows,), np.uint32),
        sorter=Sorter(
            aligned_zeros((2, n_cells + length), np.int64), aligned_zeros((N_DIGITS,), np.int64)
        ),
        raw=aligned_zeros(
            ((n_outputs + 1) * max(n_cells, COPIES * min(n_cells, 2 * MANY_CELLS)),), np.int64
        ),
        sums=aligned_zeros((2 * (n_outputs + 1) * n_cells,), np.int64),
    )
