"""What each column adds to the raw score: over many rows, and for one."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap
from scipy.stats import rankdata

from fastboost.arrays import Floats, Ints
from fastboost.data.inputs import Input
from fastboost.data.schema import Column, Schema
from fastboost.data.table import Table
from fastboost.estimators.base import fitted_model
from fastboost.estimators.explaining import Explainable, attribute
from fastboost.explain.grids import column_values
from fastboost.model.model import Model
from fastboost.objectives.output import LABEL_SHARES, SHARES
from fastboost.parameters import NONE, integer
from fastboost.plotting import display
from fastboost.plotting.display import Display

_SHADES = LinearSegmentedColormap.from_list("shades", ["C0", "C4", "C1"]).with_extremes(bad="0.65")
_SWARM_BINS = 100


class _Ranked(NamedTuple):
    table: Table
    values: Floats  # [row, column], of one output
    order: Ints  # the top columns, by mean absolute value
    base: float
    label: str


@dataclass(eq=False, repr=False)
class ShapSummaryDisplay(Display):
    """For each of `names`, a point for each row at `values[row, name]`.

    `shades` are the ranks of the rows' own values, from 0 to 1; NaN if missing or categorical.
    """

    names: list[str]
    values: Floats
    shades: Floats
    label: str = "raw score"

    @classmethod
    def from_estimator(
        cls,
        model: Any,
        X: Any,
        *,
        background: Any = None,
        output: Any = None,
        top: int | None = 15,
        ax: Axes | None = None,
    ) -> Self:
        """Draw the `top` columns. `output` is a class, or the position of a target."""
        ranked = _rank(model, X, background, output, top)
        table, order = ranked.table, ranked.order
        own = np.column_stack([column_values(table, k) for k in order])
        own[:, table.is_categorical[order]] = np.nan
        ranks = rankdata(own, axis=0, nan_policy="omit")
        shades = (ranks - 0.5) / np.maximum(np.isfinite(ranks).sum(axis=0), 1)
        names = [display.column_name(fitted_model(model).schema, k) for k in order]
        return cls(names, ranked.values[:, order], shades, ranked.label).plot(ax)

    def _new_axes(self) -> Axes:
        return display.axes_for_rows(max(len(self.names), 5), 0.36)

    def _draw(self, ax: Axes) -> None:
        places = np.arange(len(self.names))
        heights = np.column_stack([_swarm(column) for column in self.values.T]) + places
        colors = _SHADES(self.shades.ravel())
        ax.axvline(0, color="0.5", lw=0.8, zorder=0.9)
        ax.scatter(self.values.ravel(), heights.ravel(), 9, colors, linewidths=0, rasterized=True)
        display.label_rows(ax, self.names, f"Added to the {self.label}")
        key = ax.figure.colorbar(ScalarMappable(cmap=_SHADES), ax=ax, aspect=40)
        key.set_ticks([0, 1], labels=["low", "high"])
        key.set_label("Value (grey: level or missing)", fontsize="small", labelpad=-6)


@dataclass(eq=False, repr=False)
class ShapRowDisplay(Display):
    """A bar for each of `names`, whose `values` lead from `base`, at the bottom, to the score."""

    names: list[str]
    values: Floats
    base: float
    label: str = "raw score"

    @classmethod
    def from_estimator(
        cls,
        model: Any,
        X: Any,
        *,
        background: Any = None,
        output: Any = None,
        top: int | None = 10,
        ax: Axes | None = None,
    ) -> Self:
        """X is a table of one row. Columns beyond the `top` share a bar."""
        if (n_rows := Input(X).n_rows) != 1:
            raise ValueError(f"X must be a table of one row, such as X[:1]; it has {n_rows:,}.")
        ranked = _rank(model, X, background, output, top)
        table, values, order = ranked.table, ranked.values[0], ranked.order
        schema, rest = fitted_model(model).schema, np.delete(values, order)
        names = [_statement(schema, k, column_values(table, k)[0]) for k in order]
        names += [f"{len(rest):,} more"] * (len(rest) > 0)
        bars = np.append(values[order], rest.sum())[: len(names)]
        return cls(names, bars, ranked.base, ranked.label).plot(ax)

    def _new_axes(self) -> Axes:
        return display.axes_for_rows(len(self.names) + 1, 0.3)

    def _draw(self, ax: Axes) -> None:
        ends, places = self.base + self.values[::-1].cumsum()[::-1], np.arange(len(self.names))
        starts, colors = ends - self.values, np.where(self.values > 0, "C1", "C0")
        ax.use_sticky_edges = False
        ax.barh(places, self.values, height=0.7, left=starts, color=colors)
        ax.vlines(starts[:-1], places[:-1], places[1:], color="0.5", lw=0.8, zorder=0.9)
        for place, value, edge in zip(places, self.values, np.maximum(starts, ends), strict=True):
            text = _number(value, "+")
            ax.annotate(text, (edge, place), (3, 0), textcoords="offset points", va="center")
        expected = f"expected: {_number(self.base)}"
        ax.axvline(self.base, color="0.5", ls="--", lw=1, zorder=0.9, label=expected)
        ax.axvline(ends[0], color="C3", lw=1, zorder=0.9, label=f"this row: {_number(ends[0])}")
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False, borderpad=0)
        ax.margins(x=0.2)
        display.label_rows(ax, self.names, self.label[0].upper() + self.label[1:])


def _rank(model: Explainable, X: Any, background: Any, output: Any, top: int | None) -> _Ranked:
    position, sign, label = _read_output(display.read_model(model), output)
    (integer(1) | NONE).check("top", top)
    table, values, expected = attribute(model, X, background)
    values, base = sign * values[..., position], sign * expected[position]
    order = np.argsort(-np.abs(values).mean(axis=0), kind="stable")[:top]
    return _Ranked(table, values, order, float(base), label)


def _read_output(model: Model, output: Any) -> tuple[int, int, str]:
    """Which score to draw, its sign, and its name. Of two classes, the second is the default."""
    n_outputs, classes = len(model.forest.base), model.classes
    has_classes = classes is not None and not model.output.has_several_labels
    choices = np.asarray(classes if has_classes else range(n_outputs)).tolist()
    if output is None and len(choices) <= 1 + has_classes:
        output = choices[-1]
    if output not in choices:
        raise ValueError(f"output must be one of {choices!r:.200}; got {output!r}.")
    position = choices.index(output)
    label = "probability" if model.output in (SHARES, LABEL_SHARES) else "raw score"
    if has_classes or n_outputs > 1:
        label += f" of {'class' if has_classes else 'output'} {display.one_line(output)}"
    is_mirrored = n_outputs < len(choices) and position == 0  # one score serves both classes
    return min(position, n_outputs - 1), -1 if is_mirrored else 1, label


def _statement(schema: Schema, feature: int, value: float) -> str:
    name, column = display.column_name(schema, feature), schema.columns.get(feature, Column())
    if np.isnan(value):
        return f"{name} is missing{'' if column.levels is None else ' or new'}"
    level = value if column.levels is None else column.levels[int(value)]
    return f"{name} = {display.spell(level, column.kind)}"


def _number(value: float, sign: str = "") -> str:
    return f"{value:{sign},.0f}" if 100 <= abs(value) < 1e9 else f"{value:{sign}.3g}"


def _swarm(values: Floats) -> Floats:
    """Heights that fan out the points that lie close together."""
    bins = ((values - values.min()) / (np.ptp(values) or 1) * _SWARM_BINS).astype(int)
    turns = rankdata(bins, "ordinal") - rankdata(bins, "min")
    return (turns + 1) // 2 * (-1) ** turns * 0.8 / max(turns.max(), 10)
