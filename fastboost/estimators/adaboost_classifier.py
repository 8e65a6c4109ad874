"""AdaBoost for classes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import softmax
from sklearn.metrics import accuracy_score

from fastboost.data.card_arrays import on_host
from fastboost.data.inputs import Input
from fastboost.data.sample import Sample
from fastboost.data.targets import encode_classes, read_classes, read_weights
from fastboost.estimators import parameters as p
from fastboost.estimators.adaboost import PARAMETERS, AdaBoost
from fastboost.estimators.base import BoostedClassifier
from fastboost.estimators.conformal import Sets
from fastboost.estimators.devices import DEVICE, OnDevice
from fastboost.estimators.learner import CLASSIFIER
from fastboost.kernels.impurity import ERROR
from fastboost.model.forest import Forest
from fastboost.records import Array, Floats
from fastboost.rows.sorted import SortedRows
from fastboost.training.adaboost import History, Reweighted, Settings, Voters, boost
from fastboost.training.progress import Progress
from fastboost.training.stumps import Stumps
from fastboost.training.weak_trees import Shape


@dataclass(kw_only=True, eq=False, repr=False)
class AdaBoostClassifier(BoostedClassifier, Sets, OnDevice, AdaBoost):
    __doc__ = f"""Discrete AdaBoost; SAMME for more than two classes.

    Parameters
    ----------
    estimator : classifier, default=None
        The learner, in place of `max_depth` and `criterion`. A plain decision tree is compiled.
    max_depth : int, default=1
        Stumps are exact; deeper trees, and those fitted to a resample, split between bins.
    criterion : "gini" or "error", default="gini"
        What a split minimises: Gini impurity, as in scikit-learn, or the weighted error.
    resample : bool, default=False
        Fit each learner to rows drawn in proportion to their weights. An estimator that takes no
        weights always is.{DEVICE}{PARAMETERS}
    history_ : dict of ndarray
        For each round, `epsilon`, `alpha`, `bound`, `train_error`, and `validation_error` if
        there are validation rows.
    """

    max_depth: int = 1
    resample: bool = False
    criterion: str = "gini"

    _rules: ClassVar[dict[str, p.Rule]] = AdaBoost._rules | {
        "estimator": CLASSIFIER | p.NONE,
        "criterion": p.one_of("gini", "error"),
    }

    def staged_score(self, X: Any, y: Any, sample_weight: Any = None) -> Iterator[float]:
        """The accuracy after each round."""
        y, sample_weight = on_host(y), on_host(sample_weight)
        for labels in self.staged_predict(X):
            yield accuracy_score(y, labels, sample_weight=sample_weight)

    def margins(self, X: Any, y: Any) -> Floats:
        """The true class's share of the votes, less the largest other: from -1 to 1."""
        scores = self._scores(X)
        return self._margins(scores, self._labels_of(y, len(scores)), self.estimator_weights_)

    def staged_margins(self, X: Any, y: Any) -> Iterator[Floats]:
        """`margins` after each round."""
        labels, votes = self._labels_of(y, Input(X).n_rows), self.estimator_weights_
        stages = enumerate(self._staged_scores(X), 1)
        return (self._margins(scores, labels, votes[:end]) for end, scores in stages)

    def row_weights(self, X: Any, y: Any, sample_weight: Any = None) -> Floats:
        """Each row's share of the weight after the last round. Mislabelled rows are heavy."""
        return self._reweigher(X, y, sample_weight)(self._scores(X))

    def staged_row_weights(self, X: Any, y: Any, sample_weight: Any = None) -> Iterator[Floats]:
        """`row_weights` after each round."""
        return map(self._reweigher(X, y, sample_weight), self._staged_scores(X))

    def _reweigher(self, X: Any, y: Any, sample_weight: Any) -> Callable[[Floats], Floats]:
        labels = self._labels_of(y, Input(X).n_rows)
        weights = read_weights(sample_weight, len(labels), "sample_weight")
        with np.errstate(divide="ignore"):
            logs = 0 if weights is None else np.log(weights)
        # Each mistake has multiplied the row's weight by the exponential of a vote.
        return lambda scores: softmax(logs - self._by_class(scores)[np.arange(len(labels)), labels])

    def _margins(self, scores: Floats, labels: Array, votes: Floats) -> Floats:
        scores, is_true = self._by_class(scores), labels[:, None] == np.arange(self.n_classes_)
        leads = scores[is_true] - np.where(is_true, -np.inf, scores).max(axis=1)
        return (leads / (np.abs(votes).sum() or 1)).clip(-1, 1)

    def _by_class(self, scores: Floats) -> Floats:
        return np.hstack([-scores, scores]) if self.n_classes_ == 2 else scores

    def _labels_of(self, y: Any, n_rows: int) -> Array:
        return encode_classes(y, n_rows, self.classes_, "y")

    def _read_targets(
        self, y: Any, n_rows: int, argument: str, classes: Array | None
    ) -> tuple[Array, Array]:
        return read_classes(y, n_rows, argument, classes, several=False)

    def _shape(self) -> Shape | None:
        shape = super()._shape()
        return shape._replace(impurity=ERROR) if shape and self.criterion == "error" else shape

    def _lacking_on_card(self) -> dict[str, bool]:
        is_stump = (shape := self._shape()) and shape.is_plain_stump
        return {"learners other than stumps": not is_stump, "resample": bool(self.resample)}

    def _stump_holder(self) -> type[SortedRows]:
        if self.device == "cpu":
            return SortedRows
        from fastboost.cuda.sorted import CardSortedRows

        return CardSortedRows

    def _boost(
        self, samples: list[Sample], classes: Array | None, settings: Settings, progress: Progress
    ) -> tuple[Forest, str, History]:
        assert classes is not None
        voters: Voters
        if (shape := self._shape()) and shape.is_plain_stump and not settings.resamples:
            gini, holder = shape.impurity != ERROR, self._stump_holder()
            voters = Stumps(samples, len(classes), gini, settings.n_threads, holder)
        else:
            voters = Reweighted(self._learners(samples, classes, settings), samples[0])
        forest, history = boost(voters, samples, len(classes), settings, progress)
        return forest, "half_logit" if len(classes) == 2 else "softmax", history
