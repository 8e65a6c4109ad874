"""Target statistics and counts of levels, which never see a row's own target."""

import numpy as np

from fastboost.data.derived import derived_columns
from fastboost.data.sample import Sample
from fastboost.jit import map_threads
from fastboost.kernels.derived import level_keys
from fastboost.records import COUNT, MEAN, Array, Floats, Ints, Recipes

_FOLDS = 10
_PRIOR_ROWS = 3.0  # that each level is taken to have at a residual of 0


def fit_statistics(
    columns: Array, sample: Sample, residuals: Floats, seed: int, n_threads: int
) -> tuple[Recipes, Array]:
    """Give these recipes their tables. Return them, and the columns to train on, [column, row].

    There, a row's mean comes from the other folds, and its count leaves it out, as a new row's
    would. `residuals` is [output, row], and weighted.
    """
    columns, n_rows = columns.copy(), sample.table.n_rows
    units = np.arange(n_rows) if sample.groups is None else sample.groups
    folds = np.random.RandomState(seed).permutation(units.max() + 1)[units] % _FOLDS
    weights = sample.row_weights / sample.row_weights.mean()
    residuals = residuals / (np.abs(residuals).mean() or 1)
    trained = np.empty((len(columns), n_rows), np.float32)
    is_number = columns["kind"] < MEAN
    numbers = Recipes(columns[is_number], np.empty(0, np.int64), np.empty(0))
    trained[is_number] = derived_columns(sample.table, numbers, n_threads)

    def tabulate(features: Ints) -> tuple[Ints, Ints, list[Floats]]:
        keys = np.empty(n_rows, np.int64)
        level_keys(sample.table.source, int(features[0]), int(features[1]), keys)
        keys, levels = np.unique(keys, return_inverse=True)
        own = np.flatnonzero(~is_number & (columns["features"] == features).all(axis=1))
        cells, values = levels * _FOLDS + folds, []

        def sums(terms: Floats) -> tuple[Floats, Floats]:
            """Of each level, and for each row, of its level outside its fold."""
            by_cell = np.bincount(cells, terms, len(keys) * _FOLDS).reshape(-1, _FOLDS)
            # Not the whole less the fold, whose rounding would still tell of the row.
            outside = by_cell @ (1 - np.eye(_FOLDS))
            return by_cell.sum(axis=1), outside.take(cells)

        weight, weight_outside = sums(weights)
        for k in own:
            if columns["kind"][k] == COUNT:
                values.append(np.bincount(levels).astype(np.float64))
                trained[k] = values[-1][levels] - 1
            else:
                total, outside = sums(residuals[columns["output"][k]])
                values.append(total / (weight + _PRIOR_ROWS))
                trained[k] = outside / (weight_outside + _PRIOR_ROWS)
        return own, keys, values

    all_keys, all_values = [numbers.keys], [numbers.values]
    pairs = list(np.unique(columns["features"][~is_number], axis=0))
    for own, keys, values in map_threads(tabulate, pairs, n_threads):
        columns["first_key"][own], columns["n_keys"][own] = sum(map(len, all_keys)), len(keys)
        columns["first_value"][own] = sum(map(len, all_values)) + len(keys) * np.arange(len(own))
        all_keys.append(keys)
        all_values += values
    return Recipes(columns, np.concatenate(all_keys), np.concatenate(all_values)), trained
