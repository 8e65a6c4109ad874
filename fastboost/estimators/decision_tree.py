"""Single C&RT trees."""

import copy
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.utils import Bunch

from fastboost.data.sketch import RowSketch
from fastboost.estimators import parameters as p
from fastboost.estimators.cart import PARAMETERS, Cart, CartClassifier, CartRegressor, link_of
from fastboost.kernels.cells import EXACT
from fastboost.model.fitted import Fitted
from fastboost.model.forest import Forest
from fastboost.records import Ints
from fastboost.training import pruning
from fastboost.training.progress import Progress

_SPLITTER = """
    splitter : "best" or "random", default="best"
        Try every cut of a feature, or one at random."""


@dataclass(kw_only=True, eq=False, repr=False)
class DecisionTree(Cart):
    splitter: str = "best"

    _rules: ClassVar[dict[str, p.Rule]] = Cart._rules | {"splitter": p.one_of("best", "random")}

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to a frame, an array or a sparse matrix. A weight acts as a repeat count."""
        self._model = self._grow(X, y, sample_weight)[0]
        return self

    def cost_complexity_pruning_path(self, X: Any, y: Any, sample_weight: Any = None) -> Bunch:
        """The `ccp_alphas` at which the full tree shrinks, and its leaves' `impurities` there."""
        unpruned = copy.copy(self).set_params(ccp_alpha=0.0)
        fitted, root_impurity = unpruned._grow(X, y, sample_weight)
        alphas, impurities = pruning.path(fitted.forest.trees.nodes, root_impurity)
        return Bunch(ccp_alphas=alphas, impurities=impurities)

    def apply(self, X: Any) -> Ints:
        """The node that each row ends in."""
        return super().apply(X)[:, 0]

    def decision_path(self, X: Any) -> Any:
        """A sparse (rows, nodes) matrix with a 1 for each node that a row passes."""
        parents, nodes = self._fitted.forest.parents(), self.apply(X)
        rows, steps = np.arange(len(nodes)), []
        shape = len(rows), len(parents)
        while len(rows):
            steps.append((rows, nodes))
            rows, nodes = rows[nodes > 0], parents[nodes[nodes > 0]]
        cells = np.hstack(steps)
        return sparse.csr_matrix((np.ones(cells.shape[1], np.int64), tuple(cells)), shape)

    def get_depth(self) -> int:
        left, level, depth = self._fitted.forest.trees.nodes["left"], np.zeros(1, int), 0
        while len(children := left[level][left[level] > 0]):
            level, depth = np.append(children, children + 1), depth + 1
        return depth

    def get_n_leaves(self) -> int:
        return (len(self._fitted.forest.trees.nodes) + 1) // 2

    @property
    def tree_(self) -> Bunch:
        """The nodes, under scikit-learn's names. A categorical split has a NaN threshold."""
        nodes, values = self._fitted.forest.trees[:2]
        is_split, thresholds = (
            nodes["left"] > 0,
            np.where(nodes["n_words"], np.nan, nodes["threshold"]),
        )
        return Bunch(
            node_count=len(nodes),
            n_leaves=self.get_n_leaves(),
            max_depth=self.get_depth(),
            children_left=np.where(is_split, nodes["left"], -1),
            children_right=np.where(is_split, nodes["left"] + 1, -1),
            feature=np.where(is_split, nodes["feature"], -2),
            threshold=np.where(is_split, thresholds, -2.0),
            missing_go_to_left=nodes["missing_left"].copy(),
            n_node_samples=nodes["n_rows"].copy(),
            value=values.reshape(len(nodes), self.n_outputs_, -1).copy(),
        )

    def _grow(self, X: Any, y: Any, sample_weight: Any) -> tuple[Fitted, float]:
        self._check_parameters()
        training = self._read(X, y, sample_weight, getattr(self, "class_weight", None))
        n_features, at_random = training.schema.n_features, self.splitter == "random"
        shuffles = at_random or self._n_drawn(n_features) < n_features
        with Progress(self.verbose, 1) as progress:
            planter = self._planter(training, shuffles, at_random, EXACT)
            tree, impurity = planter.grow(training.sample.row_weights, self._draw_seed(shuffles))
            progress()
        forest = Forest(np.zeros(tree.values.shape[1]), tree, 1, n_features)
        fitted = Fitted(training.schema, forest, link_of(training), training.classes, {}, {})
        return fitted.having_seen([RowSketch.of(training.sample)]), impurity


@dataclass(kw_only=True, eq=False, repr=False)
class DecisionTreeClassifier(CartClassifier, DecisionTree):
    __doc__ = f"""A C&RT tree with exact splits, for classes or a table of 0/1 labels.

    Parameters
    ----------
    criterion : "gini", "entropy" or "log_loss", default="gini"
    class_weight : "balanced" or dict, default=None{_SPLITTER}{PARAMETERS}
    """

    criterion: str = "gini"
    class_weight: Any = None

    _rules: ClassVar[dict[str, p.Rule]] = DecisionTree._rules | CartClassifier._kind_rules


@dataclass(kw_only=True, eq=False, repr=False)
class DecisionTreeRegressor(CartRegressor, DecisionTree):
    __doc__ = f"""A C&RT tree with exact splits, for one or several numeric targets.

    Parameters
    ----------
    criterion : "squared_error", "friedman_mse" or "poisson", default="squared_error"\
{_SPLITTER}{PARAMETERS}
    """

    criterion: str = "squared_error"

    _rules: ClassVar[dict[str, p.Rule]] = DecisionTree._rules | CartRegressor._kind_rules
