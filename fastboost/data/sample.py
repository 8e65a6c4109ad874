"""What a fit learns from."""

from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fastboost.data.bins import WIDE_FEATURES, spread_rows
from fastboost.data.sums import exact_sum
from fastboost.data.table import SparseTable, Table
from fastboost.records import Array, Bools, Floats, Ints

Result = TypeVar("Result")


class Sample(NamedTuple):
    """Rows with their targets and positive weights.

    A sample consists of *pieces*, each a sample itself: here one, and on a cluster one for each
    partition. Code that serves both reaches the rows only through the methods below, and combines
    the pieces' results in a way that does not depend on where they were cut.
    """

    table: Table
    targets: Array
    weights: Floats | None
    offsets: Floats | None = None  # [row, output or 1]
    groups: Ints | None = None
    origins: Ints | None = None  # each row's place in the user's table; None if it is all of it
    residuals: Floats | None = None  # [row, output]: the weighted negative gradients at the start

    @property
    def n_rows(self) -> int:
        return self.table.n_rows

    @property
    def first_rows(self) -> list[int]:
        """Where each piece starts."""
        return [0]

    def each(
        self, work: Callable[..., Result], *own: Iterable[Any], reads_table: bool = False
    ) -> list[Result]:
        """As `map(work, pieces, *own)`. Unless `reads_table`, their tables may lack the columns."""
        return list(map(work, [self], *own))

    def changed(
        self, change: Callable[..., "Sample"], *own: Iterable[Any], reads_table: bool = False
    ) -> "Sample":
        """With each piece replaced as by `each`. Its table may only lose rows."""
        return self.each(change, *own)[0]

    def divided(self, mark: Callable[..., Bools], *own: Iterable[Any]) -> list["Sample"]:
        """The rows that `mark`, called as by `each`, leaves unmarked, and then the others."""
        is_marked = self.each(mark, *own)[0]
        return [self.take(np.flatnonzero(rows)) for rows in (~is_marked, is_marked)]

    def gathered(self) -> "Sample":
        """As one piece, in this process."""
        return self

    def take(self, rows: Ints) -> "Sample":
        """Where there are several pieces, `rows` must ascend."""
        per_row = [None if values is None else values[rows] for values in self[1:]]
        taken = Sample(self.table.take(rows), *per_row)  # type: ignore[arg-type]
        return taken._replace(origins=rows) if self.origins is None else taken

    def select(self, features: Ints) -> "Sample":
        return self._replace(table=self.table.select(features))

    def total(self, of_piece: Callable[["Sample"], Any]) -> Floats:
        """Add the pieces' exact sums, and round once."""
        return np.asarray(sum(self.each(of_piece)), np.float64)

    def spread_values(self, field: str) -> Array:
        """Of all rows, or in a long table of as many as bins are chosen from."""
        rows = spread_rows(self.n_rows)
        return np.concatenate(self.take(rows).each(attrgetter(field)))

    @property
    def total_weight(self) -> float:
        return self.n_rows if self.weights is None else float(self.total(_weight_of))

    @property
    def row_weights(self) -> Floats:
        """Of one piece."""
        return np.ones(len(self.targets)) if self.weights is None else self.weights


def _weight_of(piece: Sample) -> Any:
    return exact_sum(piece.row_weights)


def without_idle_features(
    samples: list[Sample], min_rows: int, allowed: Ints | None = None, needed: Ints | None = None
) -> tuple[list[Sample], Ints]:
    """Keep the `allowed` features, or all, and return them too.

    A wide sparse table also loses those with too few entries to split on, unless they are
    `needed`: hashed text has a million columns, most of them empty.
    """
    train = samples[0].table
    kept = np.arange(train.n_features) if allowed is None else allowed
    if isinstance(train, SparseTable) and len(kept) > WIDE_FEATURES:
        is_useful = np.bincount(train.matrix.indices, minlength=train.n_features)[kept] >= min_rows
        kept = kept[is_useful] if is_useful.any() else kept[:1]
    kept = kept if needed is None else np.union1d(kept, needed)
    if len(kept) == train.n_features:
        return samples, kept
    return [sample.select(kept) for sample in samples], kept
