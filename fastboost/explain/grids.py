"""Choose values of columns, and give them back in the user's own terms."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from fastboost.arrays import Array, Floats
from fastboost.data.schema import Column
from fastboost.data.table import Table
from fastboost.data.values import Kind, read_array

_TIME_TYPES = {
    "dates": "M8[us]",
    "times with a zone": "M8[us]",
    "durations": "m8[us]",
    "times of day": "m8[us]",
}


def column_values(table: Table, feature: int) -> Floats:
    return table.values_at(np.arange(table.n_rows), np.full(table.n_rows, feature))


def decoded(values: Floats, column: Column) -> Array:
    """Levels, times or numbers, from what the trees see."""
    if column.levels is None:
        return _in_kind(values, column.kind)
    numbers = np.nan_to_num(values, nan=-1).astype(np.int64)
    if column.kind in _TIME_TYPES:
        return _in_kind(np.array([*column.levels, np.nan], np.float64)[numbers], column.kind)
    return np.array([*column.levels, None], object)[numbers]


def default_grid(
    values: Floats, column: Column, resolution: int, percentiles: tuple[float, float], name: str
) -> Floats:
    """Every level; or as in scikit-learn, the distinct values if few, else even steps."""
    if (levels := column.levels) is not None:
        values = np.array(sorted(range(len(levels)), key=lambda k: levels[k]), np.float64)
    elif len(distinct := np.unique(values := values[np.isfinite(values)])) < resolution:
        values = distinct
    else:
        low, high = np.quantile(values, percentiles)
        values = np.unique(np.linspace(low, high, resolution))
    if len(values) == 0:
        raise ValueError(f"Column {name!r} has no finite values to make a grid of.")
    return values


def read_grid(given: Iterable[Any], column: Column, name: str) -> Floats:
    argument = f"custom_values[{name!r}]"
    items = np.array(list(given) if np.iterable(given) else given, object)
    if isinstance(given, str) or items.ndim != 1 or len(items) == 0:
        raise ValueError(f"{argument} must be a list of values; got {given!r}.")
    values = read_array(items)
    encoded = column.encode(values, argument, quiet=True).astype(np.float64)
    distinct, codes = values.as_codes()
    for item, code in zip(items[np.isnan(encoded)], codes[np.isnan(encoded)], strict=True):
        if distinct[code] is not None:
            raise ValueError(f"{argument} has {item!r}, which the fit never saw.")
    return encoded


def _in_kind(values: Floats, kind: Kind) -> Array:
    if kind not in _TIME_TYPES:
        return values
    return np.where(np.isfinite(values), values * 1e6, np.nan).round().astype(_TIME_TYPES[kind])
