"""Coverage, width and cost of conformal intervals and sets on real tables, with default models."""

import argparse
import math
import time
from pathlib import Path

import numpy as np

from benchmarks.losses import _read
from fastboost import GradientBoostingClassifier, GradientBoostingRegressor

_COVERAGES = 0.5, 0.8, 0.9, 0.95


def intervals(model, calibration, test):
    """Beside the split-conformal constant width, which scores every calibration row."""
    known, errors = (np.abs(y - model.predict(X)) for X, y in (calibration, test))
    (X, y), known = test, np.sort(known)
    is_hard = np.diff(model.predict_interval(X, 0.95))[:, 0].argsort().argsort() >= 0.8 * len(y)
    for coverage in _COVERAGES:
        lower, upper = model.predict_interval(X, coverage).T
        constant = known[math.ceil((len(known) + 1) * coverage) - 1]
        is_in = (lower <= y) & (y <= upper)
        yield {
            "covered": is_in.mean(),
            "width / constant": (upper - lower).mean() / (2 * constant),
            "least sure fifth": is_in[is_hard].mean(),
            "by a constant": (errors <= constant)[is_hard].mean(),
        }


def sets(model, calibration, test):
    X, y = test
    for coverage in _COVERAGES:
        mask = model.predict_set(X, coverage)
        yield {
            "covered": mask[y[:, None] == model.classes_].mean(),
            "size": mask.sum(axis=1).mean(),
            "empty": 1 - mask.any(axis=1).mean(),
        }


def _milliseconds(call, *arguments):
    times = []
    for _ in range(7):
        started = time.perf_counter()
        call(*arguments)
        times.append(1000 * (time.perf_counter() - started))
    return f"{call.__name__} {np.median(times):.1f} ms"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of Parquet files whose label is `target`")
    parser.add_argument("tables", nargs="+")
    parser.add_argument("--splits", type=int, default=20)
    parser.add_argument("--classes", action="store_true", help="measure sets, not intervals")
    options = parser.parse_args()
    kind = GradientBoostingClassifier if options.classes else GradientBoostingRegressor
    for name in options.tables:
        X, metrics = _read(options.folder, name), []
        y = X.pop("target").to_numpy()
        for seed in range(options.splits):
            rows = np.random.default_rng(seed).permutation(len(y))
            parts = np.split(rows, [len(y) * 3 // 5, len(y) * 4 // 5])
            train, calibration, test = ((X.iloc[part], y[part]) for part in parts)
            model = kind(n_jobs=1, random_state=seed).fit(*train).calibrate(*calibration)
            metrics.append([*(sets if options.classes else intervals)(model, calibration, test)])
        conformal = model.predict_set if options.classes else model.predict_interval
        times = [_milliseconds(call, test[0]) for call in (model.predict, conformal)]
        print(name, len(test[1]), *times, _milliseconds(model.calibrate, *calibration), sep=", ")
        for coverage, splits in zip(_COVERAGES, zip(*metrics, strict=True), strict=True):
            columns = {key: [split[key] for split in splits] for key in splits[0]}
            shown = (f"{key} {np.mean(v):.3f} (sd {np.std(v):.3f})" for key, v in columns.items())
            print(f"  {coverage:.2f}", *shown, sep="  ", flush=True)


if __name__ == "__main__":
    main()
