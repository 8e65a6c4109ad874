"""What "auto" means for gradient boosting. The rules see only sizes, and how a trial fit went."""

import math
from typing import Any, NamedTuple

from fastboost.boosting.parameters import LEVEL_ROWS, Choices
from fastboost.parameters import is_auto

FEWEST_VALIDATED_ROWS = 64
_MOST_HELD_OUT = 30_000  # by one booster
_MODEL_BYTES = 2**30  # what the rounds that are allowed could come to
_SMALL_TABLE_ROWS = 20_000  # with fewer, bins cost more time than rows do


class Effort(NamedTuple):
    n_rounds: int
    rate: float
    most_leaves: int
    boosters: dict[float, int]  # how many, up to each number of rows; a power of two


_EFFORTS = {
    1: Effort(200, 0.15, 31, {_SMALL_TABLE_ROWS: 2, math.inf: 1}),
    2: Effort(1500, 0.1, 255, {50_000: 4, 500_000: 2, math.inf: 1}),
    3: Effort(4000, 0.05, 255, {500_000: 8, math.inf: 2}),
}


class TableProfile(NamedTuple):
    """All that the rules see."""

    n_rows: int
    hessian: float  # a row's mean at the start, in the user's weights
    n_outputs: int
    is_softmax: bool
    is_alone: bool  # whether there must be one booster
    rarest: int  # the rows of the rarest class
    tail: float  # the share of a leaf's rows beyond its most extreme quantile
    is_noisy: bool = False  # whether a trial fit soon learned more noise than signal


def for_validated(level: int, rate: Any, profile: TableProfile) -> Choices:
    """For a fit that finds its own number of rounds. `rate` is the user's, or "auto"."""
    effort, n_rows, is_noisy = _EFFORTS[level], profile.n_rows, profile.is_noisy
    if is_auto(rate):  # a tree for all classes does little for each, so it takes longer steps
        rate = round(effort.rate * (0.7 if is_noisy else 1) * (2 if profile.is_softmax else 1), 3)
    n_rounds = round(effort.n_rounds * min(max(effort.rate / 2 / rate, 1), 10))
    n_leaves = min(round(math.sqrt(n_rows) * (0.2 if is_noisy else 0.6)), effort.most_leaves)
    n_members = next(count for most, count in effort.boosters.items() if n_rows <= most)
    node_bytes = 48 + 8 * profile.n_outputs if profile.is_softmax else 56 * profile.n_outputs
    affordable = _MODEL_BYTES * level // 2 // (2 * node_bytes * n_rounds)
    while n_members > 1 and (profile.is_alone or n_members * n_leaves > affordable):
        n_members //= 2
    most_rows = n_rows // 50 + 1
    return Choices(
        n_estimators=n_rounds,
        learning_rate=rate,
        max_leaf_nodes=max(min(n_leaves, max(affordable, 16)), 4),
        min_samples_leaf=min(
            max(15 if is_noisy else 3, round(0.5 / profile.tail)),
            most_rows,
            max(profile.rarest // 2, 2),
        ),
        l2_regularization=(40 if is_noisy else 15) * profile.hessian,
        max_features=0.5 if is_noisy else 0.6,
        max_bins=127 if n_rows < _SMALL_TABLE_ROWS else 255,
        splitter="mixed" if n_members > 1 else "best",
        derived_columns=True,
        validation_fraction=min(0.12, _MOST_HELD_OUT / n_rows),
        n_iter_no_change=min(max(round(2 / rate * (2 if profile.is_softmax else 1)), 10), 200),
        n_members=n_members,
        vector_leaves=profile.is_softmax,
        min_level_rows=min(LEVEL_ROWS, most_rows),
    )


def for_trial(choices: Choices) -> Choices:
    return choices._replace(
        n_estimators=30,
        learning_rate=0.3,
        max_leaf_nodes=16,
        min_samples_leaf=10,
        max_bins=63,
        splitter="best",
    )


def for_few_rows(profile: TableProfile) -> Choices:
    """Too few to validate on: short, small steps. Nothing here counts rows, only their weight."""
    has_classes = profile.rarest < profile.n_rows  # a label tells less than a number does
    return Choices(
        learning_rate=0.05 if has_classes else 0.1,
        max_leaf_nodes=4,
        min_samples_leaf=1,
        l2_regularization=(0.1 if has_classes else 0.03) * profile.hessian * profile.n_rows,
        splitter="random",
        min_level_rows=3,
    )
