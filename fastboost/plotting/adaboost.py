"""AdaBoost at work: its rounds in a plane, its errors and its margins."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

import matplotlib as mpl
import narwhals.stable.v2 as nw
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D

from fastboost.arrays import Array, Floats
from fastboost.data.inputs import Input
from fastboost.data.schema import Schema
from fastboost.data.targets import encode_classes
from fastboost.estimators.adaboost import AdaBoostClassifier, WeakTree
from fastboost.estimators.base import features_of, fitted_model
from fastboost.model.ensemble import EstimatorEnsemble, ask
from fastboost.parameters import integer
from fastboost.plotting import display
from fastboost.plotting.display import LITERAL, Display, Panels

_INK = 2500  # the area of all the points of a panel, in square points
_MOST_KEYS = 10  # after which the colours repeat


@dataclass(eq=False, repr=False)
class RoundDisplay(Panels):
    """A panel for each of `rounds`. A point's area is the weight that the round was fitted to.

    `labels`, `learners` and `votes` hold positions in `classes`.
    """

    rounds: list[int]
    points: Floats  # [row, axis]
    labels: Array  # [row]
    weights: Floats  # [panel, row]
    grid: Floats  # [axis, tick]
    learners: Array  # [panel, y tick, x tick]: what the round's learner predicts
    votes: Array  # [panel, y tick, x tick]: what all the rounds so far predict
    names: list[str]
    classes: list[str]

    @classmethod
    def from_estimator(
        cls,
        model: AdaBoostClassifier,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        rounds: Any = None,
        grid_resolution: int = 300,
        ax: Any = None,
    ) -> Self:
        """`X`, `y` and `sample_weight` are those of the fit, which had two numeric features."""
        schema = display.read_model(model, AdaBoostClassifier).schema
        if schema.n_features != 2 or schema.columns:
            has = f"{schema.n_features}" if schema.n_features != 2 else "one of another kind"
            raise ValueError(f"This display needs a model of two numeric features; this has {has}.")
        integer(2).check("grid_resolution", grid_resolution)
        classes = model.classes_
        rounds = display.read_rounds(rounds, len(model.estimator_errors_), ax)
        points = np.column_stack([display.read_column(model, X, feature) for feature in (0, 1)])
        labels = encode_classes(y, len(points), classes, "y")
        first = display.read_shares(sample_weight, len(points))
        before = chain([first], model.staged_row_weights(X, y, sample_weight))
        weights = np.array(display.at_rounds(before, rounds))

        grid = np.array([_ticks(values, grid_resolution) for values in points.T])
        plane = _table_like(X, schema, [values.ravel() for values in np.meshgrid(*grid)])
        alone = list(own_votes(model, plane, rounds))
        together = display.at_rounds(model.staged_predict(plane), rounds)
        maps = np.searchsorted(classes, [alone, together]).reshape(2, -1, *[grid_resolution] * 2)
        names = [display.column_name(schema, feature) for feature in (0, 1)]
        texts = list(map(display.one_line, classes))
        return cls(rounds, points, labels, weights, grid, maps[0], maps[1], names, texts).plot(ax)

    def _draw(self, ax: Axes, panel: int) -> None:
        colors = to_rgba_array([f"C{k}" for k in range(len(self.classes))])
        (left, right), (bottom, top) = self.grid[:, [0, -1]]
        box = left, right, bottom, top
        ax.imshow(colors[self.votes[panel]], alpha=0.16, extent=box, origin="lower", aspect="auto")
        cut = self._outline(ax, self.learners[panel], "orchid", 3.5)
        boundary = self._outline(ax, self.votes[panel], "0.15", 1)
        (x, y), areas = self.points.T, _INK * self.weights[panel]
        areas = areas.clip(min=areas.mean() / 25)  # the lightest points stay in sight
        ax.scatter(x, y, areas, colors[self.labels], lw=0.6, alpha=0.8, zorder=3)
        ax.set_title(f"Round {self.rounds[panel]}", fontsize="medium")
        ax.set_xlabel(self.names[0], **LITERAL)
        ax.set_ylabel(self.names[1], **LITERAL)
        if panel == 0:
            dots = [Line2D([], [], color=color, marker="o", ls="") for color in colors]
            keys = list(zip(dots, self.classes, strict=True)) if len(dots) <= _MOST_KEYS else []
            keys += [(cut, "new cut"), (boundary, "boundary")]
            display.literal_legend(ax, keys, loc="best", fontsize="x-small", handlelength=1)

    def _outline(self, ax: Axes, regions: Array, color: str, width: float) -> Line2D:
        """Draw the borders between the classes' regions, and return a key for the legend."""
        for label in np.unique(regions)[1:]:
            ax.contour(*self.grid, regions == label, [0.5], colors=color, linewidths=width)
        return Line2D([], [], color=color, lw=width)


@dataclass(eq=False, repr=False)
class AdaBoostErrorDisplay(Display):
    """Each round's learner's own and weighted error, and the vote's errors and their bound."""

    own_error: Floats
    weighted_error: Floats
    bound: Floats
    train_error: Floats
    test_error: Floats | None = None

    @classmethod
    def from_estimator(
        cls,
        model: AdaBoostClassifier,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        X_test: Any = None,
        y_test: Any = None,
        sample_weight_test: Any = None,
        ax: Axes | None = None,
    ) -> Self:
        """`X`, `y` and `sample_weight` are those of the fit. Test rows add the fifth curve."""
        display.read_model(model, AdaBoostClassifier)
        if (X_test is None) != (y_test is None):
            raise ValueError("Give X_test and y_test together, or neither.")
        if X_test is None and sample_weight_test is not None:
            raise ValueError("sample_weight_test needs X_test and y_test.")

        def errors(stages: Iterable[Array], X: Any, y: Any, weights: Any, suffix: str) -> Floats:
            n_rows, classes = Input(X, f"X{suffix}").n_rows, model.classes_
            truth = classes[encode_classes(y, n_rows, classes, f"y{suffix}")]
            shares = display.read_shares(weights, n_rows, f"sample_weight{suffix}")
            return np.array([shares[labels != truth].sum() for labels in stages])

        history = model.history_
        alone = own_votes(model, X, range(1, len(history["alpha"]) + 1))
        own, test = errors(alone, X, y, sample_weight, ""), None
        if X_test is not None:
            test = errors(model.staged_predict(X_test), X_test, y_test, sample_weight_test, "_test")
        return cls(own, history["epsilon"], history["bound"], history["train_error"], test).plot(ax)

    def _draw(self, ax: Axes) -> None:
        display.plot_by_round(ax, self.own_error, label="learner's own error", color="0.6", lw=0.6)
        display.plot_by_round(
            ax, self.weighted_error, label="learner's weighted error", color="C2", lw=0.9
        )
        display.plot_by_round(ax, self.bound, label="bound on training error", color="C0", ls="--")
        display.plot_by_round(ax, self.train_error, label="training error", color="C0")
        if self.test_error is not None:
            display.plot_by_round(ax, self.test_error, label="test error", color="C1")
        # With more than two classes the bound can soar, and would flatten the rest.
        ax.set(ylim=(-0.02, 1.02), ylabel="Error")
        ax.grid(alpha=0.3)
        ax.legend(loc="best", fontsize="small")


@dataclass(eq=False, repr=False)
class MarginDisplay(Display):
    """For each of `rounds`, the cumulative distribution of its row of `margins`."""

    rounds: list[int]
    margins: Floats

    @classmethod
    def from_estimator(
        cls,
        model: AdaBoostClassifier,
        X: Any,
        y: Any,
        *,
        rounds: Any = None,
        ax: Axes | None = None,
    ) -> Self:
        """`rounds` count from 1; by default there are four, from the first to the last."""
        alpha = display.read_model(model, AdaBoostClassifier).record.history["alpha"]
        rounds = display.read_rounds(rounds, len(alpha))
        return cls(rounds, np.array(display.at_rounds(model.staged_margins(X, y), rounds))).plot(ax)

    def _draw(self, ax: Axes) -> None:
        colors = mpl.colormaps["Blues"](np.linspace(1, 0.35, len(self.rounds)))[::-1]
        for round_, margins, color in zip(self.rounds, self.margins, colors, strict=True):
            shares = np.append(np.linspace(0, 1, len(margins) + 1), 1)
            steps = np.concatenate([[-1], np.sort(margins), [1]])
            ax.step(steps, shares, where="post", color=color, label=f"round {round_}")
        ax.axvspan(-1, 0, color="C3", alpha=0.06, lw=0, label="misclassified")
        ax.set(xlabel="Margin", ylabel="Share of rows with at most that margin")
        ax.margins(0.01)
        ax.grid(alpha=0.3)
        ax.legend(loc="upper left")


def own_votes(model: AdaBoostClassifier, X: Any, rounds: Iterable[int]) -> Iterator[Array]:
    """As each of `estimators_` would predict, but with X read once for all of them."""
    table, forest, classes = features_of(model, X), fitted_model(model).forest, model.classes_
    for number in (round_ - 1 for round_ in rounds):
        if isinstance(forest, EstimatorEnsemble):
            yield classes[ask(forest.learners[number], table, classes)]
        else:
            yield WeakTree(fitted_model(model), number).answer(table)


def _ticks(values: Floats, count: int) -> Floats:
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if len(finite) else (0, 0)
    margin = 0.08 * (high - low) or 1
    return np.linspace(low - margin, high + margin, count)


def _table_like(X: Any, schema: Schema, columns: list[Floats]) -> Any:
    """A frame if X is one, since a learner may look for its columns by name."""
    frame = nw.from_native(X, pass_through=True)
    if schema.has_names and schema.labels and isinstance(frame, nw.DataFrame):
        named = dict(zip(schema.labels, columns, strict=True))
        return nw.from_dict(named, backend=frame.implementation).to_native()
    return np.column_stack(columns)
