"""What the displays share: finding or making the axes to draw on."""

from typing import Any, Self

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from fastboost.arrays import Array, Floats
from fastboost.plotting.text import LITERAL

_PANELS_ACROSS = 4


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
        figure = plt.figure(
            figsize=(2.6 * n_across + 0.6, 2.5 * n_down + 0.5), layout="constrained"
        )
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
