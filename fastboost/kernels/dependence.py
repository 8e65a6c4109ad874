"""Sum the scores of rows over a grid, with one pass down each tree.

A split divides the rows, or the grid's points, or, on a column derived from both, their pairs.
A leaf that has no such split above it gives its value times its rows to each of its points.
"""

from typing import Any, NamedTuple

import numpy as np

from fastboost.jit import inner, kernel
from fastboost.jit.simd import as_int, count_bits, floats_at_most
from fastboost.kernels.routes import Block, Routes, Span, going_left, load_rows
from fastboost.kernels.walk import child_for
from fastboost.records import WORD, Floats, Ints, Masks, Source, Trees

BY_ROW, BY_POINT, BY_PAIR = range(3)


class Grid(NamedTuple):
    kinds: Ints  # [slot]: how its feature varies
    places: Ints  # [slot]: its place among those that vary so
    by_point: Floats  # [place, point]
    by_pair: Floats  # [place, block * point, row of the block]


class Scratch(NamedTuple):
    blocks: Block  # each field has a first axis of blocks
    missing: Masks  # [place, block * point], of `by_pair`
    rows: Masks  # [edge, block]: those that get there
    points: Floats  # [edge, point]: 1 for those that get there
    pairs: Masks  # [edge, block * point]: the rows that the splits of pairs let through
    last: Ints  # [edge, kind]: the last edge down to it that divides those, or 0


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
    """Add to `sums[output, point]`. Edge 0 must have every point and pair."""
    for b, start in enumerate(range(span[0], span[1], WORD)):
        load_rows(source, routes.features, start, min(start + WORD, span[1]), _block(scratch, b))
        scratch.rows[0, b] = scratch.blocks.inside[b, 0]
    for place in range(len(grid.by_pair)):
        for k in range(grid.by_pair.shape[1]):
            scratch.missing[place, k] = ~floats_at_most(grid.by_pair[place], k * WORD, np.inf)
    for tree in range(chosen[0], chosen[1]):
        root, own = trees.roots[tree], sums[trees.first_output[tree] :]
        if trees.nodes[root].left == 0:
            _add_leaf(trees.values[root], as_int(0), scratch, own)
        for at in range(routes.first_step[tree], routes.first_step[tree + 1]):
            step = routes.steps[at]
            node, edge = trees.nodes[root + step.node], (step.edge | 1) + 1
            _divide(trees, node, step, grid, scratch)
            for side in range(2):
                child = root + node.left + side
                if trees.nodes[child].left == 0:
                    _add_leaf(trees.values[child], edge + side, scratch, own)


@inner
def _block(scratch: Scratch, b: int) -> Block:
    return Block(scratch.blocks.values[b], scratch.blocks.missing[b], scratch.blocks.inside[b])


@inner
def _divide(trees: Trees, node: Any, step: Any, grid: Grid, scratch: Scratch) -> None:
    edge, above = (step.edge | 1) + 1, scratch.last[step.edge]
    kind, place = grid.kinds[step.slot], grid.places[step.slot]
    for side in range(2):
        for k in range(len(above)):
            scratch.last[edge + side, k] = edge + side if k == kind else above[k]
    rows, points = scratch.rows[above[BY_ROW]], scratch.points[above[BY_POINT]]
    if kind == BY_ROW:
        for b in range(len(rows)):
            left = rows[b]
            if left:
                left &= going_left(trees, node, _block(scratch, b), as_int(step.slot))
            scratch.rows[edge, b], scratch.rows[edge + 1, b] = left, rows[b] & ~left
    elif kind == BY_POINT:
        for p in range(len(points)):
            share = points[p] * (child_for(trees, node, grid.by_point[place, p]) == node.left)
            scratch.points[edge, p], scratch.points[edge + 1, p] = share, points[p] - share
    else:
        block = Block(grid.by_pair[place], scratch.missing[place], scratch.blocks.inside[0])
        pairs, lefts, rights = (
            scratch.pairs[above[BY_PAIR]],
            scratch.pairs[edge],
            scratch.pairs[edge + 1],
        )
        for b in range(len(rows)):
            for p in range(len(points) if rows[b] else 0):
                at = np.uint64(b * len(points) + p)
                left = pairs[at] & rows[b]
                if left and points[p]:
                    left &= going_left(trees, node, block, as_int(at))
                lefts[at], rights[at] = left, pairs[at] & ~left


@inner
def _add_leaf(values: Floats, edge: int, scratch: Scratch, sums: Floats) -> None:
    last = scratch.last[edge]
    rows, points = scratch.rows[last[BY_ROW]], scratch.points[last[BY_POINT]]
    n_rows = 0
    for b in range(len(rows)):
        n_rows += count_bits(rows[b])
    for k in range(len(values) if n_rows else 0):
        value, own = values[k], sums[k]
        if last[BY_PAIR] == 0:
            for p in range(len(points)):
                own[p] += value * n_rows * points[p]
            continue
        for b in range(len(rows)):
            mask, pairs = rows[b], scratch.pairs[last[BY_PAIR], b * len(points) :]
            for p in range(len(points) if mask else 0):
                own[p] += value * count_bits(mask & pairs[p]) * points[p]
