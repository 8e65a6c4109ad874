"""CART trees that are grown in full, and random forests of them."""
