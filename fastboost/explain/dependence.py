"""Partial dependence: the mean result of some rows, with columns set to each point of a grid."""

from collections.abc import Callable

import numpy as np

from fastboost.data.derived import derived_columns, extended
from fastboost.data.table import DenseTable, Table
from fastboost.explain.survey import batches, survey_of
from fastboost.jit import map_threads, spans
from fastboost.kernels.dependence import Grid, Scratch, add_dependence
from fastboost.kernels.routes import Span
from fastboost.model.fitted import Fitted
from fastboost.records import WORD, Floats, Ints, Recipes

_MOST_POINTS = 256  # at a time, so that their masks stay in cache
_VISITS_PER_CALL = 2**20  # nodes times blocks of rows
_MOST_BLOCKS = 16


def mean_scores(
    fitted: Fitted, table: Table, columns: Ints, points: Floats, n_threads: int
) -> Floats:
    """[output, point], given `points[column, point]` and a table with its derived columns."""
    forest, survey, recipes = fitted.forest, survey_of(fitted.forest), fitted.recipes
    n_own, features = fitted.schema.n_features, survey.routes.features
    is_moved = np.isin(recipes.columns["features"], columns).any(axis=1)
    moved = np.intersect1d(n_own + np.flatnonzero(is_moved), features)
    moving = recipes._replace(columns=recipes.columns[moved - n_own])
    places = np.full(forest.n_features, -1)
    places[np.append(columns, moved)] = np.arange(len(columns) + len(moved))
    runs = batches(np.diff(forest.trees.roots), _VISITS_PER_CALL)
    n_blocks = _VISITS_PER_CALL // (len(forest.trees.nodes) + 1) + 1
    row_spans = spans(table.n_rows, WORD * min(n_blocks, _MOST_BLOCKS // (len(moved) + 1) + 1))

    def on_part(part: tuple[Floats, Span, Span]) -> Floats:
        some, span, trees = part
        values = _varying_values(table, span, columns, some, moving)
        grid = Grid(places[features], values, np.empty(values.shape[1], np.uint64))
        n_edges, n_points = 2 * survey.n_levels, some.shape[1]
        agreeing = np.full((n_edges, n_points), ~np.uint64(0))
        by_edge = np.zeros(n_edges, np.uint64), np.zeros(n_edges, np.int64), agreeing
        scratch, sums = (
            Scratch(survey.new_block(), *by_edge),
            np.zeros((len(forest.base), n_points + 1)),
        )
        add_dependence(forest.trees, survey.routes, table.source, span, trees, grid, scratch, sums)
        return sums[:, :-1] + sums[:, -1:]

    totals = np.zeros((len(forest.base), points.shape[1]))
    for first, end in spans(points.shape[1], _MOST_POINTS):
        parts = [(points[:, first:end], span, trees) for span in row_spans for trees in runs]
        totals[:, first:end] = sum(map_threads(on_part, parts, n_threads))
    return forest.base[:, None] + totals / table.n_rows


def _varying_values(
    table: Table, span: Span, columns: Ints, points: Floats, moving: Recipes
) -> Floats:
    """[block or 1, feature * point, row of the block]: the columns, then those they derive."""
    if len(moving.columns) == 0:
        return np.repeat(points.reshape(1, -1, 1), WORD, axis=2)
    rows = np.resize(np.arange(*span), (-(-(span[1] - span[0]) // WORD), 1, WORD))
    shape = len(rows), points.shape[1], WORD
    given = dict(zip(columns.tolist(), points[:, :, None], strict=True))
    sources = np.union1d(columns, moving.columns["features"])
    values = np.empty((len(sources), *shape))
    for own, k in zip(values, sources.tolist(), strict=True):
        own[:] = given[k] if k in given else table.values_at(rows, np.full_like(rows, k))
    renumbered = moving.columns.copy()
    renumbered["features"] = np.searchsorted(sources, renumbered["features"])
    narrow = DenseTable.of_matrix(values.reshape(len(sources), -1).T)
    derived = derived_columns(narrow, moving._replace(columns=renumbered), 1).reshape(-1, *shape)
    varying = np.concatenate([values[np.searchsorted(sources, columns)], derived])
    return np.ascontiguousarray(varying.swapaxes(0, 1)).reshape(len(rows), -1, WORD)


def mean_results(
    fitted: Fitted,
    table: Table,
    columns: Ints,
    points: Floats,
    respond: Callable[[Table], Floats],
    n_threads: int,
) -> Floats:
    """As `mean_scores`, of a result that is not a sum over trees, and so takes a pass a point."""
    order = np.arange(fitted.schema.n_features)
    order[columns] = table.n_features + np.arange(len(columns))

    def at(point: Floats) -> Floats:
        changed = table.with_columns(np.repeat(point[:, None], table.n_rows, axis=1)).select(order)
        return respond(extended(changed, fitted.recipes, n_threads)).mean(axis=0)

    return np.column_stack([at(point) for point in points.T])
