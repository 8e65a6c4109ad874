"""Seeded tables with the damage that real ones have, on which the default fit is judged.

`python tests/damage.py 600` judges so many, and prints those that fail.
"""

import sys
import warnings
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import xlogy

from fastboost import GradientBoostingClassifier, GradientBoostingRanker, GradientBoostingRegressor

N_NEW, QUERY_ROWS, QUANTILE, POWER = 4000, 10, 0.9, 1.5
MARGINS = {"constant": 1.02, "plain": 1.05}
CONTROLS = {
    "constant": {"n_estimators": 1, "min_samples_leaf": 10**6},
    "plain": {"n_estimators": 100},
}
STANDARD_ERRORS = 3  # with 2, some of a thousand comparisons would fail by chance
CLASSES = {"binary": 2, "exponential": 2, "multiclass": 4}
# Each is 0 for a perfect prediction, so that a ratio of two means something.
LOSSES = {
    "squared_error": lambda y, p: (y - p) ** 2,
    "absolute_error": lambda y, p: abs(y - p),
    "huber": lambda y, p: abs(y - p),
    "quantile": lambda y, p: np.maximum(QUANTILE * (y - p), (QUANTILE - 1) * (y - p)),
    "poisson": lambda y, p: xlogy(y, y / p) - y + p,
    "gamma": lambda y, p: y / p - np.log(y / p) - 1,
    "tweedie": lambda y, p: (np.sqrt(y) - np.sqrt(p)) ** 2 / np.sqrt(p),
}
TASKS = [*CLASSES, *LOSSES, "ranker"]


@dataclass(frozen=True)
class Table:
    """The last `N_NEW` rows are new ones, whose targets and number no damage may change."""

    task: str
    X: pd.DataFrame
    y: np.ndarray
    weights: np.ndarray
    groups: np.ndarray | None

    @property
    def n_train(self):
        return len(self.y) - N_NEW

    def training_on(self, rows):
        rows = np.append(rows, self.n_train + np.arange(N_NEW))
        groups = None if self.groups is None else self.groups[rows]
        X = self.X.iloc[rows].reset_index(drop=True)
        return Table(self.task, X, self.y[rows], self.weights[rows], groups)


def clean_table(task, rng, is_grouped=False):
    """In a grouped one, a group's rows are alike and share an effect that nothing explains."""
    n_rows, n_numbers = QUERY_ROWS * int(30 * 20 ** rng.random()) + N_NEW, rng.integers(3, 12)
    groups = np.arange(n_rows) // QUERY_ROWS
    x = rng.normal(size=(n_numbers, n_rows))
    x[1:] += 3 * is_grouped * rng.normal(size=(n_numbers - 1, n_rows))[:, groups]
    x /= x.std(axis=1, keepdims=True)
    town = rng.integers(n_towns := rng.integers(3, 40), size=n_rows)
    X = pd.DataFrame({f"x{k}": own for k, own in enumerate(x)}).assign(town=town.astype(str))

    def signal():
        terms = [x[0], np.sin(2 * x[1]), x[0] * x[2], x[2] > 0.5, rng.normal(size=n_towns)[town]]
        own = rng.normal(size=5) @ np.array(terms) + rng.normal(size=n_numbers) @ x / 4
        own = own / own.std() + is_grouped * 0.7 * rng.normal(size=n_rows)[groups]
        return rng.choice([0.2, 0.7, 1.5]) * (own - own.mean())

    if task in CLASSES:
        y = np.argmax([signal() + rng.gumbel(size=n_rows) for _ in range(CLASSES[task])], axis=0)
    elif task == "ranker":
        y = np.digitize(signal() + rng.normal(size=n_rows), [0, 1, 2])
    elif task in ("poisson", "gamma", "tweedie"):
        mean = np.exp(np.clip(signal() / 2, -3, 3))
        counts = np.full(n_rows, 1) if task == "gamma" else rng.poisson(mean)
        y = {"poisson": counts, "gamma": rng.gamma(2, mean)}.get(task, rng.gamma(2 * counts))
    else:
        y = signal() + rng.normal(size=n_rows) / 2
    return Table(task, X, y, np.ones(n_rows), groups if is_grouped or task == "ranker" else None)


def copies(table, rng):
    counts = rng.integers(rng.integers(1, 3), 5, table.n_train)
    return table.training_on(rng.permutation(np.arange(table.n_train).repeat(counts)))


def weights(table, rng):
    return replace(table, weights=rng.lognormal(rng.normal(0, 3), 1.2, len(table.y)))


def outliers(table, rng):
    """Wild cells, and where targets are numbers, a few wild ones."""
    X, y = table.X.copy(), table.y.copy()
    X.loc[rng.integers(table.n_train, size=5), "x0"] = 1e9
    if table.task in LOSSES:
        y[rng.integers(table.n_train, size=rng.integers(1, 3))] = abs(y).max() * 1000
    return replace(table, X=X, y=y)


def ids(table, rng):
    numbers = np.arange(len(table.y))
    X = table.X.assign(serial=numbers, name=np.char.add("n", numbers.astype(str)))
    return replace(table, X=X)


def noise_columns(table, rng):
    n_rows = len(table.y)
    noise = {f"noise{k}": rng.normal(size=n_rows) for k in range(rng.integers(5, 60))}
    noise |= {f"code{k}": rng.integers(k, size=n_rows).astype(str) for k in (20, 250)}
    return replace(table, X=pd.concat([table.X, pd.DataFrame(noise)], axis=1))


def rare_class(table, rng):
    """Most rows of the last class, or most events, become the first class or zeros."""
    if table.task not in (*CLASSES, "poisson", "tweedie", "ranker"):
        return table
    is_rare = table.y == table.y.max() if table.task in CLASSES else table.y > 0
    is_kept = rng.random(len(table.y)) < max(0.03, 8 / max(is_rare[: table.n_train].sum(), 1))
    return replace(table, y=np.where(is_rare & ~is_kept, 0, table.y))


def units(table, rng):
    X, numbers = table.X.copy(), table.X.select_dtypes(float).columns
    X[numbers] = X[numbers] * 10.0 ** rng.integers(-9, 10, len(numbers))
    factor = 10.0 ** rng.integers(-6, 7) if table.task in LOSSES else 1
    return replace(table, X=X, y=table.y * factor)


def groups(table, rng):
    return clean_table(table.task, rng, is_grouped=True)


def few_rows(table, rng):
    return table.training_on(np.arange(QUERY_ROWS * rng.integers(4, 16)))


DAMAGE = groups, few_rows, rare_class, units, outliers, noise_columns, weights, copies, ids
MIXES = [*combinations(DAMAGE, 1), *combinations(DAMAGE, 2)]


def damaged_table(number):
    """Also what was done to it. Each run of 495 numbers has every task with every mix once."""
    rng, mix = np.random.default_rng(number), MIXES[number % len(MIXES)]
    table = clean_table(TASKS[number % len(TASKS)], rng)
    for damage in mix:
        table = damage(table, rng)
    return table, f"{table.task} with {' and '.join(damage.__name__ for damage in mix)}"


def new_losses(table, **settings):
    """For each new row or query."""
    task, n, settings = table.task, table.n_train, settings | {"n_jobs": 1}
    if task in CLASSES:
        loss = "exponential" if task == "exponential" else "log_loss"
        model = GradientBoostingClassifier(loss=loss, **settings)
    elif task == "ranker":
        model = GradientBoostingRanker(**settings)
    else:
        own = {"quantile": {"quantile": QUANTILE}, "tweedie": {"power": POWER}}.get(task, {})
        model = GradientBoostingRegressor(loss=task, **own, **settings)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        train_groups = None if table.groups is None else table.groups[:n]
        model.fit(table.X[:n], table.y[:n], table.weights[:n], groups=train_groups)
        X, y = table.X[n:], table.y[n:]
        scores = model.predict_proba(X) if task in CLASSES else model.predict(X)
    if task in CLASSES:
        return -np.log((scores * (y[:, None] == model.classes_)).sum(axis=1).clip(1e-9))
    return ranking_losses(y, scores) if task == "ranker" else LOSSES[task](y, scores)


def ranking_losses(relevance, scores):
    """1 - NDCG."""
    gains = 2.0 ** relevance.reshape(-1, QUERY_ROWS) - 1
    discounts = 1 / np.log2(np.arange(QUERY_ROWS) + 2)
    ranked = np.take_along_axis(gains, np.argsort(-scores.reshape(gains.shape)), axis=1)
    ideal = -np.sort(-gains) @ discounts
    return 1 - (ranked @ discounts)[ideal > 0] / ideal[ideal > 0]


def judged(table):
    """For each control: the default's loss over its own, and whether that is clearly too much."""
    default, found = new_losses(table), {}
    for name, settings in CONTROLS.items():
        control = new_losses(table, **settings)
        excess = default - MARGINS[name] * control
        if table.groups is not None and table.task != "ranker":  # a group's rows err together
            excess = excess.reshape(-1, QUERY_ROWS).mean(axis=1)
        is_worse = excess.mean() > STANDARD_ERRORS * excess.std() / np.sqrt(len(excess))
        found[name] = default.mean() / control.mean(), is_worse
    return found


if __name__ == "__main__":
    ratios, n_failed = [], 0
    for number in range(*map(int, sys.argv[1:])):
        table, description = damaged_table(number)
        found = judged(table)
        ratios.append([ratio for ratio, _ in found.values()])
        if any(is_worse for _, is_worse in found.values()):
            n_failed += 1
            print(number, description, table.n_train, "rows", np.round(ratios[-1], 3), flush=True)
    print(n_failed, "of", len(ratios), "fail. The loss over a constant's and the plain model's:")
    print("median", np.median(ratios, axis=0).round(3), "worst", np.max(ratios, axis=0).round(3))
