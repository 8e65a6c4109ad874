"""Sums, differences, products and ratios of two numeric columns."""

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any, Self

import numpy as np

from fastboost.arrays import Array, Ints
from fastboost.data.schema import Schema
from fastboost.data.source import Source, read_cell
from fastboost.data.table import Table
from fastboost.features.base import FeatureTransform
from fastboost.jit import kernel

SUM, PRODUCT, RATIO = range(3)
_ONNX_OPERATORS = {SUM: "Add", PRODUCT: "Mul", RATIO: "Div"}


@kernel
def _combine(columns: Array, source: Source, span: tuple[int, int], out: Array) -> None:
    for k in range(len(columns)):
        column, own = columns[k], out[k]
        for row in range(span[0], span[1]):
            a = (read_cell(source, column.sources[0], row) - column.centres[0]) * column.scales[0]
            b = (read_cell(source, column.sources[1], row) - column.centres[1]) * column.scales[1]
            if column.operation == RATIO:
                own[row] = a / (b + 0.0)  # so that the sign of a zero cannot choose an infinity
            else:
                own[row] = a + b if column.operation == SUM else a * b


class Arithmetic(FeatureTransform):
    """Each number first becomes (x - centre) * scale."""

    kind, compute = "arithmetic", _combine
    column_type = np.dtype(
        [("operation", "i8"), ("sources", "i8", 2), ("centres", "f8", 2), ("scales", "f8", 2)]
    )

    def __init__(self, columns: Any) -> None:
        self.columns = np.array(columns, self.column_type)

    @classmethod
    def of_pairs(cls, table: Table, features: Ints) -> Self:
        """The usual ways to combine each two of these features."""
        rows, centres, scales = np.arange(table.n_rows), {}, {}
        for feature in features:
            values = table.values_at(rows, np.full(len(rows), feature))
            values = values[abs(values) < 1e150]
            centres[feature] = values.mean() if len(values) else 0.0
            scales[feature] = 1 / ((len(values) and values.std()) or 1)
        columns = []
        for a, b in combinations(features, 2):
            centre, (first, second) = (centres[a], centres[b]), (scales[a], scales[b])
            columns += [
                (SUM, (a, b), centre, (first, second)),
                (SUM, (a, b), centre, (first, -second)),
                (PRODUCT, (a, b), centre, (first, second)),
                (SUM, (a, b), (0, 0), (1, -1)),  # for columns in one unit
                (RATIO, (a, b), (0, 0), (1, 1)),
            ]
        return cls(columns)

    def names(self, own: Sequence[str], n_outputs: int) -> list[str]:
        """z(x) is x centred and scaled."""

        def name(column: Array) -> str:
            operation, (a, b) = column["operation"], (own[k] for k in column["sources"])
            if (abs(column["scales"]) != 1).any() or column["centres"].any():
                a, b = f"z({a})", f"z({b})"
            is_difference = operation == SUM and column["scales"][1] < 0
            return f"{a} {'-' if is_difference else '+*/'[operation]} {b}"

        return list(map(name, self.columns))

    @classmethod
    def from_state(cls, columns: Array, read: Callable[[str, str], Array], schema: Schema) -> Self:
        are_numbers = not schema.is_categorical[columns["sources"]].any()
        if not (are_numbers and np.isin(columns["operation"], list(_ONNX_OPERATORS)).all()):
            raise ValueError("invalid derived columns")
        return cls(columns)

    def to_onnx(self, column: int, features: Any) -> str:
        own, add = self.columns[column], features.graph.add
        sides = zip(own["sources"].tolist(), own["centres"], own["scales"], strict=True)
        a, b = (add("Mul", add("Sub", features.get(k), c), scale) for k, c, scale in sides)
        if own["operation"] == RATIO:  # -0.0 must become 0.0, and runtimes drop an Add of 0
            b = add("Where", add("Equal", b, 0.0), 0.0, b)
        return features.graph.cast(add(_ONNX_OPERATORS[int(own["operation"])], a, b), np.float32)
