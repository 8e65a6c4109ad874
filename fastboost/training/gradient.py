"""Gradient boosting."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from fastboost.data.bins import WIDE_FEATURES, BinLimits, fit_bins
from fastboost.data.sample import Sample, without_idle_features
from fastboost.losses import Loss
from fastboost.losses.custom import Custom
from fastboost.model.forest import Forest, attach_level_sets
from fastboost.records import (
    GROWING_NODE,
    NODE,
    Binning,
    Constraints,
    Floats,
    Ints,
    TreeLimits,
    Trees,
)
from fastboost.rows.threads import ThreadRows
from fastboost.training.constant import find_constant
from fastboost.training.crews import Crews
from fastboost.training.stopping import Stopping

Curves = dict[str, list[float]]  # a value for the initial scores, and one for each round


class Settings(NamedTuple):
    n_rounds: int
    limits: TreeLimits
    constraints: Constraints
    max_bins: int
    subsample: float
    start_at_zero: bool
    seed: int
    n_threads: int


class Booster:
    """A fit under way, to `samples[0]` and validated on `samples[1]` if there is one."""

    def __init__(
        self, samples: list[Sample], loss: Loss, settings: Settings, earlier: Forest | None
    ) -> None:
        self.settings, self._samples, self._loss, self._earlier = settings, samples, loss, earlier
        self.n_rounds = earlier.n_rounds if earlier else 0
        self.curves: Curves = {}
        self._trees: list[bytes] = []
        self._n_features = samples[0].table.n_features

        limits, n_threads = settings.limits, settings.n_threads
        useful, self._features = without_idle_features(samples, limits.min_rows)
        is_wide = self._n_features > WIDE_FEATURES
        bin_limits = BinLimits(settings.max_bins, is_wide, limits.min_level_rows)
        self._binning = fit_bins(useful[0].table, useful[0].weights, bin_limits, n_threads)
        self.rows = ThreadRows(useful, self._binning, loss, limits.max_leaves, n_threads)
        constraints = _narrowed(settings.constraints, self._features)
        self._crews = Crews(self.rows, self._binning, limits, constraints, settings.seed)

    def start(self) -> None:
        """Set the rows' scores: those of the earlier forest, or else the initial constant."""
        if self._earlier:
            self._base = self._earlier.base
            for k, sample in enumerate(self._samples):
                scores = self._earlier.scores(sample.table, self.settings.n_threads, sample.offsets)
                self.rows.scores(k)[:] = scores
        else:
            zeros = np.zeros(self._loss.n_outputs)
            self._base = zeros if self.settings.start_at_zero else self._best_constant()
            self._set_scores(self._base)

    def add_round(self) -> None:
        if self.settings.subsample < 1:
            self.rows.sample(self.settings.seed, self.n_rounds, self.settings.subsample)
        self._trees += self._crews.grow_round(self.n_rounds)
        self.n_rounds += 1

    def forest(self) -> Forest:
        """The model so far."""
        grown = _assemble(self._base, self._trees, self._binning)
        grown = grown.renumbered(self._features, self._n_features)
        return self._earlier.followed_by(grown) if self._earlier else grown

    def _set_scores(self, base: Floats) -> None:
        for k, sample in enumerate(self._samples):
            offsets = np.broadcast_to(
                0 if sample.offsets is None else sample.offsets, (len(sample.targets), len(base))
            )
            for output, scores in enumerate(self.rows.scores(k).T):
                np.add(base[output], offsets[:, output], out=scores)

    def _best_constant(self) -> Floats:
        loss, (_, targets, weights, offsets, *_) = self._loss, self._samples[0]
        is_custom = isinstance(loss, Custom)
        if offsets is not None and loss.link in ("identity", "sorted") and not is_custom:
            return loss.best_constant(targets.reshape(len(targets), -1) - offsets, weights)
        base = loss.best_constant(targets, weights)
        if offsets is not None:
            base = base - np.average(offsets, axis=0, weights=weights)
        if is_custom or offsets is not None:
            return find_constant(self._sums_at, base, coupled=loss.link == "softmax")
        return base

    def _sums_at(self, base: Floats) -> tuple[Floats, Floats]:
        self._set_scores(base)
        return self.rows.derivative_sums()


class Watcher(Protocol):
    def before_round(self) -> None: ...

    def after_round(self, booster: Booster) -> bool:
        """Whether to go on."""


def boost(
    booster: Booster,
    earlier_curves: Curves,
    score: Callable[[Floats], float] | None,
    stopping: Stopping | None,
    watcher: Watcher,
) -> int:
    """Add rounds until there are enough or something says stop. Return how many to keep."""

    def measure() -> dict[str, float]:
        train, validation = booster.rows.differentiate()
        watched = booster.rows.scores(int(validation is not None))
        figures = {
            "train_loss": train,
            "validation_loss": validation,
            "score": score and score(watched),
        }
        return {name: value for name, value in figures.items() if value is not None}

    with booster.rows.team:
        booster.start()
        curves, unknown = booster.curves, [np.nan] * (booster.n_rounds + 1)
        for name, now in measure().items():
            curves[name] = [*earlier_curves.get(name, unknown)[:-1], now]
        if stopping:
            stopping.resume(curves, earlier_curves)
        while booster.n_rounds < booster.settings.n_rounds and not (stopping and stopping.is_done):
            watcher.before_round()
            booster.add_round()
            for name, value in measure().items():
                curves[name].append(value)
            if stopping:
                stopping.observe(curves)
            if not watcher.after_round(booster):
                break
    return stopping.best_round if stopping else booster.n_rounds


def _narrowed(constraints: Constraints, features: Ints) -> Constraints:
    directions, groups, _ = constraints
    return constraints._replace(
        directions=None if directions is None else directions[features],
        groups=None if groups is None else np.ascontiguousarray(groups[:, features]),
    )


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
    features, cuts = grown["feature"][by_value], grown["cut"][by_value]
    nodes["threshold"][by_value] = binning.edges[features, cuts - 1]
    left_levels = [node["levels"][: node["cut"]] - 1 for node in grown[by_level]]
    level_sets = attach_level_sets(nodes, np.flatnonzero(by_level), left_levels)
    roots = np.cumsum([0, *map(len, trees)]) // GROWING_NODE.itemsize
    first_output = np.arange(len(trees)) % len(base)
    flat = Trees(nodes, grown["value"][:, None].copy(), roots, first_output, level_sets)
    return Forest(base, flat, trees_per_round=len(base), n_features=len(binning.edges))
