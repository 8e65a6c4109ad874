"""Write small trees out as the steps that `kernels.replay` takes."""

import numpy as np

from fastboost.kernels.replay import MAX_EDGES, MAX_LEAVES, STEP, Script, label_steps
from fastboost.records import WORD, Floats, Ints, Trees


def is_replayable(trees: Trees) -> bool:
    """Whether every tree's leaves fit in a byte, and sets of levels take few enough steps."""
    n_edges = np.bitwise_count(trees.level_sets ^ trees.level_sets << np.uint64(1)).sum()
    fits = np.diff(trees.roots).max() < 2 * MAX_LEAVES
    return bool(fits and n_edges <= 2 * MAX_LEAVES * len(trees.first_output))


def write_script(trees: Trees, n_features: int) -> Script:
    nodes = trees.nodes
    owners, values = _tests(trees)
    features, is_gap = nodes["feature"][owners], np.isnan(values)

    # Number each feature's distinct edges, and deal them into columns.
    distinct, by_value = np.unique(np.where(is_gap, np.inf, values), return_inverse=True)
    keys, by_key = np.unique(
        features.astype(np.int64) * len(distinct) + by_value, return_inverse=True
    )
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
    script = Script(
        steps,
        first_step=np.append(0, n_steps.cumsum())[trees.roots],
        first_leaf=np.append(0, n_leaves.cumsum()),
        leaf_nodes=np.empty(n_leaves.sum(), np.int64),
        leaf_values=np.empty((trees.values.shape[1], n_leaves.sum())),
        first_output=trees.first_output,
        features=key_features[places == 0],
        first_column=np.searchsorted(key_features[places == 0], np.arange(n_features + 1)),
        n_edges=n_edges,
        first_edge=first_edge,
        edges=edges,
        pivots=edges[pivots],
        zero_bytes=(1 + np.bincount(columns, key_values < 0)).astype(np.uint8),
    )
    label_steps(trees, n_steps, np.empty(len(nodes), np.uint8), script)
    script.leaf_values.T[:] = trees.values[script.leaf_nodes + trees.roots[:-1].repeat(n_leaves)]
    return script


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
    word, bit = np.nonzero(
        changes[changed, None] >> np.arange(WORD, dtype=np.uint64) & np.uint64(1)
    )
    with_gaps = by_level[nodes["missing_left"][by_level]]

    numbers = np.concatenate([by_value, with_gaps, owners[changed[word]]])
    level_edges = offsets[changed[word]] * WORD + bit - 0.5
    values = np.concatenate([nodes["threshold"][by_value], with_gaps * np.nan, level_edges])
    order = np.argsort(numbers, kind="stable")
    return numbers[order], values[order]
