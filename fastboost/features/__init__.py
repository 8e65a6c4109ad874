"""Derived features: columns that a model computes from the user's own. Each kind is one file."""

from fastboost.features.arithmetic import Arithmetic
from fastboost.features.base import TRANSFORMS, FeatureTransform
from fastboost.features.target_encoding import TargetEncoding

__all__ = ["TRANSFORMS", "Arithmetic", "FeatureTransform", "TargetEncoding"]
