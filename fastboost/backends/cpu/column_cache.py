"""A cache of bins by column, so that a large table is not held twice. It cannot change the model.

Histograms read bins row by row, and partitions feature by feature. A partition can read them from
the rows too, only more slowly, so only the features that are split on most keep a cached column.
"""

import numpy as np

from fastboost.arrays import Ints
from fastboost.backends.cpu.layout import Bundle, FeatureGroups
from fastboost.backends.cpu.partition import UNCACHED, StridedBins
from fastboost.data.binning import BYTES, Binned
from fastboost.jit import aligned_zeros

FEWEST_CELLS = 2**27  # less memory is not worth any time
_KEPT_FEATURES = 32
MOST_FEATURE_RANGES = 2  # every feature range repeats the partition


def evict_columns(
    binned: Binned, columns: list[Bundle], is_allowed: bool
) -> tuple[Binned, list[Bundle], Ints]:
    """Drop some numeric features from the cache. Also return all that could be dropped.

    Those are the features with a column to themselves. A dropped one has the place UNCACHED.
    """
    in_bytes = np.flatnonzero(binned.storage == BYTES)
    evictable = np.array([c.features[0] for c in columns if len(c.features) == 1], np.int64)
    evictable = evictable[~binned.is_categorical[evictable]]
    n_evicted = len(in_bytes) - _KEPT_FEATURES
    if not is_allowed or binned.bytes.size < FEWEST_CELLS or min(n_evicted, len(evictable)) < 1:
        return binned, columns, evictable[:0]

    evicted = evictable[-n_evicted:]
    kept, place = np.setdiff1d(in_bytes, evicted), binned.place.copy()
    place[kept], place[evicted] = np.arange(len(kept)), UNCACHED
    own = aligned_zeros((len(kept), binned.bytes.shape[1]), np.uint8)
    binned.bytes.take(binned.place[kept], axis=0, out=own, mode="clip")  # "raise" would buffer
    copies = [*own, *binned.bytes[binned.place[evicted]]]  # so that the original can be freed
    codes = dict(zip([*kept.tolist(), *evicted.tolist()], copies, strict=True))
    columns = [
        c if len(c.features) > 1 else c._replace(codes=codes[c.features[0]]) for c in columns
    ]
    return binned._replace(place=place, bytes=own), columns, evictable


class ColumnCache:
    """Which of the `evictable` features are cached, as the fit goes on."""

    def __init__(self, binned: Binned, groups: FeatureGroups, evictable: Ints) -> None:
        self._binned, self._evictable, self._codes = binned, evictable, groups.codes.reshape(-1)
        widths = np.diff(groups.first_column)
        group = np.repeat(np.arange(len(widths)), widths)  # of each column
        within = np.arange(len(group)) - groups.first_column[group]
        leaders = groups.members[groups.first_member[:-1]]
        self._layout = np.zeros((len(binned.place), 2), np.int64)
        firsts = group * groups.codes.shape[1] + within
        self._layout[leaders] = np.column_stack([firsts, widths[group]])
        self._uses: list[Ints] = []

    def for_worker(self, n_words: int) -> StridedBins:
        everyone = np.full(n_words if len(self._evictable) else 0, ~np.uint64(0))
        self._uses.append(aligned_zeros((len(self._layout),), np.int64))
        goes_left = np.zeros_like(everyone)
        return StridedBins(self._codes, self._layout, everyone, goes_left, self._uses[-1])

    def rebalance(self) -> None:
        """Evict the least used column for the most used uncached one, once that would have paid."""
        if len(self._evictable) == 0:
            return
        place, (_, n_rows) = self._binned.place, self._binned.bytes.shape
        uses = np.sum(self._uses, axis=0)[self._evictable]
        is_evicted = place[self._evictable] == UNCACHED
        busiest = np.where(is_evicted, uses, -1).argmax()
        idlest = np.where(is_evicted, np.inf, uses).argmin()
        if not is_evicted[idlest] and uses[busiest] > 1.5 * uses[idlest] + n_rows * len(self._uses):
            taker, giver = self._evictable[[busiest, idlest]]
            place[taker], place[giver] = place[giver], UNCACHED
            first, stride = self._layout[taker]
            self._binned.bytes[place[taker]] = self._codes[first::stride][:n_rows]
