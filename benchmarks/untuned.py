"""Held-out loss and fit time with no tuning, on the real tables of a folder.

The folder's `index.json` lists each table's `name`, its `task`, and whether it is in the `arena`.
"""

import argparse
import json
import statistics
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split


def fastboost(kind, frame, n_threads, effort):
    import fastboost

    make = getattr(fastboost, f"GradientBoosting{kind}")
    return make(effort=effort, n_jobs=n_threads, random_state=0), frame, {}


def chimeraboost(kind, frame, n_threads):
    import chimeraboost

    text = frame.select_dtypes(exclude=["number", "bool"]).columns
    frame = frame.astype({name: object if name in text else float for name in frame})
    model = getattr(chimeraboost, f"ChimeraBoost{kind}")(thread_count=n_threads, random_state=0)
    positions = [frame.columns.get_loc(name) for name in text]
    return model, frame.fillna(dict.fromkeys(text, "?")), {"cat_features": positions or None}


def lightgbm(kind, frame, n_threads):
    import lightgbm

    text = frame.select_dtypes(exclude=["number", "bool"]).columns
    frame = frame.astype({name: "category" if name in text else float for name in frame})
    model = getattr(lightgbm, f"LGBM{kind}")(n_jobs=n_threads, verbose=-1)
    return model, frame.set_axis([f"c{k}" for k in range(frame.shape[1])], axis=1), {}


LIBRARIES = {"chimeraboost": chimeraboost, "lightgbm": lightgbm} | {
    f"effort{level}": lambda *given, level=level: fastboost(*given, level) for level in (1, 2, 3)
}


def run(library, path, classifies, n_threads):
    """The mean loss and the median time, over three splits of a small table or one of a large."""
    frame = pd.read_parquet(path).drop(columns="is_test", errors="ignore")
    y = frame.pop("target").to_numpy()
    y = np.unique(y, return_inverse=True)[1] if classifies else y.astype(float)
    model, frame, options = LIBRARIES[library](
        "Classifier" if classifies else "Regressor", frame, n_threads
    )
    losses, times = [], []
    for seed in range(3 if len(y) < 12_000 else 1):
        X, X_test, train, test = train_test_split(
            frame, y, random_state=seed, stratify=y if classifies else None
        )
        start = time.perf_counter()
        model.fit(X, train, **options)
        times.append(time.perf_counter() - start)
        if classifies:
            losses.append(log_loss(test, model.predict_proba(X_test).astype(float)))
        else:
            losses.append(root_mean_squared_error(test, model.predict(X_test)))
    return statistics.fmean(losses), statistics.median(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument(
        "--libraries", nargs="+", choices=LIBRARIES, default=["chimeraboost", "effort2"]
    )
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print(f"{'loss and seconds':22}" + "".join(f"{name:>20}" for name in arguments.libraries))
    results = []
    for entry in json.loads((arguments.data / "index.json").read_text()):
        if entry["arena"]:
            given = (
                arguments.data / f"{entry['name']}.parquet",
                entry["task"] in ("binary", "multiclass"),
            )
            results.append([run(name, *given, arguments.threads) for name in arguments.libraries])
            print(
                f"{entry['name']:22}" + "".join(f"{a:12.5g}{b:8.2f}" for a, b in results[-1]),
                flush=True,
            )
    means = np.exp(np.log(results).mean(axis=0))
    print(f"{'over the first':22}" + "".join(f"{a:12.3f}{b:8.2f}" for a, b in means / means[0]))


if __name__ == "__main__":
    main()
