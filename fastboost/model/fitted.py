"""All that a fit produces."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from fastboost.data.derived import NO_RECIPES, derived_names
from fastboost.data.schema import Schema
from fastboost.data.sketch import RowSketch
from fastboost.model.forest import Forest
from fastboost.records import Array, Floats, Recipes

_MOST_SKETCHES = 16


class Fitted(NamedTuple):
    schema: Schema
    forest: Forest
    link: str  # a key of LINKS
    classes: Array | None
    history: dict[str, Floats]  # a value for each round
    initial: dict[str, float]  # those that also have a value before the first round
    seed: int = 0  # what a warm start samples with
    extras: Mapping[str, Floats] = {}  # what else an estimator keeps, such as out-of-bag figures
    recipes: Recipes = NO_RECIPES  # the forest's features are the schema's, and then these
    chosen: Mapping[str, Any] = {}  # what was settled for parameters left at "auto"
    has_offsets: bool = False  # whether the fit had any, so that a prediction needs them
    has_groups: bool = False
    seen: tuple[RowSketch, ...] = ()  # the tables that it was fitted to or stopped by

    @property
    def has_several_labels(self) -> bool:
        return self.link in ("labels", "label_shares")

    def having_seen(self, sketches: list[RowSketch], earlier: "Fitted | None" = None) -> "Fitted":
        """A model that goes on from an earlier one has seen that one's latest tables too."""
        older = [s for s in (earlier.seen if earlier else ()) if not any(map(s.matches, sketches))]
        return self._replace(seen=(*sketches, *older)[:_MOST_SKETCHES])

    @property
    def feature_names(self) -> list[str]:
        own = self.schema.labels or [f"x{k}" for k in range(self.schema.n_features)]
        return [*own, *derived_names(self.recipes, own)]
