"""Each hot kernel on one thread, under pytest-benchmark: `pytest benchmarks`."""

import numpy as np
import pytest

from benchmarks.suite.tables import dense
from fastboost import GradientBoostingClassifier
from fastboost.backends.base import TreeSettings
from fastboost.backends.cpu.backend import CpuBackend
from fastboost.backends.cpu.stumps import CpuStumps
from fastboost.data.binning import BinLimits, apply_bins, fit_bins
from fastboost.data.dataset import Dataset
from fastboost.data.table import DenseTable
from fastboost.jit import kernel
from fastboost.objectives.base import OBJECTIVES, Task
from fastboost.tree.params import GROWING_NODE, TreeLimits
from fastboost.tree.stump.presort import presort

X, _, y, _ = dense(200_000, 28)
SAMPLE = Dataset(DenseTable.of_matrix(X), y.astype(np.uint16), None)
BIN_LIMITS = BinLimits(max_bins=255, min_level_rows=10)


@pytest.fixture
def run(benchmark):
    """Compile first."""
    return lambda work, *arguments: (work(*arguments), benchmark(work, *arguments))


@pytest.fixture(scope="module")
def binning():
    return fit_bins(SAMPLE.table, None, BIN_LIMITS, 1)


def load(binning, n_leaves):
    limits = TreeLimits(n_leaves, 99, 20, 0.0, 10, 0.0, 1.0, 0.0, 10.0, 0.1)
    objective = OBJECTIVES["classifier"]["log_loss"](Task(1, 2))
    rows, grower = CpuBackend().load([SAMPLE], binning, objective, TreeSettings(limits), 1)
    rows.compute_gradients()
    return rows, grower


@pytest.fixture
def rows(binning):
    return load(binning, 255)[0]


def test_choose_bins(run):
    run(fit_bins, SAMPLE.table, None, BIN_LIMITS, 1)


def test_apply_bins(run, binning):
    run(apply_bins, [SAMPLE.table], binning, 1)


def test_derivatives(run, rows):
    run(rows.compute_gradients)


@kernel
def _root_histogram(builder, tree, histogram):
    builder.start(0)
    builder.fill_histogram(tree, 0, histogram)


@kernel
def _root_partition(builder, tree, histogram):
    builder.start(0)
    builder.split(tree, 0, 1, False, histogram)


@pytest.mark.parametrize("step", [_root_histogram, _root_partition], ids=["histogram", "partition"])
def test_root(run, rows, binning, step):
    tree = np.zeros(3, GROWING_NODE)
    tree[0]["left"], tree[0]["cut"] = 1, 100
    run(step, rows.builders[0], tree, np.empty((2, binning.first_bin[-1]), np.int64))


@pytest.mark.parametrize("n_leaves", [31, 255])
def test_whole_tree(run, binning, n_leaves):
    grower, rounds = load(binning, n_leaves)[1], iter(range(10**9))
    run(lambda: grower.grow_trees(next(rounds)))


def test_presort(run):
    run(presort, SAMPLE.table, np.sort(SAMPLE.targets), 2, 1)


@pytest.mark.parametrize("gini", [True, False], ids=["gini", "error"])
def test_stump_round(run, gini):
    rows = CpuStumps(SAMPLE, 2, gini, 1)

    def one_round():
        stump = rows.best_stump()
        rows.reweight(stump, np.log((1 - stump.error) / stump.error))

    run(one_round)


def test_predict(run):
    run(GradientBoostingClassifier(n_estimators=100, n_jobs=1).fit(X, y).decision_function, X)
