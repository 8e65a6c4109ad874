"""One round of a fitted AdaBoost, as `estimators_` shows it."""

from typing import Any

from fastboost.data.inputs import Input
from fastboost.data.table import Table
from fastboost.model.fitted import Fitted
from fastboost.records import Array, Floats


class WeakTree:
    """One round's tree."""

    def __init__(self, fitted: Fitted, number: int) -> None:
        self._schema, self._forest = fitted.schema, fitted.forest.tree(number)
        values = self._forest.trees.values
        self.answers = values[:, 0]
        if fitted.classes is not None:
            votes = -values if fitted.history["alpha"][number] < 0 else values
            self.answers = fitted.classes[
                (votes[:, 0] > 0).astype(int) if len(fitted.classes) == 2 else votes.argmax(axis=1)
            ]

    @property
    def feature_importances_(self) -> Floats:
        return self._forest.importances()

    def predict(self, X: Any) -> Array:
        return self.answer(self._schema.encode(Input(X), type(self).__name__))

    def answer(self, table: Table) -> Array:
        return self.answers[self._forest.leaves(table, n_threads=1)[:, 0]]

    def __repr__(self) -> str:
        return f"WeakTree(n_leaves={(len(self.answers) + 1) // 2})"


class Stump(WeakTree):
    """A tree of one split. `feature` is None for a constant.

    A row goes left if its value is at most `threshold`, or for categories, is in `levels`.
    `votes` holds the predictions of the left and of the right.
    """

    def __init__(self, fitted: Fitted, number: int) -> None:
        super().__init__(fitted, number)
        root = self._forest.trees.nodes[0]
        self.feature = int(root["feature"]) if root["left"] else None
        self.threshold = float(root["threshold"]) if root["left"] and not root["n_words"] else None
        self.missing_left = bool(root["missing_left"])
        self.votes = tuple(self.answers[[root["left"], -1]].tolist())
        self.levels = None
        if root["n_words"]:
            known = self._schema.columns[root["feature"]].levels or ()
            self.levels = [known[number] for number in self._forest.left_levels(0)]

    def __repr__(self) -> str:
        shown = {name: getattr(self, name) for name in ("feature", "threshold", "levels", "votes")}
        return f"Stump({', '.join(f'{k}={v!r}' for k, v in shown.items() if v is not None)})"
