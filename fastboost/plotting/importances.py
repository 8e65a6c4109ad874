"""Which features a model relies on."""

from dataclasses import dataclass
from typing import Any, Self

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from fastboost.estimators.parameters import NONE, integer, one_of
from fastboost.plotting.display import Display
from fastboost.plotting.reading import read_model
from fastboost.plotting.text import LITERAL, column_name
from fastboost.records import Floats

_KINDS = {  # the attribute, the axis's label, and what it takes to have one
    "splits": ("feature_importances_", "Share of importance", "learners that have importances"),
    "oob": ("oob_importances_", "Out-of-bag importance", "a forest with oob_importance=True"),
}


@dataclass(eq=False, repr=False)
class ImportanceDisplay(Display):
    """A bar for each of `names`, from the top down."""

    names: list[str]
    importances: Floats
    label: str = "Importance"

    @classmethod
    def from_estimator(
        cls, model: Any, *, kind: str = "splits", top: int | None = 20, ax: Axes | None = None
    ) -> Self:
        """Draw the `top` of `feature_importances_`, or with `kind="oob"`, of `oob_importances_`."""
        schema = read_model(model).schema
        one_of(*_KINDS).check("kind", kind)
        (integer(1) | NONE).check("top", top)
        attribute, label, need = _KINDS[kind]
        importances = getattr(model, attribute, None)
        if importances is None:
            raise ValueError(f"This {type(model).__name__} has no {attribute}; that takes {need}.")
        order = np.argsort(-importances, kind="stable")[:top]
        if len(order) < len(importances):
            label += f" (top {len(order)} of {len(importances):,} features)"
        return cls([column_name(schema, k) for k in order], importances[order], label).plot(ax)

    def _new_axes(self) -> Axes:
        height = min(0.9 + 0.24 * len(self.names), 100)
        return plt.subplots(figsize=(6.4, height), layout="constrained")[1]

    def _draw(self, ax: Axes) -> None:
        places = np.arange(len(self.names))
        ax.barh(places, self.importances, height=0.7)
        ax.set_yticks(places, self.names, **LITERAL)
        ax.set(xlabel=self.label, ylim=(len(places) - 0.4, -0.6), axisbelow=True)
        ax.grid(axis="x", alpha=0.3)
