"""Shapley values of a table's own columns, as [row, column, output]."""

from collections.abc import Callable, Iterator
from functools import cache
from threading import Event
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from scipy.special import roots_sh_legendre

from fastboost.data.derived import credited
from fastboost.data.table import Table
from fastboost.explain.survey import Survey, batches, survey_of
from fastboost.jit import aligned_zeros, map_threads, spans
from fastboost.jit.blocks import block_type
from fastboost.kernels import background, shapley
from fastboost.kernels.routes import Span
from fastboost.kernels.shapley import MOST_POINTS, Passes
from fastboost.model.fitted import Fitted
from fastboost.model.forest import Forest
from fastboost.records import WORD, Array, Floats

# Work is counted in operations on a block of rows, of roughly 10 nanoseconds each.
_WORK_PER_CALL = 2**22
_WORK_PER_SPAN = 2**19
_WORK_PER_THREAD = 2**15  # less is not worth starting one
_BLOCKS_PER_SPAN = 2**12  # of results: 2 MB
_MOST_WIDE_BLOCKS = 2**17  # 64 MB for a thread; beyond that it takes fewer rows at a time
_NARROW = 8

_PASSES: WeakKeyDictionary[Forest, tuple[list[Passes], int]] = WeakKeyDictionary()
_rule = cache(roots_sh_legendre)


def shap_values(fitted: Fitted, table: Table, n_threads: int, paired: bool = False) -> Floats:
    """If `paired`, interactions, as [row, column, column, output]."""
    forest, survey = fitted.forest, survey_of(fitted.forest)
    if forest not in _PASSES:
        _PASSES[forest] = _plan_passes(forest, survey)
    (parts, work), n_levels = _PASSES[forest], survey.n_levels
    n_slots, n_outputs = len(survey.routes.features), len(forest.base)
    n_points = min(-(-int(survey.path_features.max(initial=0)) // 2), MOST_POINTS)
    sizes = n_levels * n_points, n_levels * n_points * forest.trees.values.shape[1], n_points

    def fill(span: Span, out: Array) -> Iterator[None]:
        scratch = shapley.Scratch(
            survey.new_block(),
            np.zeros(n_levels, np.int64),
            np.zeros(n_levels, np.int64),
            np.empty((3, n_levels), np.int64),
            np.empty((n_levels, n_points)),
            np.empty((n_levels, n_points)),
            *(aligned_zeros((size,), out.dtype) for size in sizes),
        )
        alone = aligned_zeros((len(out), n_slots, n_outputs), out.dtype) if paired else out
        for passes in parts:
            arguments = span, passes, scratch, alone, out if paired else None
            shapley.add_shapley(forest.trees, survey.routes, table.source, *arguments)
            yield
        if paired:
            _complete_pairs(out["lanes"], alone["lanes"])

    return _by_column(fitted, table, fill, 1 + paired, (work, sum(sizes)), n_threads)


def shap_values_against(fitted: Fitted, table: Table, others: Table, n_threads: int) -> Floats:
    """The mean, over the other rows, of the Shapley values with that row for a baseline."""
    forest, survey = fitted.forest, survey_of(fitted.forest)
    n_levels = survey.n_levels
    costs = np.diff(forest.trees.roots) * (4 * survey.path_features + forest.trees.values.shape[1])
    work = int(costs.sum()) + WORD * len(survey.routes.features) + 1
    pieces = spans(others.n_rows, WORD * max(_WORK_PER_CALL // work, 1))
    chosen = batches(costs, _WORK_PER_CALL)

    def fill(span: Span, out: Array) -> Iterator[None]:
        scratch = background.Scratch(
            survey.new_block(),
            survey.new_block(),
            np.zeros(n_levels, np.int64),
            np.empty((3, n_levels), np.int64),
            np.zeros((n_levels, WORD + 1), background.GROUP),
            np.zeros(n_levels, np.int64),
            *aligned_zeros((2, n_levels), out.dtype),
        )
        for part in ((others.source, piece, trees) for piece in pieces for trees in chosen):
            background.add_against(
                forest.trees, survey.routes, table.source, span, part, scratch, out
            )
            yield
        out["lanes"] /= others.n_rows

    n_words = -(-others.n_rows // WORD)
    return _by_column(fitted, table, fill, 1, (work * n_words, 2 * n_levels), n_threads)


def _plan_passes(forest: Forest, survey: Survey) -> tuple[list[Passes], int]:
    """Each tree's passes, in batches, and the work of them all."""
    needed = np.maximum(-(-survey.path_features // 2), 1)
    needed += -needed % MOST_POINTS * (needed > MOST_POINTS)  # so that there are few rules
    lengths, rule_of = np.unique(needed, return_inverse=True)
    points, weights = np.hstack([np.empty((2, 0)), *(_rule(n) for n in lengths.tolist())])
    plan = [
        (tree, first, min(first + MOST_POINTS, end))
        for tree, (end, n) in enumerate(zip(lengths.cumsum()[rule_of], needed, strict=True))
        for first in range(end - n, end, MOST_POINTS)
    ]
    passes = np.array(plan, np.int64).reshape(-1, 3)
    trees, first, end = passes.T
    costs = np.diff(survey.routes.first_step)[trees] * (end - first) * forest.trees.values.shape[1]
    runs = batches(costs, _WORK_PER_CALL)
    return [Passes(passes[slice(*run)], points, weights) for run in runs], int(costs.sum())


def _complete_pairs(pairs: Floats, alone: Floats) -> None:
    """Halve each interaction between its two cells; a feature's own cell has what is left."""
    pairs += pairs.swapaxes(1, 2)
    pairs /= 2
    slots = np.arange(pairs.shape[1])
    pairs[:, slots, slots] = alone - pairs.sum(axis=2)


def _by_column(
    fitted: Fitted,
    table: Table,
    fill: Callable[[Span, Array], Iterator[None]],
    n_axes: int,
    needs: tuple[int, int],
    n_threads: int,
) -> Floats:
    """Share out the rows, and credit what `fill` adds to blocks [block, slot..., output].

    It yields wherever it may be stopped. `needs` is its work for a block, and its own blocks.
    """
    forest, (work, n_scratch) = fitted.forest, needs
    features, n_outputs = survey_of(forest).routes.features, len(forest.base)
    shape, n_cells = (*[len(features)] * n_axes, n_outputs), len(features) ** n_axes * n_outputs
    result = np.zeros((table.n_rows, *[fitted.schema.n_features] * n_axes, n_outputs))
    is_wide = table.n_rows > 2 * _NARROW and n_cells + n_scratch <= _MOST_WIDE_BLOCKS
    width, stopped = WORD if is_wide else _NARROW, Event()
    cells: Any = (slice(None), *np.ix_(*[features] * n_axes))

    def on_span(span: Span) -> None:
        n_rows, own = span[1] - span[0], result[slice(*span)]
        out = aligned_zeros((-(-n_rows // width), *shape), block_type(width))
        for _ in fill(span, out):
            if stopped.is_set():
                return
        by_row = np.moveaxis(out["lanes"], -1, 1).reshape(len(out) * width, *shape)[:n_rows]
        if len(fitted.recipes.columns) == 0:
            own[cells] = by_row
            return
        amounts = np.zeros((n_rows, *[forest.n_features] * n_axes, n_outputs))
        amounts[cells] = by_row
        for axis in range(n_axes):
            amounts = credited(amounts, fitted.recipes, axis + 1)
        own[:] = amounts

    n_blocks = -(-table.n_rows // width)
    n_threads = min(n_threads, n_blocks * work // _WORK_PER_THREAD + 1)
    most = min(_WORK_PER_SPAN // (work + 1), _BLOCKS_PER_SPAN // (n_cells + 1)) + 1
    step = width * min(most, -(-n_blocks // n_threads))
    map_threads(on_span, spans(table.n_rows, step), n_threads, stopped.set)
    return result
