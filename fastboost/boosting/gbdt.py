"""Gradient boosting: the round, and the loop of rounds that every fit runs."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np

from fastboost.arrays import Floats, Ints
from fastboost.backends.base import Backend, TrainingRows, TreeSettings, check_backend
from fastboost.boosting.callbacks import Callback, Callbacks, History, Metrics
from fastboost.boosting.init_scores import init_scores
from fastboost.boosting.learners import (
    ExternalRegressors,
    Learner,
    LineSearch,
    NewtonTrees,
    VectorLeafTrees,
)
from fastboost.boosting.parameters import (
    Choices,
    GradientBoostingParameters,
    backend_needs,
    tree_limits,
)
from fastboost.data.dataset import Dataset
from fastboost.jit import thread_count
from fastboost.model.forest import Forest
from fastboost.model.model import Model
from fastboost.objectives import Objective
from fastboost.tree.constraints import Constraints, read_constraints

_ROUNDS_UNASSEMBLED = 128  # as they are grown, trees take three times the memory


class Booster:
    """One model in the making, on `datasets[0]` and validated on `datasets[1]` if there is one.

    Rounds are added inside a `with` block, which gives the metrics before the first.
    """

    def __init__(
        self,
        learner: Learner,
        base: Floats,
        earlier: Forest | None = None,
        score: Callable[[TrainingRows], float] | None = None,
        first_round: int = 0,
    ) -> None:
        """It starts from the scores `base`, or goes on from an `earlier` forest with that base."""
        self._learner, self._base, self._earlier, self._score = learner, base, earlier, score
        self.n_rounds, self._first_round = earlier.n_rounds if earlier else 0, first_round
        self._assembled = [earlier] if earlier else []
        self._rounds: list[Any] = []

    def add_round(self) -> Metrics:
        learner, round_ = self._learner, self._first_round + self.n_rounds
        learner.sample_rows(round_)
        trees = learner.grow_trees(round_)
        learner.update_scores(trees)
        self._add_to_forest(trees)
        return self._compute_gradients()

    def forest(self, n_rounds: int | None = None) -> Forest:
        """The model so far, or its first rounds."""
        self._assemble()
        first, *rest = self._assembled
        self._assembled = [forest := first.followed_by(*rest) if rest else first]
        return forest if n_rounds in (None, self.n_rounds) else forest.first_rounds(n_rounds or 0)

    def __enter__(self) -> Metrics:
        with ExitStack() as threads:
            threads.enter_context(self._learner.rows.pool)
            if self._earlier:
                self._learner.resume(self._earlier)
            else:
                self._learner.rows.set_scores(self._base)
            metrics, self._threads = self._compute_gradients(), threads.pop_all()
        return metrics

    def __exit__(self, error: object, *details: object) -> None:
        self._threads.close()
        if error is None:
            self._assemble()
            del self._learner  # its bins and scores make room for the finished model

    def _add_to_forest(self, trees: Any) -> None:
        self._rounds.append(trees)
        self.n_rounds += 1
        if len(self._rounds) > _ROUNDS_UNASSEMBLED:
            self._assemble()

    def _assemble(self) -> None:
        if self._rounds or not self._assembled:
            self._assembled.append(self._learner.forest(self._base, self._rounds))
            self._rounds = []

    def _compute_gradients(self) -> Metrics:
        """Those for the next round. The same pass over the rows gives this round's losses."""
        losses = self._learner.rows.compute_gradients()
        metrics = {"train_loss": losses.train}
        if losses.validation is not None:
            metrics["validation_loss"] = losses.validation
        if self._score:
            metrics["score"] = self._score(self._learner.rows)
        return metrics | self._learner.metrics()


class Boosting(Protocol):
    """A `Booster`, or several that go round by round together."""

    n_rounds: int

    def add_round(self) -> Metrics: ...

    def forest(self, n_rounds: int | None = None) -> Forest: ...

    def __enter__(self) -> Metrics: ...

    def __exit__(self, error: object, *details: object) -> None: ...


def train(
    booster: Boosting, n_rounds: int, history: History, callbacks: Sequence[Callback] = ()
) -> None:
    """Add rounds until there are so many in all, or a callback says stop."""
    with booster as metrics:
        history.start(metrics, booster.n_rounds)
        with Callbacks(callbacks, history) as between:
            while booster.n_rounds < n_rounds and not between.should_stop:
                between.before_round()
                metrics = booster.add_round()
                between.after_round(booster.n_rounds, metrics)


@dataclass(frozen=True)
class Setup:
    """What all the boosters of one fit share."""

    params: GradientBoostingParameters
    objective: Objective
    backend: Backend
    constraints: Constraints
    n_threads: int
    from_zero: bool  # whether boosters start from 0, and not from the best constant
    first_round: int = 0  # after an initial model's, whose random draws must not come again

    @classmethod
    def of(
        cls,
        data: Dataset,
        params: GradientBoostingParameters,
        objective: Objective,
        backend: Backend,
        earlier: Model | None = None,
    ) -> Self:
        """Refuse what this backend, or the `earlier` model that the fit goes on from, rules out."""
        check_backend(backend, backend_needs(params, objective))
        if earlier:
            _check_same_task(earlier, data, params, objective)
        constraints = read_constraints(params.monotonic_cst, params.interaction_cst, data.schema)
        if constraints.directions is not None and objective.output.is_coupled:
            raise ValueError(
                "monotonic_cst cannot order the probabilities of more than two classes."
            )
        backend.check_data(data, objective)
        n_threads, from_zero = thread_count(params.n_jobs), params.init == "zero"
        return cls(params, objective, backend, constraints, n_threads, from_zero)

    def build_booster(
        self,
        datasets: list[Dataset],
        choices: Choices,
        features: Ints | None,
        seed: int,
        base: Floats | None = None,
        earlier: Forest | None = None,
        score: Callable[[TrainingRows], float] | None = None,
    ) -> Booster:
        """Without a `base`, it starts from the best constant for its own training rows."""
        params, objective, rate = self.params, self.objective, float(choices.learning_rate)
        learner: Learner
        if params.estimator is not None:
            learner = ExternalRegressors(
                datasets, objective, params.estimator, rate, params.subsample, seed
            )
        else:
            limits = tree_limits(params, choices, datasets[0], objective)
            settings = TreeSettings(
                limits, self.constraints, int(choices.max_bins), params.subsample, seed, features
            )
            kind = VectorLeafTrees if choices.vector_leaves else NewtonTrees
            learner = kind(datasets, objective, settings, self.backend, self.n_threads, earlier)
        if params.line_search or params.estimator is not None:
            learner = LineSearch(learner, rate, objective.step_bound(datasets[0]))
        if earlier or self.from_zero:
            base = earlier.base if earlier else np.zeros(objective.n_outputs)
        base = init_scores(datasets[0], objective) if base is None else base
        return Booster(learner, base, earlier, score, self.first_round)


def _check_same_task(
    earlier: Model, data: Dataset, params: GradientBoostingParameters, objective: Objective
) -> None:
    if (objective.output, objective.n_outputs) != (earlier.output, earlier.n_outputs):
        raise ValueError("The fit so far has another loss or other targets, so it cannot go on.")
    if earlier.is_external != (params.estimator is not None):
        raise ValueError("The fit so far has another kind of learner, so it cannot go on.")
    if earlier.needs_offset and data.offsets is None:
        raise ValueError("The fit so far had an offset, so going on needs one too.")
