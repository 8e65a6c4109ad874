"""Choose the derived features, and which of the user's to keep, by trial fits."""

from itertools import combinations, islice

import numpy as np

from fastboost.arrays import Array, Bools, Ints
from fastboost.auto.trials import FeatureSet, Trial, Trials, is_clearly_lower
from fastboost.data.binning import level_numbers
from fastboost.data.dataset import Dataset, by_column
from fastboost.data.schema import Schema
from fastboost.features.arithmetic import Arithmetic
from fastboost.features.base import sources_of
from fastboost.features.target_encoding import COUNT, TargetEncoding, residual_sizes

_MANY_LEVELS = 16  # with fewer, a tree's own splits of the levels do better than their means
_MOST_OUTPUTS = 8  # whose means are taken
_MOST_ENCODINGS = 128
_PAIRED_NUMBERS, _KEPT_NUMBERS = 6, 12
_PAIRED_CATEGORIES, _MOST_PAIRED_MEANS = 9, 40
_LEAST_GAIN = 0.001  # of a trial's: a pair with less is not worth its time and memory
_FEW_FEATURES = 24
_NOISY = 0.15  # as `Trial.carried`


def usual_features(sample: Dataset, is_free: Bools) -> FeatureSet:
    """Target encoding, with counts, takes the place of each column that has many levels.

    A tree that chose sets of so many levels would mostly learn noise. Columns whose levels seldom
    repeat are left as they are, and so are the least telling of very many.
    """
    outputs, wide = _encoded_outputs(sample), many_level_features(sample.schema, is_free)
    if len(wide) > (most := _MOST_ENCODINGS // (len(outputs) + 1)):
        strengths = np.array([_strength(sample, feature) for feature in wide])
        wide = np.sort(wide[np.argsort(-strengths, kind="stable")[:most]])
    encoding = TargetEncoding.of((k, k, output) for k in wide for output in (*outputs, COUNT))
    replaced = wide if len(outputs) == np.asarray(sample.residuals).shape[1] else wide[:0]
    return FeatureSet(np.setdiff1d(_without_ids(sample.schema), replaced)).plus(encoding)


def _without_ids(schema: Schema) -> Ints:
    """A category in which no level repeats offers no split, and would only dilute the draws."""
    everything = np.arange(schema.n_features)
    ids = [k for k, column in schema.columns.items() if column.new_share == 1]
    return np.setdiff1d(everything, ids) if len(ids) < len(everything) else everything


def many_level_features(schema: Schema, is_free: Bools) -> Ints:
    found = (
        k
        for k, c in schema.columns.items()
        if len(c.levels or ()) >= _MANY_LEVELS and c.new_share < 0.5
    )
    return np.array([k for k in found if is_free[k]], np.int64)


def search_features(trials: Trials, is_free: Bools, may_pair: bool) -> tuple[FeatureSet, bool]:
    """The best features, and whether the table is noisy."""
    best = usual_features(trials.sample, is_free)
    best, leader = _with_levels(trials, best, trials.run(best))
    if len(is_free) > 2 * _FEW_FEATURES:
        best, leader = _without_weakest(trials, best, leader)
    if may_pair:
        best = _with_pairs(trials, best, leader, is_free)
    brief = (trial for trial in trials.done if not trial.is_long)
    return best, max(trial.carried for trial in brief) < _NOISY


def _with_levels(trials: Trials, best: FeatureSet, leader: Trial) -> tuple[FeatureSet, Trial]:
    """Bring encoded columns back where they clearly help: a level may change others' effects."""
    everything = _without_ids(trials.sample.schema)
    if len(replaced := np.setdiff1d(everything, best.own)) == 0:
        return best, leader
    whole = trials.run(best._replace(own=everything))
    has_several_targets = trials.sample.targets.ndim > 1  # one's loss may hide another's gain
    if not (has_several_targets or whole.losses.sum() < leader.losses.sum()):
        return best, leader
    useful = replaced[[trials.relies_on(whole, k) for k in replaced[:, None]]]
    best = best._replace(own=np.union1d(best.own, useful))
    return best, whole if len(useful) == len(replaced) else trials.run(best)


def _without_weakest(trials: Trials, best: FeatureSet, leader: Trial) -> tuple[FeatureSet, Trial]:
    """Weak columns show their worth late, so these trials run until they stop improving."""
    few = _strongest(leader, best)[:_FEW_FEATURES]
    kept = (
        t.with_columns(t.columns[np.isin(t.columns["sources"][:, 0], few)]) for t in best.transforms
    )
    narrow = FeatureSet(np.intersect1d(few, best.own)).plus(*kept)
    if len(few) < _FEW_FEATURES or not is_clearly_lower(
        (brief := trials.run(narrow)).losses, leader.losses
    ):
        return best, leader
    with_all = trials.run(best, to_the_end=True)
    if (
        with_all.has_ended
        and trials.run(narrow, to_the_end=True).losses.sum() < with_all.losses.sum()
    ):
        return narrow, brief
    return best, leader


def _with_pairs(trials: Trials, best: FeatureSet, leader: Trial, is_free: Bools) -> FeatureSet:
    """Combine the strongest columns. Each must add something by itself, or it would take credit."""
    table, strongest, owners = trials.sample.table, _strongest(leader, best), _owners(leader, best)

    def proven(candidates: Ints, most: int) -> Ints:
        tried = (
            k
            for k in candidates[: 2 * most]
            if trials.relies_on(leader, np.flatnonzero(owners == k))
        )
        return np.fromiter(islice(tried, most), np.int64)

    is_number, is_encoded = (
        is_free & ~table.is_categorical,
        np.isin(strongest, owners[table.n_features :]),
    )
    numbers = Arithmetic.of_pairs(table, proven(strongest[is_number[strongest]], _PAIRED_NUMBERS))
    wide, outputs = (
        np.sort(proven(strongest[is_encoded], _PAIRED_CATEGORIES)),
        _encoded_outputs(trials.sample),
    )
    wanted = [(a, b, output) for a, b in combinations(wide, 2) for output in outputs]
    pairs = TargetEncoding.of(wanted[:_MOST_PAIRED_MEANS])
    if not (n_offered := len(numbers) + len(pairs)):
        return best
    trial = trials.run(best.plus(numbers, pairs))
    if trial.losses.sum() >= leader.losses.sum():
        return best
    gains = trial.gains[-n_offered:]
    of_numbers, of_pairs = np.split(gains * (gains >= _LEAST_GAIN), [len(numbers)])
    return best.plus(
        numbers.with_columns(numbers.columns[_by_gain(of_numbers)[:_KEPT_NUMBERS]]),
        pairs.with_columns(pairs.columns[_by_gain(of_pairs)]),
    )


def _owners(trial: Trial, features: FeatureSet) -> Ints:
    """For each of the trial's features, the user's column that it is or that it encodes."""
    encoded = sources_of(features.transforms)[:, 0]
    return np.append(np.arange(trial.table.n_features - len(encoded)), encoded)


def _strongest(trial: Trial, features: FeatureSet) -> Ints:
    return _by_gain(np.bincount(_owners(trial, features), trial.gains))


def _strength(sample: Dataset, feature: int) -> float:
    """How far the levels' residuals differ, where chance gives about 1."""
    levels = np.nan_to_num(level_numbers(sample.table, feature), nan=-1).astype(np.int64) + 1
    counts, residuals = np.bincount(levels), by_column(np.asarray(sample.residuals))
    between = sum((np.bincount(levels, own) ** 2 / counts.clip(1)).sum() for own in residuals)
    return float(between / np.count_nonzero(counts))


def _encoded_outputs(train: Dataset) -> list[int]:
    return sorted(np.argsort(-residual_sizes(train), kind="stable")[:_MOST_OUTPUTS].tolist())


def _by_gain(gains: Array) -> Ints:
    """Those that gain anything, from the most down."""
    return np.argsort(-gains, kind="stable")[: np.count_nonzero(gains)]
