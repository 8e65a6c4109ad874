"""LightGBM's model text, version 4."""

import json
import re
import warnings
from collections.abc import Iterator
from itertools import chain
from numbers import Integral
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np
from scipy.special import expit

from fastboost.arrays import Array, Bools, Floats, Ints
from fastboost.data.schema import Column
from fastboost.data.table import SparseTable
from fastboost.data.values import Level
from fastboost.estimators.base import features_of, fitted_model
from fastboost.estimators.gradient_boosting import GradientBoostingRanker
from fastboost.export.reading import ForestLayout, read_exportable, with_offset
from fastboost.model.forest import Forest
from fastboost.model.model import Model
from fastboost.model.trees import unpack_level_sets
from fastboost.objectives.output import SHARES

NEAR_ZERO = 2e-35  # LightGBM reads a number within 1e-35, as a float32, of 0 as 0
CODES_PER_WORD = 32
_MOST_CODES = 2**16  # a split takes a bit for each code up to its largest
# These would end a name in the model text, or break the JSON that LightGBM makes of it.
_RESERVED = re.compile(r'[\s\x00-\x1f"\\,:=%\[\]{}]')
_CATEGORICAL, _MISSING_LEFT, _NAN_IS_MISSING = 1, 2, 8  # the bits of a decision type
_FOR_ZERO = 1e-300  # lleaves refuses a threshold of 0, and LightGBM reads nothing between the two


class Coding(NamedTuple):
    codes: Ints  # [level]
    categories: list[Level] | None  # [code], for pandas; None if each level is its own code


def to_lightgbm(model: Any, *, output: int | None = None, offset: float | None = None) -> str:
    """The model as text for `lightgbm.Booster(model_str=...)`.

    It predicts from `lightgbm_inputs(model, X)`, or from X itself where LightGBM can read that
    and the model has no derived columns. A classifier of two classes predicts the second's
    probability.

    `output` is the number of one target, label, or class of a forest or tree, to write alone.
    Treelite and lleaves need that, as they read several outputs only of boosted classifiers.
    A model that was fitted with offsets needs an `offset`, which is the same for all rows.
    """
    exported = with_offset(read_exportable(model), offset)
    _check(exported)
    coded, names = codings(model), exported.feature_names
    _warn_of_recoding(exported, coded)
    outputs = _outputs(exported, output)
    n_outputs, objective = len(outputs), _objective(model, len(outputs))
    texts = tree_texts(exported.forest, coded, outputs)
    trees = [f"Tree={k}\n{text}\n\n" for k, text in enumerate(texts)]
    header = [
        "tree",
        "version=v4",
        f"num_class={n_outputs}",
        f"num_tree_per_iteration={n_outputs}",
        "label_index=0",
        f"max_feature_idx={len(names) - 1}",
        f"objective={objective}",
        "feature_names=" + " ".join(map(escaped, names)),
        "feature_infos=" + " ".join(_domain(coded.get(k)) for k in range(len(names))),
        "tree_sizes=" + " ".join(str(len(tree)) for tree in trees),
    ]
    categories = [coding.categories for coding in coded.values() if coding.categories is not None]
    # shap looks for the objective here.
    parameters = f"parameters:\n[objective: {objective.split()[0]}]\n\nend of parameters"
    footer = f"end of trees\n\n{parameters}\n\npandas_categorical:{json.dumps(categories)}\n"
    return "".join(["\n".join(header), "\n\n", *trees, footer])


def codings(model: Any) -> dict[int, Coding]:
    """For each categorical feature, in order."""
    by_dtype = isinstance(model.categorical_features, str)
    columns = sorted(fitted_model(model).schema.columns.items())
    return {k: _coding(column, by_dtype) for k, column in columns if column.levels is not None}


def escaped(name: str) -> str:
    """`urllib.parse.unquote` undoes it."""
    return _RESERVED.sub(lambda match: quote(match[0]), name)


def lightgbm_inputs(model: Any, X: Any) -> Any:
    """X as the model from `to_lightgbm` reads it: a float64 matrix, sparse if X is.

    Levels become codes and times seconds, and the model's derived columns follow X's own.
    """
    read_exportable(model)
    table = features_of(model, X)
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


def tree_texts(forest: Forest, coded: dict[int, Coding], outputs: range) -> Iterator[str]:
    """One for each of these in turn. As in LightGBM's own, an output's first holds its base."""
    layout = ForestLayout(forest)
    values = _with_inner_means(layout)
    by_output: dict[int, list[str]] = {output: [] for output in outputs}
    trees = zip(forest.trees.first_output, _shapes(layout, coded), strict=True)
    for first_output, (shape, splits, leaves) in trees:
        both = zip(values[splits].T, values[leaves].T, strict=True)
        for output, (inner, outer) in enumerate(both, first_output):
            if output not in outputs:
                continue
            base = 0.0 if by_output[output] else forest.base[output]
            by_output[output].append(
                f"{shape}leaf_value={_listed(outer + base)}\n"
                f"internal_value={_listed(inner + base, '%g')}\nis_linear=0\nshrinkage=1\n"
            )
    return chain.from_iterable(zip(*by_output.values(), strict=True))


def _outputs(model: Model, output: int | None) -> range:
    count = len(model.forest.base)
    if output is None:
        return range(1, 2) if model.output is SHARES and count == 2 else range(count)
    if model.output.is_binary or model.output.is_coupled:
        raise ValueError(
            "A boosted classifier's probabilities depend on each other, so one class cannot be "
            "written alone. Leave out `output`."
        )
    if isinstance(output, bool) or not isinstance(output, Integral) or not 0 <= output < count:
        raise ValueError(f"output must be None or from 0 to {count - 1}; got {output!r}.")
    return range(output, output + 1)


def _objective(model: Any, n_outputs: int) -> str:
    output = fitted_model(model).output
    if isinstance(model, GradientBoostingRanker):
        return "lambdarank"
    if output.is_linear:  # under "custom", LightGBM predicts the raw scores
        return "custom" if n_outputs > 1 else "regression"
    if output.is_coupled:
        return f"multiclass num_class:{n_outputs}"
    if output.activation is expit:
        kind = f"multiclassova num_class:{n_outputs}" if n_outputs > 1 else "binary"
        return f"{kind} sigmoid:{output.scale:g}"
    if output.is_log and n_outputs == 1:
        return "poisson"
    if output.is_log:
        raise ValueError(
            "LightGBM cannot apply a log link to several targets. Write each alone, with "
            "`output`, or use to_onnx."
        )
    raise ValueError(f"LightGBM has no objective with the link {output.name!r}.")


def _domain(coding: Coding | None) -> str:
    if coding is None:
        return "[-inf:inf]"  # the training range is not kept
    return ":".join(map(str, [-1, *coding.codes.tolist()]))


def _check(model: Model) -> None:
    if not model.output.is_additive:
        raise ValueError(
            "LightGBM cannot take the weighted median of trees, as AdaBoostRegressor does. "
            "Use to_onnx."
        )
    if model.output.is_quantiles:
        raise ValueError(
            "LightGBM cannot sort several quantiles so that they never cross. Use to_onnx."
        )
    nodes = model.forest.trees.nodes
    by_value, sizes = (nodes["left"] > 0) & (nodes["n_words"] == 0), np.abs(nodes["threshold"])
    tiny = nodes[by_value & (sizes > 0) & (sizes <= NEAR_ZERO)]
    if len(tiny):
        raise ValueError(
            f"The model splits column {model.feature_names[tiny['feature'][0]]!r} at "
            f"{tiny['threshold'][0]:.3g}, but LightGBM reads numbers that small as 0. Scale the "
            "column up and fit again, or use to_onnx."
        )


def _warn_of_recoding(model: Model, coded: dict[int, Coding]) -> None:
    """LightGBM would misread these in silence: an array, and categories that became text."""
    schema = model.schema
    for feature, coding in coded.items():
        is_misread = schema.labels is None or schema.columns[feature].respelled
        if coding.categories is not None and is_misread:
            warnings.warn(
                f"LightGBM would misread the levels of column {model.feature_names[feature]!r}. "
                "Predict from lightgbm_inputs(model, X), and not from X.",
                stacklevel=3,
            )
            return


def _coding(column: Column, by_dtype: bool) -> Coding:
    levels: list[Any] = list(column.levels or ())
    is_listed = column.kind == "numbers" and not by_dtype
    if is_listed and all(0 <= level < _MOST_CODES and level % 1 == 0 for level in levels):
        return Coding(np.array(levels, np.int64), None)
    # A few go in pandas's order. Of many, the commonest come first, which keeps sets short.
    categories = sorted(levels) if len(levels) <= CODES_PER_WORD else levels
    codes = {level: code for code, level in enumerate(categories)}
    return Coding(np.array([codes[level] for level in levels], np.int64), categories)


def _shapes(layout: ForestLayout, coded: dict[int, Coding]) -> Iterator[tuple[str, Ints, Ints]]:
    """For each tree, the lines that its outputs share, its splits and its leaves."""
    nodes = layout.trees.nodes
    roots = layout.trees.roots
    splits = layout.splits
    leaves = layout.leaves
    first_split, first_leaf = np.searchsorted(splits, roots), np.searchsorted(leaves, roots)
    numbers = np.empty(len(nodes), np.int64)  # within a tree; a leaf's is complemented
    numbers[splits] = np.arange(len(splits)) - first_split[layout.tree_of[splits]]
    numbers[leaves] = ~(np.arange(len(leaves)) - first_leaf[layout.tree_of[leaves]])

    by_level = nodes["n_words"] > 0
    # LightGBM sends missing and unseen levels right, so a split that sends them left is mirrored.
    mirrored = by_level & nodes["missing_left"]
    sets = _level_sets(layout, np.flatnonzero(by_level), coded)
    types = np.where(by_level, _CATEGORICAL, _MISSING_LEFT * nodes["missing_left"])
    types |= _NAN_IS_MISSING

    for tree in range(len(roots) - 1):
        inner = splits[first_split[tree] : first_split[tree + 1]]
        outer = leaves[first_leaf[tree] : first_leaf[tree + 1]]
        own_sets = [next(sets) for _ in range(by_level[inner].sum())]
        thresholds = nodes["threshold"][inner].astype(object)
        thresholds[thresholds == 0] = _FOR_ZERO
        thresholds[by_level[inner]] = range(len(own_sets))
        leaf_rows, inner_rows = _listed(nodes["n_rows"][outer]), _listed(nodes["n_rows"][inner])
        lines = {
            "num_leaves": len(outer),
            "num_cat": len(own_sets),
            "split_feature": _listed(nodes["feature"][inner]),
            "split_gain": _listed(nodes["gain"][inner], "%g"),
            "threshold": _listed(thresholds),
            "decision_type": _listed(types[inner]),
            "left_child": _listed(numbers[layout.left[inner] + mirrored[inner]]),
            "right_child": _listed(numbers[layout.left[inner] + ~mirrored[inner]]),
            "leaf_weight": leaf_rows,
            "leaf_count": leaf_rows,
            "internal_weight": inner_rows,
            "internal_count": inner_rows,
        }
        if own_sets:
            lines["cat_boundaries"] = _listed(np.cumsum([0, *map(len, own_sets)]))
            lines["cat_threshold"] = _listed(np.concatenate(own_sets))
        yield "".join(f"{key}={text}\n" for key, text in lines.items()), inner, outer


def _level_sets(layout: ForestLayout, splits: Ints, coded: dict[int, Coding]) -> Iterator[Array]:
    """For each split, 32-bit words with the codes that go the other way from missing values."""
    levels, first = unpack_level_sets(layout.trees, splits)
    known: dict[int, Bools] = {}
    for feature, coding in coded.items():
        n_words = coding.codes.max(initial=0) // CODES_PER_WORD + 1
        known[feature] = np.isin(np.arange(n_words * CODES_PER_WORD), coding.codes)
    described = layout.trees.nodes[["feature", "missing_left"]][splits].tolist()
    for k, (feature, mirrored) in enumerate(described):
        bits = known[feature] & mirrored
        bits[coded[feature].codes[levels[first[k] : first[k + 1]]]] = not mirrored
        words = np.packbits(bits, bitorder="little").view("<u4")
        yield words[: words.nonzero()[0].max(initial=0) + 1]


def _with_inner_means(layout: ForestLayout) -> Floats:
    """[node, output], where a split has the mean of its training rows' leaves."""
    values, n_rows = layout.trees.values.copy(), layout.trees.nodes["n_rows"]
    for splits in reversed(layout.splits_by_depth()):
        left = layout.left[splits]
        share = (n_rows[left] / np.maximum(n_rows[splits], 1))[:, None]
        values[splits] = share * values[left] + (1 - share) * values[left + 1]
    return values


def _listed(items: Array, form: str = "%r") -> str:
    return " ".join([form] * len(items)) % tuple(items.tolist())
