"""Exact weighted stumps, for AdaBoost."""
