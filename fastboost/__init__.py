"""AdaBoost, gradient boosting, decision trees and random forests, as scikit-learn estimators."""

from fastboost.estimators.adaboost import AdaBoostClassifier, AdaBoostRegressor
from fastboost.estimators.base import load, new_estimator
from fastboost.estimators.gradient_boosting import (
    GradientBoostingClassifier,
    GradientBoostingRanker,
    GradientBoostingRegressor,
)
from fastboost.estimators.trees import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)

__version__ = "0.4.0"
__all__ = [
    "AdaBoostClassifier",
    "AdaBoostRegressor",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "GradientBoostingClassifier",
    "GradientBoostingRanker",
    "GradientBoostingRegressor",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "load",
]

new_estimator.__module__ = __name__  # pickles name it, and must outlive any change of layout
