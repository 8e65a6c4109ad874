"""Find rows that were copied, as by oversampling or a join, for a split to keep together.

Rows also repeat by chance, where every column has few values. New rows will then repeat them too,
and a split must not hide that.
"""

from functools import partial

import numpy as np

from fastboost.arrays import Array, Ints
from fastboost.data.dataset import Dataset, row_fingerprints
from fastboost.data.table import Table, varies

_FEWEST_ORIGINALS, _ORIGINALS_SEEN = 64, 1000
_ORIGINALS_COUNTED = 2**16  # those with the lowest fingerprints stand for the rest
_LEAST_COPIES = 0.02  # of the rows
_MOST_DISSENT = 0.05  # of the copies, whose target is not their original's


def rows_differ(data: Dataset) -> bool:
    found = set(data.each(_only_fingerprint, reads_table=True))
    return len(found) > 1 or None in found


def has_copies(data: Dataset) -> bool:
    """Whether they are many, and cannot be chance."""
    grouped = with_copies_grouped(data)
    by_piece = grouped.each(_originals, data.first_rows)
    ids, firsts, counts = map(np.concatenate, zip(*by_piece, strict=True))
    ids, earliest, places = np.unique(ids, True, True)
    ids, firsts = ids[:_ORIGINALS_COUNTED], firsts[earliest[:_ORIGINALS_COUNTED]]
    n_rows = counts[places < len(ids)].sum()
    n_copies = n_rows - len(ids)
    if n_copies < _LEAST_COPIES * n_rows or len(ids) < _FEWEST_ORIGINALS:
        return False
    originals, places = data.take(np.sort(firsts)).gathered(), firsts.argsort().argsort()
    n_dissenting = grouped.total(partial(_count_dissent, ids, originals.targets[places]))
    if n_dissenting > _MOST_DISSENT * n_copies:
        return False
    seen = originals.table.take(np.sort(places[:_ORIGINALS_SEEN]))
    return _has_fine_feature(seen)


def with_copies_grouped(data: Dataset) -> Dataset:
    """With a group for each original."""
    return data.changed(_by_fingerprint, reads_table=True)


def _only_fingerprint(piece: Dataset) -> float | None:
    """None if the piece has several kinds of row."""
    return None if varies(piece.table) else row_fingerprints(piece.table.take(np.arange(1)))[0]


def _by_fingerprint(piece: Dataset) -> Dataset:
    return piece.replace(groups=row_fingerprints(piece.table).view(np.int64))


def _originals(piece: Dataset, first_row: int) -> list[Ints]:
    """The lowest fingerprints, the first row of each, and how many rows have it."""
    ids, firsts, counts = np.unique(np.asarray(piece.groups), True, return_counts=True)
    return [values[:_ORIGINALS_COUNTED] for values in (ids, first_row + firsts, counts)]


def _count_dissent(ids: Ints, targets: Array, piece: Dataset) -> int:
    groups = np.asarray(piece.groups)
    rows = np.flatnonzero(groups <= ids[-1])
    differs = piece.targets[rows] != targets[np.searchsorted(ids, groups[rows])]
    return int(np.count_nonzero(differs if differs.ndim == 1 else differs.any(axis=1)))


def _has_fine_feature(table: Table) -> bool:
    """Whether a numeric one has so many values that whole rows would not repeat by chance."""
    half = table.n_rows / 2
    features = np.flatnonzero(~table.is_categorical & (table.n_entries > half)).tolist()
    return any(len(np.unique(table.columns(k, k + 1).values)) > half for k in features)
