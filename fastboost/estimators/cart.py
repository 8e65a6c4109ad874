"""What decision trees and random forests share."""

import math
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from sklearn.base import RegressorMixin

from fastboost.data.inputs import Input
from fastboost.data.schema import learn_schema
from fastboost.data.targets import check_scale, read_classes, read_matrix, read_weights, refuse
from fastboost.estimators import parameters as p
from fastboost.estimators.base import ForestClassifier, squeezed
from fastboost.estimators.conformal import Intervals, Sets
from fastboost.estimators.explaining import Explainable
from fastboost.estimators.learner import IMPURITIES
from fastboost.estimators.reading import Training, class_factors, scale_weights, times_factors
from fastboost.kernels.impurity import ENTROPY
from fastboost.model.fitted import Fitted
from fastboost.records import MAX_ROWS, Array, Floats
from fastboost.training.cart import Planter, Settings
from fastboost.training.deep_grower import Limits

PARAMETERS = """
    max_depth : int or None, default=None
    min_samples_split, min_samples_leaf : int or float, default=2 and 1
        Rows, whatever their weight, or a share of them.
    min_weight_fraction_leaf : float, default=0.0
    max_features : int, float, "sqrt", "log2" or None
        How many features each node draws.
    max_leaf_nodes : int or None, default=None
        Leaves are split best first, up to this many.
    min_impurity_decrease : float, default=0.0
    ccp_alpha : float, default=0.0
        The price of a leaf, in cost-complexity pruning.
    categorical_features : "from_dtype", None, or list of names, indices or booleans
        Numeric columns to treat as unordered levels. Text always is.
    n_jobs : int, default=None
        Threads; by default, every core that the process may use. It never changes the model.
    random_state : int or RandomState, default=None
    verbose : int, default=0
        Above 0, shows a progress bar."""

_FEATURE_COUNTS = {"sqrt": math.sqrt, "log2": math.log2}


@dataclass(kw_only=True, eq=False, repr=False)
class Cart(Explainable):
    criterion: str
    max_depth: int | None = None
    min_samples_split: float = 2
    min_samples_leaf: float = 1
    min_weight_fraction_leaf: float = 0.0
    max_features: Any = None
    max_leaf_nodes: int | None = None
    min_impurity_decrease: float = 0.0
    ccp_alpha: float = 0.0
    categorical_features: Any = "from_dtype"
    n_jobs: int | None = None
    random_state: int | np.random.RandomState | None = None
    verbose: int = 0

    _history_names = frozenset()
    _rules: ClassVar[dict[str, p.Rule]] = {
        "max_depth": p.integer(1) | p.NONE,
        "min_samples_split": p.integer(2) | p.FLOAT_SHARE,
        "min_samples_leaf": p.integer(1) | p.PART,
        "min_weight_fraction_leaf": p.Rule(
            "a share from 0 to 0.5", lambda v: p.NON_NEGATIVE.holds(v) and v <= 0.5
        ),
        "max_features": p.integer(1) | p.FLOAT_SHARE | p.one_of(*_FEATURE_COUNTS, None),
        "max_leaf_nodes": p.integer(2) | p.NONE,
        "min_impurity_decrease": p.NON_NEGATIVE,
        "ccp_alpha": p.NON_NEGATIVE,
    }

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = not tags.classifier_tags
        if tags.classifier_tags:
            tags.classifier_tags.multi_label = True
        return tags

    @property
    def n_outputs_(self) -> int:
        return 1 if self._fitted.link == "shares" else len(self._fitted.forest.base)

    def _read_targets(
        self, y: Any, n_rows: int, classes: Array | None
    ) -> tuple[Array | None, Array]:
        raise NotImplementedError

    def _read(
        self, X: Any, y: Any, sample_weight: Any, class_weight: Any, earlier: Fitted | None = None
    ) -> Training:
        """An `earlier` model fixes the columns and the classes."""
        opened = Input(X)
        classes, targets = self._read_targets(y, opened.n_rows, earlier and earlier.classes)
        given = read_weights(sample_weight, opened.n_rows, "sample_weight")
        if class_weight is not None and classes is not None:
            given = times_factors(
                given, class_factors(class_weight, classes, targets, given), targets
            )
        weights = scale_weights(given)
        if earlier:
            earlier.schema.check_listed(self.categorical_features, opened)
            schema, table = earlier.schema, earlier.schema.encode(opened, type(self).__name__)
        else:
            schema, table = learn_schema(opened, self.categorical_features, weights.kept)
        return Training(schema, classes, weights.sample(table, targets), weights.unit)

    def _n_drawn(self, n_features: int) -> int:
        wanted = n_features if self.max_features is None else self.max_features
        if isinstance(wanted, str):
            return max(1, int(_FEATURE_COUNTS[wanted](n_features)))
        count: Any = wanted if isinstance(wanted, Integral) else wanted * n_features
        return int(max(1, min(count, n_features)))

    def _planter(
        self, training: Training, shuffles: bool, at_random: bool, most_cells: int
    ) -> Planter:
        sample, classes = training.sample, training.classes
        n_rows, n_targets = len(sample.targets), sample.targets[0].size
        impurity, by_label = IMPURITIES[self.criterion], classes is not None and n_targets > 1
        if by_label and impurity == ENTROPY:
            raise ValueError("criterion must be 'gini' for several labels.")

        def rows(wanted: float) -> int:
            return int(
                min(wanted, MAX_ROWS) if isinstance(wanted, Integral) else np.ceil(wanted * n_rows)
            )

        min_rows, depth = rows(self.min_samples_leaf), int(min(self.max_depth or n_rows, n_rows))
        unit = 1 / math.log(2) if classes is not None and impurity == ENTROPY else 1.0 + by_label
        limits = Limits(
            max_leaves=int(min(self.max_leaf_nodes or n_rows, n_rows)),
            best_first=self.max_leaf_nodes is not None,
            max_depth=depth,
            min_split_rows=max(rows(self.min_samples_split), 2 * min_rows),
            min_rows=min_rows,
            min_weight_share=float(self.min_weight_fraction_leaf),
            min_gain=float(self.min_impurity_decrease),
            impurity=impurity,
            impurity_unit=unit / n_targets,
        )
        n_drawn, alpha = self._n_drawn(sample.table.n_features), float(self.ccp_alpha)
        settings = Settings(limits, n_drawn, shuffles, at_random, most_cells, alpha)
        n_classes = 0 if classes is None or by_label else len(classes)
        return Planter(sample, n_classes, settings, self._n_threads)


def link_of(training: Training) -> str:
    if training.classes is None:
        return "identity"
    return "shares" if training.sample.targets.ndim == 1 else "label_shares"


class CartClassifier(ForestClassifier, Sets):
    _kind_rules: ClassVar[dict[str, p.Rule]] = {
        "criterion": p.one_of("gini", "entropy", "log_loss"),
        "class_weight": p.CLASS_WEIGHT,
    }

    def _read_targets(self, y: Any, n_rows: int, classes: Array | None) -> tuple[Array, Array]:
        return read_classes(y, n_rows, "y", classes)


class CartRegressor(RegressorMixin, Intervals):
    criterion: str
    _kind_rules: ClassVar[dict[str, p.Rule]] = {
        "criterion": p.one_of("squared_error", "friedman_mse", "poisson")
    }

    def predict(self, X: Any) -> Floats:
        """As (rows,), or (rows, targets)."""
        return squeezed(self._scores(X))

    def _read_targets(self, y: Any, n_rows: int, classes: Array | None) -> tuple[None, Array]:
        targets = check_scale(read_matrix(y, n_rows, "y"), "y")
        if self.criterion == "poisson":
            refuse(targets < 0, targets, "y", "the Poisson criterion needs y >= 0")
        return None, targets
