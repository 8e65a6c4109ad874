"""Seeded synthetic tables: noisy, with interactions, long tails and a few coarse columns."""

import numpy as np
from scipy import sparse

MATCHED = {
    "n_estimators": 100,
    "learning_rate": 0.1,
    "max_leaf_nodes": 31,
    "max_depth": None,
    "min_samples_leaf": 20,
    "l2_regularization": 0.0,
    "max_features": 1.0,
    "max_bins": 255,
    "subsample": 1.0,
    "early_stopping": False,
}


def dense(n_rows, n_features, regression=False, n_test=50_000):
    """Return X_train, X_test, y_train, y_test, with X in float32."""
    rng = np.random.default_rng(n_features)
    X = rng.standard_normal((n_rows + n_test, n_features), np.float32)
    signal = np.zeros(len(X))
    informative = rng.permutation(n_features)[:30]
    for _ in range(15):
        u, v, w = X[:, rng.choice(informative, 3, replace=False)].T
        a, b, c = rng.normal(scale=0.4, size=3)
        signal += a * np.cos(1.5 * u + b) + b * np.clip(u * v, -2, 2) + c * w * (v < a)
    X[:, 2::4] **= 3
    X[:, 3::8] = np.floor(1.5 * X[:, 3::8])
    y = signal + rng.logistic(size=len(X))
    y = y if regression else (y > np.median(y)).astype(np.int8)
    return X[:n_rows], X[n_rows:], y[:n_rows], y[n_rows:]


def scattered(n_rows, n_features, density, n_test=20_000):
    """The same for a CSR table, in which one feature in fifty matters."""
    rng = np.random.default_rng(n_features)
    X = sparse.random_array((n_rows + n_test, n_features), density=density, format="csr", rng=rng)
    effects = rng.normal(scale=8, size=n_features) * (rng.random(n_features) < 0.02)
    y = (X @ effects + rng.logistic(size=X.shape[0]) > 0).astype(np.int8)
    return X[:n_rows], X[n_rows:], y[:n_rows], y[n_rows:]
