"""Decide how a gradient boosting fit will go, before its first round."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastboost.arrays import Bools, Floats
from fastboost.auto.copies import has_copies, rows_differ, with_copies_grouped
from fastboost.auto.feature_search import (
    FeatureSet,
    Trial,
    search_features,
    trial_of,
    usual_features,
)
from fastboost.auto.rules import (
    FEWEST_VALIDATED_ROWS,
    TableProfile,
    for_few_rows,
    for_trial,
    for_validated,
)
from fastboost.boosting.gbdt import Setup
from fastboost.boosting.init_scores import study_start, with_residuals
from fastboost.boosting.parameters import Choices, GradientBoostingParameters
from fastboost.data.dataset import Dataset
from fastboost.data.splits import split_off, stratum_counts
from fastboost.parameters import draw_seed, is_auto
from fastboost.tree.constraints import Constraints

_FEWEST_SEARCHED_ROWS, _MOST_SEARCHED_ROWS = 500, 30_000
_TRIAL_VALIDATION = 0.3
_FEWEST_GROUPS = 5


@dataclass(frozen=True)
class FitPlan:
    """A plain fit's has the user's own settings and features, and little else."""

    choices: Choices
    features: FeatureSet
    seed: int
    stops: bool  # early
    holds_out: bool  # whether validation rows are split off
    is_automatic: bool = False
    groups_copies: bool = False  # whether copies of a row are held out together
    base: Floats | None = None  # what all boosters start from, if not each its own best constant


def make_plan(data: Dataset, has_validation: bool, setup: Setup, earlier_seed: int = 0) -> FitPlan:
    params = setup.params
    stops = has_validation if is_auto(params.early_stopping) else bool(params.early_stopping)
    is_alone = has_validation or params.validation_split == "latest" or params.scoring != "loss"
    profile, base, stops = _study(data, setup, stops, is_alone)
    choices = _choose(params, profile, stops)
    holds_out = stops and not has_validation and choices.validation_fraction is not None
    may_copy = profile is not None and stops and data.groups is None
    plan = FitPlan(
        choices,
        FeatureSet(np.arange(data.schema.n_features)),
        draw_seed(params.random_state, _asks_for_chance(params, holds_out), earlier_seed),
        stops,
        holds_out,
        is_automatic=profile is not None,
        groups_copies=may_copy and not setup.objective.has_queries and has_copies(data),
        base=None if is_alone else base,
    )
    if not choices.derived_columns:
        return plan
    features, is_noisy = _choose_features(planned_rows(plan, data, None, setup)[0], plan, setup)
    choices = _choose(params, profile and profile._replace(is_noisy=is_noisy), stops)
    return replace(plan, choices=choices, features=features)


def planned_rows(
    plan: FitPlan, data: Dataset, validation: Dataset | None, setup: Setup
) -> list[Dataset]:
    """The training rows, and then the validation rows unless each booster has its own."""
    data = with_copies_grouped(data) if plan.groups_copies else data
    if plan.holds_out and plan.choices.n_members == 1:
        fold, latest = 0 if plan.is_automatic else None, setup.params.validation_split == "latest"
        return split(data, plan.choices.validation_fraction, plan.seed, setup, fold, latest)
    return [setup.objective.arrange(part) for part in (data, validation) if part]


def split(
    data: Dataset, part: Any, seed: int, setup: Setup, fold: int | None = 0, latest: bool = False
) -> list[Dataset]:
    return list(map(setup.objective.arrange, split_off(data, part, seed, latest, fold)))


def unconstrained(data: Dataset, constraints: Constraints) -> Bools:
    """The features that others may be derived from."""
    is_free = np.full(data.schema.n_features, constraints.groups is None)
    return is_free if constraints.directions is None else is_free & (constraints.directions == 0)


def can_validate(data: Dataset) -> bool:
    """Whether a part of these rows could be trusted to judge a fit to the rest."""
    if data.n_rows < FEWEST_VALIDATED_ROWS:
        return False
    counts = stratum_counts(data).sum(axis=0)
    if counts[counts > 2].sum() < data.n_rows / 2:
        return False
    return data.groups is None or len(set().union(*data.each(_few_groups))) >= _FEWEST_GROUPS


def _study(
    data: Dataset, setup: Setup, stops: bool, is_alone: bool
) -> tuple[TableProfile | None, Floats | None, bool]:
    """The profile and the best constant, which are None for one plain model; and `stops` anew."""
    params, objective, plain = setup.params, setup.objective, (None, None, stops)
    may_stop = params.early_stopping and params.validation_fraction is not None
    if params.warm_start or params.estimator is not None:
        return plain
    if not (is_auto(params.n_estimators) and may_stop and rows_differ(data)):
        return plain
    start = study_start(data := objective.arrange(data), objective)
    if not start.reports_loss and params.scoring == "loss":
        return plain
    stops |= can_validate(data) or not is_auto(params.validation_fraction)
    if not stops and (data.n_rows >= FEWEST_VALIDATED_ROWS or data.groups is not None):
        return plain  # too few groups, or too few rows in most classes
    hessian = start.hessian * data.weight_unit
    if stops and data.weights is not None:  # that of a usual row, however heavy a few are
        median = float(np.median(data.sampled_values("weights")))
        hessian *= min(median * data.n_rows / data.total_weight, 1)
    quantiles, counts = objective.leaf_quantiles, stratum_counts(data).sum(axis=0)
    profile = TableProfile(
        data.n_rows,
        hessian,
        objective.n_outputs,
        is_softmax=objective.output.is_coupled and objective.n_outputs > 1,
        is_alone=is_alone,
        rarest=int(counts[counts > 0].min()),
        tail=0.5 if quantiles is None else 0.5 - abs(quantiles - 0.5).max(),
    )
    return profile, start.base, stops


def _choose(
    params: GradientBoostingParameters, profile: TableProfile | None, stops: bool
) -> Choices:
    if profile is None:
        return Choices().obeying(params)
    if stops:
        return for_validated(params.effort, params.learning_rate, profile).obeying(params)
    return for_few_rows(profile).obeying(params)


def _asks_for_chance(params: GradientBoostingParameters, holds_out: bool) -> bool:
    """Chance that the user did not ask for does not make the fit differ from run to run."""
    asked = Choices().obeying(params)
    samples = params.subsample not in (1, "auto") or asked.max_features < 1
    splits = holds_out and not is_auto(params.early_stopping)
    return samples or splits or asked.splitter != "best" or params.estimator is not None


def _choose_features(train: Dataset, plan: FitPlan, setup: Setup) -> tuple[FeatureSet, bool]:
    """Also whether the trial fits found the table noisy."""
    train = with_residuals(train.replace(origins=None), setup.objective)
    usual = usual_features(train, is_free := unconstrained(train, setup.constraints))
    if setup.params.effort == 1 or train.n_rows < _FEWEST_SEARCHED_ROWS:
        return usual, False
    if train.n_rows > _MOST_SEARCHED_ROWS and can_validate(train):
        train = split(train, _MOST_SEARCHED_ROWS, plan.seed, setup)[1]
    if not can_validate(train):
        return usual, False
    train, brief = train.gathered().replace(origins=None), for_trial(plan.choices)
    parts = split(train, _TRIAL_VALIDATION, plan.seed, setup)
    local = replace(setup, backend=setup.backend.local)

    def run_trial(features: FeatureSet) -> Trial:
        datasets, indices = parts, features.indices(train.table.n_features)
        for transform in features.transforms:
            datasets = transform.fit(train, setup.n_threads).added_to(datasets, plan.seed)
        booster = local.build_booster(datasets, brief, indices, plan.seed, plan.base)
        return trial_of(booster, brief.n_estimators)

    return search_features(train, usual, is_free, run_trial, setup.objective.least_loss(parts[1]))


def _few_groups(partition: Dataset) -> list[int]:
    return np.unique(np.asarray(partition.groups))[:_FEWEST_GROUPS].tolist()
