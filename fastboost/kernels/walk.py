"""Send rows down deep trees, in which they soon part ways.

A block of rows takes a step at a time, so that their reads of memory overlap. A lone row does the
same with a block of trees.
"""

from typing import Any

import numpy as np

from fastboost.jit import Pinned, inner, kernel
from fastboost.jit.simd import as_int
from fastboost.kernels.reading import read_cell
from fastboost.kernels.sampling import uniform
from fastboost.records import WORD, Bools, Floats, Indices, Ints, Source, Trees

BLOCK_ROWS = 512


@kernel
def add_trees(
    trees: Trees,
    source: Source,
    span: tuple[int, int],
    work: Indices,
    chosen: tuple[int, int],
    skipped: Bools,
    scores: Floats,
) -> None:
    """Add the chosen trees' leaves to `scores[row, output]`, but for `skipped[tree, row]`.

    `skipped` may be empty. `work` is [2, BLOCK_ROWS].
    """
    for tree in range(chosen[0], chosen[1]):
        values, first_output = trees.values[trees.roots[tree] :], trees.first_output[tree]
        for start in range(span[0], span[1], BLOCK_ROWS):
            out = scores[start : min(start + BLOCK_ROWS, span[1])]
            left_out = skipped[min(tree, len(skipped) - 1), start:]
            _walk(trees, tree, source, start, len(out), left_out, work)
            for k in range(len(out)):
                if len(left_out) == 0 or not left_out[k]:
                    for output in range(values.shape[1]):
                        out[k, first_output + output] += values[work[0, k], output]


@kernel
def add_trees_by_row(
    pinned: Pinned[Trees], source: Source, work: Indices, chosen: tuple[int, int], scores: Floats
) -> None:
    """As `add_trees`, for a table of a few rows."""
    for row in range(len(scores)):
        _add_to_row(pinned[0], chosen, _cell, (source, row), work, scores[row])


@kernel
def score_row(pinned: Pinned[Trees], base: Floats, row: Floats, work: Indices, out: Floats) -> None:
    """The scores of a row of plain numbers. Both are matrices of one row."""
    trees = pinned[0]
    for output in range(len(base)):
        out[0, output] = base[output]
    _add_to_row(trees, (as_int(0), len(trees.first_output)), _item, row, work, out[0])


@inner
def _cell(row: tuple[Source, int], feature: int) -> float:
    return read_cell(row[0], feature, row[1])


@inner
def _item(row: Floats, feature: int) -> float:
    return row[0, np.uint64(feature)]


@inner
def _add_to_row(
    trees: Trees, chosen: tuple[int, int], read: Any, row: Any, work: Indices, scores: Floats
) -> None:
    """`read(row, feature)` gives the row's values."""
    at, moving = work[0], work[1]
    for start in range(chosen[0], chosen[1], BLOCK_ROWS):
        roots = trees.roots[start : min(start + BLOCK_ROWS, chosen[1])]
        for k in range(len(roots)):
            at[k], moving[k] = 0, k
        n_moving = np.uint64(len(roots))
        while n_moving:
            still, n_moving = moving[:n_moving], np.uint64(0)
            for k in still:
                node = trees.nodes[np.uint64(roots[k] + at[k])]
                child = child_for(trees, node, read(row, node.feature))
                at[k], moving[n_moving] = child if node.left else at[k], k
                n_moving += np.uint64(node.left != 0)
        for k in range(len(roots)):
            values = trees.values[np.uint64(roots[k] + at[k])]
            out = scores[trees.first_output[start + k] :]
            for output in range(len(values)):
                out[output] += values[output]


@kernel
def find_leaves(
    trees: Trees, source: Source, span: tuple[int, int], work: Indices, none: Bools, leaves: Ints
) -> None:
    """Write the node that each row ends in to `leaves[row, tree]`."""
    for tree in range(leaves.shape[1]):
        for start in range(span[0], span[1], BLOCK_ROWS):
            n_rows = min(BLOCK_ROWS, span[1] - start)
            _walk(trees, tree, source, start, n_rows, none[0], work)
            for k in range(n_rows):
                leaves[start + k, tree] = work[0, k]


@kernel
def weigh_shuffles(
    trees: Trees,
    source: Source,
    place: tuple[int, int],
    rows: Ints,
    truths: tuple[Floats, Floats],
    seen: Ints,
    damage: Floats,
) -> None:
    """Add to `damage[feature]` the squared error that these rows gain when it is shuffled.

    `place` is (tree, seed), and `truths` is (targets [row, output], weights). A row is rerouted
    only from the first node where another row's value would send it the other way.
    """
    (tree, seed), (targets, weights) = place, truths
    nodes, values = trees.nodes[trees.roots[tree] :], trees.values[trees.roots[tree] :]
    for k in range(len(rows)):
        row, other = rows[k], rows[np.uint64(uniform(seed, k) * len(rows))]
        usual = _error(
            values[_leaf(trees, nodes, as_int(0), source, row, as_int(-1), 0.0)], targets[row]
        )
        node = nodes[0]
        while node.left:
            child = child_for(trees, node, read_cell(source, node.feature, row))
            swapped = read_cell(source, node.feature, other)
            detour = child_for(trees, node, swapped)
            if detour != child and seen[node.feature] != k:
                seen[node.feature] = k
                leaf = _leaf(trees, nodes, detour, source, row, as_int(node.feature), swapped)
                damage[node.feature] += weights[row] * (_error(values[leaf], targets[row]) - usual)
            node = nodes[child]


@inner
def _error(predicted: Floats, target: Floats) -> float:
    total = 0.0
    for output in range(len(target)):
        total += (predicted[output] - target[output]) ** 2
    return total


@inner
def _leaf(
    trees: Trees, nodes: Any, number: int, source: Source, row: int, feature: int, value: float
) -> int:
    """Where a row ends from this node on, with `value` in place of its own for one feature."""
    while nodes[number].left:
        node = nodes[number]
        number = child_for(
            trees, node, value if node.feature == feature else read_cell(source, node.feature, row)
        )
    return number


@inner
def child_for(trees: Trees, node: Any, value: float) -> int:
    goes_left = value <= node.threshold
    if node.n_words:
        known = 0 <= value < WORD * node.n_words
        level = np.uint64(as_int(value) if known else 0)
        word = trees.level_sets[np.uint64(node.first_word) + level // np.uint64(WORD)]
        goes_left = known & (word >> level % np.uint64(WORD) & np.uint64(1) != 0)
    return node.left + 1 - (goes_left | ((value != value) & node.missing_left))


@inner
def _walk(
    trees: Trees, tree: int, source: Source, start: int, n_rows: int, skipped: Bools, work: Indices
) -> None:
    """Leave each row's leaf in `work[0]`."""
    nodes, at, moving, n_moving = trees.nodes[trees.roots[tree] :], work[0], work[1], np.uint64(0)
    for k in range(n_rows):
        at[k], moving[n_moving] = 0, k
        n_moving += np.uint64(len(skipped) == 0 or not skipped[k])
    while n_moving:
        still, n_moving = moving[:n_moving], np.uint64(0)
        for k in still:
            node = nodes[at[k]]
            child = child_for(trees, node, read_cell(source, node.feature, start + k))
            at[k], moving[n_moving] = child if node.left else at[k], k
            n_moving += np.uint64(node.left != 0)
