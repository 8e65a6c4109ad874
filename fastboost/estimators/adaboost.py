"""AdaBoost on exact stumps."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.metrics import accuracy_score

from fastboost.data.inputs import Input
from fastboost.data.schema import learn_schema
from fastboost.data.targets import learn_classes, read_weights
from fastboost.estimators.base import ForestClassifier
from fastboost.estimators.parameters import Rule, one_of
from fastboost.estimators.reading import scale_weights
from fastboost.model.fitted import Fitted
from fastboost.records import Array, Floats
from fastboost.training.adaboost import Settings, boost
from fastboost.training.progress import Progress


@dataclass(kw_only=True, eq=False, repr=False)
class AdaBoostClassifier(ForestClassifier):
    """Discrete AdaBoost with exact weighted stumps; SAMME for more than two classes.

    Parameters
    ----------
    n_estimators : int, default=50
        The most rounds. A perfect stump, or none better than chance, ends the fit sooner.
    learning_rate : float, default=1.0
        Scales each vote, before the rows are reweighted.
    criterion : {"gini", "error"}, default="gini"
        What a stump minimises: Gini impurity, as in scikit-learn, or the weighted error.
    categorical_features : "from_dtype", None, or list of names, indices or booleans
        Numeric columns to treat as unordered levels. Text always is.
    n_jobs : int, default=None
        Threads; by default, every core that the process may use. It never changes the model.
    random_state : int or RandomState, default=None
        Has no effect: exact stumps involve no chance, and ties follow a rule.
    verbose : int, default=0
        Above 0, shows a progress bar.

    Attributes
    ----------
    estimators_ : list of Stump
    estimator_errors_ : ndarray
        Each stump's weighted error.
    estimator_weights_ : ndarray
        Each stump's vote, as in scikit-learn: twice the history's `alpha`.
    history_ : dict of ndarray
        `epsilon`, `alpha`, `bound` and `train_error` for each round.
    """

    n_estimators: int = 50
    learning_rate: float = 1.0
    criterion: str = "gini"
    categorical_features: Any = "from_dtype"
    n_jobs: int | None = None
    random_state: int | np.random.RandomState | None = None
    verbose: int = 0

    _rules: ClassVar[dict[str, Rule]] = {"criterion": one_of("gini", "error")}
    _history_names = frozenset({"epsilon", "alpha"})

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to a frame, an array or a sparse matrix. A weight acts as a repeat count."""
        self._check_parameters()
        opened = Input(X)
        classes, labels = learn_classes(y, opened.n_rows)
        weights = scale_weights(read_weights(sample_weight, opened.n_rows, "sample_weight"))
        schema, table = learn_schema(opened, self.categorical_features, weights.kept)
        gini = self.criterion == "gini"
        settings = Settings(self.n_estimators, float(self.learning_rate), gini, self._n_threads)
        with Progress(self.verbose, self.n_estimators) as progress:
            forest, history = boost(weights.sample(table, labels), len(classes), settings, progress)
        link = "half_logit" if len(classes) == 2 else "softmax"
        self._model = Fitted(schema, forest, link, classes, history, {})
        return self

    @property
    def estimators_(self) -> list["Stump"]:
        return [Stump(self._fitted, number) for number in range(self._fitted.forest.n_trees)]

    @property
    def estimator_errors_(self) -> Floats:
        return self._fitted.history["epsilon"].copy()

    @property
    def estimator_weights_(self) -> Floats:
        return 2 * self._fitted.history["alpha"]

    def staged_score(self, X: Any, y: Any, sample_weight: Any = None) -> Iterator[float]:
        """The accuracy after each round."""
        for labels in self.staged_predict(X):
            yield accuracy_score(y, labels, sample_weight=sample_weight)


class Stump:
    """One round's learner. `feature` is None for a constant.

    A row goes left if its value is at most `threshold`, or for categories, is in `levels`.
    `votes` holds the class of the left and of the right.
    """

    def __init__(self, fitted: Fitted, number: int) -> None:
        assert fitted.classes is not None
        self._schema, self._forest = fitted.schema, fitted.forest.tree(number)
        nodes, values = self._forest.trees.nodes, self._forest.trees.values
        self._votes = fitted.classes[
            (values[:, 0] > 0).astype(int) if len(fitted.classes) == 2 else values.argmax(axis=1)
        ]
        root = nodes[0]
        self.feature = int(root["feature"]) if root["left"] else None
        self.threshold = float(root["threshold"]) if root["left"] and not root["n_words"] else None
        self.missing_left = bool(root["missing_left"])
        self.votes = tuple(self._votes[[root["left"], -1]].tolist())
        self.levels = None
        if root["n_words"]:
            known = self._schema.columns[root["feature"]].levels or ()
            self.levels = [known[number] for number in self._forest.left_levels(0)]

    def predict(self, X: Any) -> Array:
        table = self._schema.encode(Input(X), "Stump")
        return self._votes[self._forest.leaves(table, n_threads=1)[:, 0]]

    def __repr__(self) -> str:
        shown = {name: getattr(self, name) for name in ("feature", "threshold", "levels", "votes")}
        return f"Stump({', '.join(f'{k}={v!r}' for k, v in shown.items() if v is not None)})"
