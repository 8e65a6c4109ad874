"""LightGBM's model text, version 4: what surrounds the trees."""

import json
import warnings
from typing import Any

import numpy as np

from fastboost.estimators.ranker import GradientBoostingRanker
from fastboost.export.lightgbm_columns import NEAR_ZERO, Coding, codings, escaped
from fastboost.export.lightgbm_trees import tree_texts
from fastboost.export.reading import read_exportable
from fastboost.model.fitted import Fitted

# Without an objective, LightGBM predicts the raw scores. Shares need no more than that.
_OBJECTIVES = {
    "identity": "",
    "log": "poisson",
    "logit": "binary sigmoid:1",
    "half_logit": "binary sigmoid:2",
    "softmax": "multiclass num_class:{}",
    "labels": "multiclassova num_class:{} sigmoid:1",
    "shares": "",
    "label_shares": "",
}
_BEYOND_LIGHTGBM = {
    "median": "take the weighted median of trees, as AdaBoostRegressor does",
    "sorted": "sort several quantiles so that they never cross",
}


def to_lightgbm(model: Any) -> str:
    """The model as text for `lightgbm.Booster(model_str=...)`.

    It predicts from `lightgbm_inputs(model, X)`, or from X itself where LightGBM can read that
    and the model has no derived columns.
    """
    fitted = read_exportable(model)
    _check(fitted)
    coded, names = codings(model), fitted.feature_names
    _warn_of_recoding(fitted, coded)
    n_outputs, objective = len(fitted.forest.base), _objective(model)
    trees = [f"Tree={k}\n{text}\n\n" for k, text in enumerate(tree_texts(fitted.forest, coded))]
    header = [
        "tree",
        "version=v4",
        f"num_class={n_outputs}",
        f"num_tree_per_iteration={n_outputs}",
        "label_index=0",
        f"max_feature_idx={len(names) - 1}",
        *([f"objective={objective}"] if objective else []),
        "feature_names=" + " ".join(map(escaped, names)),
        "feature_infos=" + " ".join(_domain(coded.get(k)) for k in range(len(names))),
        "tree_sizes=" + " ".join(str(len(tree)) for tree in trees),
    ]
    categories = [coding.categories for coding in coded.values() if coding.categories is not None]
    footer = f"end of trees\n\npandas_categorical:{json.dumps(categories)}\n"
    return "".join(["\n".join(header), "\n\n", *trees, footer])


def _objective(model: Any) -> str:
    link, n_outputs = model._fitted.link, len(model._fitted.forest.base)
    if link == "identity" and n_outputs == 1:
        return "lambdarank" if isinstance(model, GradientBoostingRanker) else "regression"
    return _OBJECTIVES[link].format(n_outputs)


def _domain(coding: Coding | None) -> str:
    if coding is None:
        return "[-inf:inf]"  # the training range is not kept
    return ":".join(map(str, [-1, *coding.codes.tolist()]))


def _check(fitted: Fitted) -> None:
    lacking = _BEYOND_LIGHTGBM.get(fitted.link)
    if fitted.link == "log" and len(fitted.forest.base) > 1:
        lacking = "apply a log link to several targets"
    if lacking:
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
