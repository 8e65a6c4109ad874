"""Send many rows down small trees, by applying each split to all of them at once.

Values become bytes, and each row carries a byte that names its leaf so far. A split is then one
comparison for 64 rows, with no branch.
"""

from typing import NamedTuple

import numpy as np

from fastboost.arrays import WORD, Array, Bytes, Floats, Ints
from fastboost.data.binning import bin_values
from fastboost.data.source import Source, read_column
from fastboost.jit import Span, inner, kernel, simd
from fastboost.jit.simd import RELABELLED
from fastboost.jit.simd.wide_lanes import LANES, load, store, where
from fastboost.model.packed import StoredTrees
from fastboost.model.trees import Trees

TILE_ROWS = RELABELLED
_MOST_LEAVES = 256
MAX_EDGES = 254  # of a column; a feature with more has several columns
_FEW_EDGES = 24
_FEW_LEAVES = 4

# Rows whose label is `old`, and whose byte is from `low` to `high`, get the label `new`.
STEP = np.dtype(
    [("column", np.uint32), *((name, np.uint8) for name in ("low", "high", "old", "new"))]
)


class CompiledForest(NamedTuple):
    """A column's byte is 0 for a missing value, and else 1 more than the edges below the value."""

    steps: Array  # of STEP
    first_step: Ints  # [tree + 1]
    first_leaf: Ints  # [tree + 1]
    root_labels: Bytes  # [tree]; a row's last label is the number of its leaf in the tree
    leaf_nodes: Array  # [leaf], counted from the tree's root
    leaf_values: Array  # [output of a tree, leaf]; a packed forest's own array, transposed
    first_output: Ints  # [tree]
    features: Ints  # [column], ascending
    first_column: Ints  # [feature + 1]
    n_edges: Ints  # [column]
    first_edge: Ints  # [column]
    edges: Floats  # each column's are followed by +inf, up to a multiple of 16
    pivots: Floats  # [column, 16]: every sixteenth edge
    zero_bytes: Bytes  # [column]


class Tile(NamedTuple):
    """One thread's working copy of some rows."""

    columns: Ints  # those to load from a dense table
    bytes: Bytes  # [column, row]; between the tiles of a sparse table, all zeros' bytes
    labels: Bytes  # [row]
    scores: Floats  # [output, row]
    work: Floats  # [2, row]


@kernel
def label_steps(trees: Trees, n_steps: Ints, labels: Bytes, compiled: CompiledForest) -> None:
    """Fill in the steps' labels, `root_labels` and `leaf_nodes`, given each node's number of steps.

    Missing values keep their label, except through a first step that takes only them. So a node
    has the label of the leaf that rows reach from it if no step takes them.
    """
    at = len(compiled.steps)
    for tree in range(len(compiled.first_output) - 1, -1, -1):
        root, leaf = trees.roots[tree], compiled.first_leaf[tree + 1]
        for number in range(trees.roots[tree + 1] - 1, root - 1, -1):
            node = trees.nodes[number]
            if not node.left:
                leaf -= 1
                labels[number] = leaf - compiled.first_leaf[tree]
                compiled.leaf_nodes[leaf] = number - root
                continue
            moved = node.missing_left and not node.n_words
            new, old = labels[root + node.left + moved], labels[root + node.left + (not moved)]
            labels[number], at = old, at - n_steps[number]
            is_outward = True  # the edges of a set of levels take rows out and back in turn
            for step in compiled.steps[at : at + n_steps[number]]:
                step.old = old if is_outward else new
                step.new = new if is_outward else old
                is_outward ^= step.high > 0
        compiled.root_labels[tree] = labels[root]


@kernel
def add_trees(
    compiled: CompiledForest,
    source: Source,
    span: Span,
    tile: Tile,
    chosen: Span,
    scores: Floats,
    stages: Floats,
) -> None:
    """Add the chosen trees' leaves to `scores[row, output]`, in equal stages.

    The sum after each goes to `stages[stage, row, output]`, which may overlap `scores`.
    """
    per_stage = (chosen[1] - chosen[0]) // len(stages)
    for start in range(span[0], span[1], TILE_ROWS):
        before = scores[start : min(start + TILE_ROWS, span[1])]
        _load(compiled, source, span[0], start, len(before), tile)
        for output in range(before.shape[1]):
            for row in range(len(before)):
                tile.scores[output, row] = before[row, output]
        for stage in range(len(stages)):
            first, out = chosen[0] + stage * per_stage, stages[stage, start:]
            for tree in range(first, first + per_stage):
                _add_tree(compiled, tree, len(before), tile)
            for output in range(before.shape[1]):
                for row in range(len(before)):
                    out[row, output] = tile.scores[output, row]


@kernel
def find_leaves(
    compiled: CompiledForest, source: Source, span: Span, tile: Tile, leaves: Ints
) -> None:
    """Write the node that each row ends in to `leaves[row, tree]`."""
    for start in range(span[0], span[1], TILE_ROWS):
        out = leaves[start : min(start + TILE_ROWS, span[1])]
        _load(compiled, source, span[0], start, len(out), tile)
        for tree in range(leaves.shape[1]):
            _label_rows(compiled, tree, tile)
            nodes = compiled.leaf_nodes[compiled.first_leaf[tree] :]
            for row in range(len(out)):
                out[row, tree] = nodes[tile.labels[row]]


@kernel
def weigh_mistakes(
    compiled: CompiledForest,
    source: Source,
    span: Span,
    tile: Tile,
    truths: tuple[Array, Floats],
    mistakes: Floats,
) -> None:
    """Add to `mistakes[tree]` the weight of rows whose label is not the top score after it.

    `truths` is (labels, weights). A lone output votes for label 1 when it is positive.
    """
    for start in range(span[0], span[1], TILE_ROWS):
        stop = min(start + TILE_ROWS, span[1])
        truth, weight, winner = truths[0][start:stop], truths[1][start:stop], tile.work[1]
        _load(compiled, source, span[0], start, stop - start, tile)
        for output in range(len(tile.scores)):
            for row in range(TILE_ROWS):
                tile.scores[output, row] = 0.0
        for tree in range(len(mistakes)):
            _add_tree(compiled, tree, stop - start, tile)
            _find_top(tile.scores, winner)
            wrong = 0.0
            for row in range(len(truth)):
                wrong = simd.add_in_any_order(wrong, weight[row] * (winner[row] != truth[row]))
            mistakes[tree] += wrong


def is_compilable(trees: StoredTrees) -> bool:
    """Whether every tree's leaves fit in a byte, and sets of levels take few enough steps."""
    n_edges = np.bitwise_count(trees.level_sets ^ trees.level_sets << np.uint64(1)).sum()
    fits = np.diff(trees.roots).max() < 2 * _MOST_LEAVES
    return bool(fits and n_edges <= 2 * _MOST_LEAVES * len(trees.first_output))


def compile_forest(trees: Trees, leaf_values: Array, n_features: int) -> CompiledForest:
    nodes = trees.nodes
    owners, values = _tests(trees)
    features, is_gap = nodes["feature"][owners], np.isnan(values)

    # Number each feature's distinct edges, and divide them into columns.
    distinct, by_value = np.unique(np.where(is_gap, np.inf, values), return_inverse=True)
    combined = features.astype(np.int64) * len(distinct) + by_value
    keys, by_key = np.unique(combined, return_inverse=True)
    key_features, key_values = keys // max(len(distinct), 1), distinct[keys % max(len(distinct), 1)]
    places = (np.arange(len(keys)) - np.searchsorted(key_features, key_features)) % MAX_EDGES
    columns = np.cumsum(places == 0) - 1
    n_edges = np.bincount(columns)
    first_edge = np.append(0, np.cumsum(n_edges // 16 * 16 + 16))
    edges = np.full(first_edge[-1], np.inf)
    edges[first_edge[columns] + places] = key_values
    pivots = np.minimum(first_edge[:-1, None] + np.arange(15, 256, 16), first_edge[1:, None] - 1)

    steps, last_left = np.empty(len(owners), STEP), places[by_key] + 1
    moves_left = (nodes["n_words"][owners] == 0) & ~nodes["missing_left"][owners]
    steps["column"] = columns[by_key]
    steps["low"] = np.where(is_gap, 0, np.where(moves_left, 1, last_left + 1))
    steps["high"] = np.where(is_gap, 0, np.where(moves_left, last_left, 255))

    n_steps, n_leaves = np.bincount(owners, minlength=len(nodes)), (np.diff(trees.roots) + 1) // 2
    compiled = CompiledForest(
        steps,
        first_step=np.append(0, n_steps.cumsum())[trees.roots],
        first_leaf=np.append(0, n_leaves.cumsum()),
        root_labels=np.empty(len(n_leaves), np.uint8),
        leaf_nodes=np.empty(n_leaves.sum(), np.uint16),
        leaf_values=leaf_values,
        first_output=trees.first_output,
        features=key_features[places == 0],
        first_column=np.searchsorted(key_features[places == 0], np.arange(n_features + 1)),
        n_edges=n_edges,
        first_edge=first_edge,
        edges=edges,
        pivots=edges[pivots],
        zero_bytes=(1 + np.bincount(columns, key_values < 0)).astype(np.uint8),
    )
    label_steps(trees, n_steps, np.empty(len(nodes), np.uint8), compiled)
    return compiled


@inner
def _find_top(scores: Floats, winners: Floats) -> None:
    alone = len(scores) == 1
    for start in range(0, TILE_ROWS, LANES):
        best, winner = 0.0 if alone else -np.inf, 0.0
        for output in range(len(scores)):
            own = load(scores, output * TILE_ROWS + start)
            best, winner = max(best, own), where(own > best, float(output + alone), winner)
        store(winners, start, winner)


@inner
def _label_rows(compiled: CompiledForest, tree: int, tile: Tile) -> None:
    labels = compiled.root_labels[tree]
    for k in range(np.uint64(compiled.first_step[tree]), np.uint64(compiled.first_step[tree + 1])):
        step = compiled.steps[k]
        start = step.column * TILE_ROWS
        labels = simd.relabelled(labels, tile.bytes, start, step.low, step.high, step.old, step.new)
    simd.store_labels(tile.labels, labels)


@inner
def _add_tree(compiled: CompiledForest, tree: int, n_rows: int, tile: Tile) -> None:
    _label_rows(compiled, tree, tile)
    labels = tile.labels[:n_rows]
    leaves = slice(compiled.first_leaf[tree], compiled.first_leaf[tree + 1])
    for k in range(len(compiled.leaf_values)):
        values = compiled.leaf_values[k, leaves]
        scores = tile.scores[compiled.first_output[tree] + k]
        if len(values) > _FEW_LEAVES:
            for row in range(len(labels)):
                scores[row] += values[labels[row]]
            continue
        for start in range(0, n_rows, WORD):
            for leaf in range(len(values)):
                simd.add_where(
                    scores, start, simd.bytes_within(labels, start, leaf, leaf), values[leaf]
                )


@inner
def _load(
    compiled: CompiledForest, source: Source, first: int, start: int, n_rows: int, tile: Tile
) -> None:
    """Put rows from `start` in a tile that has held those from `first`."""
    if len(source.first_entry):
        _scatter(compiled, source, max(first, start - TILE_ROWS), start, simd.as_int(0), tile)
        _scatter(compiled, source, start, start + n_rows, simd.as_int(1), tile)
        return
    values, loaded = tile.work[0, :n_rows], -1
    for column in tile.columns:
        if compiled.features[column] != loaded:
            loaded = compiled.features[column]
            read_column(source, loaded, start, values)
        edges, n_edges = compiled.edges[compiled.first_edge[column] :], compiled.n_edges[column]
        if n_edges > _FEW_EDGES:
            bin_values(values, edges, compiled.pivots[column], tile.bytes[column])
            continue
        for row in range(0, n_rows, WORD):
            counts = simd.count_present(values, row)
            for edge in edges[:n_edges]:
                counts = simd.count_exceeded(counts, values, row, edge)
            simd.store_counts(tile.bytes, column * TILE_ROWS + row, counts)


@inner
def _scatter(
    compiled: CompiledForest, source: Source, start: int, stop: int, write: int, tile: Tile
) -> None:
    """Write sparse rows into the tile, or wipe them from it."""
    for row in range(stop - start):
        for entry in range(source.first_entry[start + row], source.first_entry[start + row + 1]):
            feature, value = source.entry_features[entry], source.entry_values[entry : entry + 1]
            for column in range(compiled.first_column[feature], compiled.first_column[feature + 1]):
                tile.bytes[column, row] = compiled.zero_bytes[column]
                if write:
                    edges = compiled.edges[compiled.first_edge[column] :]
                    bin_values(value, edges, compiled.pivots[column], tile.bytes[column, row:])


def _tests(trees: Trees) -> tuple[Ints, Floats]:
    """Each step's node and edge, in order. NaN stands for taking a category's missing values."""
    nodes, is_split = trees.nodes, trees.nodes["left"] > 0
    by_value = np.flatnonzero(is_split & (nodes["n_words"] == 0))
    by_level = np.flatnonzero(is_split & (nodes["n_words"] > 0))
    if len(by_level) == 0:
        return by_value, nodes["threshold"][by_value]

    # A set has an edge wherever membership changes. An empty word after each closes it.
    lengths = nodes["n_words"][by_level] + 1
    owners = by_level.repeat(lengths)
    offsets = np.arange(len(owners)) - (lengths.cumsum() - lengths).repeat(lengths)
    words = trees.level_sets.take(nodes["first_word"][owners] + offsets, mode="clip")
    words *= offsets < nodes["n_words"][owners]
    changes = words ^ (words << np.uint64(1) | np.roll(words, 1) >> np.uint64(WORD - 1))
    changed = np.flatnonzero(changes)
    bits = changes[changed, None] >> np.arange(WORD, dtype=np.uint64) & np.uint64(1)
    word, bit = np.nonzero(bits)
    with_gaps = by_level[nodes["missing_left"][by_level]]

    numbers = np.concatenate([by_value, with_gaps, owners[changed[word]]])
    level_edges = offsets[changed[word]] * WORD + bit - 0.5
    values = np.concatenate([nodes["threshold"][by_value], with_gaps * np.nan, level_edges])
    order = np.argsort(numbers, kind="stable")
    return numbers[order], values[order]
