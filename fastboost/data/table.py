"""A validated table, read in pieces so that it is never copied whole."""

from dataclasses import dataclass

import numpy as np

from fastboost.records import WORD, Array, Ints

_BLOCK_CELLS = 2**18


@dataclass(frozen=True)
class Table:
    """Some rows of a numeric array of any type and layout."""

    values: Array
    rows: Ints | None = None  # None means all, in order

    @property
    def n_rows(self) -> int:
        return len(self.values if self.rows is None else self.rows)

    @property
    def n_features(self) -> int:
        return self.values.shape[1]

    @property
    def dtype(self) -> type[np.floating]:
        """The narrower float that holds the values; kernels are compiled for these two only."""
        return np.float32 if np.can_cast(self.values.dtype, np.float32) else np.float64

    def take(self, rows: Ints) -> "Table":
        return Table(self.values, rows if self.rows is None else self.rows[rows])

    def spans(self, max_rows: int = 2**62) -> list[slice]:
        """Cut the rows into pieces that fit in cache, whatever the number of threads."""
        step = max(min(_BLOCK_CELLS // self.n_features, max_rows) // WORD, 1) * WORD
        return [slice(at, min(at + step, self.n_rows)) for at in range(0, self.n_rows, step)]

    def block(self, span: slice) -> Array:
        """These rows, as a read-only C-ordered array of `dtype`."""
        values = self.values[span if self.rows is None else self.rows[span]]
        block = np.require(values, self.dtype, ["C", "A"]).view()
        block.flags.writeable = False
        return block

    def columns(self, features: slice) -> Array:
        """A copy of these columns, as [feature, row]."""
        values = self.values[slice(None) if self.rows is None else self.rows, features]
        return np.array(values.T, self.dtype, order="C")

    def cells(self, rows: Array, features: Array) -> Array:
        return self.values[rows if self.rows is None else self.rows[rows], features].astype(self.dtype)


def threshold_between(below: Array, above: Array) -> Array:
    """A float64 t with `below <= t < above`: midway, or next to an infinity."""
    below, above = np.asarray(below, np.float64), np.asarray(above, np.float64)
    middle = np.where(above == np.inf, np.finfo(np.float64).max, below / 2 + _finite(above) / 2)
    return np.where((below <= middle) & (middle < above), middle, below)


def _finite(values: Array) -> Array:
    return np.minimum(values, np.finfo(np.float64).max)
