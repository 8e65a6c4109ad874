"""One round's trees, which crews of threads grow side by side."""

from typing import NamedTuple

import numpy as np

from fastboost.jit import Board, Pinned, aligned_zeros, atomics, kernel, parallel
from fastboost.kernels.sampling import FEATURE_STREAM, derive
from fastboost.records import GROWING_NODE, Array, Ints, TreeLimits
from fastboost.rows.shards import CrewRows
from fastboost.rows.threads import ThreadRows
from fastboost.training.grower import CANDIDATE, SPARE_SLOTS, Growth, Scanner, grow

HISTOGRAM_BYTES = 2**30  # beyond this, open leaves give their histograms up
_CELLS_PER_CALL = 2**28  # then return to Python, which must be able to take Ctrl-C


class Crew(NamedTuple):
    rows: CrewRows
    growth: Growth
    trees: Array  # [output, node], shared
    n_nodes: Ints  # [output], shared
    claims: Ints  # [output], shared: how many rounds' trees have been taken on


class Crews:
    def __init__(self, rows: ThreadRows, first_bin: Ints, limits: TreeLimits, seed: int) -> None:
        self._board, self._seed = rows.team.board, seed
        self._trees = np.empty((rows.n_outputs, 2 * limits.max_leaves - 1), GROWING_NODE)
        self._n_nodes = np.empty(rows.n_outputs, np.int64)
        claims = np.zeros(rows.n_outputs, np.int64)
        self._crews = Pinned(
            Crew(crew_rows, _make_growth(rows, first_bin, limits), self._trees, self._n_nodes, claims)
            for crew_rows in rows.crews
        )
        n_cells = rows.n_train * (len(first_bin) - 1)
        self._outputs_per_call = len(rows.crews) * max(1, _CELLS_PER_CALL // n_cells)

    def grow_round(self, round_: int) -> list[bytes]:
        """Grow a tree of GROWING_NODE for each output, from the derivatives that the rows hold."""
        n_outputs = len(self._trees)
        for first in range(0, n_outputs, self._outputs_per_call):
            end = min(first + self._outputs_per_call, n_outputs)
            _grow_trees(self._board, self._crews, self._seed, round_, first, end)
        sizes = enumerate(self._n_nodes.tolist())
        return [self._trees[output, :size].tobytes() for output, size in sizes]


def _make_growth(rows: ThreadRows, first_bin: Ints, limits: TreeLimits) -> Growth:
    n_features, n_bins = len(first_bin) - 1, int(first_bin[-1])
    n_slots = SPARE_SLOTS + min(limits.max_leaves, HISTOGRAM_BYTES // (16 * n_bins * len(rows.crews)))
    histograms = aligned_zeros((n_slots, 2, n_bins), np.int64)
    allowed = np.ones((2, n_features), np.bool_)
    scanners = Pinned(
        Scanner(histograms, first_bin, allowed, features, aligned_zeros((2,), CANDIDATE))
        for features in rows.features_by_task
    )
    return Growth(
        tree=aligned_zeros((2 * limits.max_leaves - 1,), GROWING_NODE),
        priorities=aligned_zeros((2 * limits.max_leaves - 1,), np.float64),
        free_slots=aligned_zeros((n_slots + 1,), np.int64),
        scanners=scanners,
        board=rows.team.board,
        limits=limits,
    )


@kernel
def _grow_trees(board: Board, crews: Pinned[Crew], seed: int, round_: int, first: int, end: int) -> None:
    _take_turns(board, len(crews), crews, seed, round_, first, end)


@parallel
def _take_turns(task: int, crews: Pinned[Crew], seed: int, round_: int, first: int, end: int) -> None:
    rows, growth, trees, n_nodes, claims = crews[task]
    round_seed = derive(derive(seed, FEATURE_STREAM), round_)
    for output in range(first, end):
        if atomics.raise_to(claims, output, round_ + 1) <= round_:
            n_nodes[output] = grow(rows, growth, output, derive(round_seed, output))
            for node in range(n_nodes[output]):
                trees[output, node] = growth.tree[node]
