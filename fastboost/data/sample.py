"""What a fit learns from."""

from typing import NamedTuple, cast

import numpy as np

from fastboost.data.bins import WIDE_FEATURES
from fastboost.data.table import SparseTable, Table
from fastboost.records import Array, Floats, Ints


class Sample(NamedTuple):
    """Rows with their targets and positive weights."""

    table: Table
    targets: Array
    weights: Floats | None

    def take(self, rows: Ints) -> "Sample":
        weights = None if self.weights is None else self.weights[rows]
        return Sample(self.table.take(rows), self.targets[rows], weights)

    @property
    def row_weights(self) -> Floats:
        return np.ones(len(self.targets)) if self.weights is None else self.weights

    @property
    def total_weight(self) -> float:
        return len(self.targets) if self.weights is None else float(self.weights.sum())


def without_idle_features(samples: list[Sample], min_rows: int) -> tuple[list[Sample], Ints]:
    """Drop the features of a wide sparse table that have too few entries to split on.

    Hashed text has a million columns, most of them empty. Return the features that stay, too.
    """
    train = samples[0].table
    if not isinstance(train, SparseTable) or train.n_features <= WIDE_FEATURES:
        return samples, np.arange(train.n_features)
    is_useful = np.bincount(train.matrix.indices, minlength=train.n_features) >= min_rows
    is_useful[0] |= not is_useful.any()
    kept = np.flatnonzero(is_useful)
    if is_useful.all():
        return samples, kept
    tables = [cast(SparseTable, sample.table) for sample in samples]
    narrowed = [SparseTable(table.matrix[:, kept]) for table in tables]
    return [s._replace(table=t) for s, t in zip(samples, narrowed, strict=True)], kept
