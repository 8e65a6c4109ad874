"""Put one query's rows in order, and measure the order."""

import numpy as np

from fastboost.jit import inner, shared
from fastboost.kernels.elementary import exp, log
from fastboost.records import Floats

N_SCRATCH_ROWS = 4
_LN2 = float(np.log(2))
_GAPS = (44_842, 19_930, 8858, 3937, 1750, 701, 301, 132, 57, 23, 10, 4, 1)  # Ciura's


@shared
def rank_query(
    relevance: Floats, scores: Floats, cutoff: int, scratch: Floats
) -> tuple[float, float]:
    """Return NDCG at the cutoff, and the best DCG there; 1 and 0 if nothing is relevant.

    Rows must come in order of rising relevance, so that tied scores get the worse order. Rows 1
    to 3 of `scratch` are left holding each place's row, gain and discount.
    """
    n_rows = len(scores)
    keys = scratch[0]
    order = scratch[1]
    gains = scratch[2]
    discounts = scratch[3]
    for row in range(n_rows):
        keys[row], order[row], discounts[row] = scores[row], row, _LN2 / log(row + 2.0)
    _sort_falling(keys[:n_rows], order)
    for place in range(n_rows):
        gains[place] = relevance[np.uint64(order[place])]
    for place in range(n_rows):
        gains[place] = _gain(gains[place])
    found = ideal = 0.0
    for place in range(min(cutoff, n_rows)):
        found += gains[place] * discounts[place]
        ideal += _gain(relevance[n_rows - 1 - place]) * discounts[place]
    return (found / ideal if ideal else 1.0), ideal


@inner
def _gain(relevance: float) -> float:
    return exp(relevance * _LN2) - 1


@inner
def _sort_falling(keys: Floats, rows: Floats) -> None:
    """Shell sort, which for the usual short query is little more than an insertion sort."""
    for gap in _GAPS:
        for k in range(gap, len(keys) if gap == 1 or 8 * gap < len(keys) else 0):
            key, row, at, step = keys[k], rows[k], np.uint64(k), np.uint64(gap)
            while at >= step and (
                keys[at - step] < key or (keys[at - step] == key and rows[at - step] > row)
            ):
                keys[at], rows[at], at = keys[at - step], rows[at - step], at - step
            keys[at], rows[at] = key, row
