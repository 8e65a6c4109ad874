"""Sum the scores of rows over a grid, sending each row down each tree once."""

from typing import NamedTuple

import numpy as np

from fastboost.jit import inner, kernel
from fastboost.jit.simd import as_int, count_bits, floats_at_most
from fastboost.kernels.routes import Block, Routes, Span, going_left, load_rows
from fastboost.records import WORD, Floats, Ints, Masks, Source, Trees


class Grid(NamedTuple):
    """The features that vary from point to point."""

    places: Ints  # [slot]: its place among them, or -1
    values: Floats  # [block or 1, place * point, row of the block]
    missing: Masks  # [place * point]


class Scratch(NamedTuple):
    block: Block
    rows: Masks  # [edge]: those that agree with the splits above on other features
    last: Ints  # [edge]: the last edge down to it on a varying feature, or 0
    agreeing: Masks  # [edge, point]: the rows that agree with the splits on varying features


@kernel
def add_dependence(
    trees: Trees,
    routes: Routes,
    source: Source,
    span: Span,
    chosen: Span,
    grid: Grid,
    scratch: Scratch,
    sums: Floats,
) -> None:
    """Add to `sums[output, point]`; what all points get goes to one further point."""
    for start in range(span[0], span[1], WORD):
        load_rows(source, routes.features, start, min(start + WORD, span[1]), scratch.block)
        scratch.rows[0] = scratch.block.inside[0]
        values = grid.values[min((start - span[0]) // WORD, len(grid.values) - 1)]
        for k in range(len(values) if start == span[0] or len(grid.values) > 1 else 0):
            grid.missing[k] = ~floats_at_most(values, k * WORD, np.inf)
        varying = Block(values, grid.missing, scratch.block.inside)
        for tree in range(chosen[0], chosen[1]):
            _add_tree(trees, routes, tree, grid.places, varying, scratch, sums)


@inner
def _add_tree(
    trees: Trees,
    routes: Routes,
    tree: int,
    places: Ints,
    varying: Block,
    scratch: Scratch,
    sums: Floats,
) -> None:
    root, output, n_points = trees.roots[tree], trees.first_output[tree], sums.shape[1] - 1
    rows, last, agreeing = scratch.rows, scratch.last, scratch.agreeing
    if trees.nodes[root].left == 0:
        _add_leaf(trees.values[root], as_int(0), scratch, sums[output:])
    for at in range(routes.first_step[tree], routes.first_step[tree + 1]):
        step = routes.steps[at]
        node, edge, place = trees.nodes[root + step.node], (step.edge | 1) + 1, places[step.slot]
        rows[edge] = rows[edge + 1] = rows[step.edge]
        if rows[edge] == 0:
            continue
        if place < 0:
            left = going_left(trees, node, scratch.block, as_int(step.slot))
            rows[edge], rows[edge + 1] = rows[edge] & left, rows[edge] & ~left
            last[edge] = last[edge + 1] = last[step.edge]
        else:
            above, lefts, rights = agreeing[last[step.edge]], agreeing[edge], agreeing[edge + 1]
            for point in range(n_points):
                left = above[point] & rows[edge]
                if left:
                    left &= going_left(trees, node, varying, place * n_points + point)
                lefts[point], rights[point] = left, above[point] & ~left
            last[edge], last[edge + 1] = edge, edge + 1
        for side in range(2):
            child = root + node.left + side
            if trees.nodes[child].left == 0 and rows[edge + side]:
                _add_leaf(trees.values[child], edge + side, scratch, sums[output:])


@inner
def _add_leaf(values: Floats, edge: int, scratch: Scratch, sums: Floats) -> None:
    rows, agreeing = scratch.rows[edge], scratch.agreeing[scratch.last[edge]]
    for k in range(len(values)):
        value, own = values[k], sums[k]
        if scratch.last[edge] == 0:
            own[len(agreeing)] += value * count_bits(rows)
        else:
            for point in range(len(agreeing)):
                own[point] += value * count_bits(rows & agreeing[point])
