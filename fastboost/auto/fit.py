"""Carry a plan out: derive its features, train its boosters, and make a model of them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from fastboost.arrays import Floats
from fastboost.auto.bagging import BaggedBoosters, booster_of
from fastboost.auto.plan import FitPlan, planned_rows, split
from fastboost.boosting.callbacks import Callback, EarlyStopping, History
from fastboost.boosting.gbdt import Booster, Setup, train
from fastboost.boosting.init_scores import with_residuals
from fastboost.boosting.parameters import Choices
from fastboost.data.dataset import Dataset
from fastboost.data.sketch import RowSketch
from fastboost.features.base import FeatureTransform, TrainingColumns
from fastboost.jit import map_threads
from fastboost.model.model import FitRecord, Model, all_seen
from fastboost.parameters import is_auto, to_json

_FEWEST_THREADED_CELLS = 5000  # with fewer, bagged boosters mostly wait for the GIL


class Fit:
    """One gradient boosting fit, of any plan. It needs no estimator."""

    def __init__(
        self,
        plan: FitPlan,
        data: Dataset,
        validation: Dataset | None,
        setup: Setup,
        earlier: Model | None = None,
    ) -> None:
        """It goes on from an `earlier` model, if there is one."""
        self.plan, self._setup, self._earlier = plan, setup, earlier
        self._history = History(earlier.record if earlier else None)
        watched = [data, validation] if validation and plan.stops else [data]
        self.seen = all_seen(list(map(RowSketch.of, watched)), earlier)
        self._has_groups = data.groups is not None
        # As `planned_rows`. A lone booster's have their derived features.
        self.datasets = planned_rows(plan, data, validation, setup)
        self._derived: list[TrainingColumns] = []
        if plan.features.transforms:
            self._derive_features()

    @property
    def transforms(self) -> tuple[FeatureTransform, ...]:
        return tuple(columns.fitted for columns in self._derived)

    def run(
        self, callbacks: Sequence[Callback] = (), score: Callable[[Floats], float] | None = None
    ) -> Model:
        """`score` is a function of the raw scores of the last of `datasets`."""
        choices, tol = self.plan.choices, self._setup.params.tol
        self._booster = self._lone_booster(score) if choices.n_members == 1 else self._bagged()
        stopping = EarlyStopping(choices.n_iter_no_change, None if is_auto(tol) else float(tol))
        callbacks = [stopping, *callbacks] if self.plan.stops else callbacks
        train(self._booster, int(choices.n_estimators), self._history, callbacks)
        model = self.model(stopping.best_round if self.plan.stops else None)
        return replace(model, forest=model.forest.rounded()) if self.plan.is_automatic else model

    def model(self, n_rounds: int | None = None) -> Model:
        """The model so far, or its first rounds."""
        forest, data = self._booster.forest(n_rounds), self.datasets[0]
        record = FitRecord(
            self._history.by_round(forest.n_rounds),
            initial={name: float(values[0]) for name, values in self._history.values.items()},
            seed=self.plan.seed,
            chosen=to_json(self.plan.choices._asdict()),
            has_groups=self._has_groups,
            seen=self.seen,
        )
        parts = data.schema, forest, self._setup.objective.output, data.classes, self.transforms
        return Model(*parts, needs_offset=data.offsets is not None, record=record)

    def _derive_features(self) -> None:
        (train, *others), setup = self.datasets, self._setup
        origins, train = train.origins, with_residuals(train.replace(origins=None), setup.objective)
        self._derived = [t.fit(train, setup.n_threads) for t in self.plan.features.transforms]
        train = (
            train
            if self.plan.choices.n_members > 1
            else self._with_derived([train], 0)[0].replace(origins=origins)
        )
        for columns in self._derived:
            others = list(map(columns.added_to_other, others))
        self.datasets = [train, *others]

    def _with_derived(self, parts: list[Dataset], number: int) -> list[Dataset]:
        for columns in self._derived:
            parts = columns.added_to(parts, self.plan.seed + number)
        return [part.changed(_without_residuals) for part in parts] if self._derived else parts

    def _lone_booster(self, score: Callable[[Floats], float] | None) -> Booster:
        plan, last = self.plan, len(self.datasets) - 1
        features = plan.features.indices(self.datasets[0].schema.n_features)
        earlier = self._earlier.forest if self._earlier else None
        of_rows = (lambda rows: score(rows.scores(last))) if score else None
        return self._setup.build_booster(
            self.datasets, plan.choices, features, plan.seed, plan.base, earlier, of_rows
        )

    def _bagged(self) -> BaggedBoosters:
        plan, (data,), n_threads = self.plan, self.datasets, self._setup.n_threads
        choices, n_boosters = plan.choices, plan.choices.n_members
        # A user's loss function need not be safe on threads.
        is_tiny = data.table.n_entries.sum() < _FEWEST_THREADED_CELLS
        n_abreast = 1 if is_tiny or self._setup.objective.function else min(n_threads, n_boosters)
        setup = replace(self._setup, n_threads=n_threads // n_abreast)

        def build(number: int) -> Booster:
            parts = split(
                data.replace(origins=None), choices.validation_fraction, plan.seed, setup, number
            )
            # Arithmetic helps some tables and harms others, so half the boosters do without.
            features = plan.features.indices(data.schema.n_features, number % 4 in (0, 3))
            own = choices
            if choices.splitter == "mixed":
                own = choices._replace(splitter="random" if number % 2 else "best")
            earlier = (
                booster_of(self._earlier.forest, number, n_boosters) if self._earlier else None
            )
            datasets, seed = self._with_derived(parts, number), plan.seed + number
            return setup.build_booster(datasets, own, features, seed, plan.base, earlier)

        boosters = map_threads(build, range(n_boosters), n_abreast)
        return BaggedBoosters(
            boosters, choices.n_estimators, choices.n_iter_no_change // 2, n_abreast
        )


def check_warm_start(earlier: Model, fit: Fit) -> None:
    earlier.check_can_grow(fit.plan.choices.n_estimators, fit.seen[0])
    was = Choices(**earlier.record.chosen)
    is_plain = was.n_members == 1 and not (was.vector_leaves or earlier.transforms)
    if not is_plain or fit.plan.choices.derived_columns:
        raise ValueError(
            "A warm start needs one plain model without derived columns. Set warm_start=True, or "
            "give n_estimators a number, from the first fit on."
        )


def check_resumption(earlier: Model, fit: Fit) -> None:
    was, now = Choices(**earlier.record.chosen), fit.plan.choices
    if earlier.forest.n_rounds > now.n_estimators:
        earlier.check_can_grow(now.n_estimators, fit.seen[0])
    names = replace(earlier, transforms=fit.transforms).feature_names
    shapes = {(choices.n_members, choices.vector_leaves) for choices in (was, now)}
    if names != earlier.feature_names or len(shapes) > 1:
        raise ValueError("The checkpoint was made with other choices. Delete or rename it.")


def _without_residuals(partition: Dataset) -> Dataset:
    return partition.replace(residuals=None)
