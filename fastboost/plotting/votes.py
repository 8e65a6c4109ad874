"""What each of AdaBoost's learners says on its own."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from fastboost.estimators.adaboost_classifier import AdaBoostClassifier
from fastboost.model.committee import Committee, ask
from fastboost.records import Array, Floats


def own_votes(model: AdaBoostClassifier, X: Any, rounds: Iterable[int]) -> Iterator[Array]:
    """As each of `estimators_` would predict, but with X read once for all of them."""
    table, forest, classes = model._table(X), model._fitted.forest, model.classes_
    alpha = model._fitted.history["alpha"]
    for number in (round_ - 1 for round_ in rounds):
        if isinstance(forest, Committee):
            yield classes[ask(forest.learners[number], table, classes)]
        else:
            scores = forest.tree(number).scores(table, model._n_threads)
            yield classes[by_class(scores * np.sign(alpha[number])).argmax(axis=-1)]


def by_class(scores: Floats) -> Floats:
    """With a last axis of classes, where two classes have only the second's score."""
    return np.concatenate([-scores, scores], axis=-1) if scores.shape[-1] == 1 else scores
