"""Partial dependence: the mean result of some rows, with columns set to each point of a grid."""

import math
from collections.abc import Callable

import numpy as np

from fastboost.data.derived import derived_columns, extended
from fastboost.data.table import DenseTable, Table
from fastboost.explain.survey import batches, survey_of
from fastboost.jit import map_threads, spans
from fastboost.kernels.dependence import BY_PAIR, BY_POINT, BY_ROW, Grid, Scratch, add_dependence
from fastboost.kernels.routes import Span
from fastboost.model.fitted import Fitted
from fastboost.records import WORD, Floats, Ints, Recipes

_MOST_POINTS = 256  # at a time, so that their masks stay in cache
_NODES_PER_CALL = 2**17
_MOST_BLOCKS = 64
_MOST_VALUES = 2**12  # blocks of them, in a call: 2 MB


def mean_scores(
    fitted: Fitted, table: Table, columns: Ints, points: Floats, n_threads: int
) -> Floats:
    """[output, point], given `points[column, point]` and a table with its derived columns."""
    forest, survey, recipes = fitted.forest, survey_of(fitted.forest), fitted.recipes
    n_own, features = fitted.schema.n_features, survey.routes.features
    n_set = np.isin(recipes.columns["features"], columns).sum(axis=1)
    n_set *= np.isin(np.arange(n_own, forest.n_features), features)
    by_point, by_pair = np.flatnonzero(n_set == 2), np.flatnonzero(n_set == 1)
    kinds, places = np.full((2, forest.n_features), BY_ROW)
    for kind, own in (BY_POINT, np.append(columns, n_own + by_point)), (BY_PAIR, n_own + by_pair):
        kinds[own], places[own] = kind, np.arange(len(own))

    def on_part(part: tuple[Span, Span, Span]) -> Floats:
        chosen, span, trees = part
        n_blocks, some = -(-(span[1] - span[0]) // WORD), points[:, slice(*chosen)]
        n_edges, n_points = 2 * survey.n_levels, some.shape[1]
        rows = np.resize(np.arange(*span), (n_blocks, 1, WORD))
        values = dict(zip(columns.tolist(), some[:, :, None], strict=True))
        alone = np.vstack([some, _derived(recipes, by_point, values, (n_points, 1))])
        for k in set(recipes.columns["features"][by_pair].ravel().tolist()) - values.keys():
            values[k] = table.values_at(rows, np.full_like(rows, k))
        paired = _derived(recipes, by_pair, values, (n_blocks, n_points, WORD))
        n_pairs = n_blocks * n_points if len(by_pair) else 0
        grid = Grid(
            kinds[features], places[features], alone, paired.reshape(len(paired), n_pairs, WORD)
        )
        scratch = Scratch(
            survey.new_block(n_blocks),
            np.empty((len(by_pair), n_pairs), np.uint64),
            np.empty((n_edges, n_blocks), np.uint64),
            np.ones((n_edges, n_points)),
            np.full((n_edges, n_pairs), ~np.uint64(0)),
            np.zeros((n_edges, 3), np.int64),
        )
        sums = np.zeros((len(forest.base), n_points))
        add_dependence(forest.trees, survey.routes, table.source, span, trees, grid, scratch, sums)
        return sums

    per_block = len(features) + len(by_pair) * min(points.shape[1], _MOST_POINTS)
    row_spans = spans(table.n_rows, WORD * min(_MOST_VALUES // (per_block + 1) + 1, _MOST_BLOCKS))
    runs = batches(np.diff(forest.trees.roots), _NODES_PER_CALL)
    totals = np.zeros((len(forest.base), points.shape[1]))
    for chosen in spans(points.shape[1], _MOST_POINTS):
        parts = [(chosen, span, trees) for span in row_spans for trees in runs]
        totals[:, slice(*chosen)] = sum(map_threads(on_part, parts, n_threads))
    return forest.base[:, None] + totals / table.n_rows


def _derived(
    recipes: Recipes, chosen: Ints, values: dict[int, Floats], shape: tuple[int, ...]
) -> Floats:
    """[chosen column, cell], from each source's values, which are broadcast to the shape."""
    if len(chosen) == 0:
        return np.empty((0, math.prod(shape)))
    columns = recipes.columns[chosen]
    sources = np.unique(columns["features"])
    columns["features"] = np.searchsorted(sources, columns["features"])
    cells = np.array([np.broadcast_to(values[k], shape).ravel() for k in sources.tolist()])
    table = DenseTable.of_matrix(cells.T)
    return derived_columns(table, recipes._replace(columns=columns), 1).astype(np.float64)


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
