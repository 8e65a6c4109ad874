"""The GPU against the processor. Tables are tiny in the simulator, and larger on a real GPU."""

import os
import pickle
import subprocess
import sys
from functools import partial
from pathlib import Path

import numba
import numpy as np
import pandas as pd
import pytest
from gpus import IS_SIMULATED, gpu_array
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastboost
from fastboost import (
    AdaBoostClassifier,
    GradientBoostingClassifier,
    GradientBoostingRanker,
    GradientBoostingRegressor,
)

pytest.importorskip("numba_cuda")
pytestmark = pytest.mark.filterwarnings("ignore::numba.NumbaWarning")

N_ROWS = 90 if IS_SIMULATED else 200_003
SMALL = {"n_estimators": 2, "max_leaf_nodes": 4, "max_bins": 9, "min_samples_leaf": 3}
SETTINGS = (SMALL if IS_SIMULATED else {"n_estimators": 10}) | {"random_state": 0}
ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def brisk_threads():
    """The simulator's threads hand the GIL on at every barrier."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-6 if IS_SIMULATED else usual)
    yield
    sys.setswitchinterval(usual)


def table(n_features=3, n_rows=N_ROWS, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_features))
    y = X[:, 0] + np.sin(3 * X[:, -1]) + X[:, n_features // 2] ** 2 - 1 + rng.normal(size=n_rows)
    X[rng.random(X.shape) < 0.1] = np.nan
    X[:2, 0] = -np.inf, np.inf
    return X, y


def uneven(n_rows=N_ROWS):
    return np.random.default_rng(1).choice([0, 0.3, 1, 7.7], n_rows)


def with_text(n_levels, n_rows=N_ROWS):
    X, y = table(2, n_rows)
    codes = np.random.default_rng(2).integers(n_levels, size=n_rows)
    text = pd.Series(codes).astype(str).radd("level ").mask(codes == 1)
    return pd.DataFrame({"a": X[:, 0], "b": text, "c": X[:, 1]}), y + 9 * (codes % 3 == 0)


class _Opaque:
    """As CuPy's arrays, it is nothing that scikit-learn can read."""

    def __init__(self, array):
        self._array = array  # keeps the memory alive
        self.__array_interface__ = self.__cuda_array_interface__ = array.__array_interface__

    def __len__(self):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")


def raw(model, X):
    return getattr(model, "decision_function", model.predict)(X)


def assert_same_model(make, X, y, **arguments):
    on_processor = make(device="cpu").fit(X, y, **arguments)
    on_gpu = make(device="cuda").fit(X, y, **arguments)
    ours, theirs = on_gpu._model.forest, on_processor._model.forest
    assert theirs.trees.nodes["left"].any()
    for own, other in zip((ours.base, *ours.trees), (theirs.base, *theirs.trees), strict=True):
        assert_array_equal(own, other)
    for name, curve in on_processor.history_.items():
        assert_allclose(on_gpu.history_[name], curve, rtol=1e-11)
    return on_gpu


def regressor(**options):
    return partial(GradientBoostingRegressor, **SETTINGS | options)


def classifier(**options):
    return partial(GradientBoostingClassifier, **SETTINGS | options)


@pytest.mark.parametrize("n_features", [1, 9] if IS_SIMULATED else [1, 5, 9, 28, 33, 700])
def test_any_width_gives_the_processors_model(n_features):
    X, y = table(n_features, N_ROWS // (1 + n_features // 100))
    assert_same_model(classifier(), X.astype(np.float32), y > 0)


@pytest.mark.parametrize(
    "options",
    [
        {"loss": "poisson"},
        {"loss": "gamma"},
        {"loss": "tweedie"},
        {"loss": "absolute_error"},
        {"loss": "quantile", "quantile": [0.1, 0.9], "subsample": 0.7, "n_estimators": 1},
        {"subsample": 0.5, "max_features": 0.6, "splitter": "random"},
        {"l1_regularization": 0.5, "l2_regularization": 2.0, "min_split_gain": 0.1},
        {"monotonic_cst": [1, 0, -1], "interaction_cst": [[0, 1], [2]]},
        {"grow_policy": "depthwise", "max_depth": 2, "max_leaf_nodes": None},
        {"max_leaf_nodes": 700, "min_samples_leaf": N_ROWS // 4 if IS_SIMULATED else 200},
        {"early_stopping": True, "validation_fraction": 0.3},
    ],
    ids=lambda options: "-".join(f"{value}" for value in options.values()),
)
@pytest.mark.parametrize("weighted", [True] if IS_SIMULATED else [False, True])
def test_each_option_gives_the_processors_model(options, weighted):
    X, y = table()
    assert_same_model(
        regressor(**options), X, np.exp(y / 4), sample_weight=uneven() if weighted else None
    )


def test_a_light_leaf_keeps_its_tied_median_beside_a_heavy_one():
    X, y = np.repeat([0.0, 1.0], [3, 4])[:, None], [0, 0, 0, 1, 2, 3, 4]
    weights = [1e6, 1e6, 1e6, 0.1, 0.1, 0.1, 0.3]
    make = regressor(loss="absolute_error", n_estimators=1, min_samples_leaf=1)
    assert_same_model(make, X, y, sample_weight=weights)


@pytest.mark.parametrize("loss", ["log_loss", "exponential"])
def test_offsets_and_validation_rows(loss):
    (X, y), (X_val, y_val) = table(), table(n_rows=N_ROWS // 3, seed=5)
    offsets = {"offset": np.sin(np.arange(len(y))), "offset_val": np.cos(y_val)}
    assert_same_model(classifier(loss=loss), X, y > 0, X_val=X_val, y_val=y_val > 0, **offsets)


def test_several_classes_and_targets():
    X, y = table()
    assert_same_model(classifier(max_leaf_nodes=3), X, np.digitize(y, [-1, 1]))
    assert_same_model(regressor(max_leaf_nodes=2), X, np.column_stack([y, y**2]))


def test_categories_and_sparse_tables():
    assert_same_model(regressor(), *with_text(7))
    X, y = table()
    assert_same_model(regressor(), sparse.csr_array(np.where(X < 0.3, 0, X)), y)


def test_a_category_with_more_levels_than_a_byte_has_codes():
    X, y = with_text(300, 900 if IS_SIMULATED else N_ROWS)
    options = {"n_estimators": 1, "max_leaf_nodes": 2, "min_samples_leaf": 1}
    model = assert_same_model(regressor(**options if IS_SIMULATED else {}), X[["b"]], y)
    assert model._model.forest.left_levels(0).size


def test_the_automatic_fit_of_several_classes(monkeypatch):
    X, y = with_text(20)
    options = {"effort": 1, "max_bins": 9, "max_time": 1e-9} if IS_SIMULATED else {}
    make, labels = partial(GradientBoostingClassifier, **options), np.digitize(y, [0, 5])
    model = assert_same_model(make, X, labels)
    assert model.chosen_["vector_leaves"]
    assert model.chosen_["derived_columns"]
    expected = model.predict_proba(X[:1000])
    monkeypatch.setattr("fastboost.backends._FEWEST_GPU_ROWS", 1)
    monkeypatch.delattr("fastboost.model.forest.Forest.scores")
    assert_array_equal(model.predict_proba(X[:1000]), expected)


def test_a_ranker_agrees_to_rounding():
    X, y = table()
    relevance, queries = np.digitize(y, [0, 1]), np.arange(N_ROWS) // 15
    make = partial(GradientBoostingRanker, **SETTINGS | {"n_estimators": 2})
    ours, theirs = (make(device=d).fit(X, relevance, groups=queries) for d in ("cuda", "cpu"))
    assert_allclose(ours.predict(X[:999]), theirs.predict(X[:999]), atol=1e-6)


@pytest.mark.parametrize("weights", [None, uneven()], ids=["even", "weighted"])
def test_the_huber_loss_agrees_to_rounding(weights):
    X, y = table()
    make = regressor(loss="huber", alpha=0.6, n_estimators=2)
    ours, theirs = (make(device=d).fit(X, y, weights) for d in ("cuda", "cpu"))
    assert_allclose(ours.predict(X[:999]), theirs.predict(X[:999]), atol=1e-9)


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error"])
def test_sampling_by_gradient_keeps_the_processors_rows(loss, monkeypatch):
    monkeypatch.setattr("fastboost.boosting.learners._MILLION", N_ROWS)
    X, y = table()
    options = {"loss": loss, "n_estimators": 3 if IS_SIMULATED else 10}
    targets = np.column_stack([y, y**2])
    model = assert_same_model(regressor(subsample="auto", **options), X, targets)
    assert (model.predict(X) != regressor(**options)().fit(X, targets).predict(X)).any()


@numba.njit
def _pseudo_huber(y, score):
    error = score - y
    slope = np.sign(error) * np.abs(error) / (1 + abs(error))
    return slope, 1 + np.mod(y, 1.0), np.square(error) + np.power(error, 2)


def test_a_loss_that_numba_compiles():
    assert_same_model(regressor(loss=_pseudo_huber), *table())


@pytest.mark.skipif(IS_SIMULATED, reason="the simulator runs any Python")
def test_a_loss_that_only_the_processor_compiles_is_refused(monkeypatch):
    monkeypatch.delattr("fastboost.data.dataset.Dataset.fit_bins")
    loss = numba.njit(lambda y, score: (np.logaddexp(score, y), 1.0))
    with pytest.raises(ValueError, match="cannot compile this loss"):
        regressor(loss=loss, device="cuda")().fit(*table())


def test_a_warm_start_and_a_scorer():
    X, y = table()
    scored = {"early_stopping": True, "validation_fraction": None, "scoring": "roc_auc"}
    model = classifier(n_estimators=1, warm_start=True, **scored)().fit(X, y > 0)
    model.set_params(n_estimators=2, device="cuda").fit(X, y > 0)
    whole = classifier(n_estimators=2, **scored)().fit(X, y > 0)
    assert_array_equal(raw(model, X[:999]), raw(whole, X[:999]))
    assert_array_equal(model.history_["score"], whole.history_["score"])


@pytest.mark.parametrize(("n_classes", "criterion"), [(2, "gini"), (3, "gini"), (3, "error")])
@pytest.mark.parametrize("make_table", [table, partial(with_text, 7)], ids=["numbers", "text"])
def test_adaboost_finds_the_processors_stumps(n_classes, criterion, make_table):
    X, y = make_table()
    labels = np.digitize(y, np.quantile(y, np.arange(1, n_classes) / n_classes))
    make = partial(AdaBoostClassifier, n_estimators=5 if IS_SIMULATED else 40, criterion=criterion)
    ours, theirs = (make(device=d).fit(X, labels, uneven()) for d in ("cuda", "cpu"))
    for own, other in zip(ours.estimators_, theirs.estimators_, strict=True):
        assert (repr(own), own.missing_left) == (repr(other), other.missing_left)
    assert_allclose(ours.estimator_errors_, theirs.estimator_errors_, rtol=1e-11)


def test_adaboost_on_a_perfect_feature_and_on_none():
    X, y = np.arange(12.0)[:, None], np.arange(12) > 3
    assert AdaBoostClassifier(device="cuda").fit(X, y).estimators_[0].threshold == 3.5
    with pytest.warns(UserWarning, match="no better than chance"):
        assert AdaBoostClassifier(device="cuda").fit(0 * X, y).predict(X).all()
    with pytest.raises(ValueError, match="other than stumps"):
        AdaBoostClassifier(device="cuda", max_depth=2).fit(X, y)
    with pytest.raises(ValueError, match="sparse"):
        AdaBoostClassifier(device="cuda").fit(sparse.csr_array(X), y)


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_arrays_on_the_gpu_stay_there(dtype, monkeypatch):
    from fastboost.data import table as tables

    X, y = table()
    X = X.astype(dtype) if dtype == np.float32 else (9 * np.nan_to_num(X).clip(-9, 9)).astype(dtype)
    for name in "binning.SAMPLE_ROWS", "sketch._MOST_ROWS":
        monkeypatch.setattr(f"fastboost.data.{name}", N_ROWS // 3)
    expected = raw(classifier()().fit(X, y > 0, uneven()), X)
    copied, copy = [], tables.on_host
    monkeypatch.setattr(
        tables, "on_host", lambda values: copied.append(len(values)) or copy(values)
    )
    model = classifier(device="cuda")().fit(
        *map(gpu_array, (np.asfortranarray(X), y > 0, uneven()))
    )
    assert_array_equal(raw(model, gpu_array(X)), expected)
    assert copied == [N_ROWS // 3] * 2  # for the sketch of the rows, and for the bins
    assert_array_equal(model.apply(gpu_array(X[:50])), model.apply(X[:50]))


@pytest.mark.parametrize("make", [classifier(), regressor(), AdaBoostClassifier])
def test_a_score_takes_targets_on_the_gpu(make):
    X, y = table(n_rows=90)
    model, given = make().fit(X, y > 0), (y > 0, uneven(90))
    only_on_gpu = (
        [_Opaque(gpu_array(values)) for values in given] if IS_SIMULATED else map(gpu_array, given)
    )
    assert model.score(X, *only_on_gpu) == model.score(X, *given)


def test_a_checkpoint_resumes_on_the_other_device(tmp_path):
    X, y = table()
    regressor(n_estimators=1, device="cuda")().fit(X, y, checkpoint=tmp_path / "fit")
    resumed = regressor(n_estimators=2)().fit(X, y, checkpoint=tmp_path / "fit")
    assert_array_equal(resumed.predict(X), regressor(n_estimators=2)().fit(X, y).predict(X))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"line_search": True}, "line_search"),
        ({"estimator": fastboost.DecisionTreeRegressor()}, "estimator"),
        ({"loss": lambda y, score: (score - y, 1)}, "loss function"),
        ({"device": "gpu"}, "device must be 'cpu' or 'cuda'"),
    ],
)
def test_what_the_gpu_lacks_is_refused_before_the_table_is_read(options, cause):
    with pytest.raises(ValueError, match=cause):
        GradientBoostingRegressor(**{"device": "cuda"} | options).fit(None, None)


def test_too_little_memory_is_refused_before_any_work(monkeypatch):
    monkeypatch.setattr("fastboost.jit.gpu.free_bytes", lambda: 1e8)
    monkeypatch.delattr("fastboost.data.dataset.Dataset.fit_bins")
    with pytest.raises(MemoryError, match=r"but 0\.1 GB is free"):
        regressor(device="cuda")().fit(*table())


def run_without_a_gpu(*arguments):
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "0", "CUDA_VISIBLE_DEVICES": ""}
    environment["PYTHONPATH"] = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout


_WITHOUT = """
import sys, numpy as np, fastboost
sys.modules.update(dict.fromkeys(sys.argv[2:]))
model = fastboost.load(sys.argv[1])
print(repr(float(model.predict(np.zeros((70_000, 3)))[0])))
try:
    model.fit(np.eye(3), [1, 2, 3])
except RuntimeError as error:
    print(error)
"""


@pytest.mark.parametrize(
    ("absent", "cause"), [([], "needs an NVIDIA GPU"), (["cupy"], 'pip install ".[cuda]"')]
)
def test_without_a_gpu_a_model_predicts_and_a_fit_says_why_not(absent, cause, tmp_path):
    model = regressor(device="cuda", n_estimators=1)().fit(*table())
    model.save(tmp_path / "model")
    prediction, message = run_without_a_gpu(
        "-c", _WITHOUT, tmp_path / "model", *absent
    ).splitlines()
    assert float(prediction) == model.predict(np.zeros((1, 3)))[0]
    assert cause in message


@pytest.mark.skipif(not IS_SIMULATED, reason="the other tests compile them")
def test_the_simulated_kernels_compile_for_a_real_gpu(monkeypatch, tmp_path):
    from fastboost.jit.gpu.launch import GpuKernel, kind_of

    launches, bind = {}, GpuKernel.bind

    def noting(kernel, n_blocks, *args, **options):
        launches[kernel._function.__module__, kernel._function.__qualname__] = kind_of(args)
        return bind(kernel, n_blocks, *args, **options)

    monkeypatch.setattr(GpuKernel, "bind", noting)
    X, y = table()
    classifier(device="cuda", n_estimators=1)().fit(X, y > 0).predict(gpu_array(X))
    (tmp_path / "launches").write_bytes(pickle.dumps([(*k, kind) for k, kind in launches.items()]))
    built = run_without_a_gpu(ROOT / "tests" / "gpus.py", tmp_path / "launches")
    assert built.count("True") == len(launches) > 10


def test_going_on_from_a_model():
    X, y = table()
    initial = GradientBoostingRegressor(**SETTINGS).fit(X, y)
    cpu, gpu = (
        GradientBoostingRegressor(**SETTINGS, device=device).fit(rows, y, init_model=initial)
        for device, rows in [("cpu", X), ("cuda", gpu_array(X))]
    )
    assert_array_equal(gpu.predict(X), cpu.predict(X))
