"""From a user's table to binned or sorted columns."""
