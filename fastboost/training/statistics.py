"""Target statistics and counts of levels, which never see a row's own target.

The training rows take turns in a random order, group by group, and each sees only those of earlier
turns (Prokhorenkova et al., 2018). Validation rows see all of them.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from fastboost.data.derived import derived_columns, extended
from fastboost.data.sample import Sample
from fastboost.data.sums import exact_sums
from fastboost.jit import map_threads
from fastboost.kernels.derived import level_keys, running_means
from fastboost.kernels.shuffling import hash_keys
from fastboost.records import COUNT, MEAN, Array, Floats, Ints, Recipes

N_TURNS = 128
_PRIOR_ROWS = 3.0  # that each level is taken to have at a residual of 0
_GRAIN = 2.0**-20  # terms are multiples of it, so that their sums are exact in any order
_COUNTS, _WEIGHTS, _RESIDUALS = range(3)  # the rows of `Tally.terms`

Pair = tuple[int, ...]


class Tally(NamedTuple):
    """Entries, which are rows or sums of rows, by the levels of a pair of features."""

    keys: Ints  # those that occur, ascending
    places: Ints  # [entry]: among the keys
    terms: Floats  # [(count, weight, each output's residual), entry]

    def table(self, recipe: Array) -> Floats:
        """The statistic for each key."""
        if recipe["kind"] == COUNT:
            return np.asarray(np.bincount(self.places, self.terms[_COUNTS]), np.float64)
        totals = np.bincount(self.places, self.terms[_RESIDUALS + recipe["output"]])
        return totals / (np.bincount(self.places, self.terms[_WEIGHTS]) + _PRIOR_ROWS)

    def column(self, recipe: Array, order: Ints, turns: Ints) -> Array:
        """The statistic for each entry, as those in `order` take these turns."""
        if recipe["kind"] == COUNT:  # without the row itself, as a new row's would be
            return (self.table(recipe)[self.places] - 1).astype(np.float32)
        sums, means = np.zeros((len(self.keys), 2)), np.empty(len(self.places), np.float32)
        sums[:, 1] = _PRIOR_ROWS
        terms = self.terms[_RESIDUALS + recipe["output"]], self.terms[_WEIGHTS]
        running_means(self.places, terms, order, turns, sums, means)
        return means


class Statistics:
    """Derived columns for a sample with residuals. `recipes` has their tables, from all rows."""

    def __init__(self, columns: Array, sample: Sample, n_threads: int) -> None:
        self._sample, self._n_threads = sample, n_threads
        self._is_number = columns["kind"] < MEAN
        self._arithmetic = Recipes(columns[self._is_number], np.empty(0, np.int64), np.empty(0))
        sizes = residual_sizes(sample)
        units = sample.total_weight / sample.n_rows, sizes.mean() / sample.n_rows or 1
        self._terms_of = partial(_terms, *units)
        pairs = sorted(set(map(tuple, columns["features"][~self._is_number].tolist())))
        self._tallies = dict(zip(pairs, self._tally(pairs), strict=True))

        columns, keys, values = columns.copy(), [self._arithmetic.keys], [self._arithmetic.values]
        for pair, tally in self._tallies.items():
            for k in np.flatnonzero(~self._is_number & (columns["features"] == pair).all(axis=1)):
                recipe = columns[k]
                recipe["first_key"], recipe["n_keys"] = sum(map(len, keys)), len(tally.keys)
                recipe["first_value"] = sum(map(len, values))
                values.append(tally.table(recipe))
            keys.append(tally.keys)
        self.recipes = Recipes(columns, np.concatenate(keys), np.concatenate(values))

    def added_to(self, parts: list[Sample], seed: int) -> list[Sample]:
        """For training rows of the sample, and any validation rows; `origins` says which."""
        table, turns = self._sample.table, turns_of(seed, parts[0], 0)
        order = np.argsort(turns.astype(np.uint8), kind="stable")
        rows = order if parts[0].origins is None else parts[0].origins[order]
        columns, turns = np.empty((len(self._is_number), table.n_rows), np.float32), turns[order]
        columns[self._is_number] = derived_columns(table, self._arithmetic, self._n_threads)
        for k in np.flatnonzero(~self._is_number):
            recipe = self.recipes.columns[k]
            columns[k] = self._tallies[pair_of(recipe)].column(recipe, rows, turns)

        def widened(part: Sample) -> Sample:
            own = columns if part.origins is None else columns[:, part.origins]
            return part._replace(table=part.table.with_columns(own), residuals=None)

        return [widened(part) for part in parts]

    def added_to_other(self, sample: Sample) -> Sample:
        """For rows from outside, as in prediction."""
        return sample._replace(table=extended(sample.table, self.recipes, self._n_threads))

    def _tally(self, pairs: list[Pair]) -> list[Tally]:
        terms = self._terms_of(self._sample) if pairs else np.empty(0)

        def tally(pair: Pair) -> Tally:
            return Tally(*np.unique(keys_of(self._sample, pair), return_inverse=True), terms)

        return map_threads(tally, pairs, self._n_threads)


def residual_sizes(sample: Sample) -> Floats:
    """[output]: the sum of the absolute residuals."""
    return sample.total(_sum_residual_sizes)


def pair_of(recipe: Array) -> Pair:
    return tuple(recipe["features"].tolist())


def keys_of(piece: Sample, pair: Pair) -> Ints:
    keys = np.empty(piece.n_rows, np.int64)
    level_keys(piece.table.source, pair[0], pair[1], keys)
    return keys


def turns_of(seed: int, piece: Sample, first_row: int) -> Ints:
    """The early turns are the shortest, as their rows have the least to go on."""
    units = first_row + np.arange(piece.n_rows) if piece.groups is None else piece.groups
    shares = np.empty(piece.n_rows)
    hash_keys(seed, units, shares)
    return np.minimum(N_TURNS * np.sqrt(shares), N_TURNS - 1).astype(np.int64)


def _sum_residual_sizes(piece: Sample) -> Array:
    return exact_sums(np.abs(np.asarray(piece.residuals).T))


def _terms(weight_unit: float, residual_unit: float, piece: Sample) -> Floats:
    residuals = np.asarray(piece.residuals).T / residual_unit
    terms = np.vstack([np.ones(piece.n_rows), piece.row_weights / weight_unit, residuals])
    return np.ascontiguousarray(np.rint(terms / _GRAIN) * _GRAIN)
