"""Which features a model relies on."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes

from fastboost.arrays import Floats
from fastboost.parameters import NONE, integer, one_of
from fastboost.plotting.display import Display, axes_for_rows, column_name, label_rows, read_model

_KINDS = {  # the attribute, the axis's label, and what it takes to have one
    "splits": ("feature_importances_", "Share of importance", "learners that have importances"),
    "count": ("split_counts_", "Splits", "fastboost's own trees"),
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
        """Draw the `top` of `feature_importances_`; or by `kind`, "count" of splits or "oob"."""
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
        return axes_for_rows(len(self.names))

    def _draw(self, ax: Axes) -> None:
        ax.barh(np.arange(len(self.names)), self.importances, height=0.7)
        label_rows(ax, self.names, self.label)
