"""Make boosters for one fit: its trial fits and its members."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastboost.data.sample import Sample
from fastboost.estimators.automatic import FEWEST_VALIDATED_ROWS, Choices
from fastboost.estimators.constraints import read_constraints
from fastboost.estimators.gradient_reading import GradientReading
from fastboost.estimators.reading import Training
from fastboost.estimators.validation import split_off, stratum_counts
from fastboost.losses import Loss
from fastboost.model.forest import Forest
from fastboost.records import Bools, Floats, Ints
from fastboost.training.foreign import ForeignRegressors
from fastboost.training.gradient import Booster, Regressors, Settings
from fastboost.training.newton_trees import NewtonTrees, TreeSettings
from fastboost.training.vector_trees import VectorTrees

_FEWEST_GROUPS = 5


class Workshop:
    seed = 0
    base: Floats | None = None  # what all start from, if not each its own best constant

    def __init__(self, estimator: GradientReading, training: Training) -> None:
        self._given, self._training = estimator, training
        self._by_class = training.classes is not None and training.sample.targets.ndim == 1
        self._constraints = read_constraints(
            estimator.monotonic_cst, estimator.interaction_cst, training.schema
        )
        if self._constraints.directions is not None and self.loss().link == "softmax":
            raise ValueError(
                "monotonic_cst cannot order the probabilities of more than two classes."
            )

    @property
    def is_free(self) -> Bools:
        """Which features no constraint binds, so that columns may be derived from them."""
        directions, groups, _ = self._constraints
        is_free = np.full(self._training.schema.n_features, groups is None)
        return is_free if directions is None else is_free & (directions == 0)

    def loss(self) -> Loss:
        """A new one, as a loss may remember its rows."""
        return self._given._make_loss(self._training.classes, self._training.sample.targets)

    def rarest_class(self, sample: Sample) -> int:
        """Its rows; without classes, all."""
        counts = stratum_counts(sample, self._by_class).sum(axis=0)
        return int(counts[counts > 0].min())

    def can_validate(self, sample: Sample) -> bool:
        """Whether a part of these rows could be trusted to judge a fit to the rest."""
        if sample.n_rows < FEWEST_VALIDATED_ROWS:
            return False
        counts = stratum_counts(sample, self._by_class).sum(axis=0)
        if counts[counts > 2].sum() < sample.n_rows / 2:
            return False
        return (
            sample.groups is None or len(set().union(*sample.each(_few_groups))) >= _FEWEST_GROUPS
        )

    def split(
        self, sample: Sample, part: Any, fold: int | None = 0, latest: bool = False
    ) -> list[Sample]:
        parts = split_off(sample, part, self._by_class, self.seed, latest, fold)
        return [self._given._arranged(part) for part in parts]

    def booster(
        self,
        choices: Choices,
        samples: list[Sample],
        features: Ints | None,
        n_threads: int,
        member: int = 0,
        earlier: Forest | None = None,
        score: Callable[[Floats], float] | None = None,
    ) -> Booster:
        given, loss, seed = self._given, self.loss(), self.seed + member
        settings = Settings(
            n_rounds=int(choices.n_estimators),
            learning_rate=float(choices.learning_rate),
            subsample=given.subsample,
            base=np.zeros(loss.n_outputs) if given.init == "zero" else self.base,
            line_search=bool(given.line_search) or given.estimator is not None,
            seed=seed,
            n_threads=n_threads,
        )
        learners: Regressors
        if given.estimator is not None:
            learners = ForeignRegressors(given.estimator, samples, loss, settings)
        else:
            limits = given._limits(choices, samples[0], self._training.weight_unit, loss)
            if choices.splitter == "mixed":
                limits = limits._replace(random_cuts=member % 2 == 1)
            trees = TreeSettings(
                limits, self._constraints, int(choices.max_bins), seed, features, earlier=earlier
            )
            holder = self._given._holder()
            kind = VectorTrees if choices.vector_leaves else NewtonTrees
            learners = kind(samples, loss, trees, n_threads, holder)
        return Booster(learners, samples, loss, settings, earlier, score)


def _few_groups(piece: Sample) -> list[int]:
    return np.unique(np.asarray(piece.groups))[:_FEWEST_GROUPS].tolist()
