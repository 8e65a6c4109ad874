"""Keep a few wild values, or one target in large units, from ruling a regression's loss."""

from functools import partial
from typing import NamedTuple

import numpy as np

from fastboost.arrays import Bools, Floats
from fastboost.data.dataset import Dataset, by_column

_TAIL = 0.005  # of the rows on each side, or two rows: what lies between is the bulk
_WILD_WIDTHS = 10  # of the bulk's: so far beyond it lies a wild value
_SIMILAR_SIZES = 4


class TargetAdjustment(NamedTuple):
    """Both fields have a value for each target, or are None if nothing needs doing."""

    bounds: Floats | None = None  # [(lowest, highest), target]
    scales: Floats | None = None  # powers of two

    def applied(self, data: Dataset, clips: bool = True) -> Dataset:
        bounds = self.bounds if clips else None
        if bounds is None and self.scales is None:
            return data
        return data.changed(partial(_adjusted, bounds, self.scales))


def tame_bounds(data: Dataset, n_copies: float = 1) -> Floats | None:
    """The range of each target without its wild values, if there are any."""
    n_two_rows = round(2 * (2 * n_copies - 1))  # with more than their share of any copies
    fences = np.array([_fences(y, n_two_rows) for y in by_column(data.sampled_values("targets"))]).T
    lows, highs, n_wild = zip(*data.each(partial(_range_within, fences)), strict=True)
    return np.array([np.min(lows, axis=0), np.max(highs, axis=0)]) if sum(n_wild) else None


def is_wild(bounds: Floats, partition: Dataset) -> Bools:
    y = by_column(partition.targets).T
    return ((y < bounds[0]) | (y > bounds[1])).any(axis=1)


def even_scales(data: Dataset) -> Floats | None:
    """What brings each target's deviation near the largest's, unless they are all similar."""
    sizes = by_column(data.sampled_values("targets")).std(axis=1)
    ratios = np.divide(sizes.max(), sizes, out=np.ones(len(sizes)), where=sizes > 0)
    return np.exp2(np.rint(np.log2(ratios))) if ratios.max() > _SIMILAR_SIZES else None


def _fences(y: Floats, n_two_rows: int) -> tuple[float, float]:
    """The commonest value counts once, or the zeros of claims would make every claim wild."""
    values, counts = np.unique(y, return_counts=True)
    counts[counts.argmax()] = 1
    ordered = values.repeat(counts)
    n_beyond = max(int(_TAIL * len(ordered)), n_two_rows)
    if len(ordered) < 4 * n_beyond:
        return -np.inf, np.inf
    low, high = ordered[n_beyond], ordered[-1 - n_beyond]
    usual = np.median(y)
    low, high = min(low, usual), max(high, usual)
    reach = _WILD_WIDTHS * (high - low) or np.inf
    return low - reach, high + reach


def _range_within(fences: Floats, partition: Dataset) -> tuple[Floats, Floats, int]:
    y = by_column(partition.targets).T
    within = (fences[0] <= y) & (y <= fences[1])
    low, high = y.min(0, where=within, initial=np.inf), y.max(0, where=within, initial=-np.inf)
    return low, high, int(np.count_nonzero(~within))


def _adjusted(bounds: Floats | None, scales: Floats | None, partition: Dataset) -> Dataset:
    y, offsets = by_column(partition.targets).T, partition.offsets
    y = y if bounds is None else y.clip(*bounds)
    if scales is not None:
        y, offsets = y * scales, None if offsets is None else offsets * scales
    return partition.replace(targets=y.reshape(partition.targets.shape), offsets=offsets)
