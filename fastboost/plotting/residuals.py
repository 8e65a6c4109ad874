"""What a boosted regressor has still to explain, round by round."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from fastboost.arrays import Array, Floats
from fastboost.data.targets import read_numbers
from fastboost.estimators.adaboost import AdaBoostRegressor
from fastboost.estimators.gradient_boosting import GradientBoostingRegressor
from fastboost.plotting import display
from fastboost.plotting.display import LITERAL, Panels


@dataclass(eq=False, repr=False)
class ResidualDisplay(Panels):
    """A panel for each of `rounds`, with its row of `residuals` against `x`, all on one scale."""

    rounds: list[int]
    residuals: Floats
    x: Array
    x_name: str

    @classmethod
    def from_estimator(
        cls,
        model: Any,
        X: Any,
        y: Any,
        *,
        rounds: Any = None,
        feature: str | int | None = None,
        offset: Any = None,
        ax: Any = None,
    ) -> Self:
        """Draw y less its prediction, against `feature`: by default the only one, or else y."""
        shown = display.read_model(model, AdaBoostRegressor, GradientBoostingRegressor)
        if len(shown.forest.base) > 1:
            raise ValueError("This display needs a model of one target or quantile, not several.")
        if offset is not None and isinstance(model, AdaBoostRegressor):
            raise ValueError("An AdaBoostRegressor takes no offset.")
        rounds = display.read_rounds(rounds, shown.forest.n_rounds, ax)
        stages = model.staged_predict(X, **({} if offset is None else {"offset": offset}))
        predictions = np.array(display.at_rounds(stages, rounds))
        y = read_numbers(y, predictions.shape[1], "y")
        schema = shown.schema
        if feature is None and (schema.n_features > 1 or schema.is_categorical[0]):
            return cls(rounds, y - predictions, y, "Target").plot(ax)
        position = schema.position(0 if feature is None else feature, "feature")
        if schema.is_categorical[position]:
            raise ValueError(f"feature {feature!r} is categorical, so it has no axis to lie along.")
        x, name = display.read_column(model, X, position), display.column_name(schema, position)
        kind = schema.columns[position].kind if position in schema.columns else "numbers"
        if kind in ("dates", "times with a zone"):
            x = (x * 1e6).astype("datetime64[us]")
        elif kind in ("durations", "times of day"):
            name += " (seconds)"
        return cls(rounds, y - predictions, x, name).plot(ax)

    def _draw(self, ax: Axes, panel: int) -> None:
        residuals, reach = self.residuals[panel], 1.05 * np.abs(self.residuals).max() or 1
        ax.scatter(self.x, residuals, s=8, alpha=0.6, lw=0)
        ax.axhline(0, color="0.2", lw=0.8)
        error = np.sqrt(np.mean(residuals**2))
        ax.set_title(f"Round {self.rounds[panel]}: RMSE {error:.3g}", fontsize="medium")
        ax.set(ylim=(-reach, reach), ylabel="Residual")
        ax.set_xlabel(self.x_name, **LITERAL)
        if self.x.dtype.kind == "M":  # whole dates would overlap in so narrow a panel
            ticks = AutoDateLocator(minticks=2, maxticks=6)
            ax.xaxis.set(major_locator=ticks, major_formatter=ConciseDateFormatter(ticks))
