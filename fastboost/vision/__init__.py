"""Viola and Jones's detector, for faces or any rigid object."""

from fastboost.vision.detector import CascadeDetector
from fastboost.vision.features import (
    KINDS,
    haar_features,
    haar_values,
    integral_images,
    normalize_contrast,
)

__all__ = [
    "KINDS",
    "CascadeDetector",
    "haar_features",
    "haar_values",
    "integral_images",
    "normalize_contrast",
]
