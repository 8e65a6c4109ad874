"""Boost one stage, until it meets its two rates on the held-out windows."""

import math
from typing import NamedTuple

import numpy as np

from fastboost.records import Bools, Floats, Ints
from fastboost.training.adaboost import History, Settings, boost
from fastboost.vision.cascade import Cascade
from fastboost.vision.stumps import HaarStumps, Labelled

# A stage goes on from the score so far, which saves stumps. Carried whole, that score would put
# most of the weight on a few outliers, so it is damped and the heaviest windows are capped.
_CARRY = 0.8
_CAP_QUANTILE = 0.95
_LEAST_LOG_WEIGHT = -30
_SAME_SCORE = 1e-3


class Goal(NamedTuple):
    detection_rate: float
    false_alarm_rate: float
    max_stumps: int


class Gate(NamedTuple):
    """A threshold, and the shares of the held-out windows that pass it."""

    threshold: float
    detection_rate: float
    false_alarm_rate: float


class Stage(NamedTuple):
    cascade: Cascade  # with the stage as its last
    gate: Gate
    history: History


def add_stage(
    cascade: Cascade, parts: list[Labelled], features: Ints, goal: Goal, n_threads: int
) -> Stage:
    """`parts` has the windows to train on, and those held out. All pass the cascade so far."""
    cascade, (train, held_out) = cascade.scaled(_CARRY), parts
    train = train._replace(weights=_weights(cascade.judge(train.windows, n_threads).scores, train))
    voters = HaarStumps([train, held_out], features, goal.max_stumps, n_threads)
    scores, is_object = cascade.judge(held_out.windows, n_threads).scores, held_out.labels > 0
    gates: list[Gate] = []

    def after_round(alpha: float, **_: float) -> bool:
        scores[:] += alpha * (2 * voters.predict_held_out() - 1)
        gates.append(_gate(scores, is_object, goal.detection_rate))
        return gates[-1].false_alarm_rate <= goal.false_alarm_rate

    settings = Settings(goal.max_stumps, 1.0, False, None, 0, n_threads)
    stumps, history = boost(voters, [voters.train], 2, settings, after_round)
    chosen = features[voters.chosen[: stumps.n_trees]]
    return Stage(cascade.followed_by(stumps, chosen, gates[-1].threshold), gates[-1], history)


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
