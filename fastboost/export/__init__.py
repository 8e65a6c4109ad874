"""Fitted models in formats that other programs run. Only `to_onnx` needs a package: onnx."""

from fastboost.export.lightgbm_columns import lightgbm_inputs
from fastboost.export.lightgbm_text import to_lightgbm
from fastboost.export.onnx_columns import onnx_inputs
from fastboost.export.onnx_model import to_onnx

__all__ = ["lightgbm_inputs", "onnx_inputs", "to_lightgbm", "to_onnx"]
