"""Random forests and AdaBoost's other learners beside scikit-learn's, on real tables."""

import argparse
import statistics
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import ensemble, tree
from sklearn.model_selection import train_test_split

import fastboost

FORESTS = """madelon splice phoneme abalone cpu_act magic letter california_housing electricity
    adult diamonds covertype_93k diabetes130 give_me_some_credit""".split()  # noqa: SIM905
DEPTH_THREE = ["diabetes130", "give_me_some_credit", "flights", "kddcup99"]
R2 = ["bemtpl97", "fremtpl2freq"]
TEN_CLASSES = ["letter", "kddcup99"]
REGRESSIONS = {"abalone", "cpu_act", "california_housing", "diamonds", *R2}


def numbers(path, n_classes=None):
    """Both libraries get the same float32 array, with text as codes and -1 for a gap."""
    frame = pd.read_parquet(path).drop(columns="is_test", errors="ignore")
    if n_classes:
        frame = frame[frame["target"].isin(frame["target"].value_counts().index[:n_classes])]
    y = frame.pop("target").to_numpy()
    y = y.astype(float) if path.stem in REGRESSIONS else np.unique(y, return_inverse=True)[1]
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        frame[name] = pd.factorize(frame[name], sort=True)[0]
    return train_test_split(np.nan_to_num(frame.to_numpy(np.float32), nan=-1), y, random_state=0)


def run(model, parts, repeats):
    X, X_test, y, y_test = parts
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        model.fit(X, y)
        times.append(time.perf_counter() - start)
    start = time.perf_counter()
    score = model.score(X_test, y_test)
    return statistics.median(times), time.perf_counter() - start, score, len(model.estimators_)


def compare(title, paths, make, n_classes=None):
    print(f"\n{title:22}   fit s  theirs    ratio  predict    score  theirs    rounds")
    ratios = []
    for path in filter(Path.exists, paths):
        parts = numbers(path, n_classes)
        kind = "Regressor" if path.stem in REGRESSIONS else "Classifier"
        ours, theirs = run(make(fastboost, kind), parts, 3), run(make(ensemble, kind), parts, 1)
        ratios.append(theirs[0] / theirs[3] / (ours[0] / ours[3]))  # R2 may end at any round
        print(
            f"{path.stem:22}{ours[0]:8.3f}{theirs[0]:8.2f}{ratios[-1]:8.1f}x"
            f"{theirs[1] / ours[1]:8.1f}x{ours[2]:9.4f}{theirs[2]:8.4f}{ours[3]:6}{theirs[3]:4}",
            flush=True,
        )
    print(f"Geometric mean {statistics.geometric_mean(ratios):.1f}x, least {min(ratios):.1f}x")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of tables, as NAME.parquet")
    parser.add_argument("--groups", nargs="+", default=["forests", "trees", "r2", "stumps"])
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")

    def forest(library, kind):
        return getattr(library, f"RandomForest{kind}")(n_jobs=arguments.threads, random_state=0)

    def boosted(depth, n_rounds):
        def make(library, kind):
            learner = getattr(tree, f"DecisionTree{kind}")(max_depth=depth)
            model = getattr(library, f"AdaBoost{kind}")(
                learner, n_estimators=n_rounds, random_state=0
            )
            return model.set_params(n_jobs=arguments.threads) if library is fastboost else model

        return make

    groups = {
        "forests": (FORESTS, forest),
        "trees": (DEPTH_THREE, boosted(3, 50)),
        "r2": (R2, boosted(3, 50)),
        "stumps": (TEN_CLASSES, boosted(1, 200), 10),
    }
    for title in arguments.groups:
        names, *rest = groups[title]
        compare(title, [arguments.data / f"{name}.parquet" for name in names], *rest)


if __name__ == "__main__":
    main()
