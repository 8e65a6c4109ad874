"""Pricing, quantiles and ranking on real tables, beside LightGBM under the matched settings."""

import statistics
import time

import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.model_selection import train_test_split

from benchmarks.suite.tables import MATCHED

_REPEATS = 5
_POWERS = {"poisson": 1, "tweedie": 1.5, "gamma": 2}
_QUANTILES = [0.05, 0.5, 0.95]


def _read(folder, name):
    frame = pd.read_parquet(folder / f"{name}.parquet")
    return frame.astype(dict.fromkeys(frame.select_dtypes(exclude=["number", bool]), "category"))


def pricing(frame, loss, exposure, ours, theirs):
    """Each task returns (fit, held-out metric of what that returns) for both libraries."""
    y = frame.pop("target").to_numpy(float)
    offset = np.log(frame.pop(exposure).to_numpy(float)) if exposure else np.zeros(len(y))
    X, X_test, y, y_test, offset, offset_test = train_test_split(frame, y, offset, random_state=0)
    start = np.log(y.sum() / np.exp(offset).sum())  # given an offset, LightGBM fits no constant

    def deviance(rates):
        return metrics.mean_tweedie_deviance(
            y_test, rates * np.exp(offset_test), power=_POWERS[loss]
        )

    return [
        (
            lambda: ours("Regressor", loss=loss).fit(X, y, offset=offset),
            lambda m: deviance(m.predict(X_test)),
        ),
        (
            lambda: theirs("Regressor", objective=loss).fit(X, y, init_score=offset + start),
            lambda m: deviance(m.predict(X_test) * np.exp(start)),
        ),
    ]


def quantiles(frame, ours, theirs):
    y = frame.pop("target").to_numpy(float)
    X, X_test, y, y_test = train_test_split(frame, y, random_state=0)

    def pinball(columns):
        pairs = zip(columns, _QUANTILES, strict=True)
        return np.mean([metrics.mean_pinball_loss(y_test, p, alpha=q) for p, q in pairs])

    return [
        (
            lambda: ours("Regressor", loss="quantile", quantile=_QUANTILES).fit(X, y),
            lambda model: pinball(model.predict(X_test).T),
        ),
        (
            lambda: [
                theirs("Regressor", objective="quantile", alpha=q).fit(X, y) for q in _QUANTILES
            ],
            lambda models: pinball([model.predict(X_test) for model in models]),
        ),
    ]


def ranking(frame, ours, theirs):
    frame = frame.sort_values("qid", kind="stable")
    y, queries, is_test = (frame.pop(name).to_numpy() for name in ("target", "qid", "is_test"))
    X, train = frame.to_numpy(), ~is_test
    sizes = np.unique(queries[train], return_counts=True)[1]

    def ndcg(model):
        """Over the test queries that have a relevant row."""
        scores = model.predict(X)
        tests = [queries == q for q in np.unique(queries[is_test & (y > 0)])]
        return np.mean([metrics.ndcg_score([2.0 ** y[q] - 1], [scores[q]], k=10) for q in tests])

    return [
        (lambda: ours("Ranker").fit(X[train], y[train], groups=queries[train]), ndcg),
        (lambda: theirs("Ranker").fit(X[train], y[train], group=sizes), ndcg),
    ]


def compare(folder, n_threads):
    import lightgbm

    import fastboost

    if folder is None:
        raise SystemExit("The losses group needs --data.")
    makers = (
        lambda kind, **own: getattr(fastboost, f"GradientBoosting{kind}")(
            **MATCHED, **own, n_jobs=n_threads
        ),
        lambda kind, **own: getattr(lightgbm, f"LGBM{kind}")(**own, n_jobs=n_threads, verbose=-1),
    )
    claims = _read(folder, "bemtpl97")
    tasks = {
        "fremtpl2freq, Poisson deviance": pricing(
            _read(folder, "fremtpl2freq"), "poisson", "Exposure", *makers
        ),
        "bemtpl97, Tweedie deviance": pricing(claims.copy(), "tweedie", "expo", *makers),
        "bemtpl97, gamma deviance": pricing(
            claims[claims.target > 0].copy(), "gamma", None, *makers
        ),
        "diamonds, pinball of 3 quantiles": quantiles(_read(folder, "diamonds"), *makers),
        "mq2008, NDCG@10": ranking(_read(folder, "mq2008"), *makers),
    }
    print(f"{'task':34}   seconds  LightGBM  ours is  held out  LightGBM")
    leads = []
    for name, sides in tasks.items():
        metrics = [metric(fit()) for fit, metric in sides]  # compiles, too
        ours, theirs = np.median(
            [[_time(fit) for fit, _ in sides] for _ in range(_REPEATS)], axis=0
        )
        leads.append(theirs / ours)
        print(
            f"{name:34}{ours:10.3f}{theirs:10.3f}{leads[-1]:8.1f}x{metrics[0]:10.4f}{metrics[1]:10.4f}"
        )
    print(f"Geometric mean {statistics.geometric_mean(leads):.1f}x, least {min(leads):.1f}x")


def _time(work):
    time.sleep(0.2)  # until the other library's threads have stopped spinning
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
