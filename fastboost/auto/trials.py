"""Short fits to a sample of the rows, which are compared against the noise of their difference."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastboost.arrays import Floats, Ints
from fastboost.auto.rules import for_trial
from fastboost.backends.cpu.scores import CpuScores
from fastboost.boosting.callbacks import EarlyStopping, History
from fastboost.boosting.gbdt import Setup, train
from fastboost.boosting.init_scores import with_residuals
from fastboost.boosting.parameters import Choices
from fastboost.data.dataset import Dataset
from fastboost.data.splits import split_off
from fastboost.data.table import Table
from fastboost.features.arithmetic import Arithmetic
from fastboost.features.base import FeatureTransform
from fastboost.jit import ThreadPool
from fastboost.model.forest import Forest

TRIAL_ROUNDS = 30
_MOST_ROUNDS, _PATIENCE = 200, 15  # of a trial that runs to its end
_VALIDATION_SHARE = 0.3
_N_BLOCKS = 200  # of validation rows, whose losses give a difference its standard error
_CLEAR = 2.0  # standard errors


class FeatureSet(NamedTuple):
    own: Ints  # of the user's, those to train on
    transforms: tuple[FeatureTransform, ...] = ()

    def indices(self, n_own: int, with_arithmetic: bool = True) -> Ints:
        """In a table that has the user's features and then all the derived ones."""
        is_used = [with_arithmetic or not isinstance(t, Arithmetic) for t in self.transforms]
        derived = np.flatnonzero(np.repeat(is_used, list(map(len, self.transforms)) or 0))
        return np.append(self.own, n_own + derived)

    def plus(self, *transforms: FeatureTransform) -> "FeatureSet":
        return self._replace(transforms=(*self.transforms, *filter(len, transforms)))


class Trial(NamedTuple):
    forest: Forest  # up to its best round
    table: Table  # the validation rows' features
    losses: Floats  # [block]
    carried: float  # the share of the later rounds' progress that those rows saw too
    is_long: bool
    has_ended: bool  # whether it stopped improving

    @property
    def gains(self) -> Floats:
        return self.forest.importances()


class Trials:
    def __init__(self, sample: Dataset, setup: Setup, choices: Choices, seed: int) -> None:
        """`sample` lies in this process."""
        self.sample = with_residuals(sample.replace(origins=None), setup.objective)
        self._setup, self._seed = replace(setup, backend=setup.backend.local), seed
        self._choices, self.done = for_trial(choices), list[Trial]()
        parts = split_off(self.sample, _VALIDATION_SHARE, seed, fold=0)
        self._parts = list(map(setup.objective.arrange, parts))
        self.validation = self._parts[1]
        block_rows = -(-self.validation.n_rows // _N_BLOCKS)
        self._judge = CpuScores([self.validation], setup.objective, ThreadPool(1), block_rows)

    def run(
        self,
        features: FeatureSet,
        to_the_end: bool = False,
        least_leaf: int | None = None,
        change: Callable[[Dataset], Dataset] = lambda train: train,
    ) -> Trial:
        """A `change` applies to the training rows alone."""
        datasets, setup = self._parts, self._setup
        for transform in features.transforms:
            datasets = transform.fit(self.sample, setup.n_threads).added_to(datasets, self._seed)
        indices, datasets = (
            features.indices(self.sample.table.n_features),
            [change(datasets[0]), datasets[1]],
        )
        choices = self._choices._replace(
            min_samples_leaf=least_leaf or self._choices.min_samples_leaf
        )
        booster = setup.build_booster(datasets, choices, indices, self._seed)
        history, stopping = History(), EarlyStopping(_PATIENCE if to_the_end else TRIAL_ROUNDS, 0)
        train(booster, _MOST_ROUNDS if to_the_end else TRIAL_ROUNDS, history, [stopping])
        curves = history.values["train_loss"], history.values["validation_loss"]
        learned, seen = (curve[len(curve) // 2] - curve[-1] for curve in curves)
        forest, table = booster.forest(stopping.best_round), datasets[1].table
        carried = seen / learned if learned > 0 else 1.0
        self.done.append(
            Trial(
                forest,
                table,
                self.losses_of(forest, table),
                carried,
                to_the_end,
                stopping.should_stop,
            )
        )
        return self.done[-1]

    def relies_on(self, trial: Trial, features: Ints) -> bool:
        """Whether its validation loss clearly rises when these features are shuffled together."""
        table, order = trial.table, np.arange(trial.table.n_features)
        rows = np.random.RandomState(self._seed).permutation(table.n_rows)
        shuffled = table.values_at(*np.meshgrid(rows, features))
        order[features] = table.n_features + np.arange(len(features))
        losses = self.losses_of(trial.forest, table.with_columns(shuffled).select(order))
        return is_clearly_lower(trial.losses, losses)

    def losses_of(self, forest: Forest, table: Table) -> Floats:
        self._judge.scores(0)[:] = forest.scores(
            table, self._setup.n_threads, self.validation.offsets
        )
        self._judge.evaluate()
        return self._judge.blocks.losses.copy()


def is_clearly_lower(losses: Floats, others: Floats) -> bool:
    """By the differences of blocks, so that no constant in the loss can matter."""
    leads = others - losses
    return bool(leads.sum() > _CLEAR * leads.std() * math.sqrt(len(leads)))
