"""What a fit learns from."""

from typing import NamedTuple

import numpy as np

from fastboost.data.bins import WIDE_FEATURES
from fastboost.data.table import SparseTable, Table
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


def without_idle_features(
    samples: list[Sample], min_rows: int, allowed: Ints | None = None
) -> tuple[list[Sample], Ints]:
    """Keep the `allowed` features, or all, and return them too.

    A wide sparse table also loses those with too few entries to split on: hashed text has a
    million columns, most of them empty.
    """
    train = samples[0].table
    kept = np.arange(train.n_features) if allowed is None else allowed
    if isinstance(train, SparseTable) and len(kept) > WIDE_FEATURES:
        is_useful = np.bincount(train.matrix.indices, minlength=train.n_features)[kept] >= min_rows
        kept = kept[is_useful] if is_useful.any() else kept[:1]
    if len(kept) == train.n_features:
        return samples, kept
    return [sample._replace(table=sample.table.select(kept)) for sample in samples], kept
