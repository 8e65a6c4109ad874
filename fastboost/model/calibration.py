"""What split-conformal prediction keeps: rows' scores, and how far errors reach at each row."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastboost.arrays import Floats
from fastboost.data.table import Table
from fastboost.model.forest import Forest
from fastboost.objectives.output import Output

# Saved scores depend on these four, so a change to one needs a new model format.
# Widths in proportion to the scale waste more on the noisiest rows than they save on the others.
# So they follow a power of it, and stop growing once they are down to a few scales.
_POWER = 0.75
_FLAT_BELOW = 1.5
# In scales: a lean is whole up to the first, and gone by the second, where the long tail begins.
_LEAN_FULL, _LEAN_GONE = 0.75, 2.5
MOST_LEAN = 0.75


class ErrorScale(NamedTuple):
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
        scales = np.exp(logs) * (1 + 1e-10)
        below, above = (_bent(sizes, even, leaning) * scales for leaning, even in self._sides())
        return np.stack([centres - below, centres + above], axis=-1)

    def _sides(self) -> Iterator[tuple[Floats, Floats]]:
        """Below and above the centre: where each target's lean is last whole, with it and not."""
        even = np.full(len(self.leans), _LEAN_FULL)
        return ((even * (1 + sign * self.leans), even) for sign in (-1, 1))


def _bent(sizes: Floats, old: Floats, new: Floats) -> Floats:
    """The rising map that takes `old` to `new`, and keeps 0 and all from `_LEAN_GONE` on."""
    between = new + (sizes - old) * ((_LEAN_GONE - new) / (_LEAN_GONE - old))
    return np.where(sizes < old, sizes * (new / old), np.where(sizes < _LEAN_GONE, between, sizes))


def guided(predictions: Floats, output: Output) -> tuple[Floats, Floats]:
    """The intervals' centres [row, target], and what the predictions tell the scale's forest."""
    if not output.is_quantiles:
        return predictions, predictions
    centres = np.median(predictions, axis=1, keepdims=True)
    return centres, np.column_stack([centres, predictions[:, -1] - predictions[:, 0]])


class Calibration(NamedTuple):
    scores: Floats  # [target, row], rising: how badly the model did
    coverages: Floats  # [target, row]: what admitting all up to that score guarantees
    scale: ErrorScale | None  # None for a classifier
    has_offsets: bool = False

    @classmethod
    def of(cls, scores: Floats, weights: Floats, scale: ErrorScale | None = None) -> "Calibration":
        """From scores [row, target] of rows that neither the model nor the scale has seen."""
        order = np.argsort(scores.T, axis=1, kind="stable")
        totals = (weights / weights.max())[order].cumsum(axis=1)
        # The new row counts too. It may be the worst, and as heavy as the heaviest.
        coverages = totals / (totals[:, -1:] + 1)
        return cls(np.take_along_axis(scores.T, order, axis=1), coverages, scale)

    def worst_admitted(self, coverage: float) -> Floats:
        """[target]: the lowest score that guarantees this coverage."""
        most = self.coverages[:, -1].min()
        if coverage > most:
            needed = math.ceil(round(coverage / (1 - coverage), 6))
            raise ValueError(
                f"coverage={coverage} needs the scores of {needed:,} calibration rows, or more if "
                f"their weights differ. The {self.scores.shape[1]:,} that were scored guarantee "
                f"at most {math.floor(most * 1e6) / 1e6}. Calibrate on more rows, or ask for less."
            )
        ranks = [row.searchsorted(coverage) for row in self.coverages]
        return self.scores[np.arange(len(ranks)), ranks]
