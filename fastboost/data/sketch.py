"""Recognise the rows that a fit has seen, without keeping them: a Bloom filter of their hashes."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import bdtrc

from fastboost.arrays import Array, Bytes, Floats, Ints
from fastboost.data.binning import even_sample
from fastboost.data.dataset import Dataset
from fastboost.data.source import TILE_ROWS, Source, read_column
from fastboost.data.table import Table
from fastboost.jit import inner, kernel
from fastboost.jit.simd import float_bits
from fastboost.numeric.random import subseed

_MOST_ROWS = 2**15
_BYTES_PER_ROW = 2
_PROBES = 4  # bits that a row sets, each chosen by its own 32 bits of the hash
_FALSE_ALARMS = 1e-6  # the chance that new rows are taken for seen ones
_LEAST_SHARE = 0.02  # fewer seen rows than this cost a coverage of 0.9 at most 0.002


class RowSketch(NamedTuple):
    """Of a long table, it holds an even sample."""

    bits: Bytes
    n_rows: int  # in the table
    n_repeated: int  # of the rows held, those that equal another

    @classmethod
    def of(cls, data: Dataset) -> "RowSketch":
        n_rows = data.n_rows
        held = data if n_rows <= _MOST_ROWS else data.take(even_sample(n_rows, _MOST_ROWS))
        hashes = np.sort(np.concatenate(held.each(row_hashes, reads_table=True)))
        flags = np.zeros(8 * _BYTES_PER_ROW * len(hashes), np.bool_)
        flags[_probes(hashes, len(flags))] = True
        is_new = np.concatenate([[True], hashes[1:] != hashes[:-1], [True]])
        return cls(np.packbits(flags), n_rows, len(hashes) - int((is_new[1:] & is_new[:-1]).sum()))

    def matches(self, other: "RowSketch") -> bool:
        return self.n_rows == other.n_rows and np.array_equal(self.bits, other.bits)

    def share_seen(self, hashes: Ints) -> float:
        """An estimate for the rows with these hashes; 0 unless chance cannot explain it.

        Where columns have few values, new rows equal seen ones by chance. They do so as often as
        the seen rows equal each other (Good, 1953).
        """
        distinct, counts = np.unique(hashes, return_counts=True)
        flags, n_held = np.unpackbits(self.bits), len(self.bits) // _BYTES_PER_ROW
        n_found = int(flags[_probes(distinct, len(flags))].all(axis=0).sum())
        repeats = (self.n_repeated + 4 * math.sqrt(2 * self.n_repeated + 1)) / n_held
        if self.n_repeated == 0:  # duplicates may have been dropped, so ask the new rows
            repeats += n_held * int(counts @ (counts - 1)) / len(hashes) ** 2
        chance = min(repeats + flags.mean() ** _PROBES, 1.0)
        if n_found == 0 or bdtrc(n_found - 1, len(distinct), chance) > _FALSE_ALARMS:
            return 0.0
        share = (n_found / len(distinct) - chance) / (1 - chance) * self.n_rows / n_held
        return min(share, 1.0) if share >= _LEAST_SHARE else 0.0


def row_hashes(data: Dataset) -> Ints:
    return hash_rows(data.table, data.targets)


def hash_rows(table: Table, targets: Array | None = None) -> Ints:
    """Of each row's values and any targets. Dense and sparse tables give the same."""
    hashes = np.zeros(table.n_rows, np.int64)
    beside = np.empty((table.n_rows, 0)) if targets is None else targets
    beside = np.array(beside[:, None] if beside.ndim == 1 else beside, np.float64, order="C")
    _hash_rows(table.source, beside, np.empty(TILE_ROWS), hashes)
    return hashes


def _probes(hashes: Ints, n_bits: int) -> Ints:
    """[probe, row]."""
    return (hashes >> 10 * np.arange(_PROBES)[:, None] & 2**32 - 1) * n_bits >> 32


@kernel
def _hash_rows(source: Source, targets: Floats, tile: Floats, hashes: Ints) -> None:
    for row in range(len(hashes)):
        for column in range(targets.shape[1]):
            hashes[row] ^= _hash_cell(~column, targets[row, column])
    for row in range(len(source.first_entry) - 1):
        for k in range(source.first_entry[row], source.first_entry[row + 1]):
            hashes[row] ^= _hash_cell(source.entry_features[k], source.entry_values[k])
    for start in range(0, len(hashes), len(tile)):
        own = hashes[start : start + len(tile)]
        for feature in range(len(source.addresses)):
            read_column(source, feature, start, tile[: len(own)])
            for k in range(len(own)):
                own[k] ^= _hash_cell(feature, tile[k])


@inner
def _hash_cell(column: int, value: float) -> int:
    """A zero adds nothing, and all NaN are alike."""
    return subseed(float_bits(value) if value == value else -1, column) * (value != 0)
