"""Probabilities from 100 trees, for a batch and for one row. Each library has its own model."""

import os
import statistics
import subprocess
import tempfile
import time
import timeit
from functools import partial

import numpy as np

from benchmarks import libraries
from benchmarks.suite.tables import dense

# lleaves needs an older llvmlite than Numba does, so it runs in the Python that this names.
_LLEAVES_PYTHON = os.environ.get("LLEAVES_PYTHON")
_LLEAVES = """
import sys, timeit, lleaves, numpy as np
model, X = lleaves.Model("model.txt"), np.load("X.npy")
model.compile()
for rows, n_jobs, repeats in (X, int(sys.argv[1]), 9), (X[:1], 1, 301):
    print(np.median(timeit.repeat(lambda: model.predict(rows, n_jobs), number=1, repeat=repeats)))
"""


def _seconds(model, X):
    time.sleep(0.1)  # until the last library's threads have stopped spinning
    return [
        statistics.median(timeit.repeat(partial(model.predict_proba, rows), number=1, repeat=n))
        for rows, n in ((X, 9), (X[:1], 301))
    ]


def _lleaves_seconds(model, X, n_threads):
    with tempfile.TemporaryDirectory() as folder:
        model.booster_.save_model(f"{folder}/model.txt")
        np.save(f"{folder}/X.npy", X)
        command = [_LLEAVES_PYTHON, "-c", _LLEAVES, str(n_threads)]
        return list(map(float, subprocess.check_output(command, cwd=folder).split()))


def compare(n_threads):
    print(f"{'table':26}{'library':12}  batch ms  ours is  one row us  ours is")
    for n_rows, n_features, n_leaves in (100_000, 28, 31), (100_000, 28, 255), (20_000, 500, 31):
        X, _, y, _ = dense(n_rows, n_features)
        train, settings = (X[::4], y[::4]), ("Classifier", n_leaves, n_threads)
        makers = libraries.fastboost, libraries.xgboost, libraries.catboost
        times = {make.__name__: _seconds(make(*settings).fit(*train), X) for make in makers}
        if _LLEAVES_PYTHON and n_leaves == 31:  # larger trees take it long to compile
            times["lleaves"] = _lleaves_seconds(
                libraries.lightgbm(*settings).fit(*train), X, n_threads
            )
        for name, (batch, one) in times.items():
            print(
                f"{f'{n_rows:,} x {n_features}, {n_leaves} leaves':26}{name:12}{batch * 1e3:10.1f}"
                f"{batch / times['fastboost'][0]:8.1f}x{one * 1e6:12.1f}"
                f"{one / times['fastboost'][1]:8.1f}x"
            )
