"""LambdaMART (Burges, 2010): logistic loss on pairs, weighed by what a swap would do to NDCG."""

import numpy as np

from fastboost.data.queries import query_starts
from fastboost.data.sample import Sample
from fastboost.data.targets import refuse
from fastboost.jit import inner
from fastboost.jit.simd import add_in_any_order, as_int
from fastboost.kernels.derivatives import Targets, over_blocks
from fastboost.kernels.elementary import exp, log
from fastboost.kernels.ranking import N_SCRATCH_ROWS, rank_query
from fastboost.losses.base import Loss
from fastboost.records import Array, Floats, Ints

MAX_RELEVANCE = 31
_DEPTH = 3  # pairs must touch the first _DEPTH * ndcg_at places, from which a row could rise
_NEAR = 0.01  # scores closer than about this count as equally urgent to part


@over_blocks
def _lambdarank(rows: Targets, start: int, stop: int, scratch: Floats) -> None:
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


class LambdaRank(Loss, kind="ranker", name="lambdarank"):
    """The reported loss is 1 - NDCG."""

    max_step = 10.0
    n_scratch_rows = N_SCRATCH_ROWS + 4
    differentiate = staticmethod(_lambdarank)

    def check_targets(self, targets: Array, argument: str) -> None:
        outside = (targets < 0) | (targets > MAX_RELEVANCE)
        refuse(outside, targets, argument, f"relevance must be from 0 to {MAX_RELEVANCE}")

    def best_constant(self, train: Sample) -> Floats:
        return np.zeros(1)

    def parameters(self, samples: list[Sample]) -> Floats:
        return np.full((1, 2), float(min(self.task.options["ndcg_at"], 2**31)))

    def block_starts(self, sample: Sample) -> Ints:
        return query_starts(sample)

    def total_weight(self, sample: Sample) -> float:
        return float(sample.row_weights[query_starts(sample)].sum())
