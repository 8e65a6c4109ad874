"""What a fit learns from."""

from typing import NamedTuple

from fastboost.data.table import Table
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
    def total_weight(self) -> float:
        return len(self.targets) if self.weights is None else float(self.weights.sum())
