"""Shapley values of a table's own columns, as [row, column, output]."""

import math
from collections.abc import Callable, Iterator
from threading import Event
from typing import Any

import numpy as np

from fastboost.arrays import WORD, Array, Floats
from fastboost.data.table import Table
from fastboost.explain.interventional import GROUP, BackgroundScratch, add_against
from fastboost.explain.path_dependent import PathScratch, add_shapley, plan_of
from fastboost.explain.routes import batches, paths_of
from fastboost.features.base import credited
from fastboost.jit import Span, aligned_zeros, map_threads, spans
from fastboost.jit.simd.blocks import block_type
from fastboost.model.model import Model

# Work is counted in operations on a block of rows, of roughly 10 nanoseconds each.
_WORK_PER_CALL = 2**22
_WORK_PER_SPAN = 2**19
_WORK_PER_THREAD = 2**15  # less is not worth starting one
_BLOCKS_PER_SPAN = 2**12  # of results: 2 MB
_MOST_WIDE_BLOCKS = 2**17  # 64 MB for a thread; beyond that it takes fewer rows at a time
_NARROW = 8


def shap_values(model: Model, table: Table, n_threads: int, paired: bool = False) -> Floats:
    """If `paired`, interactions, as [row, column, column, output]."""
    forest, paths, is_lone = model.forest, paths_of(model.forest), table.n_rows == 1
    plan = plan_of(forest, _NARROW if is_lone else 1, _WORK_PER_CALL)
    n_levels, n_slots, n_outputs = paths.n_levels, len(paths.routes.features), len(forest.base)
    size = n_levels * plan.most_points
    n_scratch = size * (2 + forest.trees.values.shape[1])

    def fill(span: Span, out: Array) -> Iterator[None]:
        ints, blocks = np.zeros((5, n_levels), np.int64), aligned_zeros((n_scratch,), out.dtype)
        factors = np.empty((2, size), out.dtype if is_lone else np.float64)
        scratch = PathScratch(
            paths.new_block(),
            path=ints[0],
            places=ints[1],
            found=ints[2:],
            spread=np.uint64(2**_NARROW - 1 if is_lone else 1),
            known=factors[0],
            scales=factors[1],
            reach=blocks[:size],
            terms=blocks[size : 2 * size],
            means=blocks[2 * size :],
        )
        alone = aligned_zeros((len(out), n_slots, n_outputs), out.dtype) if paired else out
        for passes in plan.parts:
            arguments = span, passes, scratch, alone, out if paired else None
            add_shapley(forest.trees, paths.routes, table.source, *arguments)
            yield
        lanes = out["lanes"]
        if paired:
            _complete_pairs(lanes, alone["lanes"])
        if is_lone:
            lanes[..., 0] = lanes.sum(axis=-1)

    return _by_column(model, table, fill, 1 + paired, (plan.work, n_scratch), n_threads)


def shap_values_against(model: Model, table: Table, others: Table, n_threads: int) -> Floats:
    """The mean, over the other rows, of the Shapley values with that row for a baseline."""
    forest, paths = model.forest, paths_of(model.forest)
    n_levels = paths.n_levels
    costs = np.diff(forest.trees.roots) * (4 * paths.path_features + forest.trees.values.shape[1])
    work = int(costs.sum()) + WORD * len(paths.routes.features) + 1
    background_spans = spans(others.n_rows, WORD * max(_WORK_PER_CALL // work, 1))
    chosen = batches(costs, _WORK_PER_CALL)

    def fill(span: Span, out: Array) -> Iterator[None]:
        scratch = BackgroundScratch(
            paths.new_block(),
            paths.new_block(),
            np.zeros(n_levels, np.int64),
            np.empty((3, n_levels), np.int64),
            np.zeros((n_levels, WORD + 1), GROUP),
            np.zeros(n_levels, np.int64),
            *aligned_zeros((2, n_levels), out.dtype),
        )
        for part in ((others.source, rows, trees) for rows in background_spans for trees in chosen):
            add_against(forest.trees, paths.routes, table.source, span, part, scratch, out)
            yield
        out["lanes"] /= others.n_rows

    n_words = -(-others.n_rows // WORD)
    return _by_column(model, table, fill, 1, (work * n_words, 2 * n_levels), n_threads)


def _complete_pairs(pairs: Floats, alone: Floats) -> None:
    """Halve each interaction between its two cells; a feature's own cell has what is left."""
    pairs += pairs.swapaxes(1, 2)
    pairs /= 2
    slots = np.arange(pairs.shape[1])
    pairs[:, slots, slots] = alone - pairs.sum(axis=2)


def _by_column(
    model: Model,
    table: Table,
    fill: Callable[[Span, Array], Iterator[None]],
    n_axes: int,
    needs: tuple[int, int],
    n_threads: int,
) -> Floats:
    """Share out the rows, and credit what `fill` adds to blocks [block, slot..., output].

    It yields wherever it may be stopped. `needs` is its work for a block, and its own blocks.
    """
    forest, (work, n_scratch) = model.forest, needs
    features, n_outputs = paths_of(forest).routes.features, len(forest.base)
    shape, n_cells = (*[len(features)] * n_axes, n_outputs), len(features) ** n_axes * n_outputs
    result = np.zeros((table.n_rows, *[model.schema.n_features] * n_axes, n_outputs))
    is_wide = table.n_rows > 2 * _NARROW and n_cells + n_scratch <= _MOST_WIDE_BLOCKS
    width, stopped = WORD if is_wide else _NARROW, Event()
    cells: Any = np.s_[:, features] if n_axes == 1 else np.s_[:, features[:, None], features]

    def on_span(span: Span) -> None:
        n_rows, own = span[1] - span[0], result[slice(*span)]
        out = aligned_zeros((-(-n_rows // width), *shape), block_type(width))
        for _ in fill(span, out):
            if stopped.is_set():
                return
        by_row = out["lanes"].transpose(0, -1, *range(1, out.ndim))
        by_row = by_row.reshape(len(out) * width, *shape)[:n_rows]
        if len(model.transforms) == 0:
            own[cells] = by_row
            return
        amounts = np.zeros((n_rows, *[forest.n_features] * n_axes, n_outputs))
        amounts[cells] = by_row
        for axis in range(n_axes):
            amounts = credited(amounts, model.transforms, axis + 1)
        own[:] = amounts

    n_blocks = -(-table.n_rows // width)
    n_threads = min(n_threads, n_blocks * work // _WORK_PER_THREAD + 1)
    most = min(_WORK_PER_SPAN // (work + 1), _BLOCKS_PER_SPAN // (n_cells + 1)) + 1
    n_spans = n_threads * math.ceil(n_blocks / (most * n_threads))
    step = width * math.ceil(n_blocks / n_spans)
    map_threads(on_span, spans(table.n_rows, step), n_threads, stopped.set)
    return result
