"""Gradient boosting."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastboost.data.sample import Sample
from fastboost.losses import Loss
from fastboost.model.forest import Forest
from fastboost.records import Floats
from fastboost.rows.scored import ScoredRows
from fastboost.rows.seam import Scored
from fastboost.training.roots import find_root
from fastboost.training.start import best_base
from fastboost.training.stopping import Stopping

Figures = dict[str, float]
Curves = dict[str, list[float]]  # a value for the initial scores, and one for each round


class Settings(NamedTuple):
    n_rounds: int
    learning_rate: float
    subsample: Any
    base: Floats | None  # to start from; None for the best constant
    line_search: bool
    seed: int
    n_threads: int


class Regressors(Protocol):
    """The learners so far, and the rows that they are fitted to."""

    @property
    def rows(self) -> Scored: ...

    @property
    def may_reverse(self) -> bool:
        """Whether a round may be added with a negative factor."""

    def resume(self, earlier: Forest, n_threads: int) -> None:
        """Start the rows' scores from this model's."""

    def add_round(self, round_: int, subsample: Any) -> None:
        """Fit to a share of the derivatives, and add the result times the rate to their scores."""

    def model(self, base: Floats, n_rounds: int) -> Forest: ...


class Fit(Protocol):
    """A fit under way. Rounds are added inside a `with` block, which gives the first figures."""

    settings: Settings
    n_rounds: int

    def __enter__(self) -> Figures: ...

    def __exit__(self, *exception: object) -> None: ...

    def add_round(self) -> Figures: ...

    def forest(self, n_rounds: int | None = None) -> Forest:
        """The model so far, or its first rounds."""


class Booster:
    """Implements `Fit`, to `samples[0]` and validated on `samples[1]` if there is one."""

    def __init__(
        self,
        learners: Regressors,
        samples: list[Sample],
        loss: Loss,
        settings: Settings,
        earlier: Forest | None = None,
        score: Callable[[Floats], float] | None = None,
    ) -> None:
        self.settings, self._samples, self._loss, self._earlier = settings, samples, loss, earlier
        self._learners, self.rows, self._score = learners, learners.rows, score
        self.n_rounds = self._n_earlier = earlier.n_rounds if earlier else 0
        self._steps: list[float] = []  # those of the line search

    def __enter__(self) -> Figures:
        with ExitStack() as team:
            team.enter_context(self.rows.team)
            self._start()
            figures, self._team = self._measure(), team.pop_all()
        return figures

    def __exit__(self, *exception: object) -> None:
        self._team.close()

    def add_round(self) -> Figures:
        if self.settings.line_search:
            assert isinstance(self.rows, ScoredRows)  # other holders refuse a line search
            self._add_searched_round(self.rows)
        else:
            self._learners.add_round(self.n_rounds, self.settings.subsample)
        self.n_rounds += 1
        return self._measure()

    def forest(self, n_rounds: int | None = None) -> Forest:
        n_rounds = self.n_rounds if n_rounds is None else n_rounds
        if self._earlier and n_rounds <= self._n_earlier:
            return self._earlier.first_rounds(n_rounds)
        grown = self._learners.model(self._base, n_rounds - self._n_earlier)
        grown = grown.scaled(np.array(self._steps[: grown.n_rounds])) if self._steps else grown
        return self._earlier.followed_by(grown) if self._earlier else grown

    def _start(self) -> None:
        if self._earlier is None:
            base = self.settings.base
            self._base = best_base(self._samples[0], self._loss) if base is None else base
            self.rows.set_scores(self._base)
        else:
            self._base = self._earlier.base
            self._learners.resume(self._earlier, self.settings.n_threads)

    def _measure(self) -> Figures:
        train, validation = self.rows.differentiate()
        figures = {
            "train_loss": train,
            "validation_loss": validation,
            "score": self._score and self._score(self.rows.scores(len(self._samples) - 1)),
            "step": (self._steps or [np.nan])[-1] if self.settings.line_search else None,
        }
        return {name: value for name, value in figures.items() if value is not None}

    def _add_searched_round(self, rows: ScoredRows) -> None:
        before = rows.all_scores.copy()
        self._learners.add_round(self.n_rounds, self.settings.subsample)
        change = rows.all_scores - before
        self._steps.append(self._best_step(rows, before, change / self.settings.learning_rate))
        rows.all_scores[:] = before + self._steps[-1] * change

    def _best_step(self, rows: ScoredRows, scores: Floats, direction: Floats) -> float:
        """The multiple of `direction` that minimises the loss over all training rows."""
        along = direction[:, : rows.n_train]

        def slope_and_curvature(step: Floats) -> tuple[Floats, Floats]:
            rows.all_scores[:] = scores + step * direction
            gradients, hessians = rows.derivatives()
            return (gradients * along).sum()[None], (hessians * along**2).sum()[None]

        # Where the classes are separated, the loss falls for ever.
        longest = self._loss.step_bound(self._samples[0]) / (float(np.abs(along).max()) or 1)
        within = -longest if self._learners.may_reverse else 0, longest
        return float(find_root(slope_and_curvature, np.array([min(1.0, longest)]), within)[0])


class Watcher(Protocol):
    def before_round(self) -> None: ...

    def after_round(self, round_: int, figures: Figures) -> bool:
        """Whether to go on."""


def boost(fit: Fit, curves: Curves, stopping: Stopping | None, watcher: Watcher | None) -> int:
    """Add rounds until there are enough or something says stop. Return how many to keep.

    `curves` comes with those of any earlier rounds, and grows with the fit.
    """
    with fit as figures:
        earlier, unknown = curves.copy(), [np.nan] * (fit.n_rounds + 1)
        curves.clear()
        for name, now in figures.items():
            *past, last = earlier.get(name, unknown)
            curves[name] = [*past, last if name == "step" else now]
        if stopping:
            stopping.resume(curves, earlier)
        while fit.n_rounds < fit.settings.n_rounds and not (stopping and stopping.is_done):
            if watcher:
                watcher.before_round()
            figures = fit.add_round()
            for name, value in figures.items():
                curves[name].append(value)
            if stopping:
                stopping.observe(curves)
            if watcher and not watcher.after_round(fit.n_rounds, figures):
                break
    return stopping.best_round if stopping else fit.n_rounds
