"""Keep a few wild values, or one target in large units, from ruling a regression's loss."""

from functools import partial
from typing import NamedTuple

import numpy as np

from fastboost.arrays import Bools, Floats
from fastboost.data.dataset import Dataset, by_column

_TAIL, _WILD_WIDTHS = 0.005, 10  # wild: so many widths beyond the bulk, which leaves such tails
_GAP_TAIL, _GAP_WIDTHS = 0.05, 5  # or in such a tail, beyond a gap of so many widths of the rest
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
    if len(ordered) < 4 * n_two_rows:
        return -np.inf, np.inf
    usual = float(np.median(y))
    return -_upper_fence(-ordered[::-1], -usual, n_two_rows), _upper_fence(
        ordered, usual, n_two_rows
    )


def _upper_fence(ordered: Floats, usual: float, n_two_rows: int) -> float:
    n_beyond, n_tail = (max(int(share * len(ordered)), n_two_rows) for share in (_TAIL, _GAP_TAIL))
    high = max(ordered[-1 - n_beyond], usual)
    fence = high + (_WILD_WIDTHS * (high - min(ordered[n_beyond], usual)) or np.inf)
    tail = ordered[-1 - n_tail :]
    widths = tail[:-1] - min(ordered[n_tail], usual)
    is_before_gap = (widths > 0) & (tail[:-1] >= usual) & (np.diff(tail) > _GAP_WIDTHS * widths)
    return float((tail[:-1] + _GAP_WIDTHS * widths).min(where=is_before_gap, initial=fence))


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
