"""Exact AdaBoost and histogram gradient boosting, as scikit-learn estimators."""

from fastboost.estimators.adaboost import AdaBoostClassifier
from fastboost.estimators.gradient import GradientBoostingClassifier, GradientBoostingRegressor
from fastboost.estimators.loading import load

__version__ = "0.1.0"
__all__ = ["AdaBoostClassifier", "GradientBoostingClassifier", "GradientBoostingRegressor", "load"]

# Pickles name a class by its module, and must outlive any change of layout.
for _public in AdaBoostClassifier, GradientBoostingClassifier, GradientBoostingRegressor:
    _public.__module__ = __name__
