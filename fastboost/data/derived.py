"""Columns that a model derives from the user's: arithmetic on two, and statistics of levels."""

from collections.abc import Sequence

import numpy as np

from fastboost.data.table import Table
from fastboost.jit import map_threads, spans
from fastboost.kernels.derived import derive
from fastboost.records import COUNT, MEAN, RECIPE, SUM, Array, Floats, Recipes

NO_RECIPES = Recipes(np.empty(0, RECIPE), np.empty(0, np.int64), np.empty(0))
_CELLS_PER_SPAN = 2**16


def derived_columns(table: Table, recipes: Recipes, n_threads: int) -> Array:
    """[column, row], as float32."""
    columns = np.empty((len(recipes.columns), table.n_rows), np.float32)
    pieces = spans(table.n_rows, max(_CELLS_PER_SPAN // max(len(columns), 1), 256))
    map_threads(lambda span: derive(recipes, table.source, span, columns), pieces, n_threads)
    return columns


def extended(table: Table, recipes: Recipes, n_threads: int) -> Table:
    if len(recipes.columns) == 0:
        return table
    return table.with_columns(derived_columns(table, recipes, n_threads))


def credited(amounts: Floats, recipes: Recipes, axis: int = -1) -> Floats:
    """Share each derived column's amount equally between the columns that it comes from."""
    amounts = np.moveaxis(amounts, axis, 0)
    own, derived = np.split(amounts, [len(amounts) - len(recipes.columns)])
    own = own.copy()
    for (first, second), amount in zip(recipes.columns["features"], derived, strict=True):
        own[first] += amount / 2
        own[second] += amount / 2
    return np.moveaxis(own, 0, axis)


def derived_names(recipes: Recipes, names: Sequence[str]) -> list[str]:
    """Given those of the table's own columns. z(x) is x centred and scaled."""

    def name(recipe: Array) -> str:
        kind, (a, b) = recipe["kind"], (names[k] for k in recipe["features"])
        if kind >= MEAN:
            levels = a if a == b else f"{a}, {b}"
            output = f"[{recipe['output']}]" if recipes.columns["output"].any() else ""
            return f"count({levels})" if kind == COUNT else f"mean{output}({levels})"
        if (abs(recipe["scales"]) != 1).any() or recipe["centres"].any():
            a, b = f"z({a})", f"z({b})"
        return f"{a} {'-' if kind == SUM and recipe['scales'][1] < 0 else '+*/'[kind]} {b}"

    return [name(recipe) for recipe in recipes.columns]
