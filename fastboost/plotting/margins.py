"""How surely AdaBoost's vote gets each row right, as the rounds go by."""

from dataclasses import dataclass
from typing import Any, Self

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes

from fastboost.data.inputs import Input
from fastboost.data.targets import encode_classes
from fastboost.estimators.adaboost_classifier import AdaBoostClassifier
from fastboost.plotting.display import Display
from fastboost.plotting.reading import at_rounds, read_model, read_rounds
from fastboost.plotting.votes import by_class
from fastboost.records import Array, Floats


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
        labels = encode_classes(y, Input(X).n_rows, model.classes_, "y")
        leads = [_lead(s, labels) for s in at_rounds(model.staged_decision_function(X), rounds)]
        votes = np.array(at_rounds(2 * np.abs(alpha).cumsum(), rounds))
        return cls(rounds, np.clip(leads / np.where(votes, votes, 1)[:, None], -1, 1)).plot(ax)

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


def _lead(scores: Floats, labels: Array) -> Floats:
    """The score of each row's own class, less that of its strongest rival."""
    scores = by_class(scores.reshape(len(labels), -1))
    is_own = labels[:, None] == np.arange(scores.shape[1])
    return scores[is_own] - np.where(is_own, -np.inf, scores).max(axis=1)
