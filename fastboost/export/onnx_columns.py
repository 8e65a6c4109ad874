"""From an ONNX model's inputs to the features that its trees read."""

from typing import TYPE_CHECKING, Any

import numpy as np

from fastboost.data.columns import Column
from fastboost.data.inputs import Input
from fastboost.data.schema import Schema
from fastboost.data.table import SparseTable
from fastboost.export.reading import read_exportable
from fastboost.model.fitted import Fitted
from fastboost.records import LEVEL_BITS, MEAN, PRODUCT, RATIO, SUM, Array, Ints

if TYPE_CHECKING:
    from fastboost.export.onnx_graph import Graph

MATRIX = "X"
# A missing level has a code, so no split of levels sees NaN. onnxruntime's masks begin at 1.
MISSING_CODE, FIRST_CODE = 1, 2
# In a matrix of text; "nan" reads as itself.
_SPELLINGS = (["", "None", "<NA>"], "nan"), (["False"], "0"), (["True"], "1")
_OPERATORS = {SUM: "Add", PRODUCT: "Mul", RATIO: "Div"}


def input_types(schema: Schema) -> dict[str, Any]:
    """An input for each named column, or else one matrix."""
    types = {feature: _type(column) for feature, column in schema.columns.items()}
    if schema.has_names:
        return {name: types.get(k, np.float64) for k, name in enumerate(schema.labels or ())}
    for feature in (k for k in types if types[k] is np.int64):
        raise ValueError(
            f"Column {feature} has levels that a matrix of float64 cannot tell apart. Fit on a "
            "frame with column names."
        )
    return {MATRIX: object if object in types.values() else np.float64}


def _type(column: Column) -> Any:
    if column.kind == "text":
        return object
    levels = column.levels or ()
    rounded = [level for level in levels if float(level) != level]
    if rounded and not all(type(level) is int and abs(level) < 2**63 for level in levels):
        raise ValueError(f"No ONNX type holds {rounded[0]} and the other levels of its column.")
    return np.int64 if rounded else np.float64


def onnx_inputs(model: Any, X: Any) -> dict[str, Array]:
    """X as the feed for the model from `to_onnx`. Times become seconds."""
    schema = read_exportable(model).schema
    types, table = input_types(schema), schema.encode(Input(X), type(model).__name__)
    if isinstance(table, SparseTable):
        columns = list(table.matrix.T.toarray())
    else:
        columns = list(table.columns(0, schema.n_features).values.reshape(schema.n_features, -1))
    for feature in np.flatnonzero(schema.is_categorical).tolist():
        column = schema.columns[feature]
        values = np.array([*(column.levels or ()), _no_level(column)], _type(column))
        columns[feature] = values[np.nan_to_num(columns[feature], nan=-1).astype(np.int64)]
    if schema.has_names:
        return {name: values[:, None] for name, values in zip(types, columns, strict=True)}
    matrix = np.stack(columns, axis=1)
    return {MATRIX: np.vectorize(str, [object])(matrix) if matrix.dtype == object else matrix}


def _no_level(column: Column) -> Any:
    """A value that stands for a missing one."""
    levels, kind = set(column.levels or ()), _type(column)
    candidates = (" " * k if kind is object else k for k in range(len(levels) + 1))
    return np.nan if kind is np.float64 else next(c for c in candidates if c not in levels)


class Features:
    """Adds each feature to the graph when it is first needed, as float64 of shape [row, 1]."""

    def __init__(self, graph: "Graph", fitted: Fitted) -> None:
        self._graph, self._schema, self._recipes = graph, fitted.schema, fitted.recipes
        self._types = input_types(fitted.schema)
        self._made: dict[int, str] = {}
        self._places: dict[tuple[int, ...], str] = {}
        for name, dtype in self._types.items():
            graph.input(name, dtype, 1 if fitted.schema.has_names else fitted.schema.n_features)

    def matrix(self, features: Ints) -> tuple[str, Ints]:
        """These features side by side, and the order in which they lie."""
        schema = self._schema
        # A wide matrix gives up all its numeric columns in one step.
        numeric = np.flatnonzero(~schema.is_categorical)
        together = np.isin(features, numeric) & (not schema.has_names)
        parts = [self._of_matrix(features[together])] if together.any() else []
        parts += map(self._feature, features[~together].tolist())
        order = np.append(features[together], features[~together])
        return self._graph.add("Concat", *parts, axis=1), order

    def _feature(self, feature: int) -> str:
        if feature not in self._made:
            place = feature - self._schema.n_features
            self._made[feature] = self._own(feature) if place < 0 else self._derived(place)
        return self._made[feature]

    def _own(self, feature: int) -> str:
        schema, column = self._schema, self._schema.columns.get(feature, Column())
        if schema.has_names and schema.labels:
            value = schema.labels[feature]
        else:
            value = self._of_matrix(np.array([feature]), as_numbers=column.kind != "text")
        if not column.levels:
            return value
        codes = np.arange(len(column.levels), dtype=np.float64) + FIRST_CODE
        keys = np.array(column.levels, _type(column))
        return self._graph.look_up(value, keys, codes, MISSING_CODE)

    def _of_matrix(self, features: Ints, as_numbers: bool = True) -> str:
        graph = self._graph
        value = graph.add("Gather", MATRIX, features, axis=1)
        if self._types[MATRIX] is object and as_numbers:
            for words, number in _SPELLINGS:
                found = graph.look_up(
                    value, np.array(words, object), np.ones(len(words), np.int64), 0
                )
                value = graph.add("Where", graph.cast(found, bool), np.array(number, object), value)
            return graph.cast(value, np.float64)
        return value

    def _derived(self, number: int) -> str:
        recipe = self._recipes.columns[number]
        value = self._combined(recipe) if recipe["kind"] < MEAN else self._statistic(recipe)
        return self._graph.cast(value, np.float64)

    def _combined(self, recipe: Array) -> str:
        add = self._graph.add
        sides = zip(recipe["features"].tolist(), recipe["centres"], recipe["scales"], strict=True)
        a, b = (add("Mul", add("Sub", self._feature(k), c), scale) for k, c, scale in sides)
        if recipe["kind"] == RATIO:  # -0.0 must become 0.0, and runtimes optimise away an Add of 0
            b = add("Where", add("Equal", b, 0.0), 0.0, b)
        return self._graph.cast(add(_OPERATORS[int(recipe["kind"])], a, b), np.float32)

    def _statistic(self, recipe: Array) -> str:
        graph, first, n_keys = self._graph, int(recipe["first_key"]), int(recipe["n_keys"])
        table = (*recipe["features"].tolist(), first, n_keys)
        if table not in self._places:  # the statistics of one pair of columns share their keys
            a, b = (graph.cast(self._feature(k), np.int64) for k in table[:2])
            key = graph.add("Add", graph.add("Mul", a, 1 << LEVEL_BITS), b)
            keys = self._recipes.keys[first:][:n_keys] + (MISSING_CODE << LEVEL_BITS | MISSING_CODE)
            self._places[table] = graph.look_up(key, keys, np.arange(n_keys), n_keys)
        values = np.append(self._recipes.values[recipe["first_value"] :][:n_keys], 0)
        return graph.add("Gather", values.astype(np.float32), self._places[table])
