"""The constant scores that gradient boosting starts from, and how things stand there."""

import copy
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastboost.data.sample import Sample
from fastboost.data.sums import exact_sums
from fastboost.jit import Team
from fastboost.losses import Loss
from fastboost.losses.base import mean
from fastboost.losses.custom import Custom
from fastboost.records import Array, Floats
from fastboost.rows.scored import ScoredRows
from fastboost.training.roots import find_root


class Start(NamedTuple):
    base: Floats
    hessian: float  # the mean
    reports_loss: bool  # a user's loss may give only derivatives


def best_base(train: Sample, loss: Loss) -> Floats:
    """The constant that, added to the rows' offsets, minimises the loss."""

    def sums_at(base: Floats) -> tuple[Floats, Floats]:
        gradients, hessians = train.total(partial(_sum_derivatives, loss, base))
        return gradients, hessians

    has_offsets, is_custom = train.offsets is not None, isinstance(loss, Custom)
    if has_offsets and loss.link in ("identity", "sorted") and not is_custom:
        return loss.best_constant(train.changed(_less_offsets))
    base = loss.best_constant(train)
    if has_offsets:
        base = base - mean(train, "offsets")
    if is_custom or has_offsets:
        return find_root(sums_at, base, coupled=loss.link == "softmax")
    return base


def study_start(train: Sample, loss: Loss) -> Start:
    base = best_base(train, loss)
    hessians, reports = zip(*train.each(partial(_study, loss, base)), strict=True)
    return Start(base, float(sum(hessians) / (train.n_rows * loss.n_outputs)), all(reports))


def with_residuals(train: Sample, loss: Loss) -> Sample:
    return train.changed(partial(_with_residuals, loss, best_base(train, loss)))


def _scored(loss: Loss, base: Floats, piece: Sample) -> ScoredRows:
    rows = ScoredRows([piece], copy.copy(loss), Team(1))  # a loss may remember its rows
    rows.set_scores(base)
    return rows


def _sum_derivatives(loss: Loss, base: Floats, piece: Sample) -> Array:
    return np.array([exact_sums(part) for part in _scored(loss, base, piece).derivatives()])


def _study(loss: Loss, base: Floats, piece: Sample) -> tuple[Any, bool]:
    rows = _scored(loss, base, piece)
    reports_loss = not np.isnan(rows.differentiate().train)
    return exact_sums(rows.arrays.derivatives[:, 1 : 2 * piece.n_rows : 2]).sum(), reports_loss


def _with_residuals(loss: Loss, base: Floats, piece: Sample) -> Sample:
    return piece._replace(residuals=(-_scored(loss, base, piece).derivatives()[0]).T)


def _less_offsets(piece: Sample) -> Sample:
    return piece._replace(targets=piece.targets.reshape(piece.n_rows, -1) - piece.offsets)
