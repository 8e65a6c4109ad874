"""Send rows down trees, 64 at a time: each node sees the mask of the rows that reach it."""

from typing import NamedTuple

import numpy as np

from fastboost.jit import inner, kernel
from fastboost.jit.simd import add_in_any_order, add_where, as_int, floats_at_most, lowest_bit
from fastboost.kernels.reading import read_column
from fastboost.records import WORD, Array, Floats, Ints, Masks, Source, Trees

Span = tuple[int, int]


class Tile(NamedTuple):
    """One thread's working copy of 64 rows. It holds the features that the trees use, in slots."""

    slots: Ints  # [feature]: its slot; the last slot takes those that no tree uses
    features: Ints  # those to load from a dense table
    values: Floats  # [slot, row]; all zero between the tiles of a sparse table
    missing: Masks  # [slot]
    scores: Floats  # [output, row]
    top: Floats  # [(score, output), row]
    visits: Ints  # [(splits, leaves), visit]: the nodes that some row reaches
    reach: Masks  # [node of the tree]


@kernel
def add_trees(
    trees: Trees, source: Source, span: Span, tile: Tile, chosen: Span, scores: Floats
) -> None:
    """Add the leaves of the chosen trees to `scores[row, output]`."""
    for start in range(span[0], span[1], WORD):
        out = scores[start : min(start + WORD, span[1])]
        rows = _load(source, span[0], start, len(out), tile)
        for row in range(len(out)):
            for output in range(out.shape[1]):
                tile.scores[output, row] = out[row, output]
        for tree in range(chosen[0], chosen[1]):
            _add_tree(trees, tree, rows, tile)
        for row in range(len(out)):
            for output in range(out.shape[1]):
                out[row, output] = tile.scores[output, row]


@kernel
def find_leaves(trees: Trees, source: Source, span: Span, tile: Tile, leaves: Ints) -> None:
    """Write the node that each row ends in to `leaves[row, tree]`."""
    for start in range(span[0], span[1], WORD):
        rows = _load(source, span[0], start, min(WORD, span[1] - start), tile)
        for tree in range(leaves.shape[1]):
            for visit in range(_descend(trees, tree, rows, tile)):
                leaf = tile.visits[1, visit]
                mask = tile.reach[leaf]
                while mask:
                    leaves[start + lowest_bit(mask), tree] = leaf
                    mask &= mask - np.uint64(1)


@kernel
def weigh_mistakes(
    trees: Trees,
    source: Source,
    span: Span,
    tile: Tile,
    truths: tuple[Array, Floats],
    mistakes: Floats,
) -> None:
    """Add to `mistakes[tree]` the weight of rows whose label is not the top score after it.

    `truths` is (labels, weights). A lone output votes for label 1 when it is positive.
    """
    n_outputs = len(tile.scores)
    for start in range(span[0], span[1], WORD):
        stop = min(start + WORD, span[1])
        truth, weight = truths[0][start:stop], truths[1][start:stop]
        rows = _load(source, span[0], start, stop - start, tile)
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
def _load(source: Source, first: int, start: int, n_rows: int, tile: Tile) -> np.uint64:
    """Copy rows from `start` into a tile that has held those from `first`; return their mask."""
    if len(source.first_entry):
        _scatter(source, max(first, start - WORD), start, False, tile)
        _scatter(source, start, start + n_rows, True, tile)
    for feature in tile.features[: len(source.addresses)]:
        slot = tile.slots[feature]
        read_column(source, feature, start, tile.values[slot, :n_rows])
        tile.missing[slot] = ~floats_at_most(tile.values, slot * WORD, np.inf)
    return ~np.uint64(0) >> np.uint64(WORD - n_rows)


@inner
def _scatter(source: Source, start: int, stop: int, write: bool, tile: Tile) -> None:
    """Write sparse rows into the tile, or wipe them from it."""
    for row in range(stop - start):
        for entry in range(source.first_entry[start + row], source.first_entry[start + row + 1]):
            slot, value = tile.slots[source.entry_features[entry]], source.entry_values[entry]
            tile.values[slot, row] = value if write else 0.0
            is_missing = np.uint64(value != value) << np.uint64(row)
            tile.missing[slot] = tile.missing[slot] | is_missing if write else np.uint64(0)


@inner
def _in_set(levels: Masks, codes: Floats, rows: np.uint64) -> np.uint64:
    found = np.uint64(0)
    while rows:
        row = np.uint64(lowest_bit(rows))
        known = 0 <= codes[row] < WORD * len(levels)
        code = np.uint64(as_int(codes[row]) if known else 0)
        is_member = levels[code // np.uint64(WORD)] >> (code % np.uint64(WORD))
        found |= (is_member & np.uint64(known)) << row
        rows &= rows - np.uint64(1)
    return found


@inner
def _add_tree(trees: Trees, tree: int, rows: np.uint64, tile: Tile) -> None:
    root, first_output = trees.roots[tree], trees.first_output[tree]
    for visit in range(_descend(trees, tree, rows, tile)):
        leaf = np.uint64(tile.visits[1, visit])
        values = trees.values[np.uint64(root) + leaf]
        for k in range(len(values)):
            add_where(tile.scores, (first_output + k) * WORD, tile.reach[leaf], values[k])


@inner
def _descend(trees: Trees, tree: int, rows: np.uint64, tile: Tile) -> int:
    """Fill `reach` for one tree, list the leaves that are reached, and return their number."""
    nodes = trees.nodes[trees.roots[tree] :]
    splits, leaves, reach = tile.visits[0], tile.visits[1], tile.reach
    splits[0] = leaves[0] = 0
    reach[0] = rows
    n_splits, n_leaves = (1, 0) if nodes[0].left else (0, 1)
    visit = 0
    while visit < n_splits:
        number = np.uint64(splits[np.uint64(visit)])
        node, visit = nodes[number], visit + 1
        slot = np.uint64(tile.slots[np.uint64(node.feature)])
        if node.n_words:
            levels = trees.level_sets[node.first_word : node.first_word + node.n_words]
            goes_left = _in_set(levels, tile.values[slot], reach[number])
        else:
            goes_left = floats_at_most(tile.values, as_int(slot) * WORD, node.threshold)
        goes_left |= tile.missing[slot] * np.uint64(node.missing_left)
        for side in range(2):  # queue each child in both lists, and advance at most one
            child = np.uint64(node.left + side)
            mask = reach[child] = reach[number] & (~goes_left if side else goes_left)
            splits[np.uint64(n_splits)] = leaves[np.uint64(n_leaves)] = child
            n_splits += (mask != np.uint64(0)) & (nodes[child].left != 0)
            n_leaves += (mask != np.uint64(0)) & (nodes[child].left == 0)
    return n_leaves
