"""Send rows down trees, 64 at a time: each node sees the mask of the rows that reach it."""

from typing import NamedTuple

import numpy as np

from fastboost.jit import inner, kernel
from fastboost.jit.simd import add_in_any_order, add_where, floats_at_most, lowest_bit
from fastboost.records import WORD, Array, Floats, Ints, Masks, Trees


class Tile(NamedTuple):
    """One thread's working copy of 64 rows."""

    features: Ints  # those that the trees read
    values: Floats  # [feature, row]
    missing: Masks  # [feature]
    scores: Floats  # [output, row]
    top: Floats  # [(score, output), row]
    visits: Ints  # [(splits, leaves), visit]: the nodes that some row reaches
    reach: Masks  # [node of the tree]


@kernel
def add_trees(trees: Trees, first: int, end: int, block: Array, tile: Tile, scores: Floats) -> None:
    """Add the leaves of trees `first` to `end` to `scores[row, output]`."""
    for start in range(0, len(block), WORD):
        out = scores[start : start + WORD]
        rows = _load(block[start : start + WORD], tile)
        for row in range(len(out)):
            for output in range(out.shape[1]):
                tile.scores[output, row] = out[row, output]
        for tree in range(first, end):
            _add_tree(trees, tree, rows, tile)
        for row in range(len(out)):
            for output in range(out.shape[1]):
                out[row, output] = tile.scores[output, row]


@kernel
def find_leaves(trees: Trees, block: Array, tile: Tile, leaves: Ints) -> None:
    """Write the node that each row ends in to `leaves[row, tree]`."""
    for start in range(0, len(block), WORD):
        rows = _load(block[start : start + WORD], tile)
        for tree in range(leaves.shape[1]):
            for visit in range(_descend(trees.nodes[trees.roots[tree] :], rows, tile)):
                leaf = tile.visits[1, visit]
                mask = tile.reach[leaf]
                while mask:
                    leaves[start + lowest_bit(mask), tree] = leaf
                    mask &= mask - np.uint64(1)


@kernel
def weigh_mistakes(
    trees: Trees, block: Array, labels: Ints, weights: Floats, tile: Tile, mistakes: Floats
) -> None:
    """Add to `mistakes[tree]` the weight of rows whose label is not the top score after it.

    A lone output votes for label 1 when it is positive.
    """
    n_outputs = len(tile.scores)
    for start in range(0, len(block), WORD):
        truth, weight = labels[start : start + WORD], weights[start : start + WORD]
        rows = _load(block[start : start + WORD], tile)
        for output in range(n_outputs):
            for row in range(WORD):
                tile.scores[output, row] = 0.0
        for tree in range(len(mistakes)):
            _add_tree(trees, tree, rows, tile)
            _find_top(tile)
            wrong = 0.0
            for row in range(len(truth)):
                wrong = add_in_any_order(wrong, weight[row] * (tile.top[1, row] != truth[row]))
            mistakes[tree] += wrong


@inner
def _find_top(tile: Tile) -> None:
    best, winner, alone = tile.top[0], tile.top[1], len(tile.scores) == 1
    for row in range(len(best)):
        best[row], winner[row] = 0.0 if alone else -np.inf, 0.0
    for output in range(len(tile.scores)):
        scores, label = tile.scores[output], float(output + alone)
        for row in range(len(best)):
            winner[row] = label if scores[row] > best[row] else winner[row]
            best[row] = max(best[row], scores[row])


@inner
def _load(rows: Array, tile: Tile) -> np.uint64:
    """Transpose up to 64 rows into the tile, and return their mask."""
    for k in range(len(tile.features)):
        feature = np.uint64(tile.features[k])
        for row in range(len(rows)):
            tile.values[feature, row] = rows[row, feature]
    for feature in tile.features:
        tile.missing[feature] = ~floats_at_most(tile.values, feature * WORD, np.inf)
    return ~np.uint64(0) >> np.uint64(WORD - len(rows))


@inner
def _add_tree(trees: Trees, tree: int, rows: np.uint64, tile: Tile) -> None:
    root, first_output = trees.roots[tree], trees.first_output[tree]
    for visit in range(_descend(trees.nodes[root:], rows, tile)):
        leaf = np.uint64(tile.visits[1, visit])
        values = trees.values[np.uint64(root) + leaf]
        for k in range(len(values)):
            add_where(tile.scores, (first_output + k) * WORD, tile.reach[leaf], values[k])


@inner
def _descend(nodes: Array, rows: np.uint64, tile: Tile) -> int:
    """Fill `reach` for one tree, list the leaves that are reached, and return their number."""
    splits, leaves, reach = tile.visits[0], tile.visits[1], tile.reach
    splits[0] = leaves[0] = 0
    reach[0] = rows
    n_splits, n_leaves = (1, 0) if nodes[0].left else (0, 1)
    visit = 0
    while visit < n_splits:
        number = np.uint64(splits[np.uint64(visit)])
        node, visit = nodes[number], visit + 1
        feature = np.uint64(node.feature)
        goes_left = floats_at_most(tile.values, node.feature * WORD, node.threshold)
        goes_left |= tile.missing[feature] * np.uint64(node.missing_left)
        for side in range(2):  # queue each child in both lists, and advance at most one
            child = np.uint64(node.left + side)
            mask = reach[child] = reach[number] & (~goes_left if side else goes_left)
            splits[np.uint64(n_splits)] = leaves[np.uint64(n_leaves)] = child
            n_splits += (mask != np.uint64(0)) & (nodes[child].left != 0)
            n_leaves += (mask != np.uint64(0)) & (nodes[child].left == 0)
    return n_leaves
