"""AdaBoost at work in a plane: the weights, the new cut and the boundary so far."""

from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D

from fastboost.data.schema import Schema
from fastboost.data.targets import encode_classes
from fastboost.estimators.adaboost_classifier import AdaBoostClassifier
from fastboost.estimators.parameters import integer
from fastboost.plotting.display import Panels
from fastboost.plotting.reading import at_rounds, read_column, read_model, read_rounds, read_shares
from fastboost.plotting.text import LITERAL, column_name, literal_legend, one_line
from fastboost.plotting.votes import own_votes
from fastboost.records import Array, Floats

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
        schema = read_model(model, AdaBoostClassifier).schema
        if schema.n_features != 2 or schema.columns:
            has = f"{schema.n_features}" if schema.n_features != 2 else "one of another kind"
            raise ValueError(f"This display needs a model of two numeric features; this has {has}.")
        integer(2).check("grid_resolution", grid_resolution)
        classes, rounds = model.classes_, read_rounds(rounds, len(model.estimator_errors_), ax)
        points = np.column_stack([read_column(model, X, feature) for feature in (0, 1)])
        labels = encode_classes(y, len(points), classes, "y")
        first = read_shares(sample_weight, len(points))
        before = chain([first], model.staged_row_weights(X, y, sample_weight))
        weights = np.array(at_rounds(before, rounds))

        grid = np.array([_ticks(values, grid_resolution) for values in points.T])
        plane = _table_like(X, schema, [values.ravel() for values in np.meshgrid(*grid)])
        alone = list(own_votes(model, plane, rounds))
        together = at_rounds(model.staged_predict(plane), rounds)
        maps = np.searchsorted(classes, [alone, together]).reshape(2, -1, *[grid_resolution] * 2)
        names = [column_name(schema, feature) for feature in (0, 1)]
        texts = list(map(one_line, classes))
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
            literal_legend(ax, keys, loc="best", fontsize="x-small", handlelength=1)

    def _outline(self, ax: Axes, regions: Array, color: str, width: float) -> Line2D:
        """Draw the borders between the classes' regions, and return a key for the legend."""
        for label in np.unique(regions)[1:]:
            ax.contour(*self.grid, regions == label, [0.5], colors=color, linewidths=width)
        return Line2D([], [], color=color, lw=width)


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
