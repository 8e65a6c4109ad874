"""Export the default model of real tables, and run it in onnxruntime and LightGBM.

python benchmarks/export.py FOLDER adult letter [--models FOLDER]
"""

import argparse
import time
from pathlib import Path

import lightgbm
import numpy as np
import onnxruntime
import pandas as pd

import fastboost
from fastboost.export import lightgbm_inputs, onnx_inputs, to_lightgbm, to_onnx

N_ROWS = 2000  # that are predicted


def timed(function, *args, **kwargs):
    start = time.perf_counter()
    return function(*args, **kwargs), time.perf_counter() - start


def default_model(X, y, kept):
    if kept and kept.exists():
        return fastboost.load(kept)
    is_regression = y.dtype.kind == "f"
    kind = "GradientBoostingRegressor" if is_regression else "GradientBoostingClassifier"
    model = getattr(fastboost, kind)(n_jobs=1, random_state=0).fit(X, y)
    if kept:
        model.save(kept)
    return model


def in_onnxruntime(model, X):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    data, exporting = timed(lambda: to_onnx(model).SerializeToString())
    session, loading = timed(onnxruntime.InferenceSession, data, options)
    results, predicting = timed(session.run, None, onnx_inputs(model, X))
    return results[-1], len(data), exporting, loading, predicting


def in_lightgbm(model, X):
    text, exporting = timed(to_lightgbm, model)
    booster, loading = timed(lightgbm.Booster, model_str=text)
    results, predicting = timed(booster.predict, lightgbm_inputs(model, X), num_threads=1)
    return results.reshape(len(X), -1), len(text), exporting, loading, predicting


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of Parquet files with a column `target`")
    parser.add_argument("names", nargs="+")
    parser.add_argument("--models", type=Path, help="a folder that keeps the fitted models")
    arguments = parser.parse_args()
    for name in arguments.names:
        X = pd.read_parquet(arguments.folder / f"{name}.parquet")
        y = X.pop("target")
        model = default_model(X, y, arguments.models and arguments.models / f"{name}.fastboost")
        X, predict = X[:N_ROWS], getattr(model, "predict_proba", model.predict)
        expected, seconds = predict(X).reshape(len(X), -1), timed(predict, X)[1]
        forest, transforms = model._model.forest, model._model.transforms
        n_keys = sum(len(transform.state().get("keys", ())) for transform in transforms)
        print(
            f"{name}: {forest.n_trees} trees, {len(forest.trees.nodes)} nodes, "
            f"{sum(map(len, transforms))} derived, {n_keys} keys, predict {seconds:.3f} s"
        )
        for run in (in_onnxruntime, in_lightgbm):
            results, size, *times = run(model, X)
            error = np.abs(results - expected[:, -results.shape[1] :]).max()
            steps = "export {:.2f} s, load {:.2f} s, predict {:.3f} s".format(*times)
            print(f"  {run.__name__}: {size / 1e6:.1f} MB, {steps}, error {error:.0e}", flush=True)


if __name__ == "__main__":
    main()
