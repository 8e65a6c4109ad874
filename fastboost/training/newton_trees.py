"""Histogram trees as the learners of gradient boosting."""

from typing import Any, NamedTuple

import numpy as np

from fastboost.data.bins import BinLimits, fit_bins, thinning_for
from fastboost.data.sample import Sample, without_idle_features
from fastboost.losses import Loss
from fastboost.model.forest import Forest, attach_level_sets
from fastboost.records import (
    GROWING_NODE,
    MAX_BINS,
    MAX_SPLIT_LEVELS,
    NODE,
    Array,
    Binning,
    Constraints,
    Floats,
    Ints,
    TreeLimits,
    Trees,
)
from fastboost.rows.projected import ProjectedRows
from fastboost.rows.seam import Grower, Scored, VectorRows
from fastboost.rows.threads import ThreadRows
from fastboost.training.crews import Crews
from fastboost.training.statistics import Statistics


class TreeSettings(NamedTuple):
    limits: TreeLimits
    constraints: Constraints = Constraints()
    max_bins: int = MAX_BINS
    seed: int = 0
    features: Ints | None = None  # those to split on; None for all
    impurity: int | None = None  # what splits lower in place of the loss, if rows have labels
    earlier: Forest | None = None  # the model that these trees will follow


class Holder:
    """Where the rows live: here, with this process's threads. Subclasses hold them elsewhere."""

    def __init__(self, labels: Array | None = None) -> None:
        """With `labels`, the rows count their classes, for `TreeSettings.impurity`."""
        self._labels = labels

    def fit_bins(self, train: Sample, limits: BinLimits, n_threads: int) -> Binning:
        return fit_bins(train.table, train.weights, limits, n_threads)

    def hold(
        self,
        samples: list[Sample],
        binning: Binning,
        loss: Loss,
        settings: TreeSettings,
        n_threads: int,
    ) -> tuple[Scored, Grower]:
        limits, constraints, _, seed, _, impurity, _ = settings
        rows = ThreadRows(samples, binning, loss, limits.max_leaves, n_threads, self._labels)
        return rows, Crews(rows, binning, limits, constraints, seed, impurity)

    def hold_classes(self, samples: list[Sample], loss: Loss, shapes: Any) -> VectorRows:
        """`shapes` is what `hold` made of the same samples, for a lone output."""
        return ProjectedRows(samples, loss, shapes)

    def derive(self, columns: Array, train: Sample, n_threads: int) -> Statistics:
        return Statistics(columns, train, n_threads)


class NewtonTrees:
    """Implements `Regressors`. A round has a tree for each output."""

    def __init__(
        self,
        samples: list[Sample],
        loss: Loss,
        settings: TreeSettings,
        n_threads: int,
        holder: Holder,
    ) -> None:
        limits, self._n_features = settings.limits, samples[0].table.n_features
        needed = _split_features(settings.earlier) if settings.earlier else None
        useful, self._features = without_idle_features(
            samples, limits.min_rows, settings.features, needed
        )
        thinned = thinning_for(samples[0].n_rows, self._n_features, limits.min_rows)
        bin_limits = BinLimits(settings.max_bins, limits.min_level_rows, thinned)
        self._binning = holder.fit_bins(useful[0], bin_limits, n_threads)
        settings = settings._replace(constraints=_narrowed(settings.constraints, self._features))
        self.rows, self._grower = holder.hold(useful, self._binning, loss, settings, n_threads)
        self._seed, self.may_reverse = settings.seed, settings.constraints.directions is None
        self.trees: list[bytes] = []  # of GROWING_NODE

    def resume(self, earlier: Forest, n_threads: int) -> None:
        places = np.searchsorted(self._features, np.arange(self._n_features))
        self.rows.resume(earlier.renumbered(places, len(self._features)), n_threads)

    def add_round(self, round_: int, subsample: Any = 1.0) -> None:
        if subsample != 1:
            self.rows.sample(self._seed, round_, subsample)
        self.trees += self._grower.grow_round(round_)

    def model(self, base: Floats, n_rounds: int) -> Forest:
        grown = _assemble(base, self.trees[: n_rounds * len(base)], self._binning)
        return grown.renumbered(self._features, self._n_features)


def _split_features(forest: Forest) -> Ints:
    return forest.trees.nodes["feature"][forest.trees.nodes["left"] > 0]


def _narrowed(constraints: Constraints, features: Ints) -> Constraints:
    directions, groups, _ = constraints
    if directions is not None:  # derived columns, which come last, have none
        directions = np.append(directions, 0).take(features, mode="clip")
    groups = None if groups is None else np.ascontiguousarray(groups[:, features])
    return constraints._replace(directions=directions, groups=groups)


def _assemble(base: Floats, trees: list[bytes], binning: Binning) -> Forest:
    """Put cuts in the features' own values, so that prediction needs no bins."""
    grown = np.frombuffer(b"".join(trees), GROWING_NODE)
    is_split = grown["left"] > 0
    nodes = np.zeros(len(grown), NODE)
    nodes["n_rows"] = grown["n_rows"]
    for field in "left", "feature", "missing_left", "gain":
        np.copyto(nodes[field], grown[field], where=is_split)
    by_level = is_split & binning.is_categorical[nodes["feature"]]
    by_value = is_split & ~by_level
    features, cuts = grown["feature"][by_value], grown["cut"][by_value]
    nodes["threshold"][by_value] = binning.edges[features, cuts - 1]
    counts, levels = grown["cut"][by_level], grown["levels"][by_level]
    left_levels = levels[np.arange(MAX_SPLIT_LEVELS) < counts[:, None]] - 1
    level_sets = attach_level_sets(nodes, np.flatnonzero(by_level), counts, left_levels)
    roots = np.cumsum([0, *map(len, trees)]) // GROWING_NODE.itemsize
    first_output = np.arange(len(trees)) % len(base)
    flat = Trees(nodes, grown["value"][:, None].copy(), roots, first_output, level_sets)
    return Forest(base, flat, trees_per_round=len(base), n_features=len(binning.edges))
