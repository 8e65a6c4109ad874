"""Choose the derived features, and which of the user's to keep, by short trial fits."""

from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import numpy as np

from fastboost.arrays import Bools, Floats, Ints
from fastboost.boosting.callbacks import History
from fastboost.boosting.gbdt import Booster, train
from fastboost.data.dataset import Dataset
from fastboost.features.arithmetic import Arithmetic
from fastboost.features.base import FeatureTransform, sources_of
from fastboost.features.target_encoding import COUNT, TargetEncoding, residual_sizes

_MANY_LEVELS = 16  # with fewer, a tree's own splits of the levels do better than their means
_MOST_LEVELS = 256
_MOST_OUTPUTS = 8  # whose means are taken
_PAIRED_NUMBERS = 6
_PAIRED_CATEGORIES = 9
_KEPT_NUMBERS = 12
_MOST_PAIRED_MEANS = 40
_CLEAR_LEAD = 0.97
_NOISY = 0.15  # as `Trial.carried`
_FEW_FEATURES = 24


class FeatureSet(NamedTuple):
    own: Ints  # of the user's, those to train on
    transforms: tuple[FeatureTransform, ...] = ()

    def indices(self, n_own: int, with_arithmetic: bool = True) -> Ints:
        """In a table that has the user's features and then all the derived ones."""
        is_used = [with_arithmetic or not isinstance(t, Arithmetic) for t in self.transforms]
        derived = np.flatnonzero(np.repeat(is_used, list(map(len, self.transforms)) or 0))
        return np.append(self.own, n_own + derived)

    def plus(self, *transforms: FeatureTransform) -> "FeatureSet":
        return self._replace(transforms=(*self.transforms, *filter(len, transforms)))


class Trial(NamedTuple):
    loss: float  # the least on the validation rows
    initial_loss: float
    carried: float  # the share of the later rounds' progress that those rows saw too
    gains: Floats  # [feature]


def usual_features(train: Dataset, is_free: Bools) -> FeatureSet:
    """Each column with many levels gains its target encoding and counts, unless it is one of ids.

    With very many, they replace it: a tree that chose sets of levels would mostly learn noise.
    """
    wanted, replaced, outputs = [], [], _encoded_outputs(train)
    has_all_outputs = len(outputs) == np.asarray(train.residuals).shape[1]
    for feature, column in train.schema.columns.items():
        n_levels = len(column.levels or ())
        if is_free[feature] and n_levels >= _MANY_LEVELS and column.new_share < 0.5:
            wanted += [(feature, feature, output) for output in (*outputs, COUNT)]
            replaced += [feature] * (n_levels > _MOST_LEVELS and has_all_outputs)
    own = np.setdiff1d(np.arange(train.schema.n_features), replaced)
    return FeatureSet(own).plus(TargetEncoding.of(wanted))


def search_features(
    data: Dataset,
    usual: FeatureSet,
    is_free: Bools,
    run_trial: Callable[[FeatureSet], Trial],
    least_loss: float | None,
) -> tuple[FeatureSet, bool]:
    """Try the columns that were replaced, doing without the weakest, and pairing the strongest.

    Return the best features, and whether the table is noisy. A loss may hold any constant, so only
    what lies above `least_loss` can be compared by ratio. Where that is unknown, the first trial is
    taken to have come halfway there.
    """
    n_own, encoded = data.table.n_features, sources_of(usual.transforms)[:, 0]
    best, trials = usual, [leader := run_trial(usual)]
    floor = 2 * leader.loss - leader.initial_loss if least_loss is None else least_loss

    def wins(features: FeatureSet, lead: float) -> bool:
        trials.append(run_trial(features))
        return trials[-1].loss - floor < (leader.loss - floor) * lead

    # A level may change other columns' effects, and not the mean.
    if len(best.own) < n_own and wins(whole := best._replace(own=np.arange(n_own)), _CLEAR_LEAD):
        best, leader = whole, trials[-1]
    gains = leader.gains[:n_own].copy()
    np.add.at(gains, encoded, leader.gains[n_own:])
    strongest = _by_gain(gains)
    if n_own > 2 * _FEW_FEATURES and len(strongest) > _FEW_FEATURES:
        few = strongest[:_FEW_FEATURES]
        kept = (t.with_columns(t.columns[np.isin(encoded, few)]) for t in usual.transforms)
        if wins(narrow := FeatureSet(np.intersect1d(few, best.own)).plus(*kept), _CLEAR_LEAD):
            best, leader = narrow, trials[-1]

    is_number = is_free & ~data.table.is_categorical
    numbers = Arithmetic.of_pairs(data.table, strongest[is_number[strongest]][:_PAIRED_NUMBERS])
    wide, outputs = (
        sorted(strongest[np.isin(strongest, encoded)][:_PAIRED_CATEGORIES]),
        _encoded_outputs(data),
    )
    wanted = [(a, b, output) for a, b in combinations(wide, 2) for output in outputs]
    pairs = TargetEncoding.of(wanted[:_MOST_PAIRED_MEANS])
    if (n_offered := len(numbers) + len(pairs)) and wins(best.plus(numbers, pairs), 1):
        of_numbers, of_pairs = np.split(trials[-1].gains[-n_offered:], [len(numbers)])
        best = best.plus(
            numbers.with_columns(numbers.columns[_by_gain(of_numbers)[:_KEPT_NUMBERS]]),
            pairs.with_columns(pairs.columns[_by_gain(of_pairs)]),
        )
    return best, max(trial.carried for trial in trials) < _NOISY


def trial_of(booster: Booster, n_rounds: int) -> Trial:
    train(booster, n_rounds, history := History())
    trained, validated = history.values["train_loss"], history.values["validation_loss"]
    learned, seen = (curve[len(curve) // 2] - curve[-1] for curve in (trained, validated))
    carried = seen / learned if learned > 0 else 1.0
    return Trial(min(validated), validated[0], carried, booster.forest().importances())


def _encoded_outputs(train: Dataset) -> list[int]:
    return sorted(np.argsort(-residual_sizes(train), kind="stable")[:_MOST_OUTPUTS].tolist())


def _by_gain(gains: Floats) -> Ints:
    """Those that gain anything, from the most down."""
    return np.argsort(-gains, kind="stable")[: np.count_nonzero(gains)]
