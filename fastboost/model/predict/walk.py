"""Send rows down deep trees, in which they soon part ways.

A block of rows takes a step at a time, so that their reads of memory overlap. A lone row does the
same with a block of trees.
"""

from typing import Any

import numpy as np

from fastboost.arrays import WORD, Bools, Floats, Indices, Ints
from fastboost.data.source import Source, read_cell
from fastboost.jit import RecordList, Span, inner, kernel
from fastboost.jit.simd import as_int, prefetch
from fastboost.model.packed import StoredTrees
from fastboost.model.trees import Trees
from fastboost.numeric.random import uniform

BLOCK_ROWS = 512
WORK_SHAPE = 4, BLOCK_ROWS
_LEAF, _MOVING = range(2)  # rows of the work
_STEPS = 3  # between droppings of the walkers that have arrived


@kernel
def add_trees(
    trees: Trees,
    source: Source,
    span: Span,
    work: Indices,
    chosen: Span,
    skipped: Bools,
    scores: Floats,
) -> None:
    """Add the chosen trees' leaves to `scores[row, output]`, but for `skipped[tree, row]`.

    `skipped` may be empty.
    """
    for tree in range(chosen[0], chosen[1]):
        values, first_output = trees.values[trees.roots[tree] :], trees.first_output[tree]
        for start in range(span[0], span[1], BLOCK_ROWS):
            out = scores[start : min(start + BLOCK_ROWS, span[1])]
            left_out = skipped[min(tree, len(skipped) - 1), start:]
            _walk(trees, tree, source, start, len(out), left_out, work)
            for leaf in work[_LEAF, : len(out)]:
                prefetch(values, leaf * values.shape[1])
                prefetch(values, (leaf + 1) * values.shape[1] - 1)
            for k in range(len(out)):
                if len(left_out) == 0 or not left_out[k]:
                    own, sums = values[work[_LEAF, k]], out[k, first_output:]
                    for output in range(len(own)):
                        sums[output] += own[output]


@kernel
def add_trees_by_row(
    records: RecordList[StoredTrees], source: Source, work: Indices, chosen: Span, scores: Floats
) -> None:
    """As `add_trees`, for a table of a few rows."""
    for row in range(len(scores)):
        _add_to_row(records[0], chosen, read_cell, source, row, work, scores[row])


@kernel
def score_row(
    records: RecordList[StoredTrees], base: Floats, row: Floats, work: Indices, out: Floats
) -> None:
    """The scores of a row of plain numbers. Both are matrices of one row."""
    trees = records[0]
    for output in range(len(base)):
        out[0, output] = base[output]
    _add_to_row(trees, (as_int(0), len(trees.first_output)), _item, row, as_int(0), work, out[0])


@kernel
def find_leaves(
    trees: Trees, source: Source, span: Span, work: Indices, none: Bools, leaves: Ints
) -> None:
    """Write the node that each row ends in to `leaves[row, tree]`."""
    for tree in range(leaves.shape[1]):
        for start in range(span[0], span[1], BLOCK_ROWS):
            n_rows = min(BLOCK_ROWS, span[1] - start)
            _walk(trees, tree, source, start, n_rows, none[0], work)
            for k in range(n_rows):
                leaves[start + k, tree] = work[_LEAF, k]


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
        own_leaf = _leaf(trees, nodes, as_int(0), source, row, as_int(-1), 0.0)
        usual = _error(values[own_leaf], targets[row])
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
def child_for(trees: Trees, node: Any, value: float) -> int:
    return node.left + 1 - _goes_left(trees, node, value)


@inner
def _goes_left(trees: StoredTrees, test: Any, value: float) -> bool:
    goes_left = value <= test.threshold
    if test.n_words:
        known = 0 <= value < WORD * test.n_words
        level = np.uint64(as_int(value) if known else 0)
        word = trees.level_sets[np.uint64(test.first_word) + level // np.uint64(WORD)]
        goes_left = known & (word >> level % np.uint64(WORD) & np.uint64(1) != 0)
    return goes_left | ((value != value) & test.missing_left)


@inner
def _item(matrix: Floats, feature: int, row: int) -> float:
    return matrix[np.uint64(row), np.uint64(feature)]


@inner
def _add_to_row(
    trees: StoredTrees, chosen: Span, read: Any, table: Any, row: int, work: Indices, scores: Floats
) -> None:
    for start in range(chosen[0], chosen[1], BLOCK_ROWS):
        n_trees = min(BLOCK_ROWS, chosen[1] - start)
        for k in range(n_trees):
            work[_MOVING, k] = k
        _descend(trees, trees.nodes, trees.roots[start:], read, (table, row), n_trees, work)
        for k in range(n_trees):
            values = trees.values[np.uint64(trees.value_index(start + k, work[_LEAF, k]))]
            out = scores[trees.first_output[start + k] :]
            for output in range(len(values)):
                out[output] += values[output]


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
        own = value if node.feature == feature else read_cell(source, node.feature, row)
        number = child_for(trees, node, own)
    return number


@inner
def _walk(
    trees: Trees, tree: int, source: Source, start: int, n_rows: int, skipped: Bools, work: Indices
) -> None:
    """Find the leaf of each row that is not skipped."""
    n_moving = 0
    for k in range(n_rows):
        work[_LEAF, k], work[_MOVING, n_moving] = 0, k
        n_moving += len(skipped) == 0 or not skipped[k]
    nodes = trees.nodes[trees.roots[tree] :]
    _descend(trees, nodes, None, read_cell, (source, start), n_moving, work)


@inner
def _descend(
    trees: StoredTrees,
    nodes: Any,
    roots: Ints | None,
    read: Any,
    place: Any,
    count: int,
    work: Indices,
) -> None:
    """Find the leaves of the walkers listed in `work`.

    `place` is (table, row), and `read(table, feature, row)` gives a value. Walker k is that row
    in the tree at `roots[k]`, or without roots, the k-th row from it in the first tree.
    """
    leaves, moving, at, has_moved = work[_LEAF], work[_MOVING], work[2], work[3]
    n_moving = np.uint64(count)
    for j in range(n_moving):
        at[j] = 0
    while n_moving:
        # Walkers drop out in a loop of their own: a store to a place that depends on a node would
        # hold up the reads after it.
        for _ in range(_STEPS):
            for j in range(n_moving):
                root, row = (
                    (0, place[1] + moving[j]) if roots is None else (roots[moving[j]], place[1])
                )
                node = nodes[np.uint64(root + at[j])]
                test = trees.test_of(node)
                child = node.left + 1 - _goes_left(trees, test, read(place[0], test.feature, row))
                at[j], has_moved[j] = child if node.left else at[j], node.left != 0
                prefetch(nodes, root + child)
        n_before, n_moving = n_moving, np.uint64(0)
        for j in range(n_before):
            k, number, goes_on = moving[j], at[j], has_moved[j]
            leaves[k], at[n_moving], moving[n_moving] = number, number, k
            n_moving += goes_on
