"""Objectives. Each is one file in this package: a formula, and a small class that names itself."""

import importlib
import pkgutil
from typing import Any

from fastboost.objectives.base import OBJECTIVES, Need, Objective, Task
from fastboost.objectives.custom import Custom

__all__ = ["OBJECTIVES", "Need", "Objective", "Task", "make_objective", "objective_class"]

_DEFAULTS = {"classifier": "log_loss", "regressor": "squared_error", "ranker": "lambdarank"}

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")


def objective_class(kind: str, loss: Any) -> type[Objective]:
    """For a user's function, that of the default loss, whose targets and output it takes."""
    by_name = OBJECTIVES[kind]
    if callable(loss):
        return by_name[_DEFAULTS[kind]]
    if isinstance(loss, str) and loss == "custom":
        raise ValueError("A model file cannot hold a loss function. Set loss to it again.")
    if not isinstance(loss, str) or loss not in by_name:
        raise ValueError(f"loss must be a callable or one of {sorted(by_name)}; got {loss!r}.")
    return by_name[loss]


def make_objective(kind: str, loss: Any, task: Task) -> Objective:
    objective = objective_class(kind, loss)(task)
    return Custom(loss, objective) if callable(loss) else objective
