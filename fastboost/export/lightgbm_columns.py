"""Columns as LightGBM reads them: its names, its category codes, and its idea of zero."""

import re
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np

from fastboost.data.columns import Column
from fastboost.data.table import SparseTable
from fastboost.data.values import Level
from fastboost.export.reading import read_exportable
from fastboost.records import Ints

NEAR_ZERO = 2e-35  # LightGBM reads a number within 1e-35, as a float32, of 0 as 0
CODES_PER_WORD = 32
_MOST_CODES = 2**16  # a split takes a bit for each code up to its largest
# These would end a name in the model text, or break the JSON that LightGBM makes of it.
_RESERVED = re.compile(r'[\s\x00-\x1f"\\,:=%\[\]{}]')


class Coding(NamedTuple):
    codes: Ints  # [level]
    categories: list[Level] | None  # [code], for pandas; None if each level is its own code


def codings(model: Any) -> dict[int, Coding]:
    """For each categorical feature, in order."""
    by_dtype = isinstance(model.categorical_features, str)
    columns = sorted(model._fitted.schema.columns.items())
    return {k: _coding(column, by_dtype) for k, column in columns if column.levels is not None}


def _coding(column: Column, by_dtype: bool) -> Coding:
    levels: list[Any] = list(column.levels or ())
    is_listed = column.kind == "numbers" and not by_dtype
    if is_listed and all(0 <= level < _MOST_CODES and level % 1 == 0 for level in levels):
        return Coding(np.array(levels, np.int64), None)
    # A few go in pandas's order. Of many, the commonest come first, which keeps sets short.
    categories = sorted(levels) if len(levels) <= CODES_PER_WORD else levels
    codes = {level: code for code, level in enumerate(categories)}
    return Coding(np.array([codes[level] for level in levels], np.int64), categories)


def escaped(name: str) -> str:
    """`urllib.parse.unquote` undoes it."""
    return _RESERVED.sub(lambda match: quote(match[0]), name)


def lightgbm_inputs(model: Any, X: Any) -> Any:
    """X as the model from `to_lightgbm` reads it: a float64 matrix, sparse if X is.

    Levels become codes and times seconds, and the model's derived columns follow X's own.
    """
    read_exportable(model)
    table = model._table(X)
    if isinstance(table, SparseTable):
        matrix = table.matrix.copy()
        values = matrix.data
    else:
        values = table.columns(0, table.n_features).values
        matrix = values.reshape(table.n_features, -1).T
    values[(values > 0) & (values < NEAR_ZERO)] = NEAR_ZERO  # so that they pass a split at 0
    for feature, coding in codings(model).items():
        numbers = matrix[:, feature]
        known = ~np.isnan(numbers)
        matrix[known, feature] = coding.codes[numbers[known].astype(np.int64)]
    return matrix
