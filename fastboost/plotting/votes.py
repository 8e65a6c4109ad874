"""What each of AdaBoost's learners says on its own."""

from collections.abc import Iterable, Iterator
from typing import Any

from fastboost.estimators.adaboost_classifier import AdaBoostClassifier
from fastboost.estimators.members import WeakTree
from fastboost.model.committee import Committee, ask
from fastboost.records import Array


def own_votes(model: AdaBoostClassifier, X: Any, rounds: Iterable[int]) -> Iterator[Array]:
    """As each of `estimators_` would predict, but with X read once for all of them."""
    table, forest, classes = model._table(X), model._fitted.forest, model.classes_
    for number in (round_ - 1 for round_ in rounds):
        if isinstance(forest, Committee):
            yield classes[ask(forest.learners[number], table, classes)]
        else:
            yield WeakTree(model._fitted, number).answer(table)
