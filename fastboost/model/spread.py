"""How far a regressor's errors reach at each row, and the nested intervals that follow from it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastboost.data.table import Table
from fastboost.model.forest import Forest
from fastboost.records import Floats

# Saved scores depend on these four, so a change to one needs a new model format.
# Widths in proportion to the spread waste more on the noisiest rows than they save on the others.
# So they follow a power of it, and stop growing once they are down to a few spreads.
_POWER = 0.75
_FLAT_BELOW = 1.5
# In spreads: a lean is whole up to the first, and gone by the second, where the long tail begins.
_LEAN_FULL, _LEAN_GONE = 0.75, 2.5

MOST_LEAN = 0.75


class Spread(NamedTuple):
    """`bounds` at a score holds exactly those targets whose `scores` are no higher."""

    forest: Forest | None  # the log of each target's mean absolute error; None for a constant
    leans: Floats  # [target]: the share of a narrow interval's half-width that it moves up by

    def logs(self, table: Table, guides: Floats, n_threads: int) -> Floats:
        """[row, target]. The forest's features are the table's, and then the guides."""
        if self.forest is None:
            return np.zeros((table.n_rows, len(self.leans)))
        return self.forest.scores(table.with_columns(guides.T), n_threads)

    def scores(self, errors: Floats, logs: Floats) -> Floats:
        with np.errstate(divide="ignore", over="ignore"):
            sizes = np.abs(errors) / np.exp(logs)
            below, above = (_bent(sizes, leaning, even) for leaning, even in self._sides())
            excess = np.log(np.where(errors < 0, below, above) / _FLAT_BELOW)
        return logs + np.maximum(excess, excess / (1 - _POWER))

    def bounds(self, centres: Floats, logs: Floats, score: Floats) -> Floats:
        """[row, target, (lower, upper)]."""
        excess = score - logs
        sizes = _FLAT_BELOW * np.exp(np.minimum(excess, excess * (1 - _POWER)))
        # Rounding must not shut out a target that ties with the score, as whole numbers often do.
        spreads = np.exp(logs) * (1 + 1e-10)
        below, above = (_bent(sizes, even, leaning) * spreads for leaning, even in self._sides())
        return np.stack([centres - below, centres + above], axis=-1)

    def _sides(self) -> Iterator[tuple[Floats, Floats]]:
        """Below and above the centre: where each target's lean is last whole, with it and not."""
        even = np.full(len(self.leans), _LEAN_FULL)
        return ((even * (1 + sign * self.leans), even) for sign in (-1, 1))


def _bent(sizes: Floats, old: Floats, new: Floats) -> Floats:
    """The rising map that takes `old` to `new`, and keeps 0 and all from `_LEAN_GONE` on."""
    between = new + (sizes - old) * ((_LEAN_GONE - new) / (_LEAN_GONE - old))
    return np.where(sizes < old, sizes * (new / old), np.where(sizes < _LEAN_GONE, between, sizes))


def guided(predictions: Floats, link: str) -> tuple[Floats, Floats]:
    """The intervals' centres [row, target], and what the predictions tell the spread's forest."""
    if link != "sorted":
        return predictions, predictions
    centres = np.median(predictions, axis=1, keepdims=True)
    return centres, np.column_stack([centres, predictions[:, -1] - predictions[:, 0]])
