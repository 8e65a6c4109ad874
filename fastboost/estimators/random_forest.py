"""Random forests."""

import warnings
from dataclasses import dataclass, field, fields
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.metrics import accuracy_score, r2_score

from fastboost.data.inputs import Input
from fastboost.data.sketch import RowSketch
from fastboost.estimators import parameters as p
from fastboost.estimators.base import squeezed
from fastboost.estimators.cart import PARAMETERS as TREE_PARAMETERS
from fastboost.estimators.cart import Cart, CartClassifier, CartRegressor, link_of
from fastboost.estimators.decision_tree import (
    DecisionTree,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
)
from fastboost.estimators.reading import Training, class_factors
from fastboost.kernels.cells import EXACT
from fastboost.model.fitted import Fitted
from fastboost.model.forest import Forest
from fastboost.records import Floats
from fastboost.training.bagging import Bags
from fastboost.training.progress import Progress

PARAMETERS = f"""
    n_estimators : int, default=100
    bootstrap : bool, default=True
        Grow each tree on rows drawn with replacement, in proportion to their weights.
    max_samples : int, float or None, default=None
        How many to draw, or what share of the rows.
    oob_score : bool or callable, default=False
        Predict each row from the trees that did not draw it, and score that. A callable takes
        (y, predictions).
    oob_importance : bool, default=False
        Measure `oob_importances_`.
    max_bins : int or None, default=256
        A node with more distinct values cuts only between this many equal ranges of their ranks.
        None makes every split exact.
    warm_start : bool, default=False
        Keep the fitted trees, and add more up to `n_estimators`.{TREE_PARAMETERS}

    Attributes
    ----------
    estimators_ : list of decision trees
    oob_score_ : float
    oob_importances_ : ndarray
        How far shuffling each column raises a tree's squared error on its out-of-bag rows."""


@dataclass(kw_only=True, eq=False, repr=False)
class RandomForest(Cart):
    n_estimators: int = field(default=100, kw_only=False)
    bootstrap: bool = True
    max_samples: float | None = None
    oob_score: Any = False
    oob_importance: bool = False
    max_bins: int | None = 256
    warm_start: bool = False

    _tree: ClassVar[type[DecisionTree]]
    _rules: ClassVar[dict[str, p.Rule]] = Cart._rules | {
        "bootstrap": p.BOOLEAN,
        "max_samples": p.integer(1, 2**31) | p.FLOAT_SHARE | p.NONE,
        "oob_score": p.BOOLEAN | p.CALLABLE,
        "oob_importance": p.BOOLEAN,
        "max_bins": p.integer(2, EXACT) | p.NONE,
        "warm_start": p.BOOLEAN,
    }

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to a frame, an array or a sparse matrix."""
        self._check_parameters()
        if not self.bootstrap and (self.oob_score or self.oob_importance or self.max_samples):
            raise ValueError("oob_score, oob_importance and max_samples need bootstrap=True.")
        class_weight = getattr(self, "class_weight", None)
        per_tree = class_weight == "balanced_subsample"
        earlier = self._model if self.warm_start and self.__sklearn_is_fitted__() else None
        training = self._read(X, y, sample_weight, None if per_tree else class_weight, earlier)
        sample, seed = training.sample, self._draw_seed(True, earlier)
        bags = Bags(sample, self._n_draws(len(sample.targets)), seed)
        draws = bags.digest() if self.bootstrap else None
        sketch = RowSketch.of(sample)
        if earlier:
            self._check_warm_start(earlier, self.n_estimators, sketch)
        if earlier and not (
            (earlier.chosen.get("draws"), earlier.seed) == (draws, seed)
            and all(map(sketch.matches, earlier.seen))
        ):
            if self.oob_score or self.oob_importance:
                raise ValueError(
                    "The trees so far were drawn from other rows, or with other settings, so "
                    "there are no out-of-bag figures. Fit afresh for those."
                )
            draws = None
        forest = self._grow(training, bags, seed, earlier)
        fitted = Fitted(training.schema, forest, link_of(training), training.classes, {}, {}, seed)
        extras = self._out_of_bag(fitted, training, bags, Input(X).n_rows)
        self._model = fitted.having_seen([sketch], earlier)._replace(
            extras=extras, chosen={"draws": draws}
        )
        return self

    def _grow(self, training: Training, bags: Bags, seed: int, earlier: Fitted | None) -> Forest:
        sample, classes = training.sample, training.classes

        def weights_of(tree: int) -> Floats:
            weights = bags.counts(tree) if self.bootstrap else sample.row_weights
            if classes is None or getattr(self, "class_weight", None) != "balanced_subsample":
                return weights
            factors = class_factors("balanced", classes, sample.targets, weights)
            return weights * factors[sample.targets]

        n_done, n_trees = earlier.forest.n_trees if earlier else 0, self.n_estimators
        if n_done > n_trees:
            raise ValueError(f"n_estimators={n_trees} is less than the {n_done} trees so far.")
        planter = self._planter(training, True, False, int(self.max_bins or EXACT))
        if earlier and (link_of(training), planter.n_outputs) != (
            earlier.link,
            len(earlier.forest.base),
        ):
            raise ValueError("The fit so far has other targets, so it cannot go on.")
        if earlier and n_done == n_trees:
            return earlier.forest
        with Progress(self.verbose, n_trees, n_done, unit="tree") as progress:
            numbers = range(n_done, n_trees)
            forest = planter.grow_all(numbers, weights_of, seed, self._n_threads, progress)
        if earlier is None:
            return forest
        return earlier.forest.scaled(np.full(n_done, n_done / n_trees)).followed_by(forest)

    @property
    def estimators_(self) -> list[DecisionTree]:
        fitted, n_trees = self._fitted, self._fitted.forest.n_trees
        settings = {f.name: getattr(self, f.name) for f in fields(Cart)}
        trees = [self._tree(**settings) for _ in range(n_trees)]
        for number, tree in enumerate(trees):
            alone = fitted.forest.tree(number).scaled(np.array([n_trees]))
            tree._model = fitted._replace(forest=alone, extras={})
        return trees

    @property
    def oob_score_(self) -> float:
        return float(self._extra("oob_score", "oob_score"))

    @property
    def oob_importances_(self) -> Floats:
        return self._extra("oob_importances", "oob_importance")

    def _extra(self, name: str, parameter: str) -> Floats:
        if name not in self._fitted.extras:
            raise AttributeError(f"That result needs a fit with {parameter}=True.")
        return self._fitted.extras[name].copy()

    def _n_draws(self, n_rows: int) -> int:
        wanted = self.max_samples or n_rows
        return int(wanted if isinstance(wanted, Integral) else max(round(wanted * n_rows), 1))

    def _out_of_bag(
        self, fitted: Fitted, training: Training, bags: Bags, n_rows: int
    ) -> dict[str, Floats]:
        sample, forest, extras = training.sample, fitted.forest, {}
        if self.oob_importance:
            y = sample.targets.reshape(len(sample.targets), -1)
            y = y == np.arange(len(forest.base)) if fitted.link == "shares" else y
            extras["oob_importances"] = bags.importances(
                forest, np.array(y, float, order="C"), self._n_threads
            )
        if self.oob_score:
            scores = _unseen_means(forest, training, bags, self._n_threads)
            is_known = ~np.isnan(scores[:, 0])
            extras["oob_score"] = np.array(
                self._oob_metric(fitted, sample.targets[is_known], scores[is_known])
            )
            extras["oob_scores"] = np.full((n_rows, scores.shape[1]), np.nan)
            extras["oob_scores"][slice(None) if sample.origins is None else sample.origins] = scores
        return extras

    def _oob_metric(self, fitted: Fitted, targets: Any, scores: Floats) -> float:
        if len(targets) == 0:
            return np.nan
        metric = r2_score if fitted.classes is None else accuracy_score
        if fitted.link == "shares" and fitted.classes is not None:
            targets, scores = fitted.classes[targets], fitted.classes[scores.argmax(axis=1)]
        else:
            scores = squeezed(scores) if fitted.classes is None else (scores > 0.5).astype(int)
        return float((self.oob_score if callable(self.oob_score) else metric)(targets, scores))


def _unseen_means(forest: Forest, training: Training, bags: Bags, n_threads: int) -> Floats:
    drawn = bags.drawn(forest.n_trees, n_threads)
    shares = 1 - drawn.mean(axis=0)
    if not shares.all():
        warnings.warn(
            f"Every tree drew {np.count_nonzero(shares == 0)} of the rows, so they have NaN as "
            "their out-of-bag prediction and no part in oob_score_. Grow more trees.",
            stacklevel=4,
        )
    scores = forest.scores_without(drawn, training.sample.table, n_threads)
    return scores / np.where(shares > 0, shares, np.nan)[:, None]


@dataclass(kw_only=True, eq=False, repr=False)
class RandomForestClassifier(CartClassifier, RandomForest):
    __doc__ = f"""The mean of many C&RT trees, for classes or a table of 0/1 labels.

    Parameters
    ----------
    criterion : "gini", "entropy" or "log_loss", default="gini"
    class_weight : "balanced", "balanced_subsample" or dict, default=None{PARAMETERS}
    oob_decision_function_ : ndarray
        Each training row's out-of-bag probabilities.
    """

    criterion: str = "gini"
    max_features: Any = "sqrt"
    class_weight: Any = None

    _tree = DecisionTreeClassifier
    _rules: ClassVar[dict[str, p.Rule]] = RandomForest._rules | CartClassifier._kind_rules
    _rules["class_weight"] |= p.one_of("balanced_subsample")

    @property
    def oob_decision_function_(self) -> Floats:
        return self._linked(self._extra("oob_scores", "oob_score"))


@dataclass(kw_only=True, eq=False, repr=False)
class RandomForestRegressor(CartRegressor, RandomForest):
    __doc__ = f"""The mean of many C&RT trees, for one or several numeric targets.

    Parameters
    ----------
    criterion : "squared_error", "friedman_mse" or "poisson", default="squared_error"{PARAMETERS}
    oob_prediction_ : ndarray
        Each training row's out-of-bag prediction.
    """

    criterion: str = "squared_error"
    max_features: Any = 1.0

    _tree = DecisionTreeRegressor
    _rules: ClassVar[dict[str, p.Rule]] = RandomForest._rules | CartRegressor._kind_rules

    @property
    def oob_prediction_(self) -> Floats:
        return squeezed(self._extra("oob_scores", "oob_score"))
