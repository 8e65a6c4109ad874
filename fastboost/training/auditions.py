"""Choose the derived columns, and which of the user's to keep, by short trial fits."""

from collections.abc import Callable
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from fastboost.data.sample import Sample
from fastboost.data.schema import Schema
from fastboost.records import COUNT, MEAN, PRODUCT, RATIO, RECIPE, SUM, Array, Bools, Floats, Ints
from fastboost.training.statistics import fit_statistics

# Fits these features of a sample briefly; returns the validation loss and each one's gain.
Trial = Callable[[Sample, Ints], tuple[float, Floats]]

_MANY_LEVELS = 16  # with fewer, a tree's own splits of the levels do better than their means
_MOST_OUTPUTS = 8  # whose means are taken
_PAIRED_NUMBERS = 6
_PAIRED_CATEGORIES = 9
_KEPT_NUMBERS = 12
_KEPT_STATISTICS = 40
_FEW_FEATURES = 24
KNOBS: dict[str, Any] = {}


class Choice(NamedTuple):
    columns: Array  # of RECIPE
    features: Ints  # of the user's own, those to train on


def single_statistics(schema: Schema, residuals: Floats, is_free: Bools) -> Array:
    """The means and the count of each column with many levels, unless it is one of ids."""
    recipes = []
    for feature, column in schema.columns.items():
        if is_free[feature] and len(column.levels or ()) >= _MANY_LEVELS and column.new_share < 0.5:
            recipes += _means(feature, feature, residuals) + [_recipe(COUNT, feature, feature)]
    return np.array(recipes, RECIPE)


def audition(
    sample: Sample,
    residuals: Floats,
    singles: Array,
    is_free: Bools,
    trial: Trial,
    seed: int,
    n_threads: int,
) -> Choice:
    """Try pairs of the strongest columns, and then doing without the weakest.

    Only features that are `is_free` may be paired.
    """
    n_own = sample.table.n_features

    def tried(choice: Choice) -> tuple[float, Floats, Floats]:
        """The loss, and the gains of the user's columns and of the derived."""
        derived = fit_statistics(choice.columns, sample, residuals, seed, n_threads)[1]
        features = np.append(choice.features, n_own + np.arange(len(derived)))
        loss, gains = trial(sample._replace(table=sample.table.with_columns(derived)), features)
        return loss, gains[:n_own], gains[n_own:]

    best = Choice(singles, np.arange(n_own))
    least, gains, derived_gains = tried(best)
    np.add.at(gains, singles["features"][:, 0], derived_gains)
    strongest = np.argsort(-gains, kind="stable")[: np.count_nonzero(gains)]

    if n_own > 2 * _FEW_FEATURES and len(strongest) > _FEW_FEATURES:
        few = np.sort(strongest[:_FEW_FEATURES])
        narrow = Choice(singles[np.isin(singles["features"][:, 0], few)], few)
        loss, narrow_gains, _ = tried(narrow)
        if loss < least * KNOBS.get("narrow", 0.97):
            best, least = narrow, loss

    is_number = is_free & ~sample.table.is_categorical
    numbers = _arithmetic(
        sample, strongest[is_number[strongest]][: KNOBS.get("pn", _PAIRED_NUMBERS)]
    )
    wide = strongest[np.isin(strongest, singles["features"])][:_PAIRED_CATEGORIES]
    pairs = [r for a, b in combinations(sorted(wide), 2) for r in _means(a, b, residuals)]
    offered = np.array(numbers + pairs[: 2 * _KEPT_STATISTICS], RECIPE)
    if len(offered) == 0:
        return best
    loss, _, derived_gains = tried(best._replace(columns=np.append(best.columns, offered)))
    if KNOBS.get("verbose"):
        print(loss / least)
    if loss > least * KNOBS.get("gate", 1.0):
        return best
    gains = derived_gains[len(best.columns) :]
    offered = offered[np.argsort(-gains, kind="stable")[: np.count_nonzero(gains)]]
    kept = (
        offered[offered["kind"] < MEAN][: KNOBS.get("kn", _KEPT_NUMBERS)],
        offered[offered["kind"] == MEAN][:_KEPT_STATISTICS],
    )
    return best._replace(columns=np.concatenate([best.columns, *kept]))


def _recipe(
    kind: int, a: int, b: int, centres: Any = (0, 0), scales: Any = (1, 1), output: int = 0
) -> tuple[Any, ...]:
    return kind, (a, b), centres, scales, 0, 0, 0, output


def _means(a: int, b: int, residuals: Floats) -> list[tuple[Any, ...]]:
    largest = np.argsort(-np.abs(residuals).sum(axis=1), kind="stable")[:_MOST_OUTPUTS]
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
