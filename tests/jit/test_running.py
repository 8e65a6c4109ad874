"""Threads, processes, interruptions and the compile cache."""

import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from tables import classes, plain, with_levels

import fastboost
from fastboost import AdaBoostClassifier, GradientBoostingClassifier, GradientBoostingRegressor
from fastboost.backends.cpu import grower as builders
from fastboost.boosting.callbacks import Progress
from fastboost.jit import thread_count, threads

posix = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and signals")


def file_bytes(model, folder):
    model.set_params(n_jobs=None).save(folder / "model")
    return (folder / "model").read_bytes()


@pytest.mark.parametrize("shape", [(50_000, 20), (200_000, 3), (2000, 300)], ids=str)
def test_the_threads_never_change_the_model(kind, shape, tmp_path):
    X, y = plain(*shape)
    X[::7, 1] = np.nan
    weights = np.random.default_rng(0).uniform(0, 2, len(y))
    options = {"max_features": 0.5, "subsample": 0.9, "early_stopping": True}
    options = kind.accepted(**options, random_state=0)
    models = [kind.fit(X, y, weights, n_jobs=n, **options) for n in (1, 2, 3, 8)]
    assert len({kind.scores(model, X).tobytes() for model in models}) == 1
    assert len({file_bytes(model, tmp_path) for model in models}) == 1


@pytest.mark.parametrize("table", ["dense", "sparse", "categorical"])
def test_nor_with_many_classes_on_any_table(classifier, table, tmp_path):
    X, y = with_levels(*plain(40_000, 12), seed=0, n_levels=600)
    X = sparse.csr_array(np.where(abs(X) < 1.6, 0, X)) if table == "sparse" else X
    make = classifier(categorical_features=[0] if table == "categorical" else None).set_params
    files = {file_bytes(make(n_jobs=n).fit(X, classes(y, 5)), tmp_path) for n in (1, 2, 5, 8)}
    assert len(files) == 1


def fit_both(_=None):
    X, y = plain(20_000, 10)
    boosters = GradientBoostingClassifier(n_estimators=10, n_jobs=2), AdaBoostClassifier(n_jobs=2)
    return [model.fit(X, y > 0).decision_function(X) for model in boosters]


@posix
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_forked_child_can_fit_after_its_parent():
    expected = fit_both()
    with multiprocessing.get_context("fork").Pool(2) as pool:
        for scores in pool.map_async(fit_both, range(2)).get(timeout=60):
            assert_array_equal(scores, expected)


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_fits_side_by_side_in_joblib(backend):
    for scores in joblib.Parallel(3, backend=backend)(joblib.delayed(fit_both)() for _ in range(6)):
        assert_array_equal(scores, fit_both())


def test_many_threads_predict_on_one_model(kind):
    X, y = plain(2000)
    model, expected = kind.fit(X, y), kind.fit_scores(X, y)
    with ThreadPoolExecutor(8) as pool:
        for scores in pool.map(lambda _: kind.scores(model, X), range(400)):
            assert_array_equal(scores, expected)


def our_threads():
    return sum(thread.name.startswith("fastboost") for thread in threading.enumerate())


@pytest.mark.parametrize("n_jobs", [None, -1])
def test_the_default_keeps_within_the_cores_that_joblib_finds(kind, monkeypatch, n_jobs):
    helpers = []
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    monkeypatch.setattr(threads, "_usable_cores", lambda: 2)
    monkeypatch.setattr(Progress, "__call__", lambda *_, **__: helpers.append(our_threads()))
    kind.fit(*plain(50_000, 20), n_jobs=n_jobs)
    assert max(helpers) == 1 + ("bootstrap" in kind.make().get_params())  # whose caller only waits
    assert our_threads() == 0


@pytest.mark.parametrize("variable", ["OMP_NUM_THREADS", "NUMBA_NUM_THREADS"])
def test_thread_limits_in_the_environment(monkeypatch, variable):
    monkeypatch.setattr(threads, "_usable_cores", lambda: 16)
    monkeypatch.setattr(threads, "_THREADS_PER_CORE", 1)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    assert [thread_count(n) for n in (None, -1, -3, -99, 40)] == [16, 16, 14, 1, 16]
    monkeypatch.setenv(variable, "3")
    assert [thread_count(n) for n in (None, -1, 5)] == [3, 3, 5]


def run_python(code, cwd=None, **environment):
    inherited = {
        name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR" or not cwd
    }
    command = [sys.executable, "-c", code]
    return subprocess.Popen(
        command, cwd=cwd, env=inherited | environment, stdout=subprocess.PIPE, text=True
    )


def output(process):
    printed = process.communicate(timeout=300)[0]
    assert process.returncode == 0
    return printed.strip()


QUOTA = """
import builtins, io, os
files = {files!r}
real_open, real_exists = builtins.open, os.path.exists
builtins.open = lambda p, *a, **k: io.StringIO(files[p]) if p in files else real_open(p, *a, **k)
os.path.exists = lambda path: path in files or "/cgroup/" not in str(path) and real_exists(path)
os.cpu_count, os.sched_getaffinity = lambda: 64, lambda _: set(range(64))
from fastboost.jit import thread_count
print(thread_count(None), thread_count(-1))
"""


@posix
@pytest.mark.parametrize(
    "files",
    [
        {"/sys/fs/cgroup/cpu.max": "200000 100000"},
        {
            "/sys/fs/cgroup/cpu/cpu.cfs_quota_us": "200000",
            "/sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000",
        },
    ],
    ids=["cgroup v2", "cgroup v1"],
)
def test_a_containers_quota_is_the_default(files):
    assert (
        output(run_python(QUOTA.format(files=files), OMP_NUM_THREADS="", NUMBA_NUM_THREADS="64"))
        == "2 2"
    )


@pytest.mark.parametrize("failure", [KeyboardInterrupt, MemoryError])
def test_a_fit_that_fails_leaves_the_estimator_as_it_was(kind, monkeypatch, failure):
    X, y = plain(20_000)
    fitted, fresh = kind.fit(X, y), kind.make()
    expected = kind.scores(fitted, X)

    def fail(*_, **__):
        raise failure

    monkeypatch.setattr(Progress, "__call__", fail)
    for model in fitted, fresh:
        with pytest.raises(failure):
            model.fit(X[:, :3], kind.target(y))
    assert_array_equal(kind.scores(fitted, X), expected)
    assert vars(fresh) == vars(kind.make())
    assert our_threads() == 0


@posix
def test_ctrl_c_reaches_into_a_long_tree(monkeypatch):
    X, y = plain(200_000, 30)
    model, sizes = (
        GradientBoostingRegressor(n_estimators=1, max_leaf_nodes=None, min_samples_leaf=1),
        [],
    )
    grow_trees = builders._grow_trees

    def interrupted(job_slots, records, *arguments):
        time.sleep(0.1)  # until the main thread waits for this one
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        grow_trees(job_slots, records, *arguments)
        sizes.append(np.count_nonzero(records[0].growth.tree["n_rows"]))

    interrupted.compile = grow_trees.compile
    monkeypatch.setattr(builders, "_grow_trees", interrupted)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a runner may ignore it
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    signal.signal(signal.SIGINT, previous)
    assert sizes[0] < 2**16  # half of the nodes that it would have had
    assert our_threads() == 0


@pytest.fixture
def package_copy(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(fastboost.__file__).parent, tmp_path / "fastboost", ignore=ignored)
    return tmp_path


# One small kernel, whose callee lies in another file.
SORT = """
import numpy as np
from fastboost.data.sorting import pack_keys
from fastboost.data.source import Columns
keys = np.empty(1, np.int64)
pack_keys(Columns(np.array([0, 1]), np.ones(1, {dtype!r}), keys), 0, keys)
print(np.int64(keys[0]).view(float), sum(pack_keys.stats.cache_hits.values()))
"""


def test_the_cache_is_used_but_never_stale(package_copy):
    script = SORT.format(dtype="f8")
    assert output(run_python(script, package_copy)) == "1.0 0"
    assert output(run_python(script, package_copy)) == "1.0 1"
    callee = package_copy / "fastboost/numeric/heap.py"
    callee.write_text(callee.read_text().replace("value + 0.0", "value + 1.0"))
    assert output(run_python(script, package_copy)) == "2.0 0"


def test_two_processes_may_fill_the_cache_at_once(package_copy):
    scripts = [SORT.format(dtype=dtype) for dtype in ("f8", "f4", "f8")]
    assert all(output(p).startswith("1.0") for p in [run_python(s, package_copy) for s in scripts])
    assert [output(run_python(script, package_copy)) for script in scripts[:2]] == ["1.0 1"] * 2


@posix
def test_no_folder_needs_to_be_writable(package_copy):
    # Files in the folders' places stop root as well as permissions stop a user.
    for folder in {path.parent for path in package_copy.rglob("*.py")}:
        (folder / "__pycache__").touch()
    home = package_copy / "home"
    home.touch()
    script = """
import numpy as np, fastboost
X = np.random.default_rng(0).normal(size=(200, 3))
print(fastboost.AdaBoostClassifier().fit(X, X.sum(axis=1) > 0).decision_function(X).tolist())
"""
    cached = run_python(script, NUMBA_THREADING_LAYER="workqueue")
    assert output(
        run_python(script, package_copy, HOME=str(home), XDG_CACHE_HOME=str(home))
    ) == output(cached)
    assert not list(package_copy.rglob("*.nbc"))


@pytest.mark.parametrize("n_jobs", [1, 2, 3])
def test_holding_bins_only_once_never_changes_the_model(n_jobs, monkeypatch, tmp_path):
    X, y = with_levels(*plain(20_001, 44), seed=0, n_levels=9)
    X[:, 5:9], X[::5, -1] = X[:, 5:9] > 0, np.nan
    y = classes(y + np.nan_to_num(X[:, -1], nan=2) + X[:, -2] * X[:, -3], 2 + n_jobs // 3)
    model = GradientBoostingClassifier(n_estimators=12, categorical_features=[0], subsample=0.9)

    def fitted():
        model.set_params(n_jobs=n_jobs, random_state=0).fit(X, y, X_val=X[:777], y_val=y[:777])
        return file_bytes(model, tmp_path)

    twice = fitted()
    monkeypatch.setattr("fastboost.backends.cpu.column_cache.FEWEST_CELLS", 0)
    assert fitted() == twice


@pytest.mark.parametrize("n_threads", [1, 2, 7])
def test_brief_work_is_done_once_and_returned_in_order(n_threads):
    done = []
    results = threads.map_brief(lambda k: done.append(k) or -k, range(300), n_threads)
    assert (results, sorted(done)) == (list(range(0, -300, -1)), list(range(300)))
    for failing in 0, 299:  # a helper starts from one end, and the caller from the other
        with pytest.raises(ZeroDivisionError):
            threads.map_brief(lambda k, bad=failing: 1 / (k - bad), range(300), n_threads)


def test_a_later_items_failure_stops_an_earlier_item_and_is_the_one_raised():
    stopped = threading.Event()

    def work(item):
        if item == 1:
            raise MemoryError
        if stopped.wait(10):
            raise InterruptedError
        pytest.fail("The first item was never told to stop.")

    with pytest.raises(MemoryError):
        threads.map_threads(work, [0, 1], 2, stopped.set)
