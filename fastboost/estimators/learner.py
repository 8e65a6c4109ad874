"""Read `estimator`, the learner that a user wants boosted."""

from typing import Any

from sklearn.base import is_classifier, is_regressor

from fastboost.estimators.parameters import Rule, integer
from fastboost.kernels.impurity import ENTROPY, VARIANCE
from fastboost.records import MAX_LEAVES
from fastboost.training.weak_trees import Shape


def _is_estimator(value: Any) -> bool:
    return hasattr(value, "__sklearn_tags__") and not isinstance(value, type)


CLASSIFIER = Rule("a scikit-learn classifier", lambda v: _is_estimator(v) and is_classifier(v))
REGRESSOR = Rule("a scikit-learn regressor", lambda v: _is_estimator(v) and is_regressor(v))

IMPURITIES = {
    "gini": VARIANCE,
    "entropy": ENTROPY,
    "log_loss": ENTROPY,
    "squared_error": VARIANCE,
    "poisson": ENTROPY,
    "friedman_mse": VARIANCE,  # the same splits
}
_OF_CLASSES, _OF_SQUARES = ("gini", "entropy", "log_loss"), ("squared_error", "friedman_mse")


def compiled_shape(estimator: Any) -> Shape | None:
    """The shape of a plain decision tree, if the compiled grower honours all its settings."""
    kind = type(estimator)
    is_ours = kind.__module__.split(".")[0] in ("sklearn", "fastboost")
    if not (is_ours and kind.__name__ in ("DecisionTreeClassifier", "DecisionTreeRegressor")):
        return None
    given, defaults = estimator.get_params(), kind().get_params()
    depth, leaves, rows = (
        given.pop(n) for n in ("max_depth", "max_leaf_nodes", "min_samples_leaf")
    )
    criterion, _ = given.pop("criterion"), given.pop("random_state")
    is_honoured = (
        all(type(value) is type(defaults[n]) and value == defaults[n] for n, value in given.items())
        and criterion in (_OF_CLASSES if is_classifier(estimator) else _OF_SQUARES)
        and integer(1).holds(rows)
        and (depth is None or integer(1).holds(depth))
        and (integer(2, MAX_LEAVES).holds(leaves) or (leaves is None and (depth or 99) <= 16))
    )
    if not is_honoured:
        return None
    depth = int(min(depth or MAX_LEAVES, MAX_LEAVES))
    return Shape(depth, int(leaves or MAX_LEAVES), int(rows), IMPURITIES[criterion])
