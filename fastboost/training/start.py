"""The constant scores that gradient boosting starts from."""

from typing import NamedTuple

import numpy as np

from fastboost.data.sample import Sample
from fastboost.jit import Team
from fastboost.losses import Loss
from fastboost.losses.custom import Custom
from fastboost.records import Floats
from fastboost.rows.scored import ScoredRows
from fastboost.rows.seam import Scored
from fastboost.training.roots import find_root


def start_scores(rows: Scored, train: Sample, loss: Loss, base: Floats | None) -> Floats:
    """Set the rows' scores to their offsets plus `base`, or the best constant. Return that."""

    def sums_at(base: Floats) -> tuple[Floats, Floats]:
        rows.set_scores(base)
        return rows.sums()

    (_, targets, weights, offsets, *_), is_custom = train, isinstance(loss, Custom)
    is_shifted = offsets is not None and loss.link in ("identity", "sorted") and not is_custom
    if base is None and is_shifted:
        base = loss.best_constant(targets.reshape(len(targets), -1) - offsets, weights)
    elif base is None:
        base = loss.best_constant(targets, weights)
        if offsets is not None:
            base = base - np.average(offsets, axis=0, weights=weights)
        if is_custom or offsets is not None:
            base = find_root(sums_at, base, coupled=loss.link == "softmax")
    rows.set_scores(base)
    return base


class Start(NamedTuple):
    """How things stand at the best constant."""

    base: Floats
    residuals: Floats  # [output, row]: the weighted negative gradients
    hessian: float  # the mean
    loss: float


def study_start(sample: Sample, loss: Loss) -> Start:
    rows = ScoredRows([sample], loss, Team(1))
    base = start_scores(rows, sample, loss, None)
    value, (gradients, hessians) = rows.differentiate().train, rows.derivatives()
    return Start(base, -gradients, float(hessians.mean()), value)
