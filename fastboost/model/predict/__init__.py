"""Kernels that send rows down a forest: together for small trees, one by one for deep ones."""
