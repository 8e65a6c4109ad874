"""The constant scores that gradient boosting starts from."""

import numpy as np

from fastboost.data.sample import Sample
from fastboost.jit import Team
from fastboost.losses import Loss
from fastboost.losses.custom import Custom
from fastboost.records import Floats
from fastboost.rows.scored import ScoredRows
from fastboost.training.roots import find_root


def start_scores(rows: ScoredRows, samples: list[Sample], loss: Loss, at_zero: bool) -> Floats:
    """Set the rows' scores to a constant plus their offsets, and return the constant."""

    def set_scores(base: Floats) -> None:
        for k, sample in enumerate(samples):
            offsets = np.broadcast_to(
                0 if sample.offsets is None else sample.offsets, (len(sample.targets), len(base))
            )
            for output, scores in enumerate(rows.scores(k).T):
                np.add(base[output], offsets[:, output], out=scores)

    def sums_at(base: Floats) -> tuple[Floats, Floats]:
        set_scores(base)
        gradients, hessians = rows.derivatives()
        return gradients.sum(axis=1), hessians.sum(axis=1)

    (_, targets, weights, offsets, *_), is_custom = samples[0], isinstance(loss, Custom)
    if at_zero:
        base = np.zeros(loss.n_outputs)
    elif offsets is not None and loss.link in ("identity", "sorted") and not is_custom:
        base = loss.best_constant(targets.reshape(len(targets), -1) - offsets, weights)
    else:
        base = loss.best_constant(targets, weights)
        if offsets is not None:
            base = base - np.average(offsets, axis=0, weights=weights)
        if is_custom or offsets is not None:
            base = find_root(sums_at, base, coupled=loss.link == "softmax")
    set_scores(base)
    return base


def first_derivatives(sample: Sample, loss: Loss) -> tuple[Floats, float, float]:
    """At the best constant: weighted negative gradients [output, row], mean hessian, and loss."""
    rows = ScoredRows([sample], loss, Team(1))
    start_scores(rows, [sample], loss, at_zero=False)
    value, (gradients, hessians) = rows.differentiate().train, rows.derivatives()
    return -gradients, float(hessians.mean()), value
