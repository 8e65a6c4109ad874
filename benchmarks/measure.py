"""Measure one fit in a process of its own, so that no library's threads or memory linger."""

import multiprocessing
import os
import re
import statistics
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from sklearn.metrics import log_loss, root_mean_squared_error

_SECONDS_FOR_REPEATS = 2
_MOST_REPEATS = 9
_WARM_UP_ROWS = 70_000  # enough to take every path that a larger table takes


class Result(NamedTuple):
    seconds: float  # the median of the repeats
    peak_bytes: float  # beyond what the process held before the fit; NaN except on Linux
    loss: float  # log loss or RMSE, held out
    error: float  # NaN for a regression


def measure(make, parts, n_leaves, n_threads, **options):
    os.environ["OMP_NUM_THREADS"] = str(n_threads)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measure, make, parts, n_leaves, n_threads, options).result()


def _measure(make, parts, n_leaves, n_threads, options):
    warnings.simplefilter("ignore")
    X, X_test, y, y_test = parts
    regression = y.dtype.kind == "f"
    model = make("Regressor" if regression else "Classifier", n_leaves, n_threads)
    model.set_params(**options)
    if make.__name__.startswith("fastboost"):  # compile, or load what was compiled
        rounds = model.n_estimators
        model.set_params(n_estimators=2).fit(X[:_WARM_UP_ROWS], y[:_WARM_UP_ROWS])
        model.set_params(n_estimators=rounds)
    elif hasattr(X, "columns"):  # peers get their categories ready-made
        text = X.select_dtypes(exclude="number").columns
        X = X.astype(dict.fromkeys(text, "category"))
        X_test = X_test.astype(dict.fromkeys(text, "category"))

    before, times = _reset_peak(), []
    while sum(times) < _SECONDS_FOR_REPEATS and len(times) < _MOST_REPEATS:
        start = time.perf_counter()
        model.fit(X, y)
        times.append(time.perf_counter() - start)
        if len(times) == 1:
            peak = _peak() - before
    seconds = statistics.median(times)
    if regression:
        return Result(
            seconds, peak, root_mean_squared_error(y_test, model.predict(X_test)), float("nan")
        )
    loss = log_loss(y_test, model.predict_proba(X_test))
    return Result(seconds, peak, loss, 1 - model.score(X_test, y_test))


def rounds_to_reach(loss, make, parts, n_leaves, n_threads):
    """The fewest that give this held-out loss, or None if twice the usual number do not."""
    X, X_test, y, y_test = parts
    regression = y.dtype.kind == "f"
    model = make("Regressor" if regression else "Classifier", n_leaves, n_threads)
    model.set_params(n_estimators=2 * model.n_estimators).fit(X, y)
    stages = (model.staged_predict if regression else model.staged_predict_proba)(X_test)
    metric = root_mean_squared_error if regression else log_loss
    return next((k for k, stage in enumerate(stages, 1) if metric(y_test, stage) <= loss), None)


def _reset_peak():
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).malloc_trim(0)  # or the fit would reuse freed memory unseen
        Path("/proc/self/clear_refs").write_text("5")
    return _peak()


def _peak():
    if sys.platform != "linux":
        return float("nan")
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
