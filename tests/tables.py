"""Seeded tables for the tests."""

import numpy as np


def plain(n_rows=500, n_features=4, seed=0):
    """Standard normal features, and the first of them plus noise."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_features))
    return X, X[:, 0] + rng.normal(size=n_rows) / 2


def awkward(seed, n_rows=None):
    """Ties, duplicates, constants, zeros, infinities and NaN, with a target that uses them."""
    rng = np.random.default_rng(seed)
    n_rows = n_rows or int(rng.integers(8, 200))
    makers = [
        lambda: rng.normal(size=n_rows),
        lambda: rng.integers(0, rng.integers(2, 9), n_rows) * 1.0,
        lambda: rng.normal(size=n_rows).round(1),
        lambda: rng.normal(size=n_rows) * (rng.random(n_rows) < 0.1),
        lambda: rng.choice([-np.inf, -0.0, 0.0, 1.0, np.inf], n_rows),
        lambda: np.full(n_rows, rng.choice([3.0, np.nan])),
    ]
    columns = [makers[k]() for k in [0, *rng.integers(len(makers), size=rng.integers(1, 6))]]
    X = np.column_stack([*columns, columns[-1]])
    X[rng.random(X.shape) < rng.choice([0, 0.2], X.shape[1])] = np.nan
    X[: n_rows // 8] = X[n_rows - n_rows // 8 :]
    signal = np.tanh(np.nan_to_num(X, nan=0.5)) @ rng.normal(size=X.shape[1])
    return X[:, rng.permutation(X.shape[1])], signal + rng.normal(size=n_rows)


def with_levels(X, y, seed, n_levels):
    """Put first a column of level numbers, some rare and some missing, that shifts the target."""
    rng = np.random.default_rng(seed)
    levels = (rng.random(len(X)) ** 2 * n_levels).astype(int)
    y = y + 2 * rng.normal(size=n_levels)[levels]
    return np.column_stack([np.where(rng.random(len(X)) < 0.1, np.nan, levels), X]), y


def classes(y, n_classes=2):
    """Classes of unequal size, by rank."""
    return (((y.argsort().argsort() + 0.5) / len(y)) ** 1.3 * n_classes).astype(int)


def some_weights(seed, n_rows):
    """None, whole numbers with zeros, or fractions."""
    rng = np.random.default_rng(seed)
    whole = np.append(1, rng.integers(0, 4, n_rows - 1))
    return [None, whole, rng.uniform(0.1, 3, n_rows)][seed % 3]


def with_quantile(loss, quantile):
    """The parameters of a regression loss, which has this quantile if it takes one."""
    return {"loss": loss, "quantile": quantile if loss == "quantile" else None}
