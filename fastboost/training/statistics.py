"""Target statistics and counts of levels, which never see a row's own target."""

import numpy as np

from fastboost.data.derived import derived_columns
from fastboost.data.sample import Sample
from fastboost.jit import map_threads
from fastboost.kernels.derived import level_keys, running_means
from fastboost.records import COUNT, MEAN, Array, Floats, Ints, Recipes

_PRIOR_ROWS = 3.0  # that each level is taken to have at a residual of 0


class Statistics:
    """Derived columns for a sample. `recipes` has their tables, from all its rows."""

    def __init__(self, columns: Array, sample: Sample, residuals: Floats, n_threads: int) -> None:
        """`residuals` is [output, row], and weighted."""
        self._sample, self._weights = sample, sample.row_weights / sample.row_weights.mean()
        self._residuals = np.ascontiguousarray(residuals / (np.abs(residuals).mean() or 1))
        self._is_number = columns["kind"] < MEAN
        numbers = Recipes(columns[self._is_number], np.empty(0, np.int64), np.empty(0))
        self._numbers = derived_columns(sample.table, numbers, n_threads)

        pairs = sorted(set(map(tuple, columns["features"][~self._is_number].tolist())))
        self._levels = dict(
            zip(pairs, map_threads(self._find_levels, pairs, n_threads), strict=True)
        )
        columns, keys, values = columns.copy(), [numbers.keys], [numbers.values]
        for pair, (own_keys, levels) in self._levels.items():
            for k in np.flatnonzero(~self._is_number & (columns["features"] == pair).all(axis=1)):
                recipe = columns[k]
                recipe["first_key"], recipe["n_keys"] = sum(map(len, keys)), len(own_keys)
                recipe["first_value"] = sum(map(len, values))
                values.append(self._table(recipe, levels))
            keys.append(own_keys)
        self.recipes = Recipes(columns, np.concatenate(keys), np.concatenate(values))

    def added_to(self, parts: list[Sample], seed: int) -> list[Sample]:
        """For training rows of the sample, and any validation rows; `origins` says which they are.

        The training rows are put in a random order, group by group, and each sees only those
        before it (Prokhorenkova et al., 2018). Validation rows see all of them.
        """
        n_rows, groups = len(self._weights), self._sample.groups
        rows = np.arange(n_rows) if parts[0].origins is None else parts[0].origins
        units = np.arange(n_rows) if groups is None else groups
        turns = np.random.RandomState(seed).permutation(units.max() + 1)[units[rows]]
        order = np.argsort(turns, kind="stable")
        order, turns = rows[order], turns[order]

        columns = np.empty((len(self._is_number), n_rows), np.float32)
        columns[self._is_number] = self._numbers
        for k in np.flatnonzero(~self._is_number):
            recipe = self.recipes.columns[k]
            levels = self._levels[tuple(recipe["features"].tolist())][1]
            if recipe["kind"] == COUNT:  # without the row itself, as a new row's would be
                columns[k] = self._table(recipe, levels)[levels] - 1
            else:
                sums, terms = (
                    np.zeros((recipe["n_keys"], 2)),
                    (self._residuals[recipe["output"]], self._weights),
                )
                sums[:, 1] = _PRIOR_ROWS
                running_means(levels, terms, order, turns, sums, columns[k])
        return [
            part._replace(
                table=part.table.with_columns(
                    columns if part.origins is None else columns[:, part.origins]
                )
            )
            for part in parts
        ]

    def _find_levels(self, pair: tuple[int, ...]) -> tuple[Ints, Ints]:
        """The keys that occur, and each row's place among them."""
        keys = np.empty(len(self._weights), np.int64)
        level_keys(self._sample.table.source, pair[0], pair[1], keys)
        return np.unique(keys, return_inverse=True)

    def _table(self, recipe: Array, levels: Ints) -> Floats:
        if recipe["kind"] == COUNT:
            return np.bincount(levels).astype(np.float64)
        totals = np.bincount(levels, self._residuals[recipe["output"]])
        return totals / (np.bincount(levels, self._weights) + _PRIOR_ROWS)
