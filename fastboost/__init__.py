"""AdaBoost, gradient boosting, decision trees and random forests, as scikit-learn estimators."""

from fastboost.estimators.adaboost_classifier import AdaBoostClassifier
from fastboost.estimators.adaboost_regressor import AdaBoostRegressor
from fastboost.estimators.classifier import GradientBoostingClassifier
from fastboost.estimators.decision_tree import DecisionTreeClassifier, DecisionTreeRegressor
from fastboost.estimators.loading import ESTIMATORS as _ESTIMATORS
from fastboost.estimators.loading import load
from fastboost.estimators.random_forest import RandomForestClassifier, RandomForestRegressor
from fastboost.estimators.ranker import GradientBoostingRanker
from fastboost.estimators.regressor import GradientBoostingRegressor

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

# Pickles name a class by its module, and must outlive any change of layout.
for _public in _ESTIMATORS:
    _public.__module__ = __name__
