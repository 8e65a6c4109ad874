"""The scikit-learn interface: an estimator holds parameters, calls a fit, and shows the result."""
