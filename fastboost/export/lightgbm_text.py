"""LightGBM's model text, version 4: what surrounds the trees."""

import json
import warnings
from numbers import Integral
from typing import Any

import numpy as np

from fastboost.estimators.ranker import GradientBoostingRanker
from fastboost.export.lightgbm_columns import NEAR_ZERO, Coding, codings, escaped
from fastboost.export.lightgbm_trees import tree_texts
from fastboost.export.reading import read_exportable, with_offset
from fastboost.model.fitted import Fitted

# For one output, and for several. Under "custom", LightGBM predicts the raw scores.
_OBJECTIVES = {
    "identity": ("regression", "custom"),
    "log": ("poisson", None),
    "logit": ("binary sigmoid:1", None),
    "half_logit": ("binary sigmoid:2", None),
    "softmax": (None, "multiclass num_class:{}"),
    "labels": ("binary sigmoid:1", "multiclassova num_class:{} sigmoid:1"),
    "shares": ("regression", "custom"),
    "label_shares": ("regression", "custom"),
}
_BEYOND_LIGHTGBM = {
    "median": "take the weighted median of trees, as AdaBoostRegressor does",
    "sorted": "sort several quantiles so that they never cross",
}


def to_lightgbm(model: Any, *, output: int | None = None, offset: float | None = None) -> str:
    """The model as text for `lightgbm.Booster(model_str=...)`.

    It predicts from `lightgbm_inputs(model, X)`, or from X itself where LightGBM can read that
    and the model has no derived columns. A classifier of two classes predicts the second's
    probability.

    `output` is the number of one target, label, or class of a forest or tree, to write alone.
    Treelite and lleaves need that, as they read several outputs only of boosted classifiers.
    A model that was fitted with offsets needs an `offset`, which is the same for all rows.
    """
    fitted = with_offset(read_exportable(model), offset)
    _check(fitted)
    coded, names = codings(model), fitted.feature_names
    _warn_of_recoding(fitted, coded)
    outputs = _outputs(fitted, output)
    n_outputs, objective = len(outputs), _objective(model, len(outputs))
    texts = tree_texts(fitted.forest, coded, outputs)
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


def _outputs(fitted: Fitted, output: int | None) -> range:
    count = len(fitted.forest.base)
    if output is None:
        return range(1, 2) if fitted.link == "shares" and count == 2 else range(count)
    if fitted.link in ("logit", "half_logit", "softmax"):
        raise ValueError(
            "A boosted classifier's probabilities depend on each other, so one class cannot be "
            "written alone. Leave out `output`."
        )
    if isinstance(output, bool) or not isinstance(output, Integral) or not 0 <= output < count:
        raise ValueError(f"output must be None or from 0 to {count - 1}; got {output!r}.")
    return range(output, output + 1)


def _objective(model: Any, n_outputs: int) -> str:
    if isinstance(model, GradientBoostingRanker):
        return "lambdarank"
    link = model._fitted.link
    objective = _OBJECTIVES[link][n_outputs > 1 or link == "softmax"]
    if objective is None:
        raise ValueError(
            "LightGBM cannot apply a log link to several targets. Write each alone, with "
            "`output`, or use to_onnx."
        )
    return objective.format(n_outputs)


def _domain(coding: Coding | None) -> str:
    if coding is None:
        return "[-inf:inf]"  # the training range is not kept
    return ":".join(map(str, [-1, *coding.codes.tolist()]))


def _check(fitted: Fitted) -> None:
    if lacking := _BEYOND_LIGHTGBM.get(fitted.link):
        raise ValueError(f"LightGBM cannot {lacking}. Use to_onnx.")
    nodes = fitted.forest.trees.nodes
    by_value, sizes = (nodes["left"] > 0) & (nodes["n_words"] == 0), np.abs(nodes["threshold"])
    tiny = nodes[by_value & (sizes > 0) & (sizes <= NEAR_ZERO)]
    if len(tiny):
        raise ValueError(
            f"The model splits column {fitted.feature_names[tiny['feature'][0]]!r} at "
            f"{tiny['threshold'][0]:.3g}, but LightGBM reads numbers that small as 0. Scale the "
            "column up and fit again, or use to_onnx."
        )


def _warn_of_recoding(fitted: Fitted, coded: dict[int, Coding]) -> None:
    """LightGBM would misread these in silence: an array, and categories that became text."""
    schema = fitted.schema
    for feature, coding in coded.items():
        if coding.categories is not None and (
            schema.labels is None or schema.columns[feature].respelled
        ):
            warnings.warn(
                f"LightGBM would misread the levels of column {fitted.feature_names[feature]!r}. "
                "Predict from lightgbm_inputs(model, X), and not from X.",
                stacklevel=3,
            )
            return
