"""A whole ONNX model: the inputs, the trees, the link and the outputs.

The operator allows any numbering of nodes, but its readers do not:

- ONNX's reference evaluator hands out the sets of levels depth first, and onnxruntime in the order
  of the splits. In preorder the two agree.
- onnxruntime up to 1.23 takes a root for a leaf if its children have the same number, even where
  one is a leaf and the other a split. The reference does so where both are leaves.
"""

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import expit

from fastboost.arrays import Array, Floats, Ints
from fastboost.data.inputs import Input
from fastboost.data.schema import Column, Schema
from fastboost.data.table import SparseTable
from fastboost.export.reading import ForestLayout, read_exportable, with_offset
from fastboost.features.target_encoding import LEVEL_BITS
from fastboost.jit import spans
from fastboost.model.forest import Forest
from fastboost.model.model import Model
from fastboost.model.trees import unpack_level_sets
from fastboost.numeric.quantile import TIE
from fastboost.objectives.output import Output, clipped, exponential, in_order, normalised, softmax

if TYPE_CHECKING:
    from onnx import ModelProto

    from fastboost.export.onnx_graph import Graph

MATRIX = "X"
# A missing level has a code, so no split of levels sees NaN. onnxruntime's masks begin at 1.
MISSING_CODE, FIRST_CODE = 1, 2
# In a matrix of text; "nan" reads as itself.
_SPELLINGS = (["", "None", "<NA>"], "nan"), (["False"], "0"), (["True"], "1")
_AT_MOST, _MEMBER = 0, 6  # a split's modes
_VALUES_AT_ONCE = 512  # for each row, of leaves that hold vectors
# A root's first split is numbered one after it. Behind this many, its leaves' numbers are higher.
_UNUSED_LEAVES = 2


def to_onnx(model: Any, *, offset: float | None = None) -> "ModelProto":
    """The model for onnxruntime, from raw columns to predictions. Needs onnx.

    Each named column is an input of shape (rows, 1), of text or float64; a model fitted without
    names takes one matrix, `X`. A classifier gives `label` and `probabilities`, and any other
    model `variable`, as (rows, targets). A model that was fitted with offsets needs an `offset`,
    which is the same for all rows.
    """
    from fastboost.export.onnx_graph import Graph

    exported = with_offset(read_exportable(model), offset)
    _warn_of_spellings(exported.schema)
    graph, n_outputs = Graph(input_types(exported.schema)), len(exported.forest.base)
    trees = Ensembles(graph, exported.forest, Features(graph, exported))
    if exported.votes is None:
        result = _apply(graph, exported.output, trees.scores(), n_outputs)
    else:
        result = _weighted_median(graph, trees.answers(), exported.votes)

    if exported.classes is None:
        graph.output("variable", result, np.float64, [n_outputs])
        return graph.finish()
    if exported.output.has_several_labels:
        chosen = graph.cast(graph.add("Greater", result, 0.5), np.int64)
        graph.output("label", chosen, np.int64, [n_outputs])
    else:
        classes, best = _labels(exported.classes), graph.add("ArgMax", result, axis=1, keepdims=0)
        graph.output("label", graph.add("Gather", classes, best), classes.dtype, [])
    graph.output("probabilities", result, np.float64, [len(exported.classes)])
    return graph.finish()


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


class Features:
    """Adds each feature to the graph when it is first needed, as float64 of shape [row, 1]."""

    def __init__(self, graph: "Graph", model: Model) -> None:
        self.graph, self._schema = graph, model.schema
        self._derived = [(t, k) for t in model.transforms for k in range(len(t))]
        self._types = input_types(model.schema)
        self._made: dict[int, str] = {}
        self._places: dict[tuple[Any, ...], str] = {}
        for name, dtype in self._types.items():
            graph.input(name, dtype, 1 if model.schema.has_names else model.schema.n_features)

    def matrix(self, features: Ints) -> tuple[str, Ints]:
        """These features side by side, and the order in which they lie."""
        schema = self._schema
        # A wide matrix gives up all its numeric columns in one step.
        numeric = np.flatnonzero(~schema.is_categorical)
        together = np.isin(features, numeric) & (not schema.has_names)
        parts = [self._of_matrix(features[together])] if together.any() else []
        parts += map(self.get, features[~together].tolist())
        order = np.append(features[together], features[~together])
        return self.graph.add("Concat", *parts, axis=1), order

    def get(self, feature: int) -> str:
        if feature not in self._made:
            if (place := feature - self._schema.n_features) < 0:
                self._made[feature] = self._own(feature)
            else:
                transform, column = self._derived[place]
                self._made[feature] = self.graph.cast(transform.to_onnx(column, self), np.float64)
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
        return self.graph.look_up(value, keys, codes, MISSING_CODE)

    def _of_matrix(self, features: Ints, as_numbers: bool = True) -> str:
        graph = self.graph
        value = graph.add("Gather", MATRIX, features, axis=1)
        if self._types[MATRIX] is object and as_numbers:
            for words, number in _SPELLINGS:
                keys = np.array(words, object)
                found = graph.look_up(value, keys, np.ones(len(keys), np.int64), 0)
                value = graph.add("Where", graph.cast(found, bool), np.array(number, object), value)
            return graph.cast(value, np.float64)
        return value

    def place_of_levels(self, first: int, second: int, keys: Ints) -> str:
        """Where the two features' levels lie among a target encoding's keys, or else their end."""
        if (table := (first, second, keys.tobytes())) not in self._places:
            graph = self.graph
            a, b = (graph.cast(self.get(k), np.int64) for k in (first, second))
            key = graph.add("Add", graph.add("Mul", a, 1 << LEVEL_BITS), b)
            coded = keys + (MISSING_CODE << LEVEL_BITS | MISSING_CODE)
            self._places[table] = graph.look_up(key, coded, np.arange(len(keys)), len(keys))
        return self._places[table]


class Ensembles:
    def __init__(self, graph: "Graph", forest: Forest, features: Features) -> None:
        self._graph, self._forest, self._layout = graph, forest, ForestLayout(forest)
        self._preorder = self._layout.preorder()
        used = np.unique(forest.trees.nodes["feature"][self._layout.splits]).astype(np.int64)
        self._features, order = features.matrix(used if len(used) else np.array([0]))
        self._columns = np.zeros(forest.n_features, np.int64)
        self._columns[order] = np.arange(len(order))

    def scores(self) -> str:
        """[row, output]."""
        trees, base = self._forest.trees, self._forest.base
        if trees.values.shape[1] > 1:
            return self._vector_sums()
        sums = self._ensemble(0, trees.values[:, 0], trees.first_output, len(base))
        return self._graph.add("Add", sums, base)

    def answers(self) -> str:
        """[row, tree]: the first value of each row's leaf."""
        n_trees = self._forest.n_trees
        return self._ensemble(0, self._forest.trees.values[:, 0], np.arange(n_trees), n_trees)

    def _vector_sums(self) -> str:
        """Find each leaf's number and then its vector, so that no tree is repeated for each output.

        They are added in the model's own order, so a forest's tied votes stay tied.
        """
        graph, forest, total = self._graph, self._forest, self._graph.constant(self._forest.base)
        for first, end in spans(forest.n_trees, max(_VALUES_AT_ONCE // len(forest.base), 1)):
            nodes, count = slice(*forest.trees.roots[[first, end]]), end - first
            is_leaf = self._layout.is_leaf[nodes]
            numbers = self._ensemble(first, is_leaf.cumsum() - 1.0, np.arange(count), count)
            numbers = graph.add("Transpose", graph.cast(numbers, np.int64))
            # Flat and back, as older reference evaluators gather only by contiguous indices.
            numbers = graph.add("Reshape", graph.add("Reshape", numbers, [-1]), [count, -1])
            vectors = graph.add("Gather", forest.trees.values[nodes][is_leaf], numbers)
            by_tree = graph.several(count, "Split", vectors, num_outputs=count)
            total = graph.add("Sum", total, *by_tree)
        return graph.add("Squeeze", total, [0])

    def _ensemble(self, first: int, values: Floats, targets: Ints, n_targets: int) -> str:
        """Trees from the `first` on, one for each of `targets`. `values` is for their nodes."""
        layout, roots = self._layout, self._forest.trees.roots[first : first + len(targets) + 1]
        own, start = slice(roots[0], roots[-1]), roots[0]
        is_leaf, order = layout.is_leaf[own], self._preorder[own] - start
        # A tree of one leaf needs a split too, which leads to a copy of that leaf either way.
        is_root = np.zeros(len(is_leaf), np.bool_)
        is_root[roots[:-1] - start] = True
        n_copies = is_leaf.astype(np.int64) * (1 + is_root)
        splits, leaves = order[(is_root | ~is_leaf)[order]], np.arange(len(order)).repeat(n_copies)
        numbers = _UNUSED_LEAVES + n_copies.cumsum() - n_copies
        numbers[splits[~is_leaf[splits]]] = np.flatnonzero(~is_leaf[splits])
        nodes, left = layout.trees.nodes[own][splits], layout.left[own][splits] - start
        right, by_level = left + ~is_leaf[splits], nodes["n_words"] > 0
        members = self._members(splits[by_level] + start)
        unused = _UNUSED_LEAVES, 0
        return self._graph.add(
            "TreeEnsemble",
            self._features,
            n_targets=n_targets,
            tree_roots=np.flatnonzero(is_root[splits]),
            nodes_featureids=self._columns[nodes["feature"]],
            nodes_modes=np.where(by_level, _MEMBER, _AT_MOST).astype(np.uint8),
            nodes_splits=nodes["threshold"],
            nodes_missing_value_tracks_true=nodes["missing_left"] & ~by_level,
            nodes_truenodeids=numbers[left],
            nodes_trueleafs=is_leaf[left],
            nodes_falsenodeids=numbers[right] + is_leaf[splits],
            nodes_falseleafs=is_leaf[right],
            leaf_targetids=np.pad(targets[layout.tree_of[own][leaves] - first], unused),
            leaf_weights=np.pad(values[leaves], unused),
            **({"membership_values": members} if len(members) else {}),
        )

    def _members(self, splits: Ints) -> Floats:
        """The codes that each split sends left, and then NaN."""
        levels, first = unpack_level_sets(self._forest.trees, splits)
        marks = np.tile([MISSING_CODE, np.nan], len(splits))
        wanted = np.ones(len(marks), np.bool_)
        wanted[::2] = self._layout.trees.nodes["missing_left"][splits]
        codes = levels.astype(np.float64) + FIRST_CODE
        return np.insert(codes, first[1:].repeat(2)[wanted], marks[wanted])


def _warn_of_spellings(schema: Schema) -> None:
    """onnxruntime calls `str` on what it is fed, so the graph cannot tell these from the text."""
    for feature, column in schema.columns.items():
        for level in sorted({"None", "nan", "<NA>"}.intersection(column.levels or ())):
            name = schema.labels[feature] if schema.labels else feature
            warnings.warn(
                f"Column {name!r} has the level {level!r}, which is also how onnxruntime spells a "
                "missing value. Feed it onnx_inputs(model, X), and not X's own columns.",
                stacklevel=3,
            )
            return


def _apply(graph: "Graph", output: Output, scores: str, n_outputs: int) -> str:
    """As `output.apply`."""
    add, activation = graph.add, output.activation
    if output.is_binary or output.scale != 1:
        scale = [-output.scale, output.scale] if output.is_binary else output.scale
        scores = add("Mul", scores, scale)
    if activation is None:
        return scores
    if activation is expit:  # onnxruntime's Sigmoid rounds small probabilities to 0
        return add("Reciprocal", add("Add", add("Exp", add("Neg", scores)), 1.0))
    if activation is exponential:
        return add("Exp", add("Min", scores, 700.0))
    if activation is in_order:
        return graph.several(2, "TopK", scores, [n_outputs], largest=0)[0]
    if activation is softmax:
        return add("Softmax", scores)
    if activation is normalised:
        return add("Div", scores, add("ReduceSum", scores, [1]))
    if activation is clipped:
        return add("Clip", scores, 0.0, 1.0)
    raise ValueError(f"The link {output.name!r} cannot be exported.")


def _weighted_median(graph: "Graph", answers: str, votes: Floats) -> str:
    """Midway between the first answer that reaches half the votes and the first that passes it."""
    ascending, order = graph.several(2, "TopK", answers, [len(votes)], largest=0)
    so_far = graph.add("CumSum", graph.add("Gather", votes, order), 1)
    halves = []
    for share in (0.5 - TIE, 0.5 + TIE):
        is_past = graph.cast(graph.add("Greater", so_far, share * votes.sum()), np.int32)
        first = graph.add("ArgMax", is_past, axis=1)
        answer = graph.add("GatherElements", ascending, first, axis=1)
        halves.append(graph.add("Mul", answer, 0.5))
    return graph.add("Add", *halves)


def _labels(classes: Array) -> Array:
    """As text or int64."""
    items = classes.tolist()
    if all(isinstance(item, str) for item in items):
        return np.array(items, object)
    for item in items:
        if isinstance(item, str | bytes) or not -(2**63) <= item < 2**63:
            raise ValueError(f"ONNX labels are all text or all int64, but one class is {item!r}.")
    return np.array(items, np.int64)


def _type(column: Column) -> Any:
    if column.kind == "text":
        return object
    levels = column.levels or ()
    rounded = [level for level in levels if float(level) != level]
    if rounded and not all(type(level) is int and abs(level) < 2**63 for level in levels):
        raise ValueError(f"No ONNX type holds {rounded[0]} and the other levels of its column.")
    return np.int64 if rounded else np.float64


def _no_level(column: Column) -> Any:
    """A value that stands for a missing one."""
    levels, kind = set(column.levels or ()), _type(column)
    candidates = (" " * k if kind is object else k for k in range(len(levels) + 1))
    return np.nan if kind is np.float64 else next(c for c in candidates if c not in levels)
