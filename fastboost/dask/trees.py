"""Drive the grower from the client, with few round trips."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from fastboost.dask.share import Question
from fastboost.dask.shares import Shares
from fastboost.jit import Team
from fastboost.jit.known_type import remember_type
from fastboost.records import MAX_LEAVES, Array, FixedPoint, Floats, Ints
from fastboost.rows.thinning import chance_rates, n_effects
from fastboost.training.crews import make_growth
from fastboost.training.grower import Growth, grow, tree_seed
from fastboost.training.newton_trees import TreeSettings

_MOST_ANSWER_BYTES = 2**24
_SHARE_AHEAD = 0.7  # of the splits that remain: a weaker leaf is likelier never to be split


def leaves_on_workers(max_leaves: int) -> int:
    """Any leaf may have been split ahead, in vain."""
    return min(2 * max_leaves, MAX_LEAVES)


class _Growth(Growth):
    """Python hands it to a kernel at every split, so it remembers its type."""


class ClusterTrees:
    """Implements `Grower` and `TreeRows`.

    When the grower asks for a split, the workers also make those that it is likely to ask for
    next. So they have a tree of their own, with other numbers, which may go on below its leaves.
    """

    root: Ints | None = None  # the next tree's first histogram, if the rows have it already
    is_thinned = False  # whether this round's histograms count only some rows, by subsample="auto"
    owners: Ints  # for each leaf of the workers' latest tree, the grower's leaf

    def __init__(self, shares: Shares, scales: Floats, settings: TreeSettings) -> None:
        """`scales` is kept up to date by the rows."""
        self._shares, self._scales, self._settings = shares, scales, settings
        binning, self._count_bits = shares.layout.binning, shares.layout.n_train.bit_length()
        features = [np.arange(len(binning.edges))]
        alone: Any = SimpleNamespace(
            n_planes=2, crews=[self], features_by_task=features, team=Team(1)
        )
        self._growth = _Growth(*make_growth(alone, binning, settings.limits, settings.constraints))
        remember_type(self._growth)
        self._most_ahead = _MOST_ANSWER_BYTES // (16 * int(binning.first_bin[-1]))

    def thin(self, seed: int, round_: int, sizes: Floats) -> None:
        layout = self._shares.layout
        effects = n_effects(self._settings.limits.max_leaves, layout.binning)
        rates = chance_rates(sizes, layout.n_train, effects, round_)
        self._shares.order("thin", seed, round_, rates)
        self.is_thinned = len(rates) > 0

    def grow_round(self, round_: int) -> list[bytes]:
        trees = []
        for output in range(len(self._scales)):
            seed = tree_seed(self._settings.seed, round_, output)
            n_nodes = grow.py_func(self, self._growth, output, seed)  # type: ignore[attr-defined]
            trees.append(self._growth.tree[:n_nodes].tobytes())
        return trees

    def start(self, output: int) -> FixedPoint:
        self._shares.order("start", output)
        self._places, self._n_places = [0], 1  # each node's number on the workers
        self._ahead: dict[int, tuple[int, Any]] = {}  # by node: its left place, and a histogram
        return FixedPoint(*self._scales[output].tolist(), self._count_bits)  # type: ignore[call-arg]

    def split(self, tree: Array, node: int, smaller: int, fill: bool, histogram: Ints) -> None:
        if node not in self._ahead:
            self._split_all(tree, [node, *self._likely_next(tree)] if fill else [node], fill)
        left, counted = self._ahead.pop(node)
        self._places += [left, left + 1]
        if fill:
            histogram[:] = counted

    def fill_histogram(self, tree: Array, node: int, histogram: Ints) -> None:
        counted, self.root = self.root, None
        if counted is None:
            (counted,) = self._shares.ask(Question("histograms", ([self._places[node]],)))
        histogram[:] = counted[0]

    def refit_leaves(self, tree: Array) -> bool:
        if self.is_thinned:
            self._shares.order("recount", self._n_places)
            (sums,) = self._shares.ask(Question("node_sums", (self._places,)))
            tree["gradient"], tree["packed"] = sums
            tree["n_rows"] = self._row_counts(tree["packed"])
        return False

    def add_leaves(self, tree: Array) -> None:
        leaves, owners = np.flatnonzero(tree["left"] == 0), np.full(self._n_places, -1)
        for number, node in enumerate(leaves.tolist()):
            first = self._ahead[node][0] if node in self._ahead else self._places[node]
            owners[first : first + 1 + (node in self._ahead)] = number
        self.owners = owners[owners >= 0]
        self._shares.order("add_leaves", tree["value"][leaves][owners])  # a split's is not read

    def _row_counts(self, packed: Ints) -> Ints:
        return packed & (1 << self._count_bits) - 1

    def _likely_next(self, tree: Array) -> list[int]:
        """Open leaves that are worth splitting now, beside the one that the grower wants."""
        limits, nodes = self._settings.limits, tree[: len(self._places)]
        n_left = limits.max_leaves - (len(nodes) + 3) // 2
        is_open = (nodes["left"] == 0) & (nodes["gain"] > 0)
        is_open &= nodes["depth"] + 1 < limits.max_depth  # or its children need no histograms
        ranked = np.lexsort([-nodes["gain"], nodes["depth"] * limits.depthwise])
        likely = ranked[is_open[ranked]][: int(n_left * (1 if limits.depthwise else _SHARE_AHEAD))]
        room = self._shares.layout.max_leaves - (self._n_places + 3) // 2 - n_left
        return [k for k in likely.tolist() if k not in self._ahead][: min(room, self._most_ahead)]

    def _split_all(self, tree: Array, nodes: list[int], fill: bool) -> None:
        splits = tree[nodes]
        splits["left"] = lefts = self._n_places + 2 * np.arange(len(nodes))
        self._n_places += 2 * len(nodes)
        n_left_rows = self._row_counts(splits["left_packed"])
        smaller = (lefts + (2 * n_left_rows > splits["n_rows"])).tolist()  # as the grower chooses
        self._shares.order("split", splits.tobytes(), [self._places[k] for k in nodes], smaller)
        histograms = self._shares.ask(Question("histograms", (smaller,)))[0] if fill else [None]
        self._ahead.update(zip(nodes, zip(lefts.tolist(), histograms, strict=True), strict=True))
