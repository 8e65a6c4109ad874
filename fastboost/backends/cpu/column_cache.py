"""Hold many of a large table's bins once, and not twice. Nothing here can change the model.

Histograms read bins row by row, and partitions feature by feature. A partition can read them from
the rows too, only more slowly, so the features that are split on least *shed* their own copy.
"""

import numpy as np

from fastboost.arrays import Ints
from fastboost.backends.cpu.layout import Bundle, FeatureGroups
from fastboost.backends.cpu.partition import SHED, Shed
from fastboost.data.binned import BYTES, Binned
from fastboost.jit import aligned_zeros

FEWEST_CELLS = 2**27  # less memory is not worth any time
_KEPT_FEATURES = 32
MOST_STRIPS = 2  # every strip repeats the partition


def shed_features(
    binned: Binned, columns: list[Bundle], is_allowed: bool
) -> tuple[Binned, list[Bundle], Ints]:
    """Leave some numeric features only in the columns. Also return all that could be left so.

    Those are the features with a column to themselves. A shed one has the place SHED.
    """
    in_bytes = np.flatnonzero(binned.storage == BYTES)
    able = np.array([c.features[0] for c in columns if len(c.features) == 1], np.int64)
    able, n_shed = able[~binned.is_categorical[able]], len(in_bytes) - _KEPT_FEATURES
    if not is_allowed or binned.bytes.size < FEWEST_CELLS or min(n_shed, len(able)) < 1:
        return binned, columns, able[:0]

    shed = able[-n_shed:]
    kept, place = np.setdiff1d(in_bytes, shed), binned.place.copy()
    place[kept], place[shed] = np.arange(len(kept)), SHED
    own = aligned_zeros((len(kept), binned.bytes.shape[1]), np.uint8)
    binned.bytes.take(binned.place[kept], axis=0, out=own, mode="clip")  # "raise" would buffer
    copies = [*own, *binned.bytes[binned.place[shed]]]  # so that the original can be freed
    codes = dict(zip([*kept.tolist(), *shed.tolist()], copies, strict=True))
    columns = [
        c if len(c.features) > 1 else c._replace(codes=codes[c.features[0]]) for c in columns
    ]
    return binned._replace(place=place, bytes=own), columns, able


class Shedding:
    """Which of the `able` features have a copy of their own, as the fit goes on."""

    def __init__(self, binned: Binned, panels: FeatureGroups, able: Ints) -> None:
        self._binned, self._able, self._codes = binned, able, panels.codes.reshape(-1)
        widths = np.diff(panels.first_column)
        panel = np.repeat(np.arange(len(widths)), widths)  # of each column
        within = np.arange(len(panel)) - panels.first_column[panel]
        leaders = panels.members[panels.first_member[:-1]]
        self._layout = np.zeros((len(binned.place), 2), np.int64)
        self._layout[leaders] = np.column_stack(
            [panel * panels.codes.shape[1] + within, widths[panel]]
        )
        self._uses: list[Ints] = []

    def for_worker(self, n_words: int) -> Shed:
        everyone = np.full(n_words if len(self._able) else 0, ~np.uint64(0))
        self._uses.append(aligned_zeros((len(self._layout),), np.int64))
        return Shed(self._codes, self._layout, everyone, np.zeros_like(everyone), self._uses[-1])

    def rebalance(self) -> None:
        """Hand the least used copy to the most used shed feature, once that would have paid."""
        if len(self._able) == 0:
            return
        place, (_, n_rows) = self._binned.place, self._binned.bytes.shape
        uses, is_shed = np.sum(self._uses, axis=0)[self._able], place[self._able] == SHED
        busiest, idlest = (
            np.where(is_shed, uses, -1).argmax(),
            np.where(is_shed, np.inf, uses).argmin(),
        )
        if not is_shed[idlest] and uses[busiest] > 1.5 * uses[idlest] + n_rows * len(self._uses):
            taker, giver = self._able[[busiest, idlest]]
            place[taker], place[giver] = place[giver], SHED
            first, stride = self._layout[taker]
            self._binned.bytes[place[taker]] = self._codes[first::stride][:n_rows]
