"""The algorithms in plain NumPy: slow, unchecked, and written to be read.

The tests hold the fast path to these. They share no code with it.
"""

from fastboost.reference.adaboost import AdaBoostClassifier
from fastboost.reference.cart import DecisionTree
from fastboost.reference.gradient import GradientBoostingClassifier, GradientBoostingRegressor

__all__ = [
    "AdaBoostClassifier",
    "DecisionTree",
    "GradientBoostingClassifier",
    "GradientBoostingRegressor",
]
