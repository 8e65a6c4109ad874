"""Compute derived columns."""

from typing import Any

import numpy as np

from fastboost.jit import inner, kernel
from fastboost.jit.simd import as_int
from fastboost.kernels.reading import position_in, read_cell
from fastboost.records import LEVEL_BITS, MEAN, PRODUCT, SUM, Array, Floats, Ints, Recipes, Source


@kernel
def derive(recipes: Recipes, source: Source, span: tuple[int, int], out: Array) -> None:
    """Fill `out[column, row]`."""
    for column in range(len(recipes.columns)):
        recipe, own = recipes.columns[column], out[column]
        keys = recipes.keys[recipe.first_key : recipe.first_key + recipe.n_keys]
        for row in range(span[0], span[1]):
            a, b = _pair(source, recipe.features[0], recipe.features[1], row)
            if recipe.kind < MEAN:
                own[row] = _combined(recipe, a, b)
            else:
                place = position_in(keys, _key(a, b))
                is_known = keys[place] == _key(a, b)
                own[row] = recipes.values[np.uint64(recipe.first_value + place)] * is_known


@kernel
def level_keys(source: Source, first: int, second: int, keys: Ints) -> None:
    for row in range(len(keys)):
        a, b = _pair(source, first, second, row)
        keys[row] = _key(a, b)


@kernel
def running_means(
    levels: Ints, terms: tuple[Floats, Floats], order: Ints, turns: Ints, sums: Floats, out: Array
) -> None:
    """Give each row of `order` its level's mean over earlier turns, and other rows that over all.

    `terms` is (weighted values, weights), and `sums[level]` starts as those of the prior.
    """
    for row in range(len(out)):
        out[row] = np.nan
    first = 0
    for end in range(1, len(order) + 1):
        if end < len(order) and turns[end] == turns[first]:
            continue
        for row in order[first:end]:
            out[row] = sums[levels[row], 0] / sums[levels[row], 1]
        for row in order[first:end]:
            sums[levels[row], 0] += terms[0][row]
            sums[levels[row], 1] += terms[1][row]
        first = end
    for row in range(len(out)):
        if out[row] != out[row]:
            out[row] = sums[levels[row], 0] / sums[levels[row], 1]


@inner
def _pair(source: Source, first: int, second: int, row: int) -> tuple[float, float]:
    return read_cell(source, first, row), read_cell(source, second, row)


@inner
def _combined(recipe: Any, a: float, b: float) -> float:
    a, b = (a - recipe.centres[0]) * recipe.scales[0], (b - recipe.centres[1]) * recipe.scales[1]
    # With 0.0 added, the sign of a zero cannot choose between two infinities.
    return a + b if recipe.kind == SUM else a * b if recipe.kind == PRODUCT else a / (b + 0.0)


@inner
def _key(a: float, b: float) -> int:
    return as_int(a + 1 if a == a else 0) << LEVEL_BITS | as_int(b + 1 if b == b else 0)
