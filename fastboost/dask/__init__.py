"""Gradient boosting on Dask frames and arrays. The model is the one that one process would fit."""

from importlib.util import find_spec

from fastboost.dask.estimators import GradientBoostingClassifier, GradientBoostingRegressor

if not all(map(find_spec, ("distributed", "pandas", "pyarrow"))):
    raise ImportError('fastboost.dask needs Dask: pip install "dask[dataframe,distributed]".')

__all__ = ["GradientBoostingClassifier", "GradientBoostingRegressor"]
