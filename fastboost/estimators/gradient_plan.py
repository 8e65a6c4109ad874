"""How one gradient boosting fit goes: its settings, its columns, and each member's rows."""

from collections.abc import Callable

import numpy as np

from fastboost.data.copies import rows_differ, with_copies_grouped
from fastboost.data.derived import NO_RECIPES
from fastboost.data.sample import Sample
from fastboost.estimators import automatic
from fastboost.estimators.automatic import FEWEST_VALIDATED_ROWS, Choices, Facts, is_auto
from fastboost.estimators.gradient_parameters import TREE_PARAMETERS
from fastboost.estimators.gradient_reading import GradientReading
from fastboost.estimators.reading import Training
from fastboost.estimators.workshop import Workshop
from fastboost.jit import map_threads
from fastboost.model.fitted import Fitted
from fastboost.model.forest import Forest
from fastboost.records import Floats, Ints, Recipes
from fastboost.training.auditions import Verdict, audition, without_trials
from fastboost.training.gradient import Booster, Fit
from fastboost.training.members import Members, share_of
from fastboost.training.start import study_start, with_residuals
from fastboost.training.statistics import Statistics
from fastboost.training.stopping import Stopping

_FEWEST_AUDITION_ROWS, _MOST_AUDITION_ROWS = 500, 30_000
_TRIAL_VALIDATION = 0.3
_FEWEST_THREADED_CELLS = 5000  # with fewer, members mostly wait for the GIL


class Plan:
    """`pool` is the training rows, and then the validation rows unless each member has its own."""

    def __init__(
        self,
        given: GradientReading,
        training: Training,
        validation: Sample | None,
        earlier: Fitted | None,
        is_kept: bool,
    ) -> None:
        """`is_kept` says that the fit goes to a checkpoint."""
        if given.estimator is not None:
            given._refuse_beside_estimator(*TREE_PARAMETERS)
        self._given, self._shop, self._n_threads = (
            given,
            Workshop(given, training),
            given._n_threads,
        )
        self._stops = (
            validation is not None if is_auto(given.early_stopping) else bool(given.early_stopping)
        )
        latest = given.validation_split == "latest"
        is_alone = validation is not None or latest or given.scoring != "loss"
        self._facts = self._study(training, is_alone)
        if self._facts and self._stops and training.sample.groups is None:
            training = training._replace(sample=with_copies_grouped(training.sample))
        choices = self.choices = self._choose()

        splits = self._stops and validation is None and choices.validation_fraction is not None
        # Chance that the user did not ask for does not make the fit differ from run to run.
        asked = Choices().obeying(given)
        by_chance = given.subsample not in (1, "auto")
        by_chance |= asked.max_features < 1 or asked.splitter != "best"
        by_chance |= (splits and not is_auto(given.early_stopping)) or given.estimator is not None
        self.seed = self._shop.seed = given._draw_seed(by_chance, earlier)
        self._warn_of_unused(splits, validation is not None)
        if splits and choices.n_members == 1:
            self.pool = self._shop.split(
                training.sample, choices.validation_fraction, 0 if self._facts else None, latest
            )
        else:
            self.pool = [given._arranged(part) for part in (training.sample, validation) if part]

        self.recipes, self._n_own = NO_RECIPES, training.schema.n_features
        self._verdict = Verdict(NO_RECIPES.columns, np.arange(self._n_own))
        self._statistics: Statistics | None = None
        if earlier:
            _check_continuation(earlier, choices, is_kept)
        if choices.derived_columns:
            self._derive(training)
        if earlier and is_kept and not _has_shape_of(earlier, self.choices, self.recipes):
            raise ValueError("The checkpoint was made with other choices. Delete or rename it.")

    def fit(self, earlier: Forest | None, score: Callable[[Floats], float] | None) -> Fit:
        choices, shop, n_members = self.choices, self._shop, self.choices.n_members
        if n_members == 1:
            features = self._verdict.all_features(self._n_own)
            return shop.booster(choices, self.pool, features, self._n_threads, 0, earlier, score)
        # A user's loss function need not be safe on threads.
        is_tiny = self.pool[0].table.n_entries.sum() < _FEWEST_THREADED_CELLS
        n_abreast = 1 if is_tiny or callable(self._given.loss) else min(self._n_threads, n_members)
        n_each = self._n_threads // n_abreast

        def member(number: int) -> Booster:
            samples = shop.split(
                self.pool[0]._replace(origins=None), choices.validation_fraction, number
            )
            if self._statistics:
                samples = self._statistics.added_to(samples, self.seed + number)
            # Arithmetic columns help some tables and harm others, so half the members do without.
            features = self._verdict.all_features(self._n_own, number % 4 in (0, 3))
            own = earlier and share_of(earlier, number, n_members)
            return shop.booster(choices, samples, features, n_each, number, earlier=own)

        boosters = map_threads(member, range(n_members), n_abreast)
        return Members(boosters, choices.n_iter_no_change // 2, n_abreast)

    def stopping(self) -> Stopping | None:
        tol = None if is_auto(self._given.tol) else float(self._given.tol)
        return Stopping(self.choices.n_iter_no_change, tol) if self._stops else None

    def _warn_of_unused(self, splits: bool, has_validation: bool) -> None:
        given, derives = self._given, self.choices.derived_columns
        if not self._stops:
            reason = "this fit does not stop early. Set early_stopping=True, or give X_val"
            given._warn_unused(reason, "n_iter_no_change", "tol")
        if not splits:
            reason = "X_val is given" if has_validation else "this fit sets no rows aside"
            given._warn_unused(reason, "validation_split")
            if given.validation_fraction is not None:
                given._warn_unused(reason, "validation_fraction")
        if not derives and not (self._facts and self._stops):
            given._warn_unused("this fit is one plain model", "effort")
        if derives and not self._shop.is_free.any():
            given._warn_unused("every column is under a constraint", "derived_columns")
        if given.estimator is not None and given.subsample == "auto":
            given._warn_unused("another library's estimator gets every row", "subsample")
        self.uses_groups = splits or derives

    def _study(self, training: Training, is_alone: bool) -> Facts | None:
        """None if the user's settings ask for one plain model."""
        given = self._given
        may_stop = given.early_stopping and given.validation_fraction is not None
        if given.warm_start or given.estimator is not None:
            return None
        if not (is_auto(given.n_estimators) and may_stop and rows_differ(training.sample)):
            return None
        sample, loss = given._arranged(training.sample), self._shop.loss()
        start = study_start(sample, loss)
        if not start.reports_loss and given.scoring == "loss":
            return None
        self._stops |= self._shop.can_validate(sample) or not is_auto(given.validation_fraction)
        if not self._stops and (
            sample.n_rows >= FEWEST_VALIDATED_ROWS or sample.groups is not None
        ):
            return None  # too few groups, or too few rows in most classes
        hessian = start.hessian * training.weight_unit
        if (
            self._stops and sample.weights is not None
        ):  # that of a usual row, however heavy a few are
            median = float(np.median(sample.spread_values("weights")))
            hessian *= min(median * sample.n_rows / sample.total_weight, 1)
        self._shop.base = None if is_alone else start.base
        tail = 0.5 if loss.leaf_quantiles is None else 0.5 - abs(loss.leaf_quantiles - 0.5).max()
        rarest = self._shop.rarest_class(sample)
        is_softmax = loss.link == "softmax" and loss.n_outputs > 1
        return Facts(sample.n_rows, hessian, loss.n_outputs, is_softmax, is_alone, rarest, tail)

    def _choose(self) -> Choices:
        given, choices = self._given, Choices()
        if self._facts and self._stops:
            choices = automatic.for_validated(given.effort, given.learning_rate, self._facts)
        elif self._facts:
            choices = automatic.for_few_rows(self._facts)
        return choices.obeying(given)

    def _derive(self, training: Training) -> None:
        """Choose the derived columns. A lone member's are added to the pool."""
        train = with_residuals(self.pool[0]._replace(origins=None), self._shop.loss())
        verdict = without_trials(training.schema, train, self._shop.is_free)
        if self._given.effort > 1 and train.n_rows >= _FEWEST_AUDITION_ROWS:
            verdict = self._audition(train, verdict)
        if self._facts:
            self._facts = self._facts._replace(is_noisy=verdict.is_noisy)
            was_alone, self.choices = self.choices.n_members == 1, self._choose()
            if was_alone and self.choices.n_members > 1:  # each now holds out rows of its own
                self.pool = [self._given._arranged(training.sample)]
                train = with_residuals(self.pool[0]._replace(origins=None), self._shop.loss())
        self._verdict = verdict
        if len(verdict.columns) == 0:
            return
        statistics = self._given._holder().derive(verdict.columns, train, self._n_threads)
        self.recipes = statistics.recipes
        if self.choices.n_members > 1:
            self._statistics, self.pool = statistics, [train]
        else:
            widened = statistics.added_to([train], self.seed)[0]
            others = map(statistics.added_to_other, self.pool[1:])
            self.pool = [widened._replace(origins=self.pool[0].origins), *others]

    def _audition(self, sample: Sample, verdict: Verdict) -> Verdict:
        shop, brief = self._shop, automatic.for_trial(self.choices)
        if sample.n_rows > _MOST_AUDITION_ROWS and shop.can_validate(sample):
            sample = shop.split(sample, _MOST_AUDITION_ROWS)[1]
        if not shop.can_validate(sample):
            return verdict
        sample = sample.gathered()._replace(origins=None)
        parts = shop.split(sample, _TRIAL_VALIDATION)

        def trial(statistics: Statistics, features: Ints) -> Booster:
            return shop.booster(
                brief, statistics.added_to(parts, self.seed), features, self._n_threads
            )

        least_loss = shop.loss().least_loss(parts[1])
        return audition(sample, verdict, shop.is_free, trial, least_loss, self._n_threads)


def _has_shape_of(earlier: Fitted, choices: Choices, recipes: Recipes) -> bool:
    was, same_columns = (
        Choices(**earlier.chosen),
        np.array_equal(earlier.recipes.columns, recipes.columns),
    )
    return same_columns and (was.n_members, was.vector_leaves) == (
        choices.n_members,
        choices.vector_leaves,
    )


def _check_continuation(earlier: Fitted, choices: Choices, is_kept: bool) -> None:
    if earlier.forest.n_rounds > choices.n_estimators:
        raise ValueError(
            f"n_estimators={choices.n_estimators} is less than the {earlier.forest.n_rounds} "
            "rounds of the fit so far."
        )
    was = Choices(**earlier.chosen)
    is_plain = was.n_members == 1 and not (was.vector_leaves or len(earlier.recipes.columns))
    if not (is_kept or (is_plain and not choices.derived_columns)):
        raise ValueError(
            "A warm start needs one plain model without derived columns. Set warm_start=True, or "
            "give n_estimators a number, from the first fit on."
        )
