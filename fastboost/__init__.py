"""Exact AdaBoost and histogram gradient boosting, as scikit-learn estimators."""

from fastboost.estimators.adaboost import AdaBoostClassifier
from fastboost.estimators.classifier import GradientBoostingClassifier
from fastboost.estimators.loading import ESTIMATORS as _ESTIMATORS
from fastboost.estimators.loading import load
from fastboost.estimators.ranker import GradientBoostingRanker
from fastboost.estimators.regressor import GradientBoostingRegressor

__version__ = "0.1.0"
__all__ = [
    "AdaBoostClassifier",
    "GradientBoostingClassifier",
    "GradientBoostingRanker",
    "GradientBoostingRegressor",
    "load",
]

# Pickles name a class by its module, and must outlive any change of layout.
for _public in _ESTIMATORS:
    _public.__module__ = __name__
