"""List each tree's splits depth first, and find the rows that each split sends left.

A path's *edges* are numbered by depth: 2 * d leads left to a node at depth d, and 2 * d + 1
leads right. Edge 0 leads to the root. A row is *inside* an edge if it agrees with all the splits
on that edge's feature, from the root down to the edge.
"""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from fastboost.arrays import WORD, Array, Floats, Ints, Masks
from fastboost.data.source import Source, position_in, read_cell
from fastboost.jit import Span, aligned_zeros, inner, kernel, shared
from fastboost.jit.simd import ROUNDER, as_int, count_bits, float_bits, floats_at_most
from fastboost.model.forest import Forest
from fastboost.model.predict.walk import child_for
from fastboost.model.trees import Trees

STEP = np.dtype(
    [
        ("node", np.int32),  # counted from the tree's root
        ("slot", np.int32),  # its feature's place among those that the trees use
        ("edge", np.int32),  # that leads here
        ("earlier", np.int32),  # the last edge above on the same feature, or 0
        ("cover", np.float64),  # the product of the shares of the edges above on that feature
        ("share", np.float64),  # of its training rows, that go left
    ]
)
_NODES_AT_ONCE = 2**21


class Routes(NamedTuple):
    steps: Array  # [split + 1] of STEP; the last stands for a further root
    first_step: Ints  # [tree + 1]
    features: Ints  # [slot]


class Block(NamedTuple):
    """One thread's copy of up to 64 rows."""

    values: Floats  # [slot, row]
    missing: Masks  # [slot]
    inside: Masks  # [edge]


class ForestPaths(NamedTuple):
    routes: Routes
    n_levels: int  # of the deepest tree, with its leaves
    path_features: Ints  # [tree]: the most on one path
    expected: Floats  # [output]: the mean score, with each leaf weighted by its training rows

    def new_block(self, *axes: int) -> Block:
        slots, edges = (*axes, len(self.routes.features)), (*axes, 2 * self.n_levels)
        masks = np.zeros(slots, np.uint64), np.zeros(edges, np.uint64)
        return Block(aligned_zeros((*slots, WORD), np.float64), *masks)


_PATHS: WeakKeyDictionary[Forest, ForestPaths] = WeakKeyDictionary()


@kernel
def list_steps(
    trees: Trees, routes: Routes, chosen: Span, work: tuple[Ints, Floats], out: tuple[Ints, Floats]
) -> None:
    """Fill the steps of the chosen trees.

    `out` is ([tree, (depth, most features on a path)], the sum of the trees' mean values).
    `work` is ([3, node or slot], [2, node]); the first row starts and ends as zeros.
    """
    last_edge, path, n_features = work[0][0], work[0][1], work[0][2]
    reach, covers, steps, (sizes, means) = work[1][0], work[1][1], routes.steps, out
    for tree in range(chosen[0], chosen[1]):
        nodes, at = trees.nodes[trees.roots[tree] :], routes.first_step[tree]
        number, edge, reach[0], n_features[0] = 0, 0, 1.0, 0
        while True:
            node, depth = nodes[number], edge >> 1
            if node.left:
                step, path[depth] = steps[at], at
                left, right = nodes[node.left].n_rows, nodes[node.left + 1].n_rows
                step.slot = position_in(routes.features, as_int(node.feature))
                step.node, step.edge, step.earlier = number, edge, last_edge[step.slot]
                step.share = left / (left + right) if left + right else 0.5
                step.cover = covers[step.earlier >> 1] if step.earlier else 1.0
                n_features[depth + 1] = n_features[depth] + (step.earlier == 0)
                at, edge = at + 1, 2 * depth + 2
            else:
                values = trees.values[trees.roots[tree] + number]
                for k in range(len(values)):
                    means[trees.first_output[tree] + k] += reach[depth] * values[k]
                sizes[tree, 0] = max(sizes[tree, 0], depth)
                sizes[tree, 1] = max(sizes[tree, 1], n_features[depth])
                while edge & 1:
                    step = steps[path[(edge >> 1) - 1]]
                    last_edge[step.slot], edge = step.earlier, step.edge
                if edge == 0:
                    break
                edge += 1
            depth = edge >> 1
            step = steps[path[depth - 1]]
            share = 1 - step.share if edge & 1 else step.share
            reach[depth], covers[depth] = reach[depth - 1] * share, step.cover * share
            number = nodes[step.node].left + (edge & 1)
            last_edge[step.slot] = edge


@shared
def load_rows(source: Source, features: Ints, start: int, stop: int, block: Block) -> None:
    for slot in range(len(features)):
        for row in range(start, stop):
            block.values[slot, np.uint64(row - start)] = read_cell(source, features[slot], row)
        block.missing[slot] = ~floats_at_most(block.values, slot * WORD, np.inf)
    block.inside[0] = ~np.uint64(0) >> np.uint64(WORD - (stop - start))


@inner
def going_left(trees: Trees, node: Any, block: Block, slot: int) -> np.uint64:
    mask, values = np.uint64(0), block.values[np.uint64(slot)]
    if node.n_words == 0:
        mask = floats_at_most(block.values, slot * WORD, node.threshold)
    elif node.n_words == 1:  # with no look-up, the loop vectorises
        levels = trees.level_sets[np.uint64(node.first_word)]
        for row in range(WORD):
            known = (values[row] >= 0) & (values[row] < WORD)
            level = np.uint64(float_bits(values[row] + ROUNDER) & (WORD - 1))
            mask |= (levels >> level & np.uint64(known)) << np.uint64(row)
    else:
        for row in range(count_bits(block.inside[0])):
            mask |= np.uint64(child_for(trees, node, values[row]) == node.left) << np.uint64(row)
    return mask | block.missing[np.uint64(slot)] * np.uint64(node.missing_left)


@inner
def part_rows(trees: Trees, node: Any, step: Any, block: Block) -> None:
    """Find the rows inside the two edges that leave a split."""
    left = going_left(trees, node, block, as_int(step.slot))
    inside, edge = block.inside[np.uint64(step.earlier)], (step.edge | 1) + 1
    block.inside[np.uint64(edge)] = inside & left
    block.inside[np.uint64(edge + 1)] = inside & ~left


@inner
def last_edges(steps: Array, path: Ints, edge: int, found: Ints) -> int:
    """List the last edge on each feature of the path that ends in `edge`; return their number.

    `path[depth]` is a step, and `found` is [(edge, slot, scratch), depth].
    """
    n_found, is_earlier = 0, found[2]
    for depth in range((edge >> 1) + 1):
        is_earlier[depth] = False
    while edge:
        here = np.uint64(edge >> 1)
        step = steps[np.uint64(path[here - np.uint64(1)])]
        found[0, np.uint64(n_found)], found[1, np.uint64(n_found)] = edge, step.slot
        n_found += not is_earlier[here]
        is_earlier[np.uint64(step.earlier >> 1)], edge = True, as_int(step.edge)
    return n_found


def paths_of(forest: Forest) -> ForestPaths:
    if forest not in _PATHS:
        _PATHS[forest] = _find_paths(forest)
    return _PATHS[forest]


def batches(costs: Array, budget: float) -> list[Span]:
    """Runs of items that cost about the budget. Python can be interrupted between two."""
    starts = np.unique((costs.cumsum() - costs) // budget, return_index=True)[1].tolist()
    return list(zip(starts, [*starts[1:], len(costs)], strict=False))


def _find_paths(forest: Forest) -> ForestPaths:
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
    return ForestPaths(routes, int(sizes[:, 0].max(initial=0)) + 1, sizes[:, 1], expected)
