"""Partial dependence: the mean result of some rows, with columns set to each point of a grid.

A split divides the rows, or the grid's points, or, on a column derived from both, their pairs.
A leaf that has no such split above it gives its value times its rows to each of its points.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastboost.arrays import WORD, Floats, Ints, Masks
from fastboost.data.source import Source
from fastboost.data.table import DenseTable, Table
from fastboost.explain.routes import Block, Routes, batches, going_left, load_rows, paths_of
from fastboost.features.base import sources_of, with_derived
from fastboost.jit import Span, inner, kernel, map_threads, spans
from fastboost.jit.simd import as_int, count_bits, floats_at_most
from fastboost.model.model import Model
from fastboost.model.predict.walk import child_for
from fastboost.model.trees import Trees

_MOST_POINTS = 256  # at a time, so that their masks stay in cache
_NODES_PER_CALL = 2**17
_MOST_BLOCKS = 64
_MOST_VALUES = 2**12  # blocks of them, in a call: 2 MB
BY_ROW, BY_POINT, BY_PAIR = range(3)


class Grid(NamedTuple):
    kinds: Ints  # [slot]: how its feature varies
    places: Ints  # [slot]: its place among those that vary so
    by_point: Floats  # [place, point]
    by_pair: Floats  # [place, block * point, row of the block]


class DependenceScratch(NamedTuple):
    blocks: Block  # each field has a first axis of blocks
    missing: Masks  # [place, block * point], of `by_pair`
    rows: Masks  # [edge, block]: those that get there
    points: Floats  # [edge, point]: 1 for those that get there
    pairs: Masks  # [edge, block * point]: the rows that the splits of pairs let through
    last: Ints  # [edge, kind]: the last edge down to it that divides those, or 0


def mean_scores(
    model: Model, table: Table, columns: Ints, points: Floats, n_threads: int
) -> Floats:
    """[output, point], given `points[column, point]` and a table with its derived columns."""
    forest, paths, sources = model.forest, paths_of(model.forest), sources_of(model.transforms)
    n_own, features = model.schema.n_features, paths.routes.features
    n_set = np.isin(sources, columns).sum(axis=1)
    n_set *= np.isin(np.arange(n_own, forest.n_features), features)
    by_point, by_pair = np.flatnonzero(n_set == 2), np.flatnonzero(n_set == 1)
    kinds, places = np.full((2, forest.n_features), BY_ROW)
    for kind, own in (BY_POINT, np.append(columns, n_own + by_point)), (BY_PAIR, n_own + by_pair):
        kinds[own], places[own] = kind, np.arange(len(own))

    def on_part(part: tuple[Span, Span, Span]) -> Floats:
        chosen, span, trees = part
        n_blocks, some = -(-(span[1] - span[0]) // WORD), points[:, slice(*chosen)]
        n_edges, n_points = 2 * paths.n_levels, some.shape[1]
        rows = np.resize(np.arange(*span), (n_blocks, 1, WORD))
        values = dict(zip(columns.tolist(), some[:, :, None], strict=True))
        alone = np.vstack([some, _derived(model, by_point, values, (n_points, 1))])
        for k in set(sources[by_pair].ravel().tolist()) - values.keys():
            values[k] = table.values_at(rows, np.full_like(rows, k))
        paired = _derived(model, by_pair, values, (n_blocks, n_points, WORD))
        n_pairs = n_blocks * n_points if len(by_pair) else 0
        paired = paired.reshape(len(paired), n_pairs, WORD)
        grid = Grid(kinds[features], places[features], alone, paired)
        scratch = DependenceScratch(
            paths.new_block(n_blocks),
            np.empty((len(by_pair), n_pairs), np.uint64),
            np.empty((n_edges, n_blocks), np.uint64),
            np.ones((n_edges, n_points)),
            np.full((n_edges, n_pairs), ~np.uint64(0)),
            np.zeros((n_edges, 3), np.int64),
        )
        sums = np.zeros((len(forest.base), n_points))
        add_dependence(forest.trees, paths.routes, table.source, span, trees, grid, scratch, sums)
        return sums

    per_block = len(features) + len(by_pair) * min(points.shape[1], _MOST_POINTS)
    row_spans = spans(table.n_rows, WORD * min(_MOST_VALUES // (per_block + 1) + 1, _MOST_BLOCKS))
    runs = batches(np.diff(forest.trees.roots), _NODES_PER_CALL)
    totals = np.zeros((len(forest.base), points.shape[1]))
    for chosen in spans(points.shape[1], _MOST_POINTS):
        parts = [(chosen, span, trees) for span in row_spans for trees in runs]
        totals[:, slice(*chosen)] = sum(map_threads(on_part, parts, n_threads))
    return forest.base[:, None] + totals / table.n_rows


def mean_results(
    model: Model,
    table: Table,
    columns: Ints,
    points: Floats,
    respond: Callable[[Table], Floats],
    n_threads: int,
) -> Floats:
    """As `mean_scores`, of a result that is not a sum over trees, and so takes a pass a point."""
    order = np.arange(model.schema.n_features)
    order[columns] = table.n_features + np.arange(len(columns))

    def at(point: Floats) -> Floats:
        changed = table.with_columns(np.repeat(point[:, None], table.n_rows, axis=1)).select(order)
        return respond(with_derived(changed, model.transforms, n_threads)).mean(axis=0)

    return np.column_stack([at(point) for point in points.T])


@kernel
def add_dependence(
    trees: Trees,
    routes: Routes,
    source: Source,
    span: Span,
    chosen: Span,
    grid: Grid,
    scratch: DependenceScratch,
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


def _derived(
    model: Model, chosen: Ints, values: dict[int, Floats], shape: tuple[int, ...]
) -> Floats:
    """[chosen column, cell], from each source's values, which are broadcast to the shape."""
    parts, first = [np.empty((0, math.prod(shape)))], 0
    for transform in model.transforms:
        columns = transform.columns[np.isin(first + np.arange(len(transform)), chosen)]
        first, sources = first + len(transform), np.unique(columns["sources"])
        if len(columns):
            columns["sources"] = np.searchsorted(sources, columns["sources"])
            cells = np.array([np.broadcast_to(values[k], shape).ravel() for k in sources.tolist()])
            table = DenseTable.of_matrix(cells.T)
            parts.append(transform.with_columns(columns).transform(table, 1))
    return np.vstack(parts)


@inner
def _block(scratch: DependenceScratch, b: int) -> Block:
    return Block(scratch.blocks.values[b], scratch.blocks.missing[b], scratch.blocks.inside[b])


@inner
def _divide(trees: Trees, node: Any, step: Any, grid: Grid, scratch: DependenceScratch) -> None:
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
        pairs = scratch.pairs[above[BY_PAIR]]
        lefts = scratch.pairs[edge]
        rights = scratch.pairs[edge + 1]
        for b in range(len(rows)):
            for p in range(len(points) if rows[b] else 0):
                at = np.uint64(b * len(points) + p)
                left = pairs[at] & rows[b]
                if left and points[p]:
                    left &= going_left(trees, node, block, as_int(at))
                lefts[at], rights[at] = left, pairs[at] & ~left


@inner
def _add_leaf(values: Floats, edge: int, scratch: DependenceScratch, sums: Floats) -> None:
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
