"""One round's trees, which crews of threads grow side by side."""

from typing import NamedTuple

import numpy as np

from fastboost.jit import Board, Pinned, aligned_zeros, atomics, is_dismissed, kernel, parallel
from fastboost.records import GROWING_NODE, Array, Binning, Constraints, Ints, TreeLimits
from fastboost.rows.shards import CrewRows
from fastboost.rows.threads import ThreadRows
from fastboost.training.grower import SPARE_SLOTS, Growth, empty_growth, grow, tree_seed
from fastboost.training.scanning import make_scanners

HISTOGRAM_BYTES = 2**30  # beyond this, open leaves give their histograms up


class Crew(NamedTuple):
    rows: CrewRows
    growth: Growth
    trees: Array  # [output, node], shared
    n_nodes: Ints  # [output], shared
    claims: Ints  # [output], shared: how many rounds' trees have been taken on


class Crews:
    """Implements `Grower`."""

    def __init__(
        self,
        rows: ThreadRows,
        binning: Binning,
        limits: TreeLimits,
        constraints: Constraints,
        seed: int,
        impurity: int | None = None,
    ) -> None:
        """With a kind of `impurity`, the rows count their classes, and splits lower it."""
        self._team, self._seed = rows.team, seed
        self._trees = np.empty((rows.n_outputs, 2 * limits.max_leaves - 1), GROWING_NODE)
        self._n_nodes = np.empty(rows.n_outputs, np.int64)
        claims = np.zeros(rows.n_outputs, np.int64)
        self._crews = Pinned(
            Crew(
                crew_rows,
                make_growth(rows, binning, limits, constraints, impurity),
                self._trees,
                self._n_nodes,
                claims,
            )
            for crew_rows in rows.crews
        )

    def grow_round(self, round_: int) -> list[bytes]:
        self._team.lead(_grow_trees, self._crews, self._seed, round_)
        sizes = enumerate(self._n_nodes.tolist())
        return [self._trees[output, :size].tobytes() for output, size in sizes]


def make_growth(
    rows: ThreadRows,
    binning: Binning,
    limits: TreeLimits,
    constraints: Constraints,
    impurity: int | None = None,
) -> Growth:
    n_bins = int(binning.first_bin[-1])
    affordable = HISTOGRAM_BYTES // (8 * rows.n_planes * n_bins * len(rows.crews))
    n_slots = SPARE_SLOTS + min(limits.max_leaves, affordable)
    histograms = aligned_zeros((n_slots, rows.n_planes, n_bins), np.int64)
    scanners = make_scanners(
        histograms, binning, constraints.directions, impurity, rows.features_by_task
    )
    return empty_growth(scanners, rows.team.board, limits, constraints)


@kernel
def _grow_trees(board: Board, crews: Pinned[Crew], seed: int, round_: int) -> None:
    _take_turns(board, len(crews), crews, seed, round_)


@parallel
def _take_turns(task: int, crews: Pinned[Crew], seed: int, round_: int) -> None:
    rows, growth, trees, n_nodes, claims = crews[task]
    for output in range(len(trees)):
        if atomics.raise_to(claims, output, round_ + 1) <= round_ and not is_dismissed(
            growth.board
        ):
            n_nodes[output] = grow(rows, growth, output, tree_seed(seed, round_, output))
            for node in range(n_nodes[output]):
                trees[output, node] = growth.tree[node]
