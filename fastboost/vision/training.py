"""Train a cascade: mine false alarms, boost a stage until it meets its two rates, and repeat."""

import math
import warnings
from dataclasses import replace
from typing import Any, NamedTuple, Self, cast

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastboost.arrays import Array, Bools, Floats, Ints
from fastboost.boosting.adaboost import AdaBoostSettings, boost_classes
from fastboost.boosting.callbacks import Metrics, Progress, StopWhen
from fastboost.boosting.weak_learners import Stumps
from fastboost.data.dataset import Dataset
from fastboost.data.source import Columns
from fastboost.data.table import DenseTable, Table
from fastboost.model.forest import Forest
from fastboost.vision.cascade import Cascade
from fastboost.vision.features import Integrals, haar_features
from fastboost.vision.mining import Miner, jittered

_HELD_OUT = 0.2
_HELD_OUT_COPIES = 4000
_COPIES_PER_OBJECT = 20
_FEWEST_WINDOWS = 500
_FEWEST_ALARMS = 0.05  # of those wanted; a stage would only learn fewer by heart

# On this grid sums are exact, so values that should tie do, and no cut falls between them.
_GRID = 2.0**-16

# A stage goes on from the score so far, which saves stumps. Carried whole, that score would put
# most of the weight on a few outliers, so it is damped and the heaviest windows are capped.
_CARRY = 0.8
_CAP_QUANTILE = 0.95
_LEAST_LOG_WEIGHT = -30
_SAME_SCORE = 1e-3


class Labelled(NamedTuple):
    windows: Floats  # normalised
    labels: Ints  # 1 for the object
    weights: Floats | None = None


class Goal(NamedTuple):
    detection_rate: float
    false_alarm_rate: float
    max_stumps: int


class CascadeSettings(NamedTuple):
    max_stages: int
    goal: Goal
    max_windows: int
    max_features: int
    seed: int
    n_threads: int


class Gate(NamedTuple):
    """A threshold, and the shares of the held-out windows that pass it."""

    threshold: float
    detection_rate: float
    false_alarm_rate: float


class Stage(NamedTuple):
    cascade: Cascade  # with the stage as its last
    gate: Gate
    history: dict[str, Floats]


def usual_detection_rate(n_objects: int) -> float:
    """Lower for few objects, or one odd one among those held out would stall the cascade."""
    return float(np.clip(1 - 0.5 / (_HELD_OUT * n_objects), 0.97, 0.995))


def train(
    windows: Floats,
    is_object: Bools,
    backgrounds: list[Array],
    settings: CascadeSettings,
    progress: Progress,
) -> list[Stage]:
    """Train on normalised windows. The last stage holds the whole cascade."""
    generator, shape = np.random.default_rng(settings.seed), (windows.shape[1], windows.shape[2])
    cascade, features, n_threads = Cascade.empty(shape), haar_features(*shape), settings.n_threads
    objects, held_out = _split(windows[is_object & windows.any(axis=(1, 2))], generator)
    miner = Miner(objects, windows[~is_object], backgrounds, n_threads)
    count = min(settings.max_windows, max(_COPIES_PER_OBJECT * len(objects), _FEWEST_WINDOWS))
    stages: list[Stage] = []
    while len(stages) < settings.max_stages:
        alarms = miner.mine(cascade, round(count / (1 - _HELD_OUT)), generator)
        if stages and len(alarms.lots) < max(_FEWEST_ALARMS * count, 2):
            break
        by_lot, n_held = np.argsort(alarms.lots, kind="stable"), int(_HELD_OUT * len(alarms.lots))
        held_out_alarms, others = np.split(alarms.windows[by_lot], [max(n_held, 1)])
        held_out = cascade.passing(held_out, n_threads)
        copies = cascade.passing(jittered(objects, count, generator), n_threads)
        if len(copies) == 0:  # a low detection rate has lost them all
            break
        parts = [_labelled(others, copies), _labelled(held_out_alarms, held_out)]
        drawn = np.sort(generator.permutation(len(features))[: settings.max_features])

        stage = add_stage(cascade, parts, features[drawn], settings.goal, n_threads)
        stages.append(stage)
        cascade = stage.cascade
        progress(stumps=cascade.forest.n_trees, alarms=len(alarms.lots))
        if stage.gate.false_alarm_rate > settings.goal.false_alarm_rate:
            break  # it still rejects many at no more cost in objects, but the next would do worse
    if stages[0].gate.false_alarm_rate > settings.goal.false_alarm_rate:
        warnings.warn(
            f"The first stage passes {stages[0].gate.false_alarm_rate:.0%} of false alarms, which "
            "is above false_alarm_rate, so it is the only one. Check that the objects are aligned "
            "and absent from the backgrounds, or raise max_stumps.",
            ConvergenceWarning,
            stacklevel=3,
        )
    return stages


class HaarTable:
    """As much of a `Table` as the stump search reads. Each value is computed when it is wanted."""

    def __init__(self, windows: Floats, features: Ints) -> None:
        self._windows, self._features = windows, features
        self._integrals = Integrals(np.rint(windows / _GRID) * _GRID)
        self.n_rows, self.n_features = len(windows), len(features)
        self.n_entries = np.full(self.n_features, self.n_rows)
        self.is_categorical = np.zeros(self.n_features, np.bool_)

    def take(self, rows: Ints) -> Self:
        return type(self)(self._windows[rows], self._features)

    def columns(self, first: int, end: int) -> Columns:
        values = self.values(slice(first, end)).reshape(-1)
        return Columns(np.arange(end - first + 1) * self.n_rows, values, np.empty(0, np.int64))

    def values_at(self, rows: Ints, features: Ints) -> Floats:
        wanted, positions = np.unique(features, return_inverse=True)
        return self.values(wanted)[positions, rows]

    def values(self, features: Any) -> Floats:
        """[feature, row]."""
        return self._integrals.values(self._features[features])


class HaarStumps(Stumps):
    """A learner whose k-th stump splits on column k of `train`, which is filled once it is chosen.

    So the driver and the forest see an ordinary table, of only the features in `chosen`.
    """

    def __init__(
        self, parts: list[Labelled], features: Ints, n_rounds: int, n_threads: int
    ) -> None:
        """`parts` has the windows to train on, and then those held out."""
        self._tables = [HaarTable(part.windows, features) for part in parts]
        self._columns = [np.zeros((n_rounds, table.n_rows)) for table in self._tables]
        self.train, self._held_out = (
            Dataset(DenseTable.of_matrix(columns.T), part.labels, part.weights)
            for columns, part in zip(self._columns, parts, strict=True)
        )
        self.chosen: list[int] = []
        whole = self.train.replace(table=cast(Table, self._tables[0]))
        super().__init__([whole], 2, True, n_threads)

    def fit_next(self) -> float:
        error, feature = super().fit_next(), self._cuts[-1].feature
        for table, columns in zip(self._tables, self._columns, strict=True):
            columns[len(self.chosen)] = table.values([feature])[0]
        self.chosen.append(feature)
        return error

    def predict_held_out(self) -> Array:
        latest = self._in_columns(self._assemble(self._cuts[-1:]), len(self.chosen) - 1)
        return latest.scores(self._held_out.table, 1)[:, 0].astype(np.intp)

    def forest(self) -> Forest:
        return self._in_columns(self._assemble(self._cuts), 0)

    def _in_columns(self, stumps: Forest, first: int) -> Forest:
        nodes, roots = stumps.trees.nodes, stumps.trees.roots[:-1]
        nodes["feature"][roots] = first + np.arange(len(roots))
        return replace(stumps, n_features=len(self.chosen))


def add_stage(
    cascade: Cascade, parts: list[Labelled], features: Ints, goal: Goal, n_threads: int
) -> Stage:
    """`parts` has the windows to train on, and those held out. All pass the cascade so far."""
    cascade, (train, held_out) = cascade.scaled(_CARRY), parts
    train = train._replace(weights=_weights(cascade.score(train.windows, n_threads).scores, train))
    learner = HaarStumps([train, held_out], features, goal.max_stumps, n_threads)
    scores, is_object = cascade.score(held_out.windows, n_threads).scores, held_out.labels > 0
    gates: list[Gate] = []

    def meets_goal(round_: int, metrics: Metrics) -> bool:
        scores[:] += metrics["alpha"] * (2 * learner.predict_held_out() - 1)
        gates.append(_gate(scores, is_object, goal.detection_rate))
        return gates[-1].false_alarm_rate <= goal.false_alarm_rate

    settings = AdaBoostSettings(goal.max_stumps, 1.0, n_threads, callbacks=[StopWhen(meets_goal)])
    stumps, history = boost_classes(learner, [learner.train], 2, settings)
    chosen = features[learner.chosen[: stumps.n_trees]]
    return Stage(cascade.followed_by(stumps, chosen, gates[-1].threshold), gates[-1], history)


def _split(objects: Floats, generator: np.random.Generator) -> tuple[Floats, Floats]:
    """Those to train on; and those held out, with copies enough to measure a rate near 1."""
    held_out, kept = np.split(generator.permutation(objects), [int(_HELD_OUT * len(objects))])
    if len(held_out) == 0:  # too few to spare one
        held_out = kept
    return kept, np.concatenate([held_out, jittered(held_out, _HELD_OUT_COPIES, generator)])


def _labelled(others: Floats, objects: Floats) -> Labelled:
    labels = np.repeat([0, 1], [len(others), len(objects)])
    return Labelled(np.concatenate([others, objects]), labels)


def _weights(scores: Floats, train: Labelled) -> Floats:
    """AdaBoost's weights after the earlier stages, with half of the total for each class."""
    weights = np.empty(len(scores))
    for label, sign in enumerate((1, -1)):
        losses = sign * scores[train.labels == label]
        own = np.exp((losses - np.quantile(losses, _CAP_QUANTILE)).clip(_LEAST_LOG_WEIGHT, 0))
        weights[train.labels == label] = own / own.sum()
    return weights


def _gate(scores: Floats, is_object: Bools, detection_rate: float) -> Gate:
    objects = np.sort(scores[is_object])
    weakest = objects[len(objects) - math.ceil(detection_rate * len(objects))]
    # Halfway down to the next false alarm: that passes no more of them, but may save objects.
    rejected = scores[~is_object & (scores < weakest - _SAME_SCORE)]
    threshold = (weakest + rejected.max()) / 2 if len(rejected) else weakest - 1
    passes = scores > threshold
    return Gate(threshold, passes[is_object].mean(), passes[~is_object].mean())
