"""Thin drivers, and the tree grower."""
