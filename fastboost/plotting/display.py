"""What the displays share: their axes, checks of arguments, and users' names as plain text."""

import datetime as dt
import math
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any, Self, TypeVar

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from fastboost.arrays import Array, Floats
from fastboost.data.schema import Schema
from fastboost.data.table import dense_chunks
from fastboost.data.targets import read_weights
from fastboost.data.values import Kind, Level
from fastboost.estimators.base import Estimator, features_of, fitted_model
from fastboost.model.model import Model

_PANELS_ACROSS = 4

LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
_LONGEST = 40

Stage = TypeVar("Stage")


class Display:
    """A picture on one axes, `ax_`, of the figure `figure_`."""

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw on `ax`, or on a new figure."""
        if ax is None:
            ax = self._new_axes()
        if not isinstance(ax, Axes):
            raise ValueError(f"ax must be one matplotlib Axes; got {type(ax).__name__}.")
        self.ax_, self.figure_ = ax, ax.figure
        self._draw(ax)
        return self

    def _new_axes(self) -> Axes:
        return plt.subplots(figsize=(6.4, 4), layout="constrained")[1]

    def _draw(self, ax: Axes) -> None:
        raise NotImplementedError


class Panels:
    """A picture for each of `rounds`, on the array of axes `ax_` of the figure `figure_`."""

    rounds: list[int]

    def plot(self, ax: Any = None) -> Self:
        """Draw on `ax`, which holds an Axes for each round, or on a new figure."""
        axes = self._new_axes() if ax is None else np.ravel(ax)
        if len(axes) != len(self.rounds) or not all(isinstance(one, Axes) for one in axes):
            raise ValueError(f"ax must hold an Axes for each of rounds {self.rounds}.")
        self.ax_, self.figure_ = axes, axes[0].figure
        for panel, one in enumerate(axes):
            self._draw(one, panel)
            if ax is None:
                one.label_outer()
        return self

    def _new_axes(self) -> Array:
        n_down = -(-len(self.rounds) // _PANELS_ACROSS)
        n_across = -(-len(self.rounds) // n_down)
        size = 2.6 * n_across + 0.6, 2.5 * n_down + 0.5
        figure = plt.figure(figsize=size, layout="constrained")
        places = range(1, len(self.rounds) + 1)
        return np.array([figure.add_subplot(n_down, n_across, place) for place in places])

    def _draw(self, ax: Axes, panel: int) -> None:
        raise NotImplementedError


def axes_for_rows(n_rows: int, inches_each: float = 0.24) -> Axes:
    height = min(0.9 + inches_each * n_rows, 100)
    return plt.subplots(figsize=(6.4, height), layout="constrained")[1]


def label_rows(ax: Axes, names: list[str], label: str) -> None:
    ax.set_yticks(range(len(names)), names, **LITERAL)
    ax.set_xlabel(label, **LITERAL)
    ax.set(ylim=(len(names) - 0.4, -0.6), axisbelow=True)
    ax.grid(axis="x", alpha=0.3)


def plot_by_round(ax: Axes, values: Floats, **style: Any) -> None:
    marker = "o" if len(values) == 1 else None  # a line of one point has no length
    ax.plot(np.arange(1, len(values) + 1), values, marker=marker, **style)
    ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5], integer=True, min_n_ticks=1))
    ax.set_xlabel("Round")


def one_line(value: object) -> str:
    """With escapes for what no font can draw, and without the middle of a long text."""
    text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))
    half = _LONGEST // 2
    return text if len(text) <= _LONGEST else f"{text[: half - 1]}…{text[-half:]}"


def column_name(schema: Schema, feature: int) -> str:
    return f"x{feature}" if schema.labels is None else one_line(schema.labels[feature])


def spell(value: Level, kind: Kind) -> str:
    """A level or a threshold in its column's own terms. Times are held as seconds."""
    if isinstance(value, str):
        return one_line(value) if value.strip() else repr(value)
    if kind in ("dates", "times with a zone"):
        moment = np.datetime64(round(value * 1e6), "us")
        text = str(np.datetime_as_string(moment, "auto")).replace("T", " ")
        return text if kind == "dates" else f"{text} UTC"
    if kind in ("durations", "times of day"):
        return "-" * (value < 0) + str(dt.timedelta(seconds=abs(value)))
    if isinstance(value, int) or not math.isfinite(value):
        return str(value)
    n_whole = len(str(int(abs(value))))  # a cut between two large integers must keep its half
    return f"{value:.{min(max(6, n_whole + 2), 16)}g}"


def literal_legend(ax: Axes, keys: Sequence[tuple[Artist, str]], **style: Any) -> None:
    # The labels come late, as matplotlib may drop one that starts with an underscore.
    legend = ax.legend([handle for handle, _ in keys], ["label"] * len(keys), **style)
    for text, (_, label) in zip(legend.get_texts(), keys, strict=True):
        text.set(text=label, **LITERAL)


def read_model(model: Any, *kinds: type) -> Model:
    """What the model's fit produced. With `kinds`, it must be one of them."""
    if not issubclass(type(model), kinds or Estimator):
        wanted = " or ".join(kind.__name__ for kind in kinds) or "estimator"
        kind = type(model)
        hint = " Pass its last step, and X as that step sees it." if hasattr(model, "steps") else ""
        raise ValueError(
            f"This display needs a fitted fastboost {wanted}; "
            f"got {kind.__module__.partition('.')[0]}'s {kind.__name__}.{hint}"
        )
    return fitted_model(model)


def read_rounds(rounds: Any, n_fitted: int, ax: Any = None) -> list[int]:
    """By default four rounds, or one for each of `ax`, further and further apart up to the last."""
    if rounds is None:
        count = min(4 if ax is None else np.size(ax) or 1, n_fitted)
        spread = np.geomspace(n_fitted, 1, count)[::-1].round().astype(int)
        return np.maximum(spread, np.arange(1, count + 1)).tolist()
    chosen = list(rounds) if np.iterable(rounds) else [rounds]
    if not chosen or not all(isinstance(k, Integral) and 1 <= int(k) <= n_fitted for k in chosen):
        raise ValueError(f"rounds must be whole numbers from 1 to {n_fitted}; got {rounds!r}.")
    return list(map(int, chosen))


def at_rounds(stages: Iterable[Stage], rounds: list[int]) -> list[Stage]:
    """The stages of these rounds, counted from 1. No others are kept."""
    numbered = zip(range(1, max(rounds) + 1), stages, strict=False)
    kept = {round_: stage for round_, stage in numbered if round_ in rounds}
    return [kept[round_] for round_ in rounds]


def read_shares(weights: Any, n_rows: int, argument: str = "sample_weight") -> Floats:
    """Each row's share of the weight."""
    given = read_weights(weights, n_rows, argument)
    scaled = np.ones(n_rows) if given is None else given / given.max()
    return scaled / scaled.sum()


def read_column(model: Estimator, X: Any, feature: int) -> Floats:
    """A feature as the model sees it, wherever X has it."""
    chunks = dense_chunks(features_of(model, X))
    return np.concatenate([chunk.columns(feature, feature + 1).values for chunk in chunks])
