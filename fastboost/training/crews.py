"""One round's trees: the grower's memory, and the crews that take one output each."""

from typing import NamedTuple

import numpy as np

from fastboost.jit import parallel
from fastboost.kernels.sampling import FEATURE_STREAM, derive
from fastboost.kernels.splits import MAX_CUTS
from fastboost.records import GROWING_NODE, Array, Floats, Ints, TreeLimits
from fastboost.rows.shards import Shards
from fastboost.rows.threads import ThreadRows
from fastboost.training.grower import SPARE_SLOTS, Growth, Search, grow

HISTOGRAM_BYTES = 2**30  # beyond this, open leaves give up their histograms
_CELLS_PER_CALL = 2**28  # then return to Python, which must be able to take Ctrl-C
_BINS_PER_FEATURE = 30  # what starting on a feature costs, in bins


class Memory(NamedTuple):
    trees: Array  # [output, node]
    n_nodes: Ints  # [output]
    priorities: Floats  # [crew, ...]
    free_slots: Ints  # [crew, ...]
    search: Search  # [crew, ...], the indices aside


class Crews:
    def __init__(self, rows: ThreadRows, first_bin: Ints, limits: TreeLimits, seed: int) -> None:
        self._rows, self._limits, self._seed = rows, limits, seed
        n_crews, n_tasks, n_outputs = rows.plan.n_crews, rows.plan.n_tasks, len(rows.shards.scores)
        n_features, n_bins = len(first_bin) - 1, first_bin[-1]
        n_slots = SPARE_SLOTS + min(limits.max_leaves, HISTOGRAM_BYTES // (16 * n_bins * n_crews))
        costs = first_bin + _BINS_PER_FEATURE * np.arange(n_features + 1)
        self._memory = Memory(
            trees=np.empty((n_outputs, 2 * limits.max_leaves - 1), GROWING_NODE),
            n_nodes=np.empty(n_outputs, np.int64),
            priorities=np.empty((n_crews, 2 * limits.max_leaves - 1)),
            free_slots=np.empty((n_crews, n_slots + 1), np.int64),
            search=Search(
                histograms=np.empty((n_crews, n_slots, 2, n_bins), np.int64),
                first_bin=first_bin,
                first_feature=costs.searchsorted(np.arange(n_tasks + 1) * costs[-1] // n_tasks),
                allowed=np.empty((n_crews, 2, n_features), np.bool_),
                feature_scores=np.empty((n_crews, 2, n_features)),
                cut_scores=np.empty((n_crews, n_tasks, MAX_CUTS)),
            ),
        )
        self._outputs_per_call = n_crews * max(1, _CELLS_PER_CALL // (rows.n_train * n_features))

    def grow_round(self, round_: int) -> list[Array]:
        """Grow a tree for each output, from the derivatives that the rows hold."""
        rows, memory = self._rows, self._memory
        n_outputs = len(memory.trees)
        for first in range(0, n_outputs, self._outputs_per_call):
            outputs = first, min(first + self._outputs_per_call, n_outputs)
            keys = self._seed, round_
            _grow(rows.team.board, rows.plan.n_crews, rows.shards, memory, self._limits, keys, outputs)
        return [tree[:size].copy() for tree, size in zip(memory.trees, memory.n_nodes, strict=True)]


@parallel
def _grow(
    crew: int,
    shards: Shards,
    memory: Memory,
    limits: TreeLimits,
    keys: tuple[int, int],
    outputs: tuple[int, int],
) -> None:
    stack = memory.search
    search = Search(
        stack.histograms[crew],
        stack.first_bin,
        stack.first_feature,
        stack.allowed[crew],
        stack.feature_scores[crew],
        stack.cut_scores[crew],
    )
    round_seed = derive(derive(keys[0], FEATURE_STREAM), keys[1])
    for output in range(outputs[0] + crew, outputs[1], len(memory.priorities)):
        tree, seed = memory.trees[output], derive(round_seed, output)
        growth = Growth(tree, memory.priorities[crew], memory.free_slots[crew], search, limits, seed)
        memory.n_nodes[output] = grow(shards.for_tree(crew, output), growth, shards.board)
