"""Decision trees and random forests."""

from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.utils import Bunch

from fastboost import parameters as p
from fastboost.arrays import Array, Floats, Ints
from fastboost.boosting.callbacks import Progress
from fastboost.data.dataset import Dataset
from fastboost.data.inputs import Input
from fastboost.data.reader import Arguments, Reader, TargetReader
from fastboost.data.sketch import RowSketch
from fastboost.data.targets import read_classes, read_regression, refuse
from fastboost.estimators.base import Classifier, Regressor, fitted_model, showing, threads_of
from fastboost.estimators.explaining import Explainable
from fastboost.model.forest import Forest
from fastboost.model.model import FitRecord, Model, squeezed
from fastboost.objectives.output import SHARES
from fastboost.parameters import check_parameters, draw_seed, parameter
from fastboost.tree.cart import pruning
from fastboost.tree.cart.builder import MAX_FEATURES_RULE, CartBuilder, CartParameters, CartSettings
from fastboost.tree.cart.random_forest import RandomForestParameters, fit_random_forest

_OF_CLASSES = p.one_of("gini", "entropy", "log_loss")
_OF_NUMBERS = p.one_of("squared_error", "friedman_mse", "poisson")


@dataclass(eq=False, repr=False)
class Cart(Explainable, CartParameters):
    criterion: str = parameter(None, p.ANYTHING)

    @property
    def n_outputs_(self) -> int:
        """The number of columns of y."""
        return 1 if fitted_model(self).output is SHARES else self._model.n_outputs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = not tags.classifier_tags
        if tags.classifier_tags:
            tags.classifier_tags.multi_label = True
        return tags

    def _read(
        self, arguments: Arguments, class_weight: Any, earlier: Model | None = None
    ) -> Dataset:
        """An `earlier` model fixes the columns and the classes."""
        check_parameters(self)
        read: TargetReader = read_classes if isinstance(self, Classifier) else self._read_numbers
        reader = Reader(read, type(self).__name__, self.categorical_features, class_weight)
        return reader.read(arguments, *((earlier.schema, earlier.classes) if earlier else ()))

    def _read_numbers(self, y: Any, n_rows: int, argument: str, _: Any) -> tuple[None, Array]:
        targets = read_regression(y, n_rows, argument)[1]
        if self.criterion == "poisson":
            refuse(targets < 0, targets, argument, "the Poisson criterion needs y >= 0")
        return None, targets


@dataclass(eq=False, repr=False)
class DecisionTree(Cart):
    splitter: str = parameter("best", p.one_of("best", "random"))

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to a frame, an array or a sparse matrix. A weight acts as a repeat count."""
        self._model = self._grow(Arguments(X, y, sample_weight))[0]
        return self

    def cost_complexity_pruning_path(self, X: Any, y: Any, sample_weight: Any = None) -> Bunch:
        """The `ccp_alphas` at which the full tree shrinks, and its leaves' `impurities` there."""
        model, root_impurity = self._grow(Arguments(X, y, sample_weight), prunes=False)
        alphas, impurities = pruning.path(model.forest.trees.nodes, root_impurity)
        return Bunch(ccp_alphas=alphas, impurities=impurities)

    def apply(self, X: Any) -> Ints:
        """The node that each row ends in."""
        return super().apply(X)[:, 0]

    def decision_path(self, X: Any) -> Any:
        """A sparse (rows, nodes) matrix with a 1 for each node that a row passes."""
        parents, nodes = fitted_model(self).forest.parents(), self.apply(X)
        rows, steps = np.arange(len(nodes)), []
        shape = len(rows), len(parents)
        while len(rows):
            steps.append((rows, nodes))
            rows, nodes = rows[nodes > 0], parents[nodes[nodes > 0]]
        cells = np.hstack(steps)
        return sparse.csr_matrix((np.ones(cells.shape[1], np.int64), tuple(cells)), shape)

    def get_depth(self) -> int:
        """The most splits from the root to a leaf."""
        left, level, depth = fitted_model(self).forest.trees.nodes["left"], np.zeros(1, int), 0
        while len(children := left[level][left[level] > 0]):
            level, depth = np.append(children, children + 1), depth + 1
        return depth

    def get_n_leaves(self) -> int:
        """The number of leaves."""
        return (len(fitted_model(self).forest.trees.nodes) + 1) // 2

    @property
    def tree_(self) -> Bunch:
        """The nodes, under scikit-learn's names. A categorical split has a NaN threshold."""
        nodes, values = fitted_model(self).forest.trees.nodes, self._model.forest.trees.values
        is_split = nodes["left"] > 0
        thresholds = np.where(nodes["n_words"], np.nan, nodes["threshold"])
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

    def _grow(self, arguments: Arguments, prunes: bool = True) -> tuple[Model, float]:
        data = self._read(arguments, getattr(self, "class_weight", None))
        settings = CartSettings.of(self, self.criterion, data)
        if self.splitter == "random":
            settings = settings._replace(shuffles=True, at_random=True)
        settings = settings if prunes else settings._replace(ccp_alpha=0.0)
        seed = draw_seed(self.random_state, settings.shuffles)
        with Progress(self.verbose, 1) as progress:
            builder = CartBuilder(data, settings, threads_of(self))
            tree, impurity = builder.grow(data.row_weights, seed)
            progress()
        forest = Forest(np.zeros(builder.n_outputs), tree, 1, data.schema.n_features)
        record = FitRecord(seen=(RowSketch.of(data),))
        return Model(data.schema, forest, builder.output, data.classes, record=record), impurity


@dataclass(eq=False, repr=False)
class RandomForest(Cart, RandomForestParameters):
    _tree: ClassVar[type[DecisionTree]]

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to a frame, an array or a sparse matrix."""
        if not self.bootstrap and (self.oob_score or self.oob_importance or self.max_samples):
            raise ValueError("oob_score, oob_importance and max_samples need bootstrap=True.")
        class_weight = getattr(self, "class_weight", None)
        per_tree = class_weight == "balanced_subsample"
        earlier = self._model if self.warm_start and self.__sklearn_is_fitted__() else None
        data = self._read(
            Arguments(X, y, sample_weight), None if per_tree else class_weight, earlier
        )
        n_done = earlier.forest.n_trees if earlier else 0
        with Progress(self.verbose, self.n_estimators, n_done, unit="tree") as progress:
            model = fit_random_forest(data, self, self.criterion, per_tree, earlier, progress)
        if self.oob_score and data.origins is not None:  # rows without weight get NaN
            scores = np.full((Input(X).n_rows, model.n_outputs), np.nan)
            scores[data.origins] = model.record.extras["oob_scores"]
            extras = {**model.record.extras, "oob_scores": scores}
            model = replace(model, record=model.record._replace(extras=extras))
        self._model = model
        return self

    @property
    def estimators_(self) -> list[DecisionTree]:
        model = replace(fitted_model(self), calibration=None, record=FitRecord())
        tree = self._tree(**{f.name: getattr(self, f.name) for f in fields(Cart)})
        n_trees = model.forest.n_trees
        alone = (model.forest.tree(k).scaled(np.array([n_trees])) for k in range(n_trees))
        return [showing(tree, replace(model, forest=forest)) for forest in alone]

    @property
    def oob_score_(self) -> float:
        return float(self._extra("oob_score", "oob_score"))

    @property
    def oob_importances_(self) -> Floats:
        return self._extra("oob_importances", "oob_importance")

    def _extra(self, name: str, option: str) -> Floats:
        if name not in fitted_model(self).record.extras:
            raise AttributeError(f"That result needs a fit with {option}=True.")
        return fitted_model(self).record.extras[name].copy()


class CartRegressor(Regressor):
    def predict(self, X: Any) -> Floats:
        """As (rows,), or (rows, targets)."""
        return squeezed(self._scores(X))


@dataclass(eq=False, repr=False)
class DecisionTreeClassifier(Classifier, DecisionTree, public="fastboost"):
    """A CART tree with exact splits, for classes or a table of 0/1 labels.

    Parameters
    ----------
    criterion : "gini", "entropy" or "log_loss", default="gini"
        What a split minimises.
    class_weight : "balanced" or dict, default=None
        Multiplies the weights of each class's rows.
    splitter : "best" or "random", default="best"
        Try every cut of a feature, or one at random.
    max_depth, max_leaf_nodes : int or None, default=None
        The most splits from root to leaf, and the most leaves. The latter grows leaf-wise.
    min_samples_split, min_samples_leaf : int or float, default=2 and 1
        The fewest rows to split, and in a leaf, whatever their weight; or a share of all rows.
    min_weight_fraction_leaf, min_impurity_decrease : float, default=0.0
        As in scikit-learn.
    max_features : int, float, "sqrt", "log2" or None, default=None
        How many features each node draws.
    ccp_alpha : float, default=0.0
        The price of a leaf, in cost-complexity pruning.
    categorical_features : "from_dtype", None or list, default="from_dtype"
        Numeric columns to treat as unordered categories: by default those of a categorical type,
        or else a list of names, indices or booleans. Text always is.
    n_jobs : int, default=None
        Threads; by default, every core that the process may use. It never changes the model.
    random_state : int or RandomState, default=None
        Seeds every random choice.
    verbose : int, default=0
        Above 0, shows a progress bar.

    Attributes
    ----------
    tree_ : Bunch
        The nodes, under scikit-learn's names.

    Examples
    --------
    >>> from fastboost import DecisionTreeClassifier
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> DecisionTreeClassifier().fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9
    True
    """

    criterion: str = parameter("gini", _OF_CLASSES)
    class_weight: Any = parameter(None, p.CLASS_WEIGHT)


@dataclass(eq=False, repr=False)
class DecisionTreeRegressor(CartRegressor, DecisionTree, public="fastboost"):
    """A CART tree with exact splits, for one or several numeric targets.

    Parameters
    ----------
    criterion : "squared_error", "friedman_mse" or "poisson", default="squared_error"
        What a split minimises.
    splitter : "best" or "random", default="best"
        Try every cut of a feature, or one at random.
    max_depth, max_leaf_nodes : int or None, default=None
        The most splits from root to leaf, and the most leaves. The latter grows leaf-wise.
    min_samples_split, min_samples_leaf : int or float, default=2 and 1
        The fewest rows to split, and in a leaf, whatever their weight; or a share of all rows.
    min_weight_fraction_leaf, min_impurity_decrease : float, default=0.0
        As in scikit-learn.
    max_features : int, float, "sqrt", "log2" or None, default=None
        How many features each node draws.
    ccp_alpha : float, default=0.0
        The price of a leaf, in cost-complexity pruning.
    categorical_features : "from_dtype", None or list, default="from_dtype"
        Numeric columns to treat as unordered categories: by default those of a categorical type,
        or else a list of names, indices or booleans. Text always is.
    n_jobs : int, default=None
        Threads; by default, every core that the process may use. It never changes the model.
    random_state : int or RandomState, default=None
        Seeds every random choice.
    verbose : int, default=0
        Above 0, shows a progress bar.

    Attributes
    ----------
    tree_ : Bunch
        The nodes, under scikit-learn's names.

    Examples
    --------
    >>> from fastboost import DecisionTreeRegressor
    >>> from sklearn.datasets import make_friedman1
    >>> X, y = make_friedman1(1000, random_state=0)
    >>> DecisionTreeRegressor().fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.5
    True
    """

    criterion: str = parameter("squared_error", _OF_NUMBERS)


@dataclass(eq=False, repr=False)
class RandomForestClassifier(Classifier, RandomForest, public="fastboost"):
    """The mean of many CART trees, for classes or a table of 0/1 labels.

    Parameters
    ----------
    n_estimators : int, default=100
        Trees.
    bootstrap : bool, default=True
        Grow each tree on rows drawn with replacement, in proportion to their weights.
    max_samples : int, float or None, default=None
        How many to draw, or what share of the rows.
    oob_score : bool or callable, default=False
        Score each row's out-of-bag prediction. A callable takes (y, predictions).
    oob_importance : bool, default=False
        Measure `oob_importances_`.
    max_bins : int or None, default=256
        A larger node cuts only between this many ranges of ranks. None makes every split exact.
    warm_start : bool, default=False
        Keep the fitted trees, and add more up to `n_estimators`.
    criterion : "gini", "entropy" or "log_loss", default="gini"
        What a split minimises.
    class_weight : "balanced", "balanced_subsample" or dict, default=None
        Multiplies the weights of each class's rows.
    max_depth, max_leaf_nodes : int or None, default=None
        The most splits from root to leaf, and the most leaves. The latter grows leaf-wise.
    min_samples_split, min_samples_leaf : int or float, default=2 and 1
        The fewest rows to split, and in a leaf, whatever their weight; or a share of all rows.
    min_weight_fraction_leaf, min_impurity_decrease : float, default=0.0
        As in scikit-learn.
    max_features : int, float, "sqrt", "log2" or None, default="sqrt"
        How many features each node draws.
    ccp_alpha : float, default=0.0
        The price of a leaf, in cost-complexity pruning.
    categorical_features : "from_dtype", None or list, default="from_dtype"
        Numeric columns to treat as unordered categories: by default those of a categorical type,
        or else a list of names, indices or booleans. Text always is.
    n_jobs : int, default=None
        Threads; by default, every core that the process may use. It never changes the model.
    random_state : int or RandomState, default=None
        Seeds every random choice.
    verbose : int, default=0
        Above 0, shows a progress bar.

    Attributes
    ----------
    estimators_ : list of decision trees
    oob_score_ : float
    oob_importances_ : ndarray
        How far shuffling each column raises a tree's squared error on its out-of-bag rows.
    oob_decision_function_ : ndarray
        Each training row's out-of-bag probabilities.

    Examples
    --------
    >>> from fastboost import RandomForestClassifier
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = RandomForestClassifier(random_state=0).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.9
    True
    """

    criterion: str = parameter("gini", _OF_CLASSES)
    max_features: Any = parameter("sqrt", MAX_FEATURES_RULE)
    class_weight: Any = parameter(None, p.CLASS_WEIGHT | p.one_of("balanced_subsample"))

    _tree = DecisionTreeClassifier

    @property
    def oob_decision_function_(self) -> Floats:
        return fitted_model(self).output.apply(self._extra("oob_scores", "oob_score"))


@dataclass(eq=False, repr=False)
class RandomForestRegressor(CartRegressor, RandomForest, public="fastboost"):
    """The mean of many CART trees, for one or several numeric targets.

    Parameters
    ----------
    n_estimators : int, default=100
        Trees.
    bootstrap : bool, default=True
        Grow each tree on rows drawn with replacement, in proportion to their weights.
    max_samples : int, float or None, default=None
        How many to draw, or what share of the rows.
    oob_score : bool or callable, default=False
        Score each row's out-of-bag prediction. A callable takes (y, predictions).
    oob_importance : bool, default=False
        Measure `oob_importances_`.
    max_bins : int or None, default=256
        A larger node cuts only between this many ranges of ranks. None makes every split exact.
    warm_start : bool, default=False
        Keep the fitted trees, and add more up to `n_estimators`.
    criterion : "squared_error", "friedman_mse" or "poisson", default="squared_error"
        What a split minimises.
    max_depth, max_leaf_nodes : int or None, default=None
        The most splits from root to leaf, and the most leaves. The latter grows leaf-wise.
    min_samples_split, min_samples_leaf : int or float, default=2 and 1
        The fewest rows to split, and in a leaf, whatever their weight; or a share of all rows.
    min_weight_fraction_leaf, min_impurity_decrease : float, default=0.0
        As in scikit-learn.
    max_features : int, float, "sqrt", "log2" or None, default=1.0
        How many features each node draws.
    ccp_alpha : float, default=0.0
        The price of a leaf, in cost-complexity pruning.
    categorical_features : "from_dtype", None or list, default="from_dtype"
        Numeric columns to treat as unordered categories: by default those of a categorical type,
        or else a list of names, indices or booleans. Text always is.
    n_jobs : int, default=None
        Threads; by default, every core that the process may use. It never changes the model.
    random_state : int or RandomState, default=None
        Seeds every random choice.
    verbose : int, default=0
        Above 0, shows a progress bar.

    Attributes
    ----------
    estimators_ : list of decision trees
    oob_score_ : float
    oob_importances_ : ndarray
        How far shuffling each column raises a tree's squared error on its out-of-bag rows.
    oob_prediction_ : ndarray
        Each training row's out-of-bag prediction.

    Examples
    --------
    >>> from fastboost import RandomForestRegressor
    >>> from sklearn.datasets import make_friedman1
    >>> X, y = make_friedman1(1000, random_state=0)
    >>> model = RandomForestRegressor(random_state=0).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.7
    True
    """

    criterion: str = parameter("squared_error", _OF_NUMBERS)
    max_features: Any = parameter(1.0, MAX_FEATURES_RULE)

    _tree = DecisionTreeRegressor

    @property
    def oob_prediction_(self) -> Floats:
        return squeezed(self._extra("oob_scores", "oob_score"))
