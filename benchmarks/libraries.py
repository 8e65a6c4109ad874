"""Each library under the matched settings. Imports wait, so that a process loads only one."""

from benchmarks.suite.tables import MATCHED

N_STUMPS = 500
TIMED_SKLEARN_STUMPS = 4  # every round costs scikit-learn the same, and 500 would take hours


def fastboost(kind, n_leaves, n_threads):
    import fastboost

    make = getattr(fastboost, f"GradientBoosting{kind}")
    return make(**MATCHED | {"max_leaf_nodes": n_leaves}, n_jobs=n_threads)


def fastboost_auto(kind, n_leaves, n_threads):
    return fastboost(kind, n_leaves, n_threads).set_params(subsample="auto", random_state=0)


def lightgbm(kind, n_leaves, n_threads, **options):
    import lightgbm

    # Its defaults are the matched settings.
    make = getattr(lightgbm, f"LGBM{kind}")
    return make(num_leaves=n_leaves, n_jobs=n_threads, verbose=-1, **options)


def lightgbm_quantized(kind, n_leaves, n_threads):
    return lightgbm(kind, n_leaves, n_threads, use_quantized_grad=True)


def xgboost(kind, n_leaves, n_threads):
    import xgboost

    # It cannot count a leaf's rows, so its own limit, a hessian of 1, stands in.
    return getattr(xgboost, f"XGB{kind}")(
        n_estimators=MATCHED["n_estimators"],
        learning_rate=MATCHED["learning_rate"],
        max_leaves=n_leaves,
        max_depth=0,
        grow_policy="lossguide",
        reg_lambda=0,
        n_jobs=n_threads,
    )


def sklearn(kind, n_leaves, n_threads):
    from sklearn import ensemble

    # Its other defaults are the matched settings; OMP_NUM_THREADS sets its threads.
    make = getattr(ensemble, f"HistGradientBoosting{kind}")
    return make(max_leaf_nodes=n_leaves, early_stopping=False)


def catboost(kind, n_leaves, n_threads):
    import catboost

    # Its trees are symmetric, so it gets the depth that has as many leaves.
    return getattr(catboost, f"CatBoost{kind}")(
        iterations=MATCHED["n_estimators"],
        depth=n_leaves.bit_length(),
        thread_count=n_threads,
        verbose=0,
        allow_writing_files=False,
    )


def fastboost_stumps(kind, n_leaves, n_threads):
    import fastboost

    return fastboost.AdaBoostClassifier(n_estimators=N_STUMPS, n_jobs=n_threads)


def sklearn_stumps(kind, n_leaves, n_threads):
    from sklearn import ensemble

    return ensemble.AdaBoostClassifier(n_estimators=TIMED_SKLEARN_STUMPS)


BY_GROUP = {
    "gradient": [fastboost, lightgbm, lightgbm_quantized, xgboost, sklearn],
    "auto": [fastboost_auto, lightgbm, lightgbm_quantized, xgboost, sklearn],
    "adaboost": [fastboost_stumps, sklearn_stumps],
    "tables": [fastboost, lightgbm],
}
