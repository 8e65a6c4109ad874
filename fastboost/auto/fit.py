"""Carry a plan out: derive its features, train its boosters, and finish the model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fastboost.arrays import Array, Floats
from fastboost.auto.bagging import BaggedBoosters, booster_of
from fastboost.auto.plan import FitPlan
from fastboost.auto.rules import n_regrown
from fastboost.boosting.callbacks import Callback, EarlyStopping, History
from fastboost.boosting.continuation import continued
from fastboost.boosting.gbdt import Booster, Setup, train
from fastboost.boosting.init_scores import init_scores, with_residuals
from fastboost.boosting.parameters import Choices
from fastboost.data.dataset import Dataset, by_column, mean
from fastboost.data.sketch import RowSketch
from fastboost.data.splits import split_off
from fastboost.features.base import FeatureTransform, TrainingColumns, with_derived
from fastboost.jit import map_threads
from fastboost.model.forest import Forest
from fastboost.model.model import FitRecord, Model, all_seen
from fastboost.numeric.quantile import quantile_of
from fastboost.numeric.sums import exact_sums
from fastboost.objectives.output import LOG
from fastboost.parameters import is_auto, to_json

_UNSEEN_SHARE = 0.632  # as in Efron's estimator, which weighs errors on unseen and seen rows
_FEWEST_THREADED_CELLS = 5000  # with fewer, bagged boosters mostly wait for the GIL


class Fit:
    """One gradient boosting fit, plain or automatic. It needs no estimator."""

    def __init__(
        self,
        plan: FitPlan,
        data: Dataset,
        validation: Dataset | None,
        setup: Setup,
        earlier: Model | None = None,
        initial: Model | None = None,
    ) -> None:
        """It resumes from an `earlier` state of itself, or adds its trees to an `initial` model.

        The initial model's scores are then part of the rows' offsets.
        """
        self.plan, self._setup, self._earlier, self._initial = plan, setup, earlier, initial
        self._history = History(earlier.record if earlier else None)
        watched = [data, validation] if validation and plan.stops else [data]
        self.seen = all_seen(list(map(RowSketch.of, watched)), earlier)
        self._has_groups = data.groups is not None
        self._is_latest = setup.params.validation_split == "latest"
        self._data = plan.prepared(data)  # in the user's order, which tells the latest rows
        self._derived = self._fit_transforms() if plan.features.transforms else []
        self._base: Floats | None = None  # that of all boosters, if there are several
        self._held_out: list[tuple[Booster, Dataset]] = []
        # A lone booster's training rows, and any validation rows. Bagged ones each split these.
        self.datasets = self._rows_of(0) if plan.choices.n_members == 1 else [self._data]
        if validation:
            validation = setup.objective.arrange(plan.targets.applied(validation, clips=False))
            for columns in self._derived:
                validation = columns.added_to_other(validation)
            self.datasets.append(validation)

    @property
    def transforms(self) -> tuple[FeatureTransform, ...]:
        return tuple(columns.fitted for columns in self._derived)

    def run(
        self, callbacks: Sequence[Callback] = (), score: Callable[[Floats], float] | None = None
    ) -> Model:
        """`score` is a function of the raw scores of the last of `datasets`."""
        plan, choices, tol = self.plan, self.plan.choices, self._setup.params.tol
        is_bagged = choices.n_members > 1
        self._booster = self._bagged_boosters() if is_bagged else self._lone_booster(score)
        stopping = EarlyStopping(choices.n_iter_no_change, None if is_auto(tol) else float(tol))
        between_rounds = [stopping, *callbacks] if plan.stops else callbacks
        train(self._booster, int(choices.n_estimators), self._history, between_rounds)
        forest = self._booster.forest(stopping.best_round if plan.stops else None)
        if not plan.is_automatic:
            return self._model_of(forest)
        was_cut_short = any(callback.should_stop for callback in callbacks)
        return self._finish(forest, regrows=plan.holds_out and not (is_bagged or was_cut_short))

    def model(self) -> Model:
        """The model so far."""
        return self._model_of(self._booster.forest())

    def _finish(self, forest: Forest, regrows: bool) -> Model:
        """Learn what the held-out rows have still to teach, and pack the trees."""
        extras = {"features": self.plan.features.own.astype(np.float64)}
        shifts = self._quantile_shifts(forest)
        forest = self._regrown(forest) if regrows else forest
        if self._setup.objective.output.is_log:
            forest = replace(forest, base=forest.base + self._total_shifts(forest))
        if shifts is not None:
            forest, extras["shifts"] = replace(forest, base=forest.base + shifts), shifts
        model = self._model_of(forest, extras)
        return replace(model, forest=model.forest.rounded())

    def _model_of(self, forest: Forest, extras: Mapping[str, Floats] = {}) -> Model:
        record = FitRecord(
            self._history.by_round(forest.n_rounds),
            initial={name: float(values[0]) for name, values in self._history.values.items()},
            seed=self.plan.seed,
            chosen=to_json(self.plan.choices._asdict()),
            extras=extras,
            has_groups=self._has_groups,
            seen=self.seen,
        )
        data, scales = self._data, self.plan.targets.scales
        forest = forest if scales is None else forest.with_outputs_scaled(1 / scales)
        parts = data.schema, forest, self._setup.objective.output, data.classes, self.transforms
        model = Model(*parts, needs_offset=data.offsets is not None, record=record)
        return continued(self._initial, model) if self._initial else model

    def _fit_transforms(self) -> list[TrainingColumns]:
        data = with_residuals(self._data.replace(origins=None), self._setup.objective)
        if not data.is_local:  # partitions that lie elsewhere sum their residuals for each booster
            self._data = data.replace(origins=self._data.origins)
        return [t.fit(data, self._setup.n_threads) for t in self.plan.features.transforms]

    def _rows_of(self, number: int, holds_out: bool = True) -> list[Dataset]:
        """That booster's training rows and its own validation rows, with derived features."""
        plan, origins = self.plan, self._data.origins
        parts = [self._data.replace(origins=None)]
        if holds_out and plan.holds_out:
            share, fold = plan.choices.validation_fraction, number if plan.is_automatic else None
            parts = split_off(parts[0], share, plan.seed, self._is_latest, fold)
        parts = list(map(self._setup.objective.arrange, parts))
        for columns in self._derived:
            parts = columns.added_to(parts, plan.seed + number)
        if origins is None:
            return parts
        return [
            p.replace(origins=origins if p.origins is None else origins[p.origins]) for p in parts
        ]

    def _earlier_forest(self) -> Forest | None:
        forest, scales = self._earlier.forest if self._earlier else None, self.plan.targets.scales
        return forest if forest is None or scales is None else forest.with_outputs_scaled(scales)

    def _lone_booster(self, score: Callable[[Floats], float] | None) -> Booster:
        last = len(self.datasets) - 1
        of_rows = (lambda rows: score(rows.scores(last))) if score else None
        return self._build(self.datasets, 0, self._setup, self._earlier_forest(), of_rows)

    def _bagged_boosters(self) -> BaggedBoosters:
        choices, setup, earlier = self.plan.choices, self._setup, self._earlier_forest()
        is_tiny = self._data.table.n_entries.sum() < _FEWEST_THREADED_CELLS
        is_serial = is_tiny or setup.objective.function  # a user's loss need not be safe on threads
        n_at_once = 1 if is_serial else min(setup.n_threads, choices.n_members)
        setup = replace(setup, n_threads=setup.n_threads // n_at_once)
        self._base = init_scores(setup.objective.arrange(self._data), setup.objective)

        def build(number: int) -> Booster:
            own = booster_of(earlier, number, choices.n_members) if earlier else None
            return self._build(self._rows_of(number) + self.datasets[1:], number, setup, own)

        boosters = map_threads(build, range(choices.n_members), n_at_once)
        most_ahead = choices.n_iter_no_change // 2
        return BaggedBoosters(boosters, choices.n_estimators, most_ahead, n_at_once)

    def _build(
        self,
        datasets: list[Dataset],
        number: int,
        setup: Setup,
        earlier: Forest | None,
        score: Any = None,
    ) -> Booster:
        plan, choices = self.plan, self.plan.choices
        # Arithmetic helps some tables and harms others, so half the boosters do without.
        features = plan.features.indices(self._data.schema.n_features, number % 4 in (0, 3))
        if choices.splitter == "mixed":
            choices = choices._replace(splitter="random" if number % 2 else "best")
        booster = setup.build_booster(
            datasets, choices, features, plan.seed + number, self._base, earlier, score
        )
        if len(datasets) > 1 and setup.objective.leaf_quantiles is not None:
            self._held_out.append((booster, datasets[1]))
        return booster

    def _regrown(self, forest: Forest) -> Forest:
        """With its last rounds grown again, on the held-out rows too."""
        held_share, n_rounds = self.datasets[1].n_rows / self._data.n_rows, forest.n_rounds
        n_kept = n_rounds - n_regrown(n_rounds, held_share, self._is_latest)
        del self.datasets[:], self._held_out[:]  # so that derived features are not held twice
        kept = forest.first_rounds(n_kept) if n_kept else None
        self._booster = self._build(self._rows_of(0, holds_out=False), 0, self._setup, kept)
        train(self._booster, n_rounds, History())
        return self._booster.forest()

    def _quantile_shifts(self, forest: Forest) -> Floats | None:
        """Trees draw outer quantiles inward, by as much as the held-out rows' residuals show."""
        quantiles, n_threads = self._setup.objective.leaf_quantiles, self._setup.n_threads
        if quantiles is None or not self._held_out:
            return self.plan.shifts
        if self._is_latest:  # those rows have drifted
            return None
        boosters, held = zip(*self._held_out, strict=True)
        weights = np.concatenate([data.row_weights for data in held])

        def shifts_for(forests: Sequence[Forest]) -> Floats:
            by_booster = [
                by_column(data.targets) - own.scores(data.table, n_threads, data.offsets).T
                for own, data in zip(forests, held, strict=True)
            ]
            pairs = zip(np.hstack(by_booster), quantiles, strict=True)
            return np.array([0.0 if q == 0.5 else quantile_of(own, weights, q) for own, q in pairs])

        # One booster errs more than their mean, which errs too little on rows that it has seen.
        unseen = shifts_for([booster.forest(forest.n_rounds) for booster in boosters])
        return _UNSEEN_SHARE * unseen + (1 - _UNSEEN_SHARE) * shifts_for([forest] * len(held))

    def _total_shifts(self, forest: Forest) -> Floats:
        """Under a log link: what makes the training rows' predictions add up to their targets."""
        n_threads = self._setup.n_threads if self._data.is_local else 1
        work = partial(_sum_predictions, forest, self.transforms, n_threads)
        predicted = np.asarray(sum(self._data.each(work, reads_table=True)), np.float64)
        return np.log(mean(self._data) * self._data.total_weight / predicted)


def check_warm_start(earlier: Model, fit: Fit) -> None:
    earlier.check_can_grow(fit.plan.choices.n_estimators, fit.seen[0])
    shape = earlier.forest.trees_per_round, earlier.forest.stored.values.shape[1]
    is_plain = (earlier.is_external or shape == (earlier.n_outputs, 1)) and not earlier.transforms
    if not is_plain or fit.plan.choices.derived_columns:
        raise ValueError(
            "A warm start needs one plain model without derived columns. To add rounds to any "
            "other, pass it to fit as init_model."
        )


def check_resumption(earlier: Model, fit: Fit) -> None:
    was, now = Choices(**earlier.record.chosen), fit.plan.choices
    if earlier.forest.n_rounds > now.n_estimators:
        earlier.check_can_grow(now.n_estimators, fit.seen[0])
    names = replace(earlier, transforms=fit.transforms).feature_names
    shapes = {(choices.n_members, choices.vector_leaves) for choices in (was, now)}
    if names != earlier.feature_names or len(shapes) > 1:
        raise ValueError("The checkpoint was made with other choices. Delete or rename it.")


def _sum_predictions(
    forest: Forest, transforms: Sequence[FeatureTransform], n_threads: int, partition: Dataset
) -> Array:
    scores = forest.scores(
        with_derived(partition.table, transforms, n_threads), n_threads, partition.offsets
    )
    return exact_sums(LOG.apply(scores).T * partition.row_weights)
