"""How one gradient boosting fit goes: its settings, its columns, and each member's rows."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from fastboost.data.derived import NO_RECIPES, extended
from fastboost.data.sample import Sample
from fastboost.estimators import automatic
from fastboost.estimators.automatic import FEWEST_VALIDATED_ROWS, KNOBS, PLAIN, Facts
from fastboost.estimators.constraints import read_constraints
from fastboost.estimators.gradient_parameters import TREE_PARAMETERS
from fastboost.estimators.gradient_reading import GradientReading
from fastboost.estimators.reading import Training
from fastboost.estimators.validation import split_off
from fastboost.jit import map_threads
from fastboost.model.fitted import Fitted
from fastboost.model.forest import Forest
from fastboost.records import Floats, Ints
from fastboost.training.auditions import Choice, audition, single_statistics
from fastboost.training.foreign import ForeignRegressors
from fastboost.training.gradient import Booster, Curves, Fit, Regressors, Settings, boost
from fastboost.training.members import Members
from fastboost.training.newton_trees import NewtonTrees, TreeSettings
from fastboost.training.start import first_derivatives
from fastboost.training.statistics import fit_statistics
from fastboost.training.stopping import Stopping
from fastboost.training.vector_trees import VectorTrees

_AUDITION_ROWS = 500, 30_000  # the fewest that can judge, and the most that are needed


class Plan:
    """`pool` is the training rows, and then the validation rows unless each member has its own."""

    def __init__(
        self,
        estimator: GradientReading,
        training: Training,
        validation: Sample | None,
        earlier: Fitted | None,
        is_kept: bool,
    ) -> None:
        """`is_kept` says that the fit goes to a checkpoint."""
        self._training, self._n_threads = training, estimator._n_threads
        self._by_class = training.classes is not None and training.sample.targets.ndim == 1
        self._given = estimator
        self._settle(validation is not None, is_kept)
        settled, sample = self._settled, training.sample
        splits = self._stops and validation is None and settled.validation_fraction is not None
        by_chance = min(settled.subsample, settled.max_features) < 1 or settled.splitter != "best"
        by_chance |= splits or settled.derived_columns or settled.estimator is not None
        self.seed = (earlier and earlier.seed) or estimator._draw_seed(by_chance)

        pool = [sample] if validation is None else [sample, validation]
        if splits and self._n_members == 1:
            self.pool = self._split(sample, settled.validation_fraction)
        else:
            self.pool = [estimator._arranged(part) for part in pool]
        self._constraints = read_constraints(
            settled.monotonic_cst, settled.interaction_cst, training.schema
        )
        if self._constraints.directions is not None and self._loss().link == "softmax":
            raise ValueError(
                "monotonic_cst cannot order the probabilities of more than two classes."
            )
        self.recipes = NO_RECIPES
        self._features: Ints | None = None
        if earlier and not is_kept:
            _check_warm_start(earlier, settled)
        if settled.derived_columns:
            self._derive()

    def fit(self, earlier: Forest | None, score: Callable[[Floats], float] | None) -> Fit:
        if earlier and earlier.n_rounds > self._settled.n_estimators:
            raise ValueError(
                f"n_estimators={self._settled.n_estimators} is less than the {earlier.n_rounds} "
                "rounds of the fit so far."
            )
        if self._n_members == 1:
            return self._booster(
                self._settled,
                self.pool,
                self._features,
                self._n_threads,
                earlier=earlier,
                score=score,
            )
        # A user's loss function need not be safe on threads.
        n_abreast = 1 if callable(self._settled.loss) else min(self._n_threads, self._n_members)
        n_each = 1 if n_abreast < self._n_members else self._n_threads // n_abreast

        def member(number: int) -> Booster:
            samples = self._split(self.pool[0], self._settled.validation_fraction, number)
            return self._booster(self._settled, samples, self._features, n_each, number)

        boosters = map_threads(member, range(self._n_members), n_abreast)
        return Members(boosters, self._settled.n_iter_no_change // 2, n_abreast)

    def stopping(self) -> Stopping | None:
        tol = None if self._settled.tol == "auto" else float(self._settled.tol)
        return Stopping(self._settled.n_iter_no_change, tol) if self._stops else None

    def _settle(self, has_validation: bool, is_kept: bool) -> None:
        given, choices = self._given, PLAIN
        if given.estimator is not None:
            given._refuse_beside_estimator(*TREE_PARAMETERS)
        may_stop = given.early_stopping == "auto" or bool(given.early_stopping)
        self._stops = has_validation if given.early_stopping == "auto" else may_stop
        is_automatic = given.n_estimators == "auto" and may_stop and not given.warm_start
        if is_automatic and given.estimator is None and given.validation_fraction is not None:
            sample, loss = given._arranged(self._training.sample), self._loss()
            hessian = first_derivatives(sample, loss)[1] * self._training.weight_unit
            is_watched = given.scoring != "loss" or given.validation_split == "latest"
            is_alone = has_validation or is_kept or is_watched
            facts = Facts(
                len(sample.targets),
                hessian,
                loss.link == "softmax" and loss.n_outputs > 1,
                is_alone,
            )
            if self._stops or _can_validate(self._training):
                choices, self._stops = (
                    automatic.automatic(given.effort, given.learning_rate, facts),
                    True,
                )
            else:
                choices = automatic.for_few_rows(facts)
        self.chosen = {
            name: v for name, v in choices.items() if _is_auto(getattr(given, name, "auto"))
        }
        self._n_members, self._settled = choices["n_members"], _with(given, **self.chosen)

    def _derive(self) -> None:
        """Choose the derived columns, and add them to the pool."""
        train, n_own = self.pool[0], self._training.schema.n_features
        directions, groups, _ = self._constraints
        is_free = (
            np.full(n_own, groups is None)
            if directions is None
            else (directions == 0) & (groups is None)
        )
        residuals = first_derivatives(train, self._loss())[0]
        choice = Choice(
            single_statistics(self._training.schema, residuals, is_free), np.arange(n_own)
        )
        n_rows, (fewest, most) = len(train.targets), _AUDITION_ROWS
        if (
            self._settled.effort > 1
            and n_rows >= fewest
            and _can_validate(self._training._replace(sample=train))
        ):
            tried = train if n_rows <= most else self._split(train, most, latest=False)[1]
            own = residuals if tried is train else first_derivatives(tried, self._loss())[0]
            choice = audition(
                tried, own, choice.columns, is_free, self._trial, self.seed, self._n_threads
            )
        self._features = np.append(choice.features, n_own + np.arange(len(choice.columns)))
        if len(choice.columns):
            self.recipes, columns = fit_statistics(
                choice.columns, train, residuals, self.seed, self._n_threads
            )
            tables = [train.table.with_columns(columns)]
            tables += [
                extended(part.table, self.recipes, self._n_threads) for part in self.pool[1:]
            ]
            self.pool = [part._replace(table=t) for part, t in zip(self.pool, tables, strict=True)]

    def _trial(self, sample: Sample, features: Ints) -> tuple[float, Floats]:
        brief = _with(
            self._settled,
            n_estimators=KNOBS.get("tn", 30),
            learning_rate=KNOBS.get("tlr", 0.3),
            max_leaf_nodes=KNOBS.get("tL", 16),
            max_bins=KNOBS.get("tb", 63),
            splitter="best",
            line_search=False,
        )
        curves: Curves = {}
        booster = self._booster(
            brief, self._split(sample, 0.3, latest=False), features, self._n_threads
        )
        boost(booster, curves, None, None)
        return min(curves["validation_loss"]), booster.forest().importances()

    def _split(
        self, sample: Sample, part: float, fold: int = 0, latest: bool = True
    ) -> list[Sample]:
        latest &= self._given.validation_split == "latest"
        parts = split_off(sample, part, self._by_class, self.seed, latest, fold)
        return [self._given._arranged(part) for part in parts]

    def _loss(self) -> Any:
        """A new one, as a loss may remember its rows."""
        return self._given._make_loss(self._training.classes, self._training.sample.targets)

    def _booster(
        self,
        settled: Any,
        samples: list[Sample],
        features: Ints | None,
        n_threads: int,
        member: int = 0,
        **resumed: Any,
    ) -> Booster:
        loss, seed = self._loss(), self.seed + member
        settings = Settings(
            n_rounds=int(settled.n_estimators),
            learning_rate=float(settled.learning_rate),
            subsample=float(settled.subsample),
            start_at_zero=settled.init == "zero",
            line_search=bool(settled.line_search) or settled.estimator is not None,
            seed=seed,
            n_threads=n_threads,
        )
        learners: Regressors
        if settled.estimator is not None:
            learners = ForeignRegressors(settled.estimator, samples, loss, settings)
        else:
            limits = settled._limits(samples[0], self._training.weight_unit, loss, member)
            trees = TreeSettings(limits, self._constraints, int(settled.max_bins), seed, features)
            learners = (VectorTrees if settled.vector_leaves else NewtonTrees)(
                samples, loss, trees, n_threads
            )
        return Booster(learners, samples, loss, settings, **resumed)


def _with(estimator: Any, **values: Any) -> Any:
    twin = copy.copy(estimator)
    vars(twin).update(values)
    return twin


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def _can_validate(training: Training) -> bool:
    sample = training.sample
    if len(sample.targets) < FEWEST_VALIDATED_ROWS:
        return False
    by_class = training.classes is not None and sample.targets.ndim == 1
    has_spare_rows = not by_class or np.median(np.bincount(sample.targets)[sample.targets]) > 2
    return bool(has_spare_rows) and (sample.groups is None or len(np.unique(sample.groups)) >= 5)


def _check_warm_start(earlier: Fitted, settled: Any) -> None:
    is_plain = earlier.chosen.get("n_members", 1) == 1 and not earlier.chosen.get("vector_leaves")
    if not is_plain or len(earlier.recipes.columns) or settled.derived_columns:
        raise ValueError(
            "A warm start needs one plain model without derived columns. Set warm_start=True, or "
            "give n_estimators a number, from the first fit on."
        )
