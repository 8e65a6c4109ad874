"""Hashing, exact sums and other arithmetic that knows nothing of trees."""
