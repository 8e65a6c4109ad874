"""Gradient boosting."""

from typing import NamedTuple

import numpy as np

from fastboost.data.bins import WIDE_FEATURES, BinLimits, fit_bins
from fastboost.data.sample import Sample, without_idle_features
from fastboost.losses import Loss
from fastboost.model.forest import Forest, attach_level_sets
from fastboost.records import GROWING_NODE, NODE, Binning, Floats, TreeLimits, Trees
from fastboost.rows.threads import ThreadRows
from fastboost.training.crews import Crews
from fastboost.training.progress import Progress
from fastboost.training.stopping import Stopping


class Settings(NamedTuple):
    n_rounds: int
    limits: TreeLimits
    max_bins: int
    subsample: float
    start_at_zero: bool
    stopping: Stopping | None
    seed: int
    n_threads: int


def boost(
    samples: list[Sample], loss: Loss, settings: Settings, progress: Progress
) -> tuple[Forest, Floats]:
    """Fit to `samples[0]` and validate on `samples[1]`, if there is one.

    Return the forest, and [round + 1, (training, validation)] losses from the initial scores on.
    """
    limits, stopping, n_features = settings.limits, settings.stopping, samples[0].table.n_features
    samples, features = without_idle_features(samples, limits.min_rows)
    train = samples[0]
    bin_limits = BinLimits(settings.max_bins, n_features > WIDE_FEATURES, limits.min_level_rows)
    binning = fit_bins(train.table, train.weights, bin_limits, settings.n_threads)
    rows = ThreadRows(samples, binning, loss, limits.max_leaves, settings.n_threads)
    crews = Crews(rows, binning, limits, settings.seed)
    base = np.zeros(loss.n_outputs)
    if not settings.start_at_zero:
        base = loss.best_constant(train.targets, train.weights)
    rows.set_scores(base)

    watched = len(samples) - 1
    trees: list[bytes] = []
    with rows.team:
        losses = [rows.differentiate()]
        for round_ in range(settings.n_rounds):
            if stopping and stopping.should_stop(losses[-1][watched]):
                break
            if settings.subsample < 1:
                rows.sample(settings.seed, round_, settings.subsample)
            trees += crews.grow_round(round_)
            losses.append(rows.differentiate())
            progress(round_ + 1, train_loss=losses[-1].train, validation_loss=losses[-1].validation)

    history = np.array(losses)
    n_rounds = 1 + int(history[1:, watched].argmin()) if stopping else settings.n_rounds
    forest = _assemble(base, trees[: n_rounds * len(base)], binning)
    return forest.renumbered(features, n_features), history[: n_rounds + 1]


def _assemble(base: Floats, trees: list[bytes], binning: Binning) -> Forest:
    """Put cuts in the features' own values, so that prediction needs no bins."""
    grown = np.frombuffer(b"".join(trees), GROWING_NODE)
    is_split = grown["left"] > 0
    nodes, splits = np.zeros(len(grown), NODE), grown[is_split]
    nodes["n_rows"] = grown["n_rows"]
    for field in "left", "feature", "missing_left", "gain":
        nodes[field][is_split] = splits[field]
    by_level = is_split & binning.is_categorical[nodes["feature"]]
    by_value = is_split & ~by_level
    nodes["threshold"][by_value] = binning.edges[
        grown["feature"][by_value], grown["cut"][by_value] - 1
    ]
    left_levels = [node["levels"][: node["cut"]] - 1 for node in grown[by_level]]
    level_sets = attach_level_sets(nodes, np.flatnonzero(by_level), left_levels)
    roots = np.cumsum([0, *map(len, trees)]) // GROWING_NODE.itemsize
    first_output = np.arange(len(trees)) % len(base)
    flat = Trees(nodes, grown["value"][:, None].copy(), roots, first_output, level_sets)
    return Forest(base, flat, trees_per_round=len(base), n_features=len(binning.edges))
