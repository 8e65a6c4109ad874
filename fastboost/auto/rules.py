"""What "auto" means for gradient boosting. The rules see only sizes, and how a trial fit went."""

import math
from typing import Any, NamedTuple

from fastboost.boosting.parameters import LEVEL_ROWS, Choices
from fastboost.parameters import is_auto

FEWEST_VALIDATED_ROWS = 32
_HELD_OUT_ROWS = 400, 30_000  # what one booster should have at least, and needs at most
_MODEL_BYTES = 2**30  # what the rounds that are allowed could come to


class Effort(NamedTuple):
    n_rounds: int
    rate: float
    most_leaves: int
    boosters: dict[float, int]  # how many, up to each number of rows; a power of two


_EFFORTS = {
    1: Effort(200, 0.15, 31, {20_000: 2, math.inf: 1}),
    2: Effort(1500, 0.1, 255, {5000: 8, 50_000: 4, 500_000: 2, math.inf: 1}),
    3: Effort(4000, 0.05, 255, {500_000: 8, math.inf: 2}),
}


class TableProfile(NamedTuple):
    """All that the rules see."""

    n_rows: int  # copies aside
    hessian: float  # that of a usual row at the start, with its copies, in the user's weights
    n_outputs: int = 1
    is_softmax: bool = False
    needs_one_booster: bool = False
    n_events: int | None = None  # the rows of the rarest class, or with a count or a claim
    tail: float | None = None  # if leaves are quantiles: the share of rows beyond the outermost
    n_copies: float = 1.0  # of a usual row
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
    while n_members > 1 and (profile.needs_one_booster or n_members * n_leaves > affordable):
        n_members //= 2
    most_rows, n_events = n_rows // 50 + 1, profile.n_events or n_rows
    leaf_rows = min(15 if is_noisy else 3, most_rows, max(n_events // 2, 2))
    # No leaf is surer of itself than one event more would make it.
    l2_rows = max(40 if is_noisy else 15, 0 if profile.is_softmax else n_rows / n_events)
    # Leaves that are quantiles have no L2 to damp a wild row, and their gradients are only signs,
    # which do not tell a random cut how far it is off.
    if profile.tail is not None:
        leaf_rows = max(min(20, n_rows // 10), min(round(1.5 / profile.tail), n_rows // 3))
    held_share = min(max(_HELD_OUT_ROWS[0] / min(n_rows, 10 * n_events), 0.06), 0.12)
    return Choices(
        n_estimators=n_rounds,
        learning_rate=rate,
        max_leaf_nodes=max(min(n_leaves, max(affordable, 16)), 4),
        min_samples_leaf=max(round(leaf_rows * profile.n_copies), 1),
        l2_regularization=l2_rows * profile.hessian,
        max_features=0.5 if is_noisy else 0.6,
        splitter="mixed" if profile.tail is None and n_members > 1 else "best",
        derived_columns=True,
        validation_fraction=min(held_share, _HELD_OUT_ROWS[1] / n_rows),
        n_iter_no_change=min(max(round(2 / rate * (2 if profile.is_softmax else 1)), 10), 200),
        n_members=n_members,
        vector_leaves=profile.is_softmax,
        min_level_rows=round(min(LEVEL_ROWS, most_rows) * profile.n_copies),
    )


def for_trial(choices: Choices) -> Choices:
    return choices._replace(
        learning_rate=0.3,
        max_leaf_nodes=16,
        min_samples_leaf=max(10, choices.min_samples_leaf),
        max_bins=63,
        splitter="best",
    )


def for_unvalidated(profile: TableProfile) -> Choices:
    """Too few rows, or rows of a class, to hold any out: short, small steps."""
    has_events = profile.n_events is not None  # a label tells less than a number does
    n_rows = min(profile.n_rows, FEWEST_VALIDATED_ROWS)
    return Choices(
        learning_rate=0.05 if has_events else 0.1,
        max_leaf_nodes=min(max(round(math.sqrt(profile.n_rows) / 2), 4), 31),
        min_samples_leaf=1 if profile.tail is None else max(n_rows // 10, 1),
        l2_regularization=(0.1 if has_events else 0.03) * profile.hessian * n_rows,
        splitter="random",
        min_level_rows=3,
    )


def n_regrown(n_rounds: int, held_share: float, is_latest: bool) -> int:
    """The last rounds of a lone booster, which are grown again once it may see every row."""
    return n_rounds if is_latest else math.ceil(n_rounds * min(8 * held_share, 1))
