"""LambdaMART (Burges, 2010): logistic loss on pairs, weighed by what a swap would do to NDCG."""

import warnings
from typing import Any

import numpy as np

from fastboost.arrays import Array, Floats, Ints
from fastboost.data.dataset import Dataset, by_query, query_starts
from fastboost.data.targets import read_numbers, refuse
from fastboost.jit import inner, shared
from fastboost.jit.simd import add_in_any_order, as_int
from fastboost.numeric.elementary import exp, log
from fastboost.objectives.base import Objective
from fastboost.objectives.derivatives import RowArrays, over_blocks

MAX_RELEVANCE = 31
_DEPTH = 3  # pairs must touch the first _DEPTH * ndcg_at places, from which a row could rise
_NEAR = 0.01  # scores closer than about this count as equally urgent to part
N_SCRATCH_ROWS = 4
_LN2 = float(np.log(2))
_GAPS = (44_842, 19_930, 8858, 3937, 1750, 701, 301, 132, 57, 23, 10, 4, 1)  # Ciura's


@over_blocks
def _lambdarank(rows: RowArrays, start: int, stop: int, scratch: Floats) -> None:
    n_rows, cutoff = stop - start, as_int(rows.parameters[0, 0])
    scores = rows.scores[0, start:stop]
    ndcg, ideal = rank_query(rows.targets[0, start:stop], scores, cutoff, scratch)
    order, gains, discounts = scratch[1], scratch[2], scratch[3]
    ranked, odds, gradients, hessians = scratch[4], scratch[5], scratch[6], scratch[7]
    for place in range(n_rows):
        ranked[place] = scores[np.uint64(order[place])]
        odds[place] = exp(ranked[place] - ranked[0])
        gradients[place] = hessians[place] = 0.0
        scratch[0, place] = (1 - ndcg) / n_rows

    total, near = 0.0, _NEAR if ranked[0] > ranked[n_rows - 1] else 1.0
    for first in range(min(_DEPTH * cutoff, n_rows) if ideal else 0):
        gain, discount, score, own_odds = gains[first], discounts[first], ranked[first], odds[first]
        gradient = hessian = size = 0.0
        for second in range(np.uint64(first + 1), np.uint64(n_rows)):
            swap = (gain - gains[second]) * (discount - discounts[second])
            swap /= ideal * (near + score - ranked[second])
            second_wins = odds[second] / (own_odds + odds[second])
            pull = swap * (second_wins if swap > 0 else 1 - second_wins)
            curve = abs(swap) * second_wins * (1 - second_wins)
            gradients[second] += pull
            hessians[second] += curve
            gradient, hessian = add_in_any_order(gradient, pull), add_in_any_order(hessian, curve)
            size = add_in_any_order(size, 2 * abs(pull))
        gradients[first] -= gradient
        hessians[first] += hessian
        total += size

    damping = _damping(total)
    for place in range(n_rows):
        at = 2 * (start + as_int(order[place]))
        rows.derivatives[0, at] = damping * gradients[place]
        rows.derivatives[0, at + 1] = damping * hessians[place]


@inner
def _damping(total: float) -> float:
    """A query with many pairs out of order counts only as the log of them."""
    return log(1 + total) / log(2.0) / total if total > 1e-9 else 1 / log(2.0)


class LambdaRank(Objective, kind="ranker", name="lambdarank"):
    """The reported loss is 1 - NDCG."""

    max_step, has_queries = 10.0, True
    n_scratch_rows = N_SCRATCH_ROWS + 4
    differentiate = staticmethod(_lambdarank)

    @classmethod
    def read_targets(cls, y: Any, n_rows: int, argument: str, classes: Any) -> tuple[None, Array]:
        targets = read_numbers(y, n_rows, argument)
        outside = (targets < 0) | (targets > MAX_RELEVANCE)
        refuse(outside, targets, argument, f"relevance must be from 0 to {MAX_RELEVANCE}")
        return None, targets

    def arrange(self, data: Dataset) -> Dataset:
        if data.groups is None:
            warnings.warn(
                "No query ids were given as groups (or groups_val), so all rows are one query. "
                "Cross-validation passes them on only with enable_metadata_routing=True.",
                stacklevel=2,
            )
            data = data.replace(groups=np.zeros(data.n_rows, np.int64))
        return by_query(data)

    def least_loss(self, data: Dataset) -> float:
        return 0.0

    def best_constant(self, train: Dataset) -> Floats:
        return np.zeros(1)

    def parameters(self, datasets: list[Dataset]) -> Floats:
        return np.full((1, 2), float(min(self.options["ndcg_at"], 2**31)))

    def block_starts(self, data: Dataset, n_rows: int = 0) -> Ints:
        return query_starts(data)

    def total_weight(self, data: Dataset) -> float:
        return float(data.row_weights[query_starts(data)].sum())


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
