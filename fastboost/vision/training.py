"""Train a cascade: mine false alarms, boost a stage against them, and repeat."""

import warnings
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastboost.arrays import Array, Bools, Floats
from fastboost.boosting.callbacks import Progress
from fastboost.vision.cascade import Cascade
from fastboost.vision.features import haar_features
from fastboost.vision.mining import Miner, jittered
from fastboost.vision.stage import Goal, Labelled, Stage, add_stage

_HELD_OUT = 0.2
_HELD_OUT_COPIES = 4000
_COPIES_PER_OBJECT = 20
_FEWEST_WINDOWS = 500
_FEWEST_ALARMS = 0.05  # of those wanted; a stage would only learn fewer by heart


class CascadeSettings(NamedTuple):
    max_stages: int
    goal: Goal
    max_windows: int
    max_features: int
    seed: int
    n_threads: int


def usual_detection_rate(n_objects: int) -> float:
    """Lower for few objects, or one odd one among those held out would stall the cascade."""
    return float(np.clip(1 - 0.5 / (_HELD_OUT * n_objects), 0.97, 0.995))


def train(
    windows: Floats,
    is_object: Bools,
    backgrounds: list[Array],
    plan: CascadeSettings,
    progress: Progress,
) -> list[Stage]:
    """Train on normalised windows. The last stage holds the whole cascade."""
    generator, shape = np.random.default_rng(plan.seed), (windows.shape[1], windows.shape[2])
    cascade, features, n_threads = Cascade.empty(shape), haar_features(*shape), plan.n_threads
    objects, held_out = _split(windows[is_object & windows.any(axis=(1, 2))], generator)
    miner = Miner(objects, windows[~is_object], backgrounds, n_threads)
    count = min(plan.max_windows, max(_COPIES_PER_OBJECT * len(objects), _FEWEST_WINDOWS))
    stages: list[Stage] = []
    while len(stages) < plan.max_stages:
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
        drawn = np.sort(generator.permutation(len(features))[: plan.max_features])

        stage = add_stage(cascade, parts, features[drawn], plan.goal, n_threads)
        stages.append(stage)
        cascade = stage.cascade
        progress(stumps=cascade.forest.n_trees, alarms=len(alarms.lots))
        if stage.gate.false_alarm_rate > plan.goal.false_alarm_rate:
            break  # it still rejects many at no more cost in objects, but the next would do worse
    if stages[0].gate.false_alarm_rate > plan.goal.false_alarm_rate:
        warnings.warn(
            f"The first stage passes {stages[0].gate.false_alarm_rate:.0%} of false alarms, which "
            "is above false_alarm_rate, so it is the only one. Check that the objects are aligned "
            "and absent from the backgrounds, or raise max_stumps.",
            ConvergenceWarning,
            stacklevel=3,
        )
    return stages


def _split(objects: Floats, generator: np.random.Generator) -> tuple[Floats, Floats]:
    """Those to train on; and those held out, with copies enough to measure a rate near 1."""
    held_out, kept = np.split(generator.permutation(objects), [int(_HELD_OUT * len(objects))])
    if len(held_out) == 0:  # too few to spare one
        held_out = kept
    return kept, np.concatenate([held_out, jittered(held_out, _HELD_OUT_COPIES, generator)])


def _labelled(others: Floats, objects: Floats) -> Labelled:
    labels = np.repeat([0, 1], [len(others), len(objects)])
    return Labelled(np.concatenate([others, objects]), labels)
