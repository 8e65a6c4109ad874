"""Binned rows, on their way from a partition to the shard that will hold them."""

import copy
from typing import NamedTuple

import numpy as np

from fastboost.dask.sample import no_columns
from fastboost.data.binned import apply_bins
from fastboost.data.sample import Sample
from fastboost.records import Binned, Binning


class Stretch(NamedTuple):
    """Consecutive rows of the training (0) or validation (1) sample."""

    sample: int
    first_row: int
    rows: Sample  # without columns
    binned: Binned

    def cut(self, start: int, stop: int) -> "Stretch":
        """A view of those of its rows that lie in this range of the sample's."""
        first, end = np.clip([start - self.first_row, stop - self.first_row], 0, self.rows.n_rows)
        own, binned = slice(first, end), self.binned
        per_row = [None if values is None else values[own] for values in self.rows[1:]]
        return Stretch(
            self.sample,
            self.first_row + int(first),
            Sample._make([no_columns(end - first), *per_row]),
            binned._replace(bytes=binned.bytes[:, own], shorts=binned.shorts[:, own]),
        )


def bin_piece(binning: Binning, piece: Sample, sample: int, first_row: int) -> Stretch:
    rows = Sample(no_columns(piece.n_rows), piece.targets, piece.weights, piece.offsets)
    return Stretch(sample, first_row, rows, apply_bins([piece.table], binning, 1))


def copy_of(start: int, stop: int, stretch: Stretch) -> Stretch:
    return copy.deepcopy(stretch.cut(start, stop))
