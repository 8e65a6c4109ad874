"""The training loops, with their learners and callbacks. None of it needs an estimator."""
