"""Pictures of fitted models, in the style of scikit-learn's displays. Needs matplotlib."""

from importlib.util import find_spec

if find_spec("matplotlib") is None:
    raise ImportError("fastboost.plotting needs matplotlib: pip install matplotlib")

from fastboost.plotting.adaboost import AdaBoostErrorDisplay, MarginDisplay, RoundDisplay
from fastboost.plotting.history import HistoryDisplay
from fastboost.plotting.importances import ImportanceDisplay
from fastboost.plotting.residuals import ResidualDisplay
from fastboost.plotting.shapley import ShapRowDisplay, ShapSummaryDisplay
from fastboost.plotting.tree import TreeDisplay

__all__ = [
    "AdaBoostErrorDisplay",
    "HistoryDisplay",
    "ImportanceDisplay",
    "MarginDisplay",
    "ResidualDisplay",
    "RoundDisplay",
    "ShapRowDisplay",
    "ShapSummaryDisplay",
    "TreeDisplay",
]
