"""Time explanations beside LightGBM, shap and scikit-learn, on the same trees.

python -m benchmarks.explaining [--data FOLDER] [--threads 2] [PART ...]
"""

import argparse
import statistics
import time
from dataclasses import replace
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import shap
from sklearn import inspection

from benchmarks.suite.tables import MATCHED, dense
from fastboost import DecisionTreeRegressor, GradientBoostingRegressor
from fastboost.model.forest import Forest
from fastboost.model.trees import NODE, TreeList, Trees


def timed(call, budget=0.3):
    """The median seconds of the calls that fit in the budget, and the result."""
    times = []
    while sum(times) < budget:
        start, result = time.perf_counter(), call()
        times.append(time.perf_counter() - start)
    return statistics.median(times), result


def report(name, ours, theirs):
    ours()  # compile
    (our_time, found), (their_time, wanted) = timed(ours), timed(theirs)
    print(
        f"| {name} | {our_time * 1e3:.3g} ms | {their_time * 1e3:,.4g} ms | "
        f"{their_time / our_time:.1f}x | {np.abs(found - wanted).max():.0e} |",
        flush=True,
    )


def converted(booster, X, n_threads):
    """An estimator that holds a booster's trees, which split on numbers with none missing."""
    trees = TreeList()
    for tree in booster.dump_model()["tree_info"]:
        queue, size = [tree["tree_structure"]], 2 * tree["num_leaves"] - 1
        nodes, values = np.zeros(size, NODE), np.zeros((size, 1))
        for node, value, given in zip(nodes, values, queue, strict=True):
            node["n_rows"] = given.get("internal_count") or given["leaf_count"]
            value[0] = given.get("leaf_value", 0)
            if "threshold" in given:
                node["left"], node["feature"] = len(queue), given["split_feature"]
                node["threshold"] = given["threshold"]
                queue += [given["left_child"], given["right_child"]]
        trees.append(Trees(nodes, values, np.array([0, size]), np.array([0]), np.empty(0, "u8")))
    model = DecisionTreeRegressor(n_jobs=n_threads).fit(X[:2], [0, 1])
    model._model = replace(model._model, forest=Forest(np.zeros(1), trees.finish(), 1, X.shape[1]))
    return model


def trained(X, y, n_leaves, n_threads, n_trees=100, **settings):
    settings |= {"num_leaves": n_leaves, "num_threads": n_threads, "verbose": -1}
    booster = lightgbm.train(settings, lightgbm.Dataset(X, y), n_trees)
    return converted(booster, X, n_threads), booster


def contributions(name, model, booster, X, sizes):
    for rows in (X[:size] for size in sizes):
        report(
            f"{name}, {len(rows):,} rows",
            lambda rows=rows: model.shap_values(rows),
            lambda rows=rows: booster.predict(rows, pred_contrib=True, num_threads=model.n_jobs)[
                :, :-1
            ],
        )


def values(name, X, y, n_threads):
    for n_leaves, most in (31, 10_000), (255, 1000):
        model, booster = trained(X, y, n_leaves, n_threads)
        contributions(f"{name}, {n_leaves} leaves", model, booster, X, (1, 10, 100, most))


def deep(name, X, y, n_threads):
    model, booster = trained(X, y, 8000, n_threads, 3, min_data_in_leaf=1)
    contributions(f"{name}, 3 trees of 8,000 leaves", model, booster, X, (1, 256))


def others(name, X, y, n_threads):
    """Beside shap and scikit-learn, which use one thread here, and so does fastboost."""
    model, booster = trained(X, y, 31, 1)
    background, rows = X[-100:].astype(np.float32), X[:256].astype(np.float32)
    against, alone = shap.TreeExplainer(booster, background), shap.TreeExplainer(booster)
    report(
        f"{name}, 256 rows against 100",
        lambda: model.shap_values(rows, background=background),
        lambda: against.shap_values(rows, check_additivity=False),
    )
    report(
        f"{name}, interactions of 256 rows",
        lambda: model.shap_interaction_values(rows),
        lambda: alone.shap_interaction_values(rows),
    )
    model, rows = GradientBoostingRegressor(**MATCHED, n_jobs=1).fit(X, y), X[:10_000]
    top = np.argsort(-model.feature_importances_).tolist()
    for features, resolution in (top[:1], 100), (top[:2], 20):
        grid = model.partial_dependence(rows, features, grid_resolution=resolution).grid_values
        settings = {"features": features, "custom_values": dict(zip(features, grid, strict=True))}
        report(
            f"{name}, partial dependence on {len(features)}",
            lambda settings=settings: model.partial_dependence(rows, **settings).average,
            lambda settings=settings: (
                inspection.partial_dependence(model, rows, **settings).average
            ),
        )


def main():
    parts = {part.__name__: part for part in (values, deep, others)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--data", type=Path, help="a folder with california_housing.parquet")
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    X, _, y, _ = dense(30_000, 28, regression=True, n_test=0)
    tables = {"synthetic": (X, y)}
    if arguments.data:
        frame = pd.read_parquet(arguments.data / "california_housing.parquet")
        frame = frame.select_dtypes("number").dropna().sample(frac=1, random_state=0)
        tables["california"] = (
            frame.drop(columns="target").to_numpy(float),
            frame["target"].to_numpy(float),
        )
    print("| Case | fastboost | Peer | Ratio | Largest difference |\n|---|---|---|---|---|")
    for part in arguments.parts:
        for name, table in tables.items():
            parts[part](name, *table, arguments.threads)


if __name__ == "__main__":
    main()
