"""What `compare` measures."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.model_selection import train_test_split

from benchmarks.suite.tables import dense, scattered


class Case(NamedTuple):
    name: str
    load: Callable  # returns X_train, X_test, y_train, y_test
    n_leaves: int = 31


def real(path, store=np.ascontiguousarray):
    """A Parquet table with a `target` column, and `is_test` if it has a customary split."""
    frame = pd.read_parquet(path)
    y = np.unique(frame.pop("target"), return_inverse=True)[1]
    if "is_test" in frame:
        is_test = frame.pop("is_test").to_numpy()
        train, test = np.flatnonzero(~is_test), np.flatnonzero(is_test)
    else:
        train, test = train_test_split(
            np.arange(len(y)), test_size=0.25, random_state=0, stratify=y
        )
    parts = frame.iloc[train], frame.iloc[test]
    return (
        *(store(part.to_numpy(np.float32)) if store else part for part in parts),
        y[train],
        y[test],
    )


def groups(folder):
    """Each group's cases; those on real tables only if `folder` holds them."""

    def table(name, **options):
        path = folder and folder / f"{name}.parquet"
        return [Case(name, partial(real, path, **options))] if path and path.exists() else []

    million = partial(dense, 1_000_000, 28)
    return {
        "gradient": [
            Case("10k x 20", partial(dense, 10_000, 20)),
            Case("100k x 500", partial(dense, 100_000, 500)),
            Case("1M x 28", million),
            Case("1M x 28, 255 leaves", million, n_leaves=255),
            Case("500k x 50, regression", partial(dense, 500_000, 50, regression=True)),
            *table("covertype_93k"),
            *table("give_me_some_credit"),
            *table("letter"),
        ],
        "auto": [
            Case("1M x 28", million),
            Case("1M x 45, regression", partial(dense, 1_000_000, 45, regression=True)),
            Case("3M x 14", partial(dense, 3_000_000, 14)),
            Case("10M x 20", partial(dense, 10_000_000, 20)),
        ],
        "adaboost": [
            Case("2k x 20", partial(dense, 2000, 20)),
            Case("2k x 500", partial(dense, 2000, 500)),
            *table("madelon"),
            Case("100k x 50", partial(dense, 100_000, 50)),
            Case("1M x 28", million),
        ],
        "tables": [
            *table("flights", store=None),
            *table("amazon_access", store=None),
            *table("basehock", store=sparse.csr_matrix),
            Case("200k x 50k, 0.1% stored", partial(scattered, 200_000, 50_000, 0.001)),
        ],
    }
