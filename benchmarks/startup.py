"""How long a script takes to import, fit and predict, beside `import sklearn.ensemble`."""

import os
import statistics
import subprocess
import sys
import tempfile
import time

_SCRIPT = """
import numpy as np
from fastboost import {}
X = np.random.default_rng(0).normal(size=(2000, 10))
{}.fit(X, X[:, 0] + X[:, 1] ** 2 > 1).predict(X)
"""
_MODELS = [
    "GradientBoostingClassifier()",
    "GradientBoostingClassifier(n_estimators=100)",
    "AdaBoostClassifier()",
]


def _seconds(code, cache, repeats):
    times, variables = [], os.environ | {"NUMBA_CACHE_DIR": cache}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    for _ in range(repeats):
        start = time.perf_counter()
        subprocess.run([sys.executable, "-c", code], env=variables, check=True, capture_output=True)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main():
    print(f"{'seconds, and times the import':46}{'import':>8}{'empty cache':>16}{'filled':>16}")
    for model in _MODELS:
        script = _SCRIPT.format(model.partition("(")[0], model)
        with tempfile.TemporaryDirectory() as cache:
            unit = _seconds("import sklearn.ensemble", cache, 3)
            times = _seconds(script, cache, 1), _seconds(script, cache, 3)
        print(f"{model:46}{unit:8.2f}", *(f"{t:8.2f}{t / unit:6.1f}x" for t in times), flush=True)


if __name__ == "__main__":
    main()
