"""Batch prediction on the card: a thread takes a row down every tree."""

import numpy as np

from fastboost.cuda.pieces import for_pieces
from fastboost.data.derived import NO_RECIPES
from fastboost.data.table import Table
from fastboost.jit.gpu.launch import card_kernel
from fastboost.jit.gpu.machine import address_of, to_card, to_host, xp
from fastboost.jit.gpu.threads import own_share
from fastboost.kernels.derived import derive
from fastboost.kernels.walk import child_for
from fastboost.model.forest import Forest
from fastboost.records import NUMBER_TYPES, Array, Floats, Recipes, Source, Trees


def scores_on_card(
    forest: Forest, recipes: Recipes, table: Table, offsets: Floats | None, n_threads: int
) -> Floats:
    """As `Forest.scores`, for a table that lacks its derived columns."""
    scores = xp.empty((table.n_rows, len(forest.base)))
    scores[:] = to_card(forest.base if offsets is None else forest.base + offsets)
    add_trees_on_card(forest, table, scores, n_threads, recipes)
    return to_host(scores)


def add_trees_on_card(
    forest: Forest, table: Table, scores: Floats, n_threads: int, recipes: Recipes = NO_RECIPES
) -> None:
    """Add to the card's `scores[row, output]`."""
    trees, own_recipes = to_card(forest.trees), to_card(recipes)

    def add_piece(start: int, values: Array) -> None:
        n_rows = values.shape[1]
        if len(recipes.columns):
            derived = xp.empty((len(recipes.columns), n_rows), np.float32)
            _derive(n_rows, own_recipes, _source_of(values), derived)
            values = xp.concatenate([values, derived])
        _add_trees(n_rows, trees, values, scores[start : start + n_rows])

    for_pieces(table, add_piece, n_threads)


def _source_of(values: Array) -> Source:
    features, nothing = np.arange(len(values)), np.empty(0, np.int64)
    addresses = address_of(values) + features * values.shape[1] * values.itemsize
    strides, types = (
        np.full_like(features, n) for n in (values.itemsize, NUMBER_TYPES.index(values.dtype))
    )
    return to_card(
        Source(addresses, strides, types, nothing, nothing, np.empty(0, np.int32), np.empty(0))
    )


@card_kernel()
def _derive(recipes: Recipes, source: Source, out: Array) -> None:
    for row in own_share(out.shape[1]):
        derive(recipes, source, (row, row + 1), out)


@card_kernel()
def _add_trees(trees: Trees, values: Array, scores: Floats) -> None:
    for row in own_share(len(scores)):
        for tree in range(len(trees.first_output)):
            root = at = trees.roots[tree]
            while trees.nodes[at].left:
                node = trees.nodes[at]
                at = root + child_for(trees, node, np.float64(values[node.feature, row]))
            for output in range(trees.values.shape[1]):
                scores[row, trees.first_output[tree] + output] += trees.values[at, output]
