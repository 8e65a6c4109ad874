"""What explanations need to know of a forest, found once and kept as long as it lives."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from fastboost.jit import aligned_zeros
from fastboost.kernels.routes import STEP, Block, Routes, Span, list_steps
from fastboost.model.forest import Forest
from fastboost.records import WORD, Array, Floats, Ints

_NODES_AT_ONCE = 2**21


class Survey(NamedTuple):
    routes: Routes
    n_levels: int  # of the deepest tree, with its leaves
    path_features: Ints  # [tree]: the most on one path
    expected: Floats  # [output]: the mean score, with each leaf weighted by its training rows

    def new_block(self, *axes: int) -> Block:
        slots, edges = (*axes, len(self.routes.features)), (*axes, 2 * self.n_levels)
        masks = np.zeros(slots, np.uint64), np.zeros(edges, np.uint64)
        return Block(aligned_zeros((*slots, WORD), np.float64), *masks)


_SURVEYS: WeakKeyDictionary[Forest, Survey] = WeakKeyDictionary()


def survey_of(forest: Forest) -> Survey:
    if forest not in _SURVEYS:
        _SURVEYS[forest] = _survey(forest)
    return _SURVEYS[forest]


def _survey(forest: Forest) -> Survey:
    n_nodes = np.diff(forest.trees.roots)
    first_step = np.append(0, (n_nodes // 2).cumsum())
    nodes = forest.trees.nodes
    features = np.unique(nodes["feature"][nodes["left"] > 0]).astype(np.int64)
    routes = Routes(np.zeros(first_step[-1] + 1, STEP), first_step, features)
    room = max(n_nodes.max(initial=1), len(routes.features))
    work = np.zeros((3, room), np.int64), np.zeros((2, room))
    sizes, expected = np.zeros((forest.n_trees, 2), np.int64), forest.base.astype(np.float64)
    for chosen in batches(n_nodes, _NODES_AT_ONCE):
        list_steps(forest.trees, routes, chosen, work, (sizes, expected))
    return Survey(routes, int(sizes[:, 0].max(initial=0)) + 1, sizes[:, 1], expected)


def batches(costs: Array, budget: float) -> list[Span]:
    """Runs of items that cost about the budget. Python can be interrupted between two."""
    starts = np.unique((costs.cumsum() - costs) // budget, return_index=True)[1].tolist()
    return list(zip(starts, [*starts[1:], len(costs)], strict=False))
