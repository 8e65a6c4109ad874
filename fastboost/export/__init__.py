"""Fitted models in formats that other programs run. Only `to_onnx` needs a package: onnx."""

from fastboost.export.lightgbm import lightgbm_inputs, to_lightgbm
from fastboost.export.onnx import onnx_inputs, to_onnx

__all__ = ["lightgbm_inputs", "onnx_inputs", "to_lightgbm", "to_onnx"]
