"""Go on from any boosted model: its scores become offsets, and the new trees follow its own."""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from fastboost.data.dataset import Dataset
from fastboost.features.base import FeatureTransform, with_derived
from fastboost.model.forest import Forest
from fastboost.model.model import Model, all_seen
from fastboost.model.trees import NODE, TreeList, Trees
from fastboost.objectives import Objective


def as_initial(model: Model, objective: Objective, has_offsets: bool) -> Model:
    """On the objective's scale, if the model is one that it can go on from."""
    if model.is_external or not model.record.history or not model.output.is_additive:
        raise ValueError(
            "init_model must be a sum of boosted trees: gradient boosting's, or an "
            "AdaBoostClassifier's."
        )
    forest, output = copy.copy(model.forest), objective.output  # so that its own stays packed
    model = replace(model, forest=forest, needs_offset=model.needs_offset or has_offsets)
    if model.output.is_binary and output.is_binary:  # log odds, or half of them
        factor = model.output.scale / output.scale
        return replace(model, forest=forest.with_outputs_scaled(np.array([factor])), output=output)
    if (model.output, model.n_outputs) != (output, objective.n_outputs):
        raise ValueError("init_model has another link or other targets than this fit.")
    return model


def with_initial_scores(data: Dataset, initial: Model, n_threads: int) -> Dataset:
    initial.check_offsets(data.offsets)
    n_threads = n_threads if data.is_local else 1
    work = partial(_with_scores_as_offsets, initial.forest, initial.transforms, n_threads)
    return data.changed(work, reads_table=True)


def continued(initial: Model, later: Model) -> Model:
    """One model of the two. `later` was fitted with the other's scores as offsets."""
    n_own, n_first = initial.schema.n_features, initial.forest.n_features
    features = np.arange(later.forest.n_features)
    features[n_own:] += n_first - n_own
    n_features = n_first + len(features) - n_own
    first = replace(initial.forest, n_features=n_features)
    second = _without_base(later.forest.renumbered(features, n_features))
    per_round = max(first.trees_per_round, second.trees_per_round)
    width = max(forest.trees.values.shape[1] for forest in (first, second))
    first, second = (_reshaped(forest, per_round, width) for forest in (first, second))
    before, n_rounds = initial.record, first.n_rounds
    history = {
        name: np.append(before.history.get(name, np.full(n_rounds, np.nan)), values)
        for name, values in later.record.history.items()
    }
    starts = {name: before.initial.get(name, math.nan) for name in history}
    record = later.record._replace(
        history=history, initial=starts, seen=all_seen(later.record.seen, initial)
    )
    transforms = initial.transforms + later.transforms
    forest = first.followed_by(second)
    return replace(initial, forest=forest, transforms=transforms, calibration=None, record=record)


def _with_scores_as_offsets(
    forest: Forest, transforms: Sequence[FeatureTransform], n_threads: int, partition: Dataset
) -> Dataset:
    table = with_derived(partition.table, transforms, n_threads)
    return partition.replace(offsets=forest.scores(table, n_threads, partition.offsets))


def _without_base(forest: Forest) -> Forest:
    """With its base in the first tree of each output, so that earlier rounds stay as they were."""
    trees, values = forest.trees, forest.trees.values.copy()
    for tree in np.unique(trees.first_output, return_index=True)[1]:
        nodes, first = slice(*trees.roots[tree : tree + 2]), trees.first_output[tree]
        is_leaf = trees.nodes["left"][nodes, None] == 0
        values[nodes] += is_leaf * forest.base[first : first + values.shape[1]]
    return replace(forest, base=0 * forest.base, trees=trees._replace(values=values))


def _reshaped(forest: Forest, per_round: int, width: int) -> Forest:
    """With empty trees up to so many a round, and with so many outputs in each leaf."""
    trees = forest.trees
    if trees.values.shape[1] < width:
        values = np.zeros((len(trees.nodes), width))
        outputs = trees.first_output.repeat(np.diff(trees.roots))
        values[np.arange(len(values)), outputs] = trees.values[:, 0]
        trees = trees._replace(values=values, first_output=0 * trees.first_output)
    if forest.trees_per_round == per_round:
        return replace(forest, trees=trees)
    leaf = np.zeros(1, NODE)
    leaf["n_rows"] = 1
    empty = Trees(leaf, np.zeros((1, width)), np.arange(2), np.arange(1), trees.level_sets[:0])
    order = np.full((forest.n_rounds, per_round), forest.n_trees)
    order[:, : forest.trees_per_round] = np.arange(forest.n_trees).reshape(forest.n_rounds, -1)
    padded = replace(forest, trees=TreeList(trees, empty).finish(), trees_per_round=per_round)
    padded = padded.reordered(order.ravel())
    # The outputs take turns, as in any other forest; LightGBM's format relies on that.
    padded.trees.first_output[:] = np.arange(padded.n_trees) % (len(forest.base) // width)
    return padded
