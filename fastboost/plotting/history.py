"""Learning curves: what the fit measured after each round."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from matplotlib.axes import Axes

from fastboost.arrays import Floats
from fastboost.plotting.display import Display, plot_by_round, read_model


@dataclass(eq=False, repr=False)
class HistoryDisplay(Display):
    """A boosted model's learning curves. `curves` holds those that are drawn, by name."""

    curves: dict[str, Floats]

    @classmethod
    def from_estimator(
        cls, model: Any, *, names: str | Sequence[str] | None = None, ax: Axes | None = None
    ) -> Self:
        """Draw these `names` of `history_`; by default the training and validation metrics."""
        read_model(model)
        history = model.history_
        if not history:
            raise ValueError(f"A {type(model).__name__} has no rounds, so no history to draw.")
        if names is None:
            names = [name for name in history if name.startswith(("train_", "validation_"))]
            names = names or ["epsilon"]  # AdaBoostRegressor measures nothing else
        chosen = [names] if isinstance(names, str) else list(names)
        if not chosen or not all(name in history for name in chosen):
            raise ValueError(f"names must be among {list(history)}; got {names!r}.")
        return cls({name: history[name] for name in chosen}).plot(ax)

    def _draw(self, ax: Axes) -> None:
        for name, values in self.curves.items():
            plot_by_round(ax, values, label=name)
        measures = dict.fromkeys(name.split("_")[-1] for name in self.curves)
        ax.set_ylabel(", ".join(measures).capitalize())
        ax.grid(alpha=0.3)
        ax.legend()
