"""The table behind tests/fixtures. Run this file to add the fixtures of a new format."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd

import fastboost
from fastboost.model.io.state import FORMAT
from fastboost.vision import CascadeDetector

FIXTURES = Path(__file__).parent / "fixtures"


def table():
    """Plain arithmetic, so that no library's random numbers can change it."""
    k = np.arange(400)
    frame = pd.DataFrame(
        {
            "size, cm": np.where(k % 11 == 0, np.nan, k * 37 % 101 / 10),
            "città": np.array(["Roma", "Bari", None, "Pisa", "Forlì"], object)[k * 3 % 5],
            "code": pd.Categorical(k * k % 7),
            "when": pd.Timestamp("2020-01-01", tz="UTC") + pd.to_timedelta(k * 13 % 97, unit="D"),
        }
    )
    return frame, k * 37 % 101 / 50 + k * 3 % 5 % 2 + k * k % 7 / 4 + (k * 13 % 97 > 40)


def scores(model):
    methods = "decision_function", "predict_proba", "predict"
    return next(getattr(model, name) for name in methods if hasattr(model, name))(table()[0])


def fit_each_kind():
    X, y = table()
    trees = {"n_estimators": 4, "max_leaf_nodes": 6, "early_stopping": True, "random_state": 0}
    names = np.array(["low", "mid", "top"])[np.digitize(y, [2, 3])]
    return {
        "adaboost": fastboost.AdaBoostClassifier(n_estimators=12).fit(X, y > 2.5),
        "samme": fastboost.AdaBoostClassifier(n_estimators=12).fit(X, names),
        "binary": fastboost.GradientBoostingClassifier(**trees).fit(X, (y > 2.5) * 7),
        "multiclass": fastboost.GradientBoostingClassifier(**trees).fit(X, names.astype(object)),
        "labels": fastboost.GradientBoostingClassifier(**trees).fit(X, y[:, None] > [2, 3]),
        "poisson": fastboost.GradientBoostingRegressor(
            **trees, loss="poisson", monotonic_cst={"when": 1}
        ).fit(X, y),
        "quantiles": fastboost.GradientBoostingRegressor(
            **trees, loss="quantile", quantile=[0.1, 0.9]
        ).fit(X, y),
        "ranker": fastboost.GradientBoostingRanker(**trees).fit(X, y, groups=np.arange(400) // 20),
        "regressor": fastboost.GradientBoostingRegressor(**trees).fit(X, y),
        "derived": fastboost.GradientBoostingClassifier(
            random_state=0, categorical_features=["when"]
        ).fit(pd.concat([X, X]), np.tile(names, 2), callback=lambda round_, _: round_ == 2),
        "median": fastboost.AdaBoostRegressor(n_estimators=4, random_state=0)
        .fit(X, y)
        .calibrate(X, y + 0.01),
        "tree": fastboost.DecisionTreeClassifier(max_depth=3).fit(X, y[:, None] > [2, 3]),
        "forest": fastboost.RandomForestClassifier(
            20, max_depth=2, oob_score=True, random_state=0
        ).fit(X, names),
    }


def windows():
    """Plain arithmetic again. Every third has a dark bar."""
    k = np.arange(90)[:, None, None] * 64 + np.arange(64).reshape(8, 8)
    has_bar = np.arange(90) % 3 == 0
    return k * k % 31 - 25.0 * (has_bar[:, None, None] & (k % 8 == 3)), has_bar


def keep(model, stem, **expected):
    model.save(stem.with_suffix(".fastboost"))
    stem.with_suffix(".pickle").write_bytes(pickle.dumps(model, protocol=5))
    lists = {name: values[:30].tolist() for name, values in expected.items()}
    stem.with_suffix(".json").write_text(json.dumps(lists) + "\n")


if __name__ == "__main__":
    folder = FIXTURES / f"format-{FORMAT}"
    folder.mkdir()  # those of a released format must never change
    for name, model in fit_each_kind().items():
        bounds = {"bounds": model.predict_interval(table()[0])} if name == "median" else {}
        keep(
            model,
            folder / name,
            scores=scores(model),
            predictions=model.predict(table()[0]),
            **bounds,
        )
    detector = CascadeDetector(max_stages=2, max_windows=50, random_state=0).fit(*windows())
    keep(detector, folder / "detector", scores=detector.decision_function(windows()[0]))
