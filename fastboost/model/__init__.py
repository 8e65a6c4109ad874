"""The fitted model, and the form in which it is kept."""
