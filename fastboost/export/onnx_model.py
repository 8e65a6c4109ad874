"""A whole ONNX model: the inputs, the trees, the link and the outputs."""

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from fastboost.data.schema import Schema
from fastboost.export.onnx_columns import Features, input_types
from fastboost.export.onnx_trees import Ensembles
from fastboost.export.reading import read_exportable, with_offset
from fastboost.kernels.quantile import TIE
from fastboost.records import Array, Floats

if TYPE_CHECKING:
    from onnx import ModelProto

    from fastboost.export.onnx_graph import Graph

# As `model.links`, from the graph, the raw scores and the number of outputs.
_LINKS: dict[str, Callable[["Graph", str, int], str]] = {
    "identity": lambda g, scores, _: scores,
    "log": lambda g, scores, _: g.add("Exp", g.add("Min", scores, 700.0)),
    "sorted": lambda g, scores, n: g.several(2, "TopK", scores, [n], largest=0)[0],
    "logit": lambda g, scores, _: _logistic(g, g.add("Mul", scores, [-1.0, 1.0])),
    "half_logit": lambda g, scores, _: _logistic(g, g.add("Mul", scores, [-2.0, 2.0])),
    "softmax": lambda g, scores, _: g.add("Softmax", scores),
    "labels": lambda g, scores, _: _logistic(g, scores),
    "shares": lambda g, scores, _: g.add("Div", scores, g.add("ReduceSum", scores, [1])),
    "label_shares": lambda g, scores, _: g.add("Clip", scores, 0.0, 1.0),
}


def to_onnx(model: Any, *, offset: float | None = None) -> "ModelProto":
    """The model for onnxruntime, from raw columns to predictions. Needs onnx.

    Each named column is an input of shape (rows, 1), of text or float64; a model fitted without
    names takes one matrix, `X`. A classifier gives `label` and `probabilities`, and any other
    model `variable`, as (rows, targets). A model that was fitted with offsets needs an `offset`,
    which is the same for all rows.
    """
    from fastboost.export.onnx_graph import Graph

    fitted = with_offset(read_exportable(model), offset)
    _warn_of_spellings(fitted.schema)
    graph, n_outputs = Graph(input_types(fitted.schema)), len(fitted.forest.base)
    trees = Ensembles(graph, fitted.forest, Features(graph, fitted))
    if fitted.link == "median":
        result = _weighted_median(graph, trees.answers(), model.estimator_weights_)
    else:
        result = _LINKS[fitted.link](graph, trees.scores(), n_outputs)

    if fitted.classes is None:
        graph.output("variable", result, np.float64, [n_outputs])
        return graph.finish()
    if fitted.has_several_labels:
        chosen = graph.cast(graph.add("Greater", result, 0.5), np.int64)
        graph.output("label", chosen, np.int64, [n_outputs])
    else:
        classes, best = _labels(fitted.classes), graph.add("ArgMax", result, axis=1, keepdims=0)
        graph.output("label", graph.add("Gather", classes, best), classes.dtype, [])
    graph.output("probabilities", result, np.float64, [len(fitted.classes)])
    return graph.finish()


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


def _logistic(graph: "Graph", log_odds: str) -> str:
    """onnxruntime's Sigmoid rounds small probabilities to 0."""
    odds_against = graph.add("Exp", graph.add("Neg", log_odds))
    return graph.add("Reciprocal", graph.add("Add", odds_against, 1.0))


def _weighted_median(graph: "Graph", answers: str, votes: Floats) -> str:
    """Midway between the first answer that reaches half the votes and the first that passes it."""
    ascending, order = graph.several(2, "TopK", answers, [len(votes)], largest=0)
    so_far = graph.add("CumSum", graph.add("Gather", votes, order), 1)
    halves = []
    for share in (0.5 - TIE, 0.5 + TIE):
        is_past = graph.cast(graph.add("Greater", so_far, share * votes.sum()), np.int32)
        answer = graph.add(
            "GatherElements", ascending, graph.add("ArgMax", is_past, axis=1), axis=1
        )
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
