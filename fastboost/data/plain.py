"""A short cut past the schema, for the few rows of plain numbers that a server sends.

Reading a frame column by column takes far longer than predicting a row. Whatever is not exactly
what the fit saw goes the long way, which converts it, warns of it or refuses it.
"""

from typing import Any

import numpy as np

from fastboost.data.schema import Schema
from fastboost.records import Array

_MOST_ROWS = 1024  # beyond it, a copy costs more than the columns' checks
_POLARS_NUMBERS = {"Float32", "Float64", "Int8", "Int16", "Int32", "Int64", "UInt8", "UInt32"}


def plain_matrix(X: Any, schema: Schema, most_rows: int = _MOST_ROWS) -> Array | None:
    """X as a matrix of the schema's features, or None if it needs the schema."""
    if schema.columns:
        return None
    if type(X) is not np.ndarray:
        X = _numbers_of(X, schema.labels, most_rows) if type(X).__name__ == "DataFrame" else None
    elif schema.has_names:
        return None
    is_plain = X is not None and X.shape[1:] == (schema.n_features,) and X.dtype.kind in "biuf"
    return X if is_plain and 0 < len(X) <= most_rows else None


def _numbers_of(frame: Any, labels: tuple[str, ...] | None, most_rows: int) -> Array | None:
    library = type(frame).__module__.partition(".")[0]
    if library not in ("pandas", "polars") or len(frame) > most_rows:
        return None
    if library == "pandas":
        # Its own types can lose their missing values: categories beside integers become integers.
        is_safe = all(issubclass(kind, np.dtype) for kind in set(map(type, frame.dtypes.tolist())))
        found = tuple(map(str, frame.columns.tolist()))
    else:
        is_safe = _POLARS_NUMBERS.issuperset(map(str, set(frame.dtypes)))
        found = tuple(frame.columns)
    return frame.to_numpy() if is_safe and found == labels else None
