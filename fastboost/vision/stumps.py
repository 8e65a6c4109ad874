"""The engine's stumps, on a table of Haar features that is never held whole."""

from dataclasses import replace
from typing import Any, NamedTuple, Self, cast

import numpy as np

from fastboost.data.sample import Sample
from fastboost.data.table import DenseTable, Table
from fastboost.model.forest import Forest
from fastboost.records import Array, Columns, Floats, Ints
from fastboost.training.stumps import Stumps
from fastboost.vision.windows import Integrals

# On this grid sums are exact, so values that should tie do, and no cut falls between them.
_GRID = 2.0**-16


class Labelled(NamedTuple):
    windows: Floats  # normalised
    labels: Ints  # 1 for the object
    weights: Floats | None = None


class HaarTable:
    """As much of a `Table` as the stump search reads. Each value is computed when it is wanted."""

    def __init__(self, windows: Floats, features: Ints) -> None:
        self._windows, self._features = windows, features
        self._integrals = Integrals(np.rint(windows / _GRID) * _GRID)
        self.n_rows, self.n_features = len(windows), len(features)
        self.n_entries = np.full(self.n_features, self.n_rows)
        self.is_categorical = np.zeros(self.n_features, np.bool_)

    def take(self, rows: Ints) -> Self:
        return type(self)(self._windows[rows], self._features)

    def columns(self, first: int, end: int) -> Columns:
        values = self.values(slice(first, end)).reshape(-1)
        return Columns(np.arange(end - first + 1) * self.n_rows, values, np.empty(0, np.int64))

    def values_at(self, rows: Ints, features: Ints) -> Floats:
        wanted, positions = np.unique(features, return_inverse=True)
        return self.values(wanted)[positions, rows]

    def values(self, features: Any) -> Floats:
        """[feature, row]."""
        return self._integrals.values(self._features[features])


class HaarStumps(Stumps):
    """`Voters` whose k-th stump splits on column k of `train`, which is filled once it is chosen.

    So the driver and the forest see an ordinary table, of only the features in `chosen`.
    """

    def __init__(
        self, parts: list[Labelled], features: Ints, n_rounds: int, n_threads: int
    ) -> None:
        """`parts` has the windows to train on, and then those held out."""
        self._tables = [HaarTable(part.windows, features) for part in parts]
        self._columns = [np.zeros((n_rounds, table.n_rows)) for table in self._tables]
        self.train, self._held_out = (
            Sample(DenseTable.of_matrix(columns.T), part.labels, part.weights)
            for columns, part in zip(self._columns, parts, strict=True)
        )
        self.chosen: list[int] = []
        whole = self.train._replace(table=cast(Table, self._tables[0]))
        super().__init__([whole], 2, True, n_threads)

    def fit_next(self) -> float:
        error, feature = super().fit_next(), self._cuts[-1].feature
        for table, columns in zip(self._tables, self._columns, strict=True):
            columns[len(self.chosen)] = table.values([feature])[0]
        self.chosen.append(feature)
        return error

    def predict_held_out(self) -> Array:
        latest = self._in_columns(self._assemble(self._cuts[-1:]), len(self.chosen) - 1)
        return latest.scores(self._held_out.table, 1)[:, 0].astype(np.intp)

    def model(self) -> Forest:
        return self._in_columns(self._assemble(self._cuts), 0)

    def _in_columns(self, stumps: Forest, first: int) -> Forest:
        nodes, roots = stumps.trees.nodes, stumps.trees.roots[:-1]
        nodes["feature"][roots] = first + np.arange(len(roots))
        return replace(stumps, n_features=len(self.chosen))
