"""Decide how a gradient boosting fit will go, before its first round."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fastboost.arrays import Bools, Floats, Ints
from fastboost.auto.copies import Twins, find_twins, rows_differ
from fastboost.auto.feature_search import many_level_features, search_features, usual_features
from fastboost.auto.rules import FEWEST_VALIDATED_ROWS, TableProfile, for_unvalidated, for_validated
from fastboost.auto.targets import TargetAdjustment, even_scales, is_wild, tame_bounds
from fastboost.auto.trials import FeatureSet, Trials
from fastboost.boosting.gbdt import Setup
from fastboost.boosting.init_scores import study_start, with_residuals
from fastboost.boosting.parameters import Choices, GradientBoostingParameters
from fastboost.data.binning import even_sample
from fastboost.data.dataset import Dataset, by_column, split_rows
from fastboost.data.splits import held_bundles, split_off, stratum_counts
from fastboost.features.base import sources_of
from fastboost.model.model import Model
from fastboost.objectives import Objective
from fastboost.parameters import draw_seed, is_auto
from fastboost.tree.constraints import Constraints

_LEAST_CLIPPED_TAIL = 0.02  # a quantile that is further out may be one of the wild values
_FEWEST_ROBUST_ROWS = 200
_FEWEST_SEARCHED_ROWS = 250
_SEARCHED_ROWS = 30_000, 120_000  # the usual number, and the most for columns of many levels
_ROWS_PER_LEVEL = 50


@dataclass(frozen=True)
class FitPlan:
    """A plain fit's has the user's own settings and features, and little else."""

    choices: Choices
    features: FeatureSet
    seed: int
    stops: bool  # early
    holds_out: bool  # whether validation rows are split off
    is_automatic: bool = False
    twins: Twins | None = None
    targets: TargetAdjustment = TargetAdjustment()
    shifts: Floats | None = None  # of the quantiles, if they are not to be found on held-out rows

    def prepared(self, data: Dataset) -> Dataset:
        """The training rows as the boosters get them."""
        return self.targets.applied(self.twins.resolved(data) if self.twins else data)


def make_plan(
    data: Dataset,
    has_validation: bool,
    setup: Setup,
    earlier_seed: int = 0,
    like: Model | None = None,
) -> FitPlan:
    """`like` is a model whose plan is used again, with no search."""
    params, everything = setup.params, FeatureSet(np.arange(data.schema.n_features))
    choices = Choices().obeying(params)
    stops = has_validation if is_auto(params.early_stopping) else bool(params.early_stopping)
    holds_out = stops and not has_validation and choices.validation_fraction is not None
    seed = draw_seed(params.random_state, _asks_for_chance(params, holds_out), earlier_seed)
    plain = FitPlan(choices, everything, seed, stops, holds_out)
    if like is not None or _is_automatic(data, setup):
        plan = _with_rows_studied(replace(plain, is_automatic=True), data, setup)
        if like is not None:
            return _as_before(plan, like, data, setup)
        return _with_rules_applied(plan, plan.prepared(data), has_validation, setup)
    if choices.derived_columns:
        features, _ = _choose_features(setup.objective.arrange(data), plain, setup)
        return replace(plain, features=features)
    return plain


def _with_rules_applied(
    plan: FitPlan, data: Dataset, has_validation: bool, setup: Setup
) -> FitPlan:
    params, data = setup.params, setup.objective.arrange(data)
    stops = plan.stops or not is_auto(params.validation_fraction) or can_validate(data)
    needs_one = has_validation or params.validation_split == "latest" or params.scoring != "loss"
    profile = _profile(data, plan.twins, setup.objective)._replace(needs_one_booster=needs_one)
    plan = replace(plan, stops=stops, holds_out=stops and not has_validation)
    plan = replace(plan, choices=_choose(params, profile, stops))
    if not plan.choices.derived_columns:
        return plan
    features, is_noisy = _choose_features(data, plan, setup)
    choices = _choose(params, profile._replace(is_noisy=is_noisy), stops)
    return replace(plan, choices=choices, features=features)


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
    return data.groups is None or len(held_bundles(data, 1, 0, False, fold=0)) > 0


def _is_automatic(data: Dataset, setup: Setup) -> bool:
    params, objective = setup.params, setup.objective
    may_stop = params.early_stopping and params.validation_fraction is not None
    if params.warm_start or params.estimator is not None:
        return False
    if objective.has_queries and data.groups is None:  # all rows are then one query
        return False
    if not (is_auto(params.n_estimators) and may_stop and rows_differ(data)):
        return False
    return (
        not objective.function
        or params.scoring != "loss"
        or study_start(data, objective).reports_loss
    )


def _with_rows_studied(plan: FitPlan, data: Dataset, setup: Setup) -> FitPlan:
    """With the twins among the rows, and what the targets need."""
    objective = setup.objective
    if data.groups is None and not objective.has_queries:
        plan = replace(plan, twins=find_twins(data))
    if data.classes is not None or objective.has_queries or objective.function:
        return plan
    n_copies = plan.twins.n_copies if plan.twins else 1
    bounds = tame_bounds(data, n_copies) if _may_clip(data, objective) else None
    if bounds is not None and _can_predict_wild(plan.prepared(data), bounds, plan, setup):
        bounds = None
    scales, clipped = None, TargetAdjustment(bounds)
    if data.targets.ndim > 1 and objective.output.is_linear and setup.params.scoring == "loss":
        scales = even_scales(clipped.applied(data))
    return replace(plan, targets=TargetAdjustment(bounds, scales))


def _may_clip(data: Dataset, objective: Objective) -> bool:
    """Medians of full leaves ignore wild values, but would take clipped ones for real."""
    tail = _tail(objective) or 1
    is_robust = tail == 0.5 and data.n_rows >= _FEWEST_ROBUST_ROWS
    return data.offsets is None and tail >= _LEAST_CLIPPED_TAIL and not is_robust


def _can_predict_wild(data: Dataset, bounds: Floats, plan: FitPlan, setup: Setup) -> bool:
    """Whether a trial that learns the wild targets halves the loss of not learning them."""
    chosen = split_rows(even_sample(data.n_rows, _SEARCHED_ROWS[0]), data.first_rows)
    sample = data.divided(partial(_is_chosen_or_wild, bounds), chosen)[1].gathered()
    if not can_validate(sample):
        return False
    hessian = _profile(sample, None, setup.objective).hessian
    trials = Trials(sample, setup, Choices(l2_regularization=hessian), plan.seed)
    learned = trials.run(plan.features, least_leaf=2)
    clipped = trials.run(plan.features, change=TargetAdjustment(bounds).applied)
    constant = trials.losses_of(learned.forest.first_rounds(0), learned.table)
    least = (setup.objective.least_loss(trials.validation) or 0) * trials.validation.total_weight
    return bool(learned.losses.sum() < (least + min(clipped.losses.sum(), constant.sum())) / 2)


def _profile(data: Dataset, twins: Twins | None, objective: Objective) -> TableProfile:
    start, n_rows, n_copies = study_start(data, objective), data.n_rows, 1.0
    hessian = start.hessian * data.weight_unit * start.evenness
    if twins and not twins.are_counted:
        n_rows, n_copies = twins.n_originals, twins.n_copies
    n_events = None
    if data.classes is not None or objective.output.is_log:
        counts = (
            stratum_counts(data).sum(axis=0) if data.has_one_label else data.total(_count_events)
        )
        n_events = max(round(counts[counts > 0].min(initial=data.n_rows) * n_rows / data.n_rows), 1)
    return TableProfile(
        n_rows,
        hessian * n_copies,
        objective.n_outputs,
        is_softmax=objective.output.is_coupled and objective.n_outputs > 1,
        n_events=n_events,
        tail=_tail(objective),
        n_copies=n_copies,
    )


def _tail(objective: Objective) -> float | None:
    quantiles = objective.leaf_quantiles
    return None if quantiles is None else float(0.5 - abs(quantiles - 0.5).max())


def _choose(params: GradientBoostingParameters, profile: TableProfile, stops: bool) -> Choices:
    if stops:
        return for_validated(params.effort, params.learning_rate, profile).obeying(params)
    return for_unvalidated(profile).obeying(params)


def _asks_for_chance(params: GradientBoostingParameters, holds_out: bool) -> bool:
    """Chance that the user did not ask for does not make the fit differ from run to run."""
    asked = Choices().obeying(params)
    samples = params.subsample not in (1, "auto") or asked.max_features < 1
    splits = holds_out and not is_auto(params.early_stopping)
    return samples or splits or asked.splitter != "best" or params.estimator is not None


def _choose_features(data: Dataset, plan: FitPlan, setup: Setup) -> tuple[FeatureSet, bool]:
    """Also whether the trial fits found the table noisy."""
    params, is_free = setup.params, unconstrained(data, setup.constraints)
    wide = many_level_features(data.schema, is_free)
    most_levels = max((len(data.schema.columns[k].levels or ()) for k in wide), default=0)
    size = int(np.clip(_ROWS_PER_LEVEL * most_levels, *_SEARCHED_ROWS))
    if data.n_rows > size:  # whole groups, unless that leaves too few of them
        sample = split_off(data, size, plan.seed, fold=0)[1] if can_validate(data) else None
        is_fit = sample and sample.n_rows < 2 * size and can_validate(sample)
        data = sample if sample and is_fit else data.take(even_sample(data.n_rows, size))
    sample = setup.objective.arrange(data.gathered())
    if params.effort == 1 or sample.n_rows < _FEWEST_SEARCHED_ROWS or not can_validate(sample):
        return usual_features(with_residuals(sample, setup.objective), is_free), False
    are_stumps = params.max_depth == 1 or plan.choices.max_leaf_nodes == 2  # which stay additive
    return search_features(Trials(sample, setup, plan.choices, plan.seed), is_free, not are_stumps)


def _as_before(plan: FitPlan, like: Model, data: Dataset, setup: Setup) -> FitPlan:
    """The model's settings, rounds and features, for all of these rows."""
    places, record = like.schema.places_in(data.schema), like.record
    own = places[record.extras.get("features", np.arange(len(places))).astype(np.int64)]
    renumbered = []
    for transform in like.transforms:
        columns = transform.columns.copy()
        columns["sources"] = places[columns["sources"]]
        renumbered.append(transform.with_columns(columns))
    choices = (
        Choices(**record.chosen)._replace(n_estimators=like.forest.n_rounds).obeying(setup.params)
    )
    if (like.output, like.n_outputs) != (setup.objective.output, setup.objective.n_outputs):
        raise ValueError("The plan is that of a model with another loss or other targets.")
    free = unconstrained(data, setup.constraints)
    if not free[sources_of(renumbered)].all():
        raise ValueError("The plan derives features from a column that is now under a constraint.")
    features = FeatureSet(np.sort(own), tuple(renumbered) if choices.derived_columns else ())
    if not features.transforms and renumbered:
        features = plan.features
    if plan.stops and (
        not plan.holds_out
        or setup.params.scoring != "loss"
        or setup.params.validation_split == "latest"
    ):
        choices = choices._replace(n_members=1)
    return replace(plan, choices=choices, features=features, shifts=record.extras.get("shifts"))


def _is_chosen_or_wild(bounds: Floats, partition: Dataset, chosen: Ints) -> Bools:
    marks = is_wild(bounds, partition)
    marks[chosen] = True
    return marks


def _count_events(partition: Dataset) -> Ints:
    return np.count_nonzero(by_column(partition.targets), axis=1)
