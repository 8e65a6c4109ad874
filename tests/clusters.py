"""A real cluster for the tests, and tables to cut into partitions."""

from itertools import pairwise

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import LocalCluster
from numpy.testing import assert_equal

from fastboost.model.io.state import to_state


def local_cluster(n_workers, threads_per_worker=1, processes=True):
    return LocalCluster(
        n_workers=n_workers,
        threads_per_worker=threads_per_worker,
        processes=processes,
        protocol="tcp://" if processes else "inproc://",
        host="127.0.0.1" if processes else None,
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        worker_dashboard_address="127.0.0.1:0",
    )


def orders(n_rows=3000, seed=0):
    """Numbers, missing values, dates, and levels that some stretches of rows lack."""
    rng, effects = np.random.default_rng(seed), np.random.default_rng(0).normal(size=400)
    town, item = np.sort(rng.integers(20, size=n_rows)), (rng.random(n_rows) ** 2 * 400).astype(int)
    a, b = rng.normal(size=(2, n_rows))
    frame = pd.DataFrame(
        {
            "a": a,
            "b": np.where(np.arange(n_rows) < n_rows // 5, np.nan, b),
            "day": pd.Timestamp("2024") + pd.to_timedelta(rng.integers(300, size=n_rows), "D"),
            "town": np.where(np.arange(n_rows) < n_rows // 5, None, [f"t{k}" for k in town]),
            "item": pd.Categorical(item),
        }
    )
    return frame, np.sin(3 * (a - b)) + effects[item] + effects[town] + rng.normal(size=n_rows) / 5


def spread(values, shares=(0.002, 0.002, 0.1, 0.15, 0.6)):
    """Cut at these shares of the rows: by default, with an empty and a tiny partition."""
    bounds = [0, *(round(share * len(values)) for share in shares), len(values)]
    if isinstance(values, np.ndarray):
        return da.from_array(values, (tuple(np.diff(bounds).tolist()), *values.shape[1:]))
    parts = [values.iloc[a:b] for a, b in pairwise(bounds)]
    return dd.from_map(
        pd.DataFrame.copy if values.ndim == 2 else pd.Series.copy, parts, meta=values.iloc[:0]
    )


def beside(X, values):
    """With the index of X, if it has one."""
    if not isinstance(X, pd.DataFrame):
        return values
    values = np.asarray(values)
    return (pd.Series if values.ndim == 1 else pd.DataFrame)(values, X.index)


def assert_same_model(model, expected):
    """Every array and figure that a model file would hold."""
    assert_equal(to_state(model._model), to_state(expected._model))
