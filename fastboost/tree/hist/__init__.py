"""Leaf-wise trees grown from histograms, for gradient boosting and AdaBoost."""
