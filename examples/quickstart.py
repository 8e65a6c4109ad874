"""Fit the breast cancer and digits data that scikit-learn ships, beside scikit-learn itself."""

import time

from sklearn import datasets, ensemble
from sklearn.model_selection import train_test_split

import fastboost


def race(title, load, ours, theirs):
    X, y = load(return_X_y=True)
    X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)
    print(f"\n{title} ({X.shape[0]:,} rows, {X.shape[1]} features)")
    for name, model in ("fastboost", ours), ("scikit-learn", theirs):
        model.fit(X_train, y_train)  # not timed: fastboost compiles its kernels on first use
        start = time.perf_counter()
        model.fit(X_train, y_train)
        seconds, error = time.perf_counter() - start, 1 - model.score(X_test, y_test)
        print(f"  {name:13} fit {seconds:6.3f} s   test error {error:.3f}")


race(
    "AdaBoost, 500 stumps, on breast cancer",
    datasets.load_breast_cancer,
    fastboost.AdaBoostClassifier(n_estimators=500),
    ensemble.AdaBoostClassifier(n_estimators=500),
)
race(
    "Gradient boosting, 100 rounds, on digits",
    datasets.load_digits,
    fastboost.GradientBoostingClassifier(n_estimators=100),
    ensemble.HistGradientBoostingClassifier(),
)
