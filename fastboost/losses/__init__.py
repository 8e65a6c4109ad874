"""Losses. Each is one file in this package: a formula, and a small class that names itself."""

import importlib
import pkgutil

from fastboost.losses.base import LOSSES, Loss, Task

__all__ = ["LOSSES", "Loss", "Task"]

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
