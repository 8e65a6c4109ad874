"""Gradient boosting on Dask frames and arrays. The model is the one that one process would fit."""

from importlib.util import find_spec

if not all(map(find_spec, ("distributed", "pandas", "pyarrow"))):
    raise ImportError('fastboost.dask needs Dask: pip install "dask[dataframe,distributed]".')

from fastboost.dask.estimators import GradientBoostingClassifier, GradientBoostingRegressor

__all__ = ["GradientBoostingClassifier", "GradientBoostingRegressor"]

# Pickles name a class by its module, and must outlive any change of layout.
GradientBoostingClassifier.__module__ = GradientBoostingRegressor.__module__ = __name__
