"""Every interface beside its fastest peer, under the matched settings."""

import argparse
import pickle
import statistics
import tempfile
import time
import warnings
from collections import deque
from functools import partial
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import xgboost
from sklearn import ensemble, tree
from threadpoolctl import threadpool_limits

import fastboost
from benchmarks import libraries
from benchmarks.suite.tables import dense, scattered

_SECONDS_FOR_REPEATS = 0.4
_MOST_REPEATS = 301
_PEERS = libraries.lightgbm, libraries.lightgbm_quantized, libraries.xgboost


def _table(n_rows, n_features, n_classes=2):
    X, _, y, _ = dense(n_rows, n_features, regression=True, n_test=0)
    return X, y.argsort().argsort() * n_classes // n_rows if n_classes else y


def _frame(X, library=pd):
    return library.DataFrame({f"x{k}": column for k, column in enumerate(X.T)})


def _boosters(y, n_threads, ours=None, theirs=None, kind=None):
    """With `theirs`, which are LightGBM's parameters, it is the only peer."""
    kind = kind or ("Regressor" if y.dtype.kind == "f" else "Classifier")
    models = {"fastboost": libraries.fastboost(kind, 31, n_threads).set_params(**ours or {})}
    for make in _PEERS[:2] if theirs else _PEERS:
        models[make.__name__] = make(kind, 31, n_threads).set_params(**theirs or {})
    return models


def _fits(models, X, y, **arguments):
    if X.shape[1] > 1000:  # it then takes minutes
        del models["xgboost"]
    return {name: partial(model.fit, X, y, **arguments) for name, model in models.items()}


def shapes(n_threads):
    """Each group yields names, with a call for each library. Ours comes first."""
    for shape in [
        (1000, 5, 2),
        (1000, 60, 0),
        (600, 5000, 2),
        (3000, 16, 30),
        (5000, 200, 0),
        (30_000, 8, 2),
        (30_000, 40, 7),
        (300_000, 5, 0),
    ]:
        X, y = _table(*shape)
        task = f"{shape[2]} classes" if shape[2] else "regression"
        yield f"fit {shape[0]:,} x {shape[1]:,}, {task}", _fits(_boosters(y, n_threads), X, y)


def tall(n_threads):
    X, y = _table(10_000_000, 5)
    yield "fit 10,000,000 x 5, 2 classes", _fits(_boosters(y, n_threads), X, y)


def options(n_threads):
    (X, y), rng = _table(60_000, 24), np.random.default_rng(0)
    models = partial(_boosters, y, n_threads)
    yield "fit pandas", _fits(models(), _frame(X), y)
    yield "fit polars", _fits(models(), _frame(X, pl), y)
    yield "fit weights", _fits(models(), X, y, sample_weight=rng.exponential(size=len(y)))
    yield "fit missing values", _fits(models(), np.where(rng.random(X.shape) < 0.2, np.nan, X), y)
    levels = {f"x{k}": pd.Categorical(np.floor(X[:, k] * 3 * k).astype(int)) for k in (1, 4, 8, 12)}
    by_level = models()
    by_level["xgboost"].set_params(enable_categorical=True)
    yield "fit categories", _fits(by_level, _frame(X).assign(**levels), y)
    signs, groups = [1, -1, 0] * 8, np.arange(24).reshape(3, 8).tolist()
    monotonic = models({"monotonic_cst": signs}, {"monotone_constraints": signs})
    yield "fit monotonic", _fits(monotonic, X, y)
    apart = models({"interaction_cst": groups}, {"interaction_constraints": groups})
    yield "fit interactions", _fits(apart, X, y)
    halves = models({"max_features": 0.5}, {"feature_fraction_bynode": 0.5})
    yield "fit max_features", _fits(halves, X, y)
    halves = models({"subsample": 0.5}, {"subsample": 0.5, "subsample_freq": 1})
    yield "fit subsample", _fits(halves, X, y)
    watched, held_out = models(), (X[::4].copy(), y[::4].copy())
    watched["xgboost"].fit = partial(watched["xgboost"].fit, verbose=False)
    ours = partial(watched["fastboost"].fit, X, y, X_val=held_out[0], y_val=held_out[1])
    yield "fit validation", _fits(watched, X, y, eval_set=[held_out]) | {"fastboost": ours}
    X, _, y, _ = scattered(30_000, 2000, 0.01)
    yield "fit sparse", _fits(_boosters(y, n_threads), X, y)


def losses(n_threads):
    X, y = _table(60_000, 24, 0)
    amounts = np.exp(y / 3)
    for loss, objective in [
        ("absolute_error", "l1"),
        ("huber", "huber"),
        ("quantile", "quantile"),
        ("poisson", "poisson"),
        ("gamma", "gamma"),
        ("tweedie", "tweedie"),
    ]:
        ours = {"loss": loss, "quantile": 0.9} if loss == "quantile" else {"loss": loss}
        yield (
            f"fit {loss}",
            _fits(_boosters(y, n_threads, ours, {"objective": objective}), X, amounts),
        )
    y, queries = _table(60_000, 24, 5)[1], np.arange(len(y)) // 40
    rankers = _boosters(y, n_threads, None, {"objective": "lambdarank"}, "Ranker")
    ours = partial(rankers["fastboost"].fit, X, y, groups=queries)
    yield "fit ranker", _fits(rankers, X, y, group=np.bincount(queries)) | {"fastboost": ours}


def predictions(n_threads):
    def calls(X, y, *tables):
        models = _boosters(y, n_threads)
        del models["lightgbm_quantized"]
        for name, model in models.items():  # few bins only shorten a peer's fit
            model.set_params(**{} if name == "fastboost" else {"max_bin": 15})
            model.fit(X[:10_000], y[:10_000])
        for name, table in tables:
            yield name, {k: partial(model.predict_proba, table) for k, model in models.items()}

    X, y = _table(60_000, 24)
    sizes = [(f"predict {n:,} rows", X[:n]) for n in (1, 10, 100, 3000, 60_000)]
    yield from calls(X, y, *sizes)
    for library in pd, pl:
        frame, name = _frame(X, library), library.__name__
        yield from calls(
            frame, y, (f"predict {name}", frame), (f"predict {name}, 1 row", frame[:1])
        )
    X, y = _table(20_000, 24, 7)
    yield from calls(X, y, ("predict 7 classes", X), ("predict 7 classes, 1 row", X[:1]))
    X, y = _table(3000, 2000)
    yield from calls(X, y, ("predict 2,000 columns", X), ("predict 2,000 columns, 1 row", X[:1]))
    X, _, y, _ = scattered(30_000, 2000, 0.01)
    yield from calls(X, y, ("predict sparse", X), ("predict sparse, 1 row", X[:1]))


def results(n_threads):
    X, y = _table(20_000, 24)
    ours, light, _, extreme = (model.fit(X, y) for model in _boosters(y, n_threads).values())
    staged = {
        "fastboost": ours,
        "sklearn": libraries.sklearn("Classifier", 31, n_threads).fit(X, y),
    }
    yield "staged", {k: lambda m=m: deque(m.staged_predict_proba(X), 0) for k, m in staged.items()}

    def three(*calls):
        return dict(zip(("fastboost", "lightgbm", "xgboost"), calls, strict=True))

    yield (
        "apply",
        three(
            partial(ours.apply, X),
            partial(light.predict, X, pred_leaf=True),
            partial(extreme.apply, X),
        ),
    )
    booster = extreme.get_booster()
    for rows in X[:1], X[:500]:
        yield (
            f"SHAP of {len(rows)}",
            three(
                partial(ours.shap_values, rows),
                partial(light.predict, rows, pred_contrib=True),
                lambda rows=rows: booster.predict(xgboost.DMatrix(rows), pred_contribs=True),
            ),
        )
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, name) for name in ("a.fastboost", "b.txt", "c.ubj")]
        savers = ours.save, light.booster_.save_model, extreme.save_model
        yield "save", three(*map(partial, savers, paths))
        yield (
            "load",
            three(
                partial(fastboost.load, paths[0]),
                partial(lightgbm.Booster, model_file=paths[1]),
                partial(xgboost.Booster, model_file=paths[2]),
            ),
        )
    yield (
        "pickle and unpickle",
        three(*(lambda m=m: pickle.loads(pickle.dumps(m)) for m in (ours, light, extreme))),
    )


def estimators(n_threads):
    for name, settings in [
        ("AdaBoostClassifier", {"n_estimators": 20}),
        ("AdaBoostRegressor", {"n_estimators": 10}),
        ("DecisionTreeClassifier", {}),
        ("DecisionTreeRegressor", {}),
        ("RandomForestClassifier", {"n_estimators": 20, "n_jobs": n_threads}),
        ("RandomForestRegressor", {"n_estimators": 20, "n_jobs": n_threads}),
    ]:
        X, y = _table(10_000, 12, 0 if "Regressor" in name else 3)
        models = {
            "fastboost": getattr(fastboost, name)(**settings | {"n_jobs": n_threads}),
            "sklearn": getattr(tree if "Tree" in name else ensemble, name)(**settings),
        }
        yield f"fit {name}", _fits(models, X, y)
        for suffix, rows in ("", X), (", 1 row", X[:1]):
            yield (
                f"predict {name}{suffix}",
                {k: partial(m.predict, rows) for k, m in models.items()},
            )


def seconds(call, warms_up):
    if warms_up:
        call()
    time.sleep(0.05)  # until the last library's threads have stopped spinning
    times = []
    while sum(times) < _SECONDS_FOR_REPEATS and len(times) < _MOST_REPEATS:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


GROUPS = {g.__name__: g for g in (shapes, options, losses, predictions, results, estimators, tall)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print(f"{'call':44}{'ms':>10}{'peer ms':>11}  ours is  fastest peer")
    with threadpool_limits(arguments.threads):
        for group in arguments.groups:
            for name, calls in GROUPS[group](arguments.threads):
                times = {k: seconds(call, k == "fastboost") for k, call in calls.items()}
                ours, peer = times.pop("fastboost"), min(times, key=times.get)
                metrics = f"{ours * 1e3:10.3f}{times[peer] * 1e3:11.3f}{times[peer] / ours:8.1f}x"
                print(f"{name:44}{metrics}  {peer}", flush=True)


if __name__ == "__main__":
    main()
