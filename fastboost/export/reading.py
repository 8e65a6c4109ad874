"""The model that an export is given: checked, and laid out as both formats list it."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastboost.arrays import Ints
from fastboost.estimators.base import fitted_model
from fastboost.estimators.explaining import Explainable
from fastboost.model.forest import Forest
from fastboost.model.model import Model
from fastboost.parameters import FINITE, NONE


def read_exportable(model: Any) -> Model:
    if not isinstance(model, Explainable):
        kind = type(model)
        hint = " Pass its last step." if hasattr(model, "steps") else ""
        raise ValueError(
            "Only fastboost's classifiers, regressors and ranker can be exported; got "
            f"{kind.__module__.partition('.')[0]}'s {kind.__name__}.{hint}"
        )
    if fitted_model(model).is_external:
        raise ValueError(
            "This model's learners are copies of its estimator, so it has no trees to export."
        )
    if "" in (labels := fitted_model(model).schema.labels or ()):
        raise ValueError(
            f"Column {labels.index('')} has an empty name, which neither ONNX nor LightGBM can "
            "hold. Name it and fit again."
        )
    return fitted_model(model)


def with_offset(model: Model, offset: float | None) -> Model:
    """Neither format takes an offset for each row, so one for all rows becomes part of the base."""
    (FINITE | NONE).check("offset", offset)
    if offset is not None and not model.needs_offset:
        raise ValueError("offset is for a model that was fitted with one.")
    if offset is not None:
        return replace(model, forest=replace(model.forest, base=model.forest.base + offset))
    if model.needs_offset:
        raise ValueError(
            "This model was fitted with an offset, which an export cannot take for each row. Pass "
            "offset=0 to export the rate per unit of exposure, and apply the exposure afterwards."
        )
    return model


class ForestLayout:
    """Nodes are counted from the forest's first."""

    def __init__(self, forest: Forest) -> None:
        self.trees = trees = forest.trees
        self.is_leaf = trees.nodes["left"] == 0
        self.splits, self.leaves = np.flatnonzero(~self.is_leaf), np.flatnonzero(self.is_leaf)
        self.tree_of = np.repeat(np.arange(forest.n_trees), np.diff(trees.roots))  # [node]
        self.left = trees.roots[self.tree_of] + trees.nodes["left"]  # [node]; a leaf has its root

    def splits_by_depth(self) -> list[Ints]:
        by_depth, reached = [], self.trees.roots[:-1]
        while len(reached := reached[~self.is_leaf[reached]]):
            by_depth.append(reached)
            reached = np.append(self.left[reached], self.left[reached] + 1)
        return by_depth

    def preorder(self) -> Ints:
        """The nodes, tree by tree: a split, all that lies to its left, and then the rest."""
        by_depth, sizes = self.splits_by_depth(), np.ones(len(self.left), np.int64)
        for splits in reversed(by_depth):
            sizes[splits] += sizes[self.left[splits]] + sizes[self.left[splits] + 1]
        places = np.arange(len(self.left))  # a root keeps its own
        for splits in by_depth:
            left = self.left[splits]
            places[left] = places[splits] + 1
            places[left + 1] = places[left] + sizes[left]
        return np.argsort(places)
