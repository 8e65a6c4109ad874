"""What a fit learns from."""

from typing import NamedTuple

import numpy as np

from fastboost.data.bins import WIDE_FEATURES
from fastboost.data.table import SparseTable, Table, as_sparse
from fastboost.records import Array, Floats, Ints


class Sample(NamedTuple):
    """Rows with their targets and positive weights."""

    table: Table
    targets: Array
    weights: Floats | None
    offsets: Floats | None = None  # [row, output or 1]
    groups: Ints | None = None
    origins: Ints | None = None  # each row's place in the user's table; None if it is all of it

    def take(self, rows: Ints) -> "Sample":
        per_row = [None if values is None else values[rows] for values in self[1:]]
        taken = Sample(self.table.take(rows), *per_row)  # type: ignore[arg-type]
        return taken._replace(origins=rows) if self.origins is None else taken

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
    narrowed = [SparseTable(as_sparse(sample.table).matrix[:, kept]) for sample in samples]
    return [s._replace(table=t) for s, t in zip(samples, narrowed, strict=True)], kept
