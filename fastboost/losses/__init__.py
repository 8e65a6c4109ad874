"""Losses. Each is one file: a kernel for its derivatives, and a small class."""

from fastboost.losses.base import Loss
from fastboost.losses.log_loss import BinaryLogLoss, MulticlassLogLoss
from fastboost.losses.squared_error import SquaredError

__all__ = ["BinaryLogLoss", "Loss", "MulticlassLogLoss", "SquaredError"]
