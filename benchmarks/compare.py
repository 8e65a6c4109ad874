"""fastboost beside its peers, in one run: fit time, peak memory and held-out loss."""

import argparse
import platform
import statistics
import time
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import libraries, losses, prediction
from benchmarks.cases import groups
from benchmarks.measure import measure, rounds_to_reach
from benchmarks.suite.tables import dense

GROUPS = ["gradient", "auto", "adaboost", "tables", "losses", "scaling", "frames", "prediction"]


def compare(group, cases, peers, n_threads):
    print(f"{'table':26}{'library':20}   seconds  ours is  peak MB     loss   error")
    leads = []
    for case in cases:
        parts, times, held_out = case.load(), [], []
        ours, *others = libraries.BY_GROUP[group]
        for make in ours, *(other for other in others if peers in other.__name__):
            seconds, peak, loss, error = measure(make, parts, case.n_leaves, n_threads)
            if make is libraries.sklearn_stumps:
                seconds *= libraries.N_STUMPS / libraries.TIMED_SKLEARN_STUMPS
                loss = error = np.nan
            times.append(seconds)
            held_out.append(loss)
            row = (
                f"{seconds:10.3f}{seconds / times[0]:8.1f}x{peak / 1e6:9.0f}{loss:9.4f}{error:8.4f}"
            )
            print(f"{case.name:26}{make.__name__:20}{row.replace('nan', '  -')}", flush=True)
        if group == "auto":
            given, fastest = (ours, parts, case.n_leaves, n_threads), 1 + np.argmin(times[1:])
            n_rounds = rounds_to_reach(held_out[fastest], *given)
            times[0] = measure(*given, n_estimators=n_rounds).seconds if n_rounds else np.nan
            label = f"  {n_rounds} rounds reach the fastest peer's loss"
            print(f"{label:46}{times[0]:10.3f}{times[fastest] / times[0]:8.1f}x", flush=True)
        leads.append(min(times[1:]) / times[0])
    mean = statistics.geometric_mean(leads)
    print(f"Over the fastest peer: geometric mean {mean:.1f}x, least {min(leads):.1f}x")
    if group == "adaboost":
        print(f"scikit-learn's times are scaled up from {libraries.TIMED_SKLEARN_STUMPS} rounds.")


def scaling(n_threads):
    print(f"{'table':26}{'library':20}{'seconds':>10}{'bytes a cell':>14}")
    for n_rows in 400_000, 4_000_000:
        parts = dense(n_rows, 50)
        for make in libraries.fastboost, libraries.fastboost_stumps:
            result, name = measure(make, parts, 31, n_threads), f"{n_rows:,} x 50"
            per_cell = result.peak_bytes / parts[0].size
            print(f"{name:26}{make.__name__:20}{result.seconds:10.3f}{per_cell:14.2f}", flush=True)


def frames(n_threads):
    import polars as pl
    import pyarrow as pa

    print(f"{'table':26}{'container':20}{'fit':>10}{'predict':>10}   (times the array's)")
    for shape in (500_000, 28), (50_000, 500):
        X, _, y, _ = dense(*shape)
        columns = {f"x{k}": column.copy() for k, column in enumerate(X.T)}
        containers = {
            "array": X,
            "pandas": pd.DataFrame(columns),
            "polars": pl.DataFrame(columns),
            "arrow": pa.table(columns),
        }
        model = libraries.fastboost("Classifier", 31, n_threads)
        times = {name: [] for name in containers}
        for _ in range(5):  # in turns, so that a slow spell falls on all alike
            for name, table in containers.items():
                start = time.perf_counter()
                model.fit(table, y)
                fitted = time.perf_counter()
                model.predict_proba(table)
                times[name].append((fitted - start, time.perf_counter() - fitted))
        for name in list(containers)[1:]:
            fit, predict = np.median(times[name], axis=0) / np.median(times["array"], axis=0)
            print(
                f"{f'{shape[0]:,} x {shape[1]}':26}{name:20}{fit:10.2f}{predict:10.2f}", flush=True
            )


def versions():
    for name in "fastboost-ml", "numba", "lightgbm", "xgboost", "xgboost-cpu", "scikit-learn":
        try:
            yield f"{name} {version(name)}"
        except PackageNotFoundError:
            continue


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=GROUPS[:3])
    parser.add_argument("--data", type=Path, help="a folder of real tables, as NAME.parquet")
    parser.add_argument("--only", default="", help="run the tables whose name contains this")
    parser.add_argument("--peers", default="", help="and likewise the peers")
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    print(
        f"{arguments.threads} threads, Python {platform.python_version()},", ", ".join(versions())
    )
    for group in arguments.groups:
        print()
        if group in libraries.BY_GROUP:
            if cases := [c for c in groups(arguments.data)[group] if arguments.only in c.name]:
                compare(group, cases, arguments.peers, arguments.threads)
        elif group == "losses":
            losses.compare(arguments.data, arguments.threads)
        else:
            {"scaling": scaling, "frames": frames, "prediction": prediction.compare}[group](
                arguments.threads
            )


if __name__ == "__main__":
    main()
