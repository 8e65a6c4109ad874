"""Choose the derived columns, and which of the user's to keep, by short trial fits."""

from collections.abc import Callable
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from fastboost.data.sample import Sample
from fastboost.data.schema import Schema
from fastboost.records import COUNT, MEAN, PRODUCT, RATIO, RECIPE, SUM, Array, Bools, Floats, Ints
from fastboost.training.gradient import Booster, Curves, boost
from fastboost.training.statistics import Statistics, residual_sizes

Trial = Callable[[Statistics, Ints], Booster]  # a brief, validated fit to these features

_MANY_LEVELS = 16  # with fewer, a tree's own splits of the levels do better than their means
_MOST_LEVELS = 256
_MOST_OUTPUTS = 8  # whose means are taken
_PAIRED_NUMBERS = 6
_PAIRED_CATEGORIES = 9
_KEPT_NUMBERS = 12
_MOST_PAIRED_MEANS = 40
_CLEAR_LEAD = 0.97
_NOISY = 0.15  # as `Outcome.carried`
_FEW_FEATURES = 24


class Verdict(NamedTuple):
    columns: Array  # of RECIPE
    features: Ints  # of the user's own, those to train on
    is_noisy: bool = False

    def all_features(self, n_own: int, with_arithmetic: bool = True) -> Ints:
        derived = np.flatnonzero((self.columns["kind"] >= MEAN) | with_arithmetic)
        return np.append(self.features, n_own + derived)


class Outcome(NamedTuple):
    loss: float  # the least on the validation rows, above that of perfect predictions
    carried: float  # the share of the later rounds' progress that they saw too
    own_gains: Floats
    derived_gains: Floats


def without_trials(schema: Schema, sample: Sample, is_free: Bools) -> Verdict:
    """The means and the count of each column with many levels, unless it is one of ids.

    With very many, they replace it: a tree that chose sets of levels would mostly learn noise.
    """
    recipes, replaced, sizes = [], [], residual_sizes(sample)
    for feature, column in schema.columns.items():
        n_levels = len(column.levels or ())
        if is_free[feature] and n_levels >= _MANY_LEVELS and column.new_share < 0.5:
            recipes += [*_means(feature, feature, sizes), _recipe(COUNT, feature, feature)]
            replaced += [feature] * (n_levels > _MOST_LEVELS and len(sizes) <= _MOST_OUTPUTS)
    return Verdict(np.array(recipes, RECIPE), np.setdiff1d(np.arange(schema.n_features), replaced))


def audition(
    sample: Sample,
    best: Verdict,
    is_free: Bools,
    trial: Trial,
    least_loss: float | None,
    n_threads: int,
) -> Verdict:
    """Try the columns that were replaced, doing without the weakest, and pairing the strongest.

    A loss may hold any constant, so only what lies above `least_loss` can be compared by ratio.
    Where that is unknown, the first trial is taken to have come halfway there.
    """
    n_own, singles, outcomes = sample.table.n_features, best.columns, list[Outcome]()

    def tried(verdict: Verdict) -> Outcome:
        nonlocal least_loss
        statistics = Statistics(verdict.columns, sample, n_threads)
        initial, outcome = _run(trial(statistics, verdict.all_features(n_own)), n_own)
        least_loss = 2 * outcome.loss - initial if least_loss is None else least_loss
        outcomes.append(outcome._replace(loss=outcome.loss - least_loss))
        return outcomes[-1]

    least, _, gains, derived_gains = tried(best)
    if len(best.features) < n_own:  # a level may change other columns' effects, and not the mean
        whole = best._replace(features=np.arange(n_own))
        if (outcome := tried(whole)).loss < least * _CLEAR_LEAD:
            best, (least, _, gains, derived_gains) = whole, outcome
    np.add.at(gains, singles["features"][:, 0], derived_gains)
    strongest = _by_gain(gains)
    if n_own > 2 * _FEW_FEATURES and len(strongest) > _FEW_FEATURES:
        few = strongest[:_FEW_FEATURES]
        kept = np.intersect1d(few, best.features)
        narrow = Verdict(singles[np.isin(singles["features"][:, 0], few)], kept)
        if (loss := tried(narrow).loss) < least * _CLEAR_LEAD:
            best, least = narrow, loss

    is_number = is_free & ~sample.table.is_categorical
    numbers = _arithmetic(sample, strongest[is_number[strongest]][:_PAIRED_NUMBERS])
    wide = strongest[np.isin(strongest, singles["features"])][:_PAIRED_CATEGORIES]
    sizes = residual_sizes(sample)
    pairs = [r for a, b in combinations(sorted(wide), 2) for r in _means(a, b, sizes)]
    offered = np.array(numbers + pairs[:_MOST_PAIRED_MEANS], RECIPE)
    if len(offered):
        outcome = tried(best._replace(columns=np.append(best.columns, offered)))
        offered = offered[_by_gain(outcome.derived_gains[len(best.columns) :])]
        is_mean = offered["kind"] == MEAN
        parts = best.columns, offered[~is_mean][:_KEPT_NUMBERS], offered[is_mean]
        best = best._replace(columns=np.concatenate(parts)) if outcome.loss < least else best
    return best._replace(is_noisy=max(outcome.carried for outcome in outcomes) < _NOISY)


def _run(booster: Booster, n_own: int) -> tuple[float, Outcome]:
    """The validation loss before the first round, and how the trial went."""
    curves: Curves = {}
    boost(booster, curves, None, None)
    train, validation = curves["train_loss"], curves["validation_loss"]
    learned, seen = (curve[len(curve) // 2] - curve[-1] for curve in (train, validation))
    gains = np.split(booster.forest().importances(), [n_own])
    return validation[0], Outcome(min(validation), seen / learned if learned > 0 else 1.0, *gains)


def _by_gain(gains: Floats) -> Ints:
    """Those that gain anything, from the most down."""
    return np.argsort(-gains, kind="stable")[: np.count_nonzero(gains)]


def _recipe(
    kind: int, a: int, b: int, centres: Any = (0, 0), scales: Any = (1, 1), output: int = 0
) -> tuple[Any, ...]:
    return kind, (a, b), centres, scales, 0, 0, 0, output


def _means(a: int, b: int, sizes: Floats) -> list[tuple[Any, ...]]:
    largest = np.argsort(-sizes, kind="stable")[:_MOST_OUTPUTS]
    return [_recipe(MEAN, a, b, output=output) for output in sorted(largest)]


def _arithmetic(sample: Sample, features: Ints) -> list[tuple[Any, ...]]:
    rows, centres, scales = np.arange(sample.table.n_rows), {}, {}
    for feature in features:
        values = sample.table.values_at(rows, np.full(len(rows), feature))
        values = values[abs(values) < 1e150]
        centres[feature] = values.mean() if len(values) else 0.0
        scales[feature] = 1 / ((len(values) and values.std()) or 1)
    recipes = []
    for a, b in combinations(features, 2):
        centre, (first, second) = (centres[a], centres[b]), (scales[a], scales[b])
        recipes += [
            _recipe(SUM, a, b, centre, (first, second)),
            _recipe(SUM, a, b, centre, (first, -second)),
            _recipe(PRODUCT, a, b, centre, (first, second)),
            _recipe(SUM, a, b, scales=(1, -1)),  # for columns in one unit
            _recipe(RATIO, a, b),
        ]
    return recipes
