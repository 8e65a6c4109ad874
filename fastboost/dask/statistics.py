"""Statistics of levels for a spread sample. Workers send sums in place of rows."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastboost.dask.sample import SpreadSample, Step
from fastboost.data.derived import derived_columns, extended
from fastboost.data.sample import Sample
from fastboost.data.table import Table
from fastboost.records import Array, Floats, Ints, Recipes
from fastboost.training.statistics import (
    N_TURNS,
    Pair,
    Statistics,
    Tally,
    keys_of,
    pair_of,
    turns_of,
)

Sums = tuple[Ints, Floats]  # distinct codes, ascending, and the terms of each one's rows
Cells = Callable[[Sample], list[Ints]]  # for each pair, a code for each row's key and turn

_N_CODED_TURNS = N_TURNS + 1  # validation rows come after all, and add nothing


class Lookup(NamedTuple):
    pair: int
    codes: Ints  # of the cells, ascending
    values: Array


class SpreadStatistics(Statistics):
    def added_to(self, parts: list[Sample], seed: int) -> list[Sample]:
        """The rows of one level in one turn, a *cell*, all see the same, and act as one entry."""
        keys = {pair: tally.keys for pair, tally in self._tallies.items()}
        cells = [
            [partial(_cells, keys, None if k else seed, first) for first in part.first_rows]
            for k, part in enumerate(parts)
        ]
        lookups = self._lookups(parts, cells) if keys else {}
        widen = partial(_widened, self._arithmetic, self._is_number, lookups)
        return [
            self._with(part.changed(_without_residuals), [partial(widen, c) for c in own])
            for part, own in zip(parts, cells, strict=True)
        ]

    def added_to_other(self, sample: Sample) -> Sample:
        return self._with(sample, [partial(_extended, self.recipes)] * len(sample.first_rows))

    def _tally(self, pairs: list[Pair]) -> list[Tally]:
        work = partial(_sum_cells, self._terms_of, True, cells=partial(_keys, pairs))
        sums = self._sample.each(work, reads_table=True) if pairs else []
        merged = map(_merged, zip(*sums, strict=True))
        return [Tally(keys, np.arange(len(keys)), terms) for keys, terms in merged]

    def _lookups(self, parts: list[Sample], cells: list[Any]) -> dict[int, Lookup]:
        """By derived column, for those that are statistics."""
        by_piece, pairs, lookups = [], list(self._tallies), {}
        for k, part in enumerate(parts):
            work = partial(_sum_cells, self._terms_of, k == 0)
            by_piece += part.each(work, cells[k], reads_table=True)
        by_pair = list(map(_merged, zip(*by_piece, strict=True)))
        for k in np.flatnonzero(~self._is_number).tolist():
            recipe = self.recipes.columns[k]
            pair = pairs.index(pair_of(recipe))
            (codes, terms), keys = by_pair[pair], self._tallies[pairs[pair]].keys
            places, turns = np.divmod(codes, _N_CODED_TURNS)
            order = np.argsort(turns, kind="stable")
            values = Tally(keys, places, terms).column(recipe, order, turns[order])
            lookups[k] = Lookup(pair, codes, values)
        return lookups

    def _with(self, sample: Sample, steps: list[Step]) -> Sample:
        assert isinstance(sample, SpreadSample)
        is_categorical = np.pad(sample.table.is_categorical, (0, len(self._is_number)))
        return sample.with_steps(steps, is_categorical)


def _keys(pairs: list[Pair], piece: Sample) -> list[Ints]:
    return [keys_of(piece, pair) for pair in pairs]


def _cells(keys: dict[Pair, Ints], seed: int | None, first_row: int, piece: Sample) -> list[Ints]:
    """Without a seed, they are validation rows."""
    turns = N_TURNS if seed is None else turns_of(seed, piece, first_row)
    places = (np.searchsorted(known, keys_of(piece, pair)) for pair, known in keys.items())
    return [own * _N_CODED_TURNS + turns for own in places]


def _sum_cells(
    terms_of: Callable[[Sample], Floats], is_training: bool, piece: Sample, cells: Cells
) -> list[Sums]:
    terms = terms_of(piece)
    terms[1:] *= is_training  # but all rows count
    return [_summed(codes, terms) for codes in cells(piece)]


def _summed(codes: Ints, terms: Floats) -> Sums:
    distinct, places = np.unique(codes, return_inverse=True)
    return distinct, np.array([np.bincount(places, row) for row in terms])


def _merged(parts: tuple[Sums, ...]) -> Sums:
    return _summed(*map(np.hstack, zip(*parts, strict=True)))


def _widened(
    arithmetic: Recipes,
    is_number: Array,
    lookups: dict[int, Lookup],
    cells: Cells,
    piece: Sample,
) -> Table:
    columns, own = np.empty((len(is_number), piece.n_rows), np.float32), cells(piece)
    columns[is_number] = derived_columns(piece.table, arithmetic, 1)
    for k, (pair, codes, values) in lookups.items():
        columns[k] = values[np.searchsorted(codes, own[pair])]
    return piece.table.with_columns(columns)


def _extended(recipes: Recipes, piece: Sample) -> Table:
    return extended(piece.table, recipes, 1)


def _without_residuals(piece: Sample) -> Sample:
    return piece._replace(residuals=None)
