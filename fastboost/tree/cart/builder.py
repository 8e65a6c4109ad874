"""From a dataset and parameters to CART trees, on any number of threads."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from fastboost import parameters as p
from fastboost.arrays import WORD, Floats
from fastboost.data.dataset import Dataset, by_column, without_idle_features
from fastboost.data.inputs import MAX_ROWS
from fastboost.jit import RecordList, aligned_zeros, map_threads
from fastboost.model.forest import Forest
from fastboost.model.trees import NODE, TreeList, Trees, renumbered
from fastboost.objectives.output import IDENTITY, LABEL_SHARES, SHARES
from fastboost.parameters import Parameters, parameter
from fastboost.tree.cart.cells import (
    COPIES,
    EXACT,
    FEW_ROWS,
    N_DIGITS,
    PAIRED_ROWS,
    Listing,
    Sorter,
    Terms,
)
from fastboost.tree.cart.grower import EXTENT, PROGRESS, CartGrowth, CartLimits, grow, start_tree
from fastboost.tree.cart.pruning import pruned
from fastboost.tree.cart.ranks import MAX_LEVELS, Ranked, rank_features
from fastboost.tree.cart.split_search import MANY_CELLS, SplitSearcher
from fastboost.tree.impurity import ENTROPY, IMPURITIES

_FEATURE_COUNTS = {"sqrt": math.sqrt, "log2": math.log2}
MAX_FEATURES_RULE = p.integer(1) | p.FLOAT_SHARE | p.one_of(*_FEATURE_COUNTS, None)
_UP_TO_HALF = p.Rule("a share from 0 to 0.5", lambda v: p.NON_NEGATIVE.holds(v) and v <= 0.5)
_SPARE_WORDS = 2 * (MAX_LEVELS // WORD + 1)  # for the level sets of two siblings


@dataclass(eq=False, repr=False)
class CartParameters(Parameters):
    """Those of every tree and forest. The estimators' docstrings describe them."""

    max_depth: int | None = parameter(None, p.integer(1) | p.NONE)
    min_samples_split: float = parameter(2, p.integer(2) | p.FLOAT_SHARE)
    min_samples_leaf: float = parameter(1, p.integer(1) | p.PART)
    min_weight_fraction_leaf: float = parameter(0.0, _UP_TO_HALF)
    max_features: Any = parameter(None, MAX_FEATURES_RULE)
    max_leaf_nodes: int | None = parameter(None, p.integer(2) | p.NONE)
    min_impurity_decrease: float = parameter(0.0, p.NON_NEGATIVE)
    ccp_alpha: float = parameter(0.0, p.NON_NEGATIVE)
    categorical_features: Any = parameter("from_dtype", p.ANYTHING)


class CartSettings(NamedTuple):
    limits: CartLimits
    n_drawn: int  # features, for each node
    shuffles: bool
    at_random: bool
    most_cells: int
    ccp_alpha: float

    @classmethod
    def of(cls, params: CartParameters, criterion: str, data: Dataset) -> "CartSettings":
        """For exact splits among the features that each node draws."""
        n_rows, n_targets, n_features = data.n_rows, data.targets[0].size, data.table.n_features
        impurity, by_label = IMPURITIES[criterion], data.classes is not None and n_targets > 1
        if by_label and impurity == ENTROPY:
            raise ValueError("criterion must be 'gini' for several labels.")

        def rows(wanted: float) -> int:
            is_count = isinstance(wanted, Integral)
            return int(min(wanted, MAX_ROWS) if is_count else np.ceil(wanted * n_rows))

        min_rows = rows(params.min_samples_leaf)
        is_in_bits = data.has_one_label and impurity == ENTROPY
        limits = CartLimits(
            max_leaves=int(min(params.max_leaf_nodes or n_rows, n_rows)),
            best_first=params.max_leaf_nodes is not None,
            max_depth=int(min(params.max_depth or n_rows, n_rows)),
            min_split_rows=max(rows(params.min_samples_split), 2 * min_rows),
            min_rows=min_rows,
            min_weight_share=float(params.min_weight_fraction_leaf),
            min_gain=float(params.min_impurity_decrease),
            impurity=impurity,
            impurity_unit=(1 / math.log(2) if is_in_bits else 1.0 + by_label) / n_targets,
        )
        wanted: Any = n_features if params.max_features is None else params.max_features
        if isinstance(wanted, str):
            wanted = int(_FEATURE_COUNTS[wanted](n_features))
        count = wanted if isinstance(wanted, Integral) else wanted * n_features
        n_drawn = int(max(1, min(count, n_features)))
        return cls(limits, n_drawn, n_drawn < n_features, False, EXACT, float(params.ccp_alpha))


class CartBuilder:
    """Grows trees on one table, from any thread."""

    def __init__(self, train: Dataset, settings: CartSettings, n_threads: int) -> None:
        n_classes = len(train.classes) if train.classes is not None and train.has_one_label else 0
        self.output = IDENTITY if train.classes is None else SHARES if n_classes else LABEL_SHARES
        self._n_features = train.table.n_features
        (useful,), self._features = without_idle_features([train], 1)
        self._data = rank_features(useful.table, n_threads)
        # Features with one value would have used up their share of the draws.
        n_drawn = math.ceil(settings.n_drawn * len(self._data.varied) / self._n_features)
        self._settings = settings._replace(n_drawn=n_drawn)
        self._labels = np.ascontiguousarray(train.targets) if n_classes else None
        self._targets = None if n_classes else np.array(by_column(train.targets), float, order="C")
        self.n_outputs = n_classes or len(by_column(train.targets))
        self._n_rows, self._own, self._stopped = len(train.targets), threading.local(), False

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
            self._own.growth = RecordList([self._make_growth()])
        records, level_sets = self._own.growth, np.empty(2 * _SPARE_WORDS, np.uint64)
        growth, progress = records[0], records[0].progress[0]
        start_tree(records, weights, seed)
        while not grow(records, level_sets, _SPARE_WORDS):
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

    def _make_growth(self) -> CartGrowth:
        n_rows, limits = self._n_rows, self._settings.limits
        n_nodes = 2 * min(limits.max_leaves, n_rows)
        return CartGrowth(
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
    data: Ranked, settings: CartSettings, n_rows: int, n_outputs: int, has_targets: bool
) -> SplitSearcher:
    """Pages that no node reaches are never touched."""
    n_features, length = len(data.is_categorical), (n_rows + 2 * FEW_ROWS) & -16
    n_cells = min(2 * n_rows, max(settings.most_cells, MAX_LEVELS)) + 2 * FEW_ROWS
    first, second = (Listing(*aligned_zeros((3, length), np.uint32)) for _ in range(2))
    return SplitSearcher(
        data,
        settings.n_drawn,
        settings.shuffles,
        settings.at_random,
        settings.most_cells,
        terms=Terms(
            amounts=aligned_zeros(
                (1 + (n_outputs if has_targets else min(n_outputs, PAIRED_ROWS)), length), np.int64
            ),
            channels=aligned_zeros((length,), np.uint32),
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
