"""How surely AdaBoost's vote gets each row right, as the rounds go by."""

from dataclasses import dataclass
from typing import Any, Self

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes

from fastboost.estimators.adaboost_classifier import AdaBoostClassifier
from fastboost.plotting.display import Display
from fastboost.plotting.reading import at_rounds, read_model, read_rounds
from fastboost.records import Floats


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
        alpha = read_model(model, AdaBoostClassifier).history["alpha"]
        rounds = read_rounds(rounds, len(alpha))
        return cls(rounds, np.array(at_rounds(model.staged_margins(X, y), rounds))).plot(ax)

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
