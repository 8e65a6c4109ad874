"""Gradient boosting."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from fastboost.data.sample import Sample
from fastboost.losses import Loss
from fastboost.losses.custom import Custom
from fastboost.model.forest import Forest
from fastboost.records import Floats
from fastboost.rows.scored import ScoredRows
from fastboost.training.roots import find_root
from fastboost.training.stopping import Stopping

Curves = dict[str, list[float]]  # a value for the initial scores, and one for each round


class Settings(NamedTuple):
    n_rounds: int
    learning_rate: float
    subsample: float
    start_at_zero: bool
    line_search: bool
    seed: int
    n_threads: int


class Regressors(Protocol):
    """The learners so far, and the rows that they are fitted to."""

    @property
    def rows(self) -> ScoredRows: ...

    @property
    def may_reverse(self) -> bool:
        """Whether a round may be added with a negative factor."""

    def add_round(self, round_: int) -> None:
        """Fit to the rows' derivatives, and add the result times the rate to their scores."""

    def model(self, base: Floats) -> Forest: ...


class Booster:
    """A fit under way, to `samples[0]` and validated on `samples[1]` if there is one."""

    def __init__(
        self,
        learners: Regressors,
        samples: list[Sample],
        loss: Loss,
        settings: Settings,
        earlier: Forest | None,
    ) -> None:
        self.settings, self._samples, self._loss, self._earlier = settings, samples, loss, earlier
        self._learners, self.rows = learners, learners.rows
        self.n_rounds = earlier.n_rounds if earlier else 0
        self.curves: Curves = {}
        self.steps: list[float] = []  # those of the line search

    def start(self) -> None:
        """Set the rows' scores: those of the earlier forest, or else the initial constant."""
        if self._earlier:
            self._base = self._earlier.base
            for k, sample in enumerate(self._samples):
                scores = self._earlier.scores(sample.table, self.settings.n_threads, sample.offsets)
                self.rows.scores(k)[:] = scores
        else:
            zeros = np.zeros(self._loss.n_outputs)
            self._base = zeros if self.settings.start_at_zero else self._best_constant()
            self._set_scores(self._base)

    def add_round(self) -> None:
        if self.settings.subsample < 1:
            self.rows.sample(self.settings.seed, self.n_rounds, self.settings.subsample)
        before = self.rows.all_scores.copy() if self.settings.line_search else None
        self._learners.add_round(self.n_rounds)
        if before is not None:
            change = self.rows.all_scores - before
            self.steps.append(self._best_step(before, change / self.settings.learning_rate))
            self.rows.all_scores[:] = before + self.steps[-1] * change
        self.n_rounds += 1

    def forest(self) -> Forest:
        """The model so far."""
        grown = self._learners.model(self._base)
        grown = grown.scaled(np.array(self.steps)) if self.steps else grown
        return self._earlier.followed_by(grown) if self._earlier else grown

    def _best_step(self, scores: Floats, direction: Floats) -> float:
        """The multiple of `direction` that minimises the loss over all training rows."""
        along = direction[:, : self.rows.n_train]

        def slope_and_curvature(step: Floats) -> tuple[Floats, Floats]:
            self.rows.all_scores[:] = scores + step * direction
            gradients, hessians = self.rows.derivatives()
            return (gradients * along).sum()[None], (hessians * along**2).sum()[None]

        # Where the classes are separated, the loss falls for ever.
        longest = self._loss.step_bound(self._samples[0]) / (float(np.abs(along).max()) or 1)
        within = -longest if self._learners.may_reverse else 0, longest
        return float(find_root(slope_and_curvature, np.array([min(1.0, longest)]), within)[0])

    def _set_scores(self, base: Floats) -> None:
        for k, sample in enumerate(self._samples):
            offsets = np.broadcast_to(
                0 if sample.offsets is None else sample.offsets, (len(sample.targets), len(base))
            )
            for output, scores in enumerate(self.rows.scores(k).T):
                np.add(base[output], offsets[:, output], out=scores)

    def _best_constant(self) -> Floats:
        loss, (_, targets, weights, offsets, *_) = self._loss, self._samples[0]
        is_custom = isinstance(loss, Custom)
        if offsets is not None and loss.link in ("identity", "sorted") and not is_custom:
            return loss.best_constant(targets.reshape(len(targets), -1) - offsets, weights)
        base = loss.best_constant(targets, weights)
        if offsets is not None:
            base = base - np.average(offsets, axis=0, weights=weights)
        if is_custom or offsets is not None:
            return find_root(self._sums_at, base, coupled=loss.link == "softmax")
        return base

    def _sums_at(self, base: Floats) -> tuple[Floats, Floats]:
        self._set_scores(base)
        gradients, hessians = self.rows.derivatives()
        return gradients.sum(axis=1), hessians.sum(axis=1)


class Watcher(Protocol):
    def before_round(self) -> None: ...

    def after_round(self, booster: Booster) -> bool:
        """Whether to go on."""


def boost(
    booster: Booster,
    earlier_curves: Curves,
    score: Callable[[Floats], float] | None,
    stopping: Stopping | None,
    watcher: Watcher,
) -> int:
    """Add rounds until there are enough or something says stop. Return how many to keep."""

    def measure() -> dict[str, float]:
        train, validation = booster.rows.differentiate()
        watched = booster.rows.scores(int(validation is not None))
        steps = booster.steps or earlier_curves.get("step", [np.nan])
        figures = {
            "train_loss": train,
            "validation_loss": validation,
            "score": score and score(watched),
            "step": steps[-1] if booster.settings.line_search else None,
        }
        return {name: value for name, value in figures.items() if value is not None}

    with booster.rows.team:
        booster.start()
        curves, unknown = booster.curves, [np.nan] * (booster.n_rounds + 1)
        for name, now in measure().items():
            curves[name] = [*earlier_curves.get(name, unknown)[:-1], now]
        if stopping:
            stopping.resume(curves, earlier_curves)
        while booster.n_rounds < booster.settings.n_rounds and not (stopping and stopping.is_done):
            watcher.before_round()
            booster.add_round()
            for name, value in measure().items():
                curves[name].append(value)
            if stopping:
                stopping.observe(curves)
            if not watcher.after_round(booster):
                break
    return stopping.best_round if stopping else booster.n_rounds
