"""Kernels that the whole-model tests see only through a tolerance, checked on their own."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from tables import awkward, classes, with_levels

from fastboost.backends.base import TreeSettings
from fastboost.backends.cpu.backend import CpuBackend
from fastboost.backends.cpu.grower import make_growth
from fastboost.data.binning import BinLimits, fit_bins
from fastboost.data.dataset import Dataset
from fastboost.data.inputs import Input
from fastboost.data.schema import learn_schema
from fastboost.data.sorting import sorted_columns
from fastboost.data.table import DenseTable
from fastboost.jit import ThreadPool, kernel
from fastboost.numeric.quantile import weighted_quantile
from fastboost.objectives.base import OBJECTIVES, Task
from fastboost.objectives.derivatives import Blocks, RowArrays
from fastboost.reference import bins as reference_bins
from fastboost.tree import gain
from fastboost.tree.gain import could_outrank
from fastboost.tree.hist.grower import grow
from fastboost.tree.params import GROWING_NODE, FixedPoint, TreeLimits

pytestmark = [pytest.mark.kernels, pytest.mark.quick]


@pytest.mark.parametrize("seed", range(10))
def test_sorting(seed):
    X = awkward(seed, n_rows=3000)[0]
    X[:, 0] = 1 + np.random.default_rng(seed).permutation(3000) * 2.0**-52  # alike but for low bits
    columns = sorted_columns(DenseTable.of_matrix(X), 0, X.shape[1])
    assert_array_equal(columns.values.reshape(X.T.shape), np.sort(X.T))
    assert_array_equal(np.take_along_axis(X.T, columns.rows.reshape(X.T.shape), 1), np.sort(X.T))


@pytest.mark.parametrize("max_bins", [2, 3, 16, 255])
@pytest.mark.parametrize("seed", range(10))
def test_binning(seed, max_bins):
    rng = np.random.default_rng(seed)
    X = np.column_stack(
        [awkward(seed, n_rows=2000)[0], rng.zipf(1.3, 2000), rng.geometric(0.01, 2000)]
    )
    weights = rng.lognormal(sigma=seed / 3, size=2000)
    binning = fit_bins(DenseTable.of_matrix(X), weights, BinLimits(max_bins, 1), 1)
    for x, edges in zip(X.T, binning.edges, strict=True):
        assert_array_equal(edges[edges < np.inf], reference_bins.thresholds(x, weights, max_bins))
        assert (edges < np.inf).sum() < max_bins


def evaluate(loss, y, scores, weights):
    """A loss's kernel, with a block for each row: the losses, gradients and hessians."""
    n_outputs, n_rows = scores.shape
    parameters = loss.parameters([Dataset(None, y, weights)])
    rows = RowArrays(y[None], weights, scores, np.empty((n_outputs, 2 * n_rows)), parameters)
    sizes = np.empty((n_outputs, 2, n_rows))
    blocks = Blocks(np.arange(n_rows + 1), np.empty(n_rows), sizes, np.empty((1, 2, 1)))
    loss.differentiate(ThreadPool(1).job_slots, rows, blocks)
    assert_array_equal(sizes[:, 0], np.abs(rows.derivatives[:, ::2]))
    return blocks.losses, rows.derivatives[:, ::2], rows.derivatives[:, 1::2]


@pytest.mark.parametrize(
    ("name", "n_classes"),
    [(name, 0) for name in OBJECTIVES["regressor"]]
    + [("log_loss", 2), ("log_loss", 5), ("exponential", 2)],
)
def test_derivatives_are_those_of_the_loss(name, n_classes):
    options = {"quantile": [0.2, 0.9], "alpha": 0.6, "power": 1.3}
    loss = OBJECTIVES["classifier" if n_classes else "regressor"][name](Task(1, n_classes, options))
    rng, h = np.random.default_rng(0), 1e-6
    y = (
        rng.integers(n_classes, size=300).astype(np.uint16)
        if n_classes
        else rng.lognormal(size=300)
    )
    scores, weights = 2 * rng.normal(size=(loss.n_outputs, 300)), rng.uniform(1, 2, 300)
    _, gradients, hessians = evaluate(loss, y, scores, weights)
    for k, step in enumerate(np.eye(loss.n_outputs)[:, :, None] * h):
        up, down = (evaluate(loss, y, scores + sign * step, weights) for sign in (1, -1))
        n_averaged = 1 if n_classes else loss.n_outputs
        assert_allclose(
            gradients[k], (up[0] - down[0]) / (2 * h) * n_averaged, rtol=1e-5, atol=1e-6
        )
        curvatures = (up[1][k] - down[1][k]) / (2 * h)
        if name in ("quantile", "absolute_error", "huber"):  # where there is none, 1 stands in
            curvatures = np.where(curvatures == 0, weights, curvatures)
        assert_allclose(hessians[k], curvatures, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("spread", [1, 30, 1000])
@pytest.mark.parametrize("n_classes", [2, 5])
def test_log_loss_keeps_its_digits_at_any_score(n_classes, spread):
    loss, rng = (
        OBJECTIVES["classifier"]["log_loss"](Task(1, n_classes, {})),
        np.random.default_rng(0),
    )
    y, scores = rng.integers(n_classes, size=300), spread * rng.normal(size=(loss.n_outputs, 300))
    full = np.vstack([0 * scores, scores]) if n_classes == 2 else scores
    losses = evaluate(loss, y.astype(np.uint16), scores, np.ones(300))[0]
    assert_allclose(losses, -special.log_softmax(full, axis=0)[y, np.arange(300)], 1e-13, 1e-13)


@pytest.mark.parametrize("seed", range(30))
def test_a_weighted_quantile_is_that_of_the_repeated_values(seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=rng.integers(1, 200)).round(seed % 3)
    counts = rng.integers(1, 4, len(values))
    for quantile in 0.001, 0.25, 0.5, 0.875, 0.999:
        expected = np.quantile(values.repeat(counts), quantile, method="averaged_inverted_cdf")
        assert weighted_quantile(values.copy(), counts / 7, quantile) == pytest.approx(expected)


@partial(kernel, cache=False)
def bound_own_best(gradients, packed, node, units, limits):
    """A feature's best rank, and whether it passes the gain bound for that and for a higher one."""
    objective = gain.gain_params(units, limits)
    parent = gain.parent_of(node, objective)
    rank = gain.best_cut(gradients, packed, parent, None, objective)[0]
    own = could_outrank(gradients, packed, parent, objective, rank)
    return own, could_outrank(gradients, packed, parent, objective, rank + 2**48)


@pytest.mark.parametrize("seed", range(40))
def test_the_gain_bound_passes_a_features_best_cut_and_little_more(seed):
    rng, units = np.random.default_rng(seed), FixedPoint(2.0**30, 2.0**30, 12)
    counts = rng.integers(0, 4, 100)
    gradients = np.cumsum(counts * rng.normal(seed % 4, 1, 100) * 2**30).astype(np.int64)
    packed = np.cumsum((counts * rng.integers(2**28, 2**30, 100) << 12) + counts)
    bound = [1e9, 0.5][seed % 3 == 0]
    node = np.zeros(1, GROWING_NODE)[0]
    node["gradient"], node["packed"], node["low"], node["high"] = (
        gradients[-1],
        packed[-1],
        -bound,
        bound,
    )
    limits = TreeLimits(9, 9, 1, 0.0, 1, 0.0, 1.0, [0.0, 0.01][seed % 2], bound, 0.1)
    own, higher = bound_own_best(gradients, packed, node, units, limits)
    assert own
    assert not higher or bound < 1


class NumpyRows:
    """A second backend, with row lists and `np.add.at`."""

    def __init__(self, X, binning, derivatives, units):
        self.first_bin, self.is_categorical, self.units = (
            binning.first_bin,
            binning.is_categorical,
            units,
        )
        self.bins = np.array(
            [np.searchsorted(e, x) + 1 for e, x in zip(binning.edges, X, strict=True)]
        )
        for feature in np.flatnonzero(self.is_categorical):
            last_bin = np.diff(self.first_bin)[feature] - 1
            self.bins[feature] = np.fmin(X[feature] + 1, last_bin)
        self.bins[np.isnan(X)] = 0
        gradients, hessians = np.rint(derivatives * units[:2]).astype(np.int64).T
        self.sums = gradients, (hessians << units.count_bits) + 1

    def start(self, output):
        self.rows = {0: np.arange(self.bins.shape[1])}
        return self.units

    def split(self, tree, node, smaller, fill, histogram):
        split, rows = tree[node], self.rows.pop(node)
        bins = self.bins[split["feature"], rows]
        left = bins <= split["cut"]
        if self.is_categorical[split["feature"]]:
            left = np.isin(bins, split["levels"][: split["cut"]])
        left[bins == 0] = split["missing_left"]
        self.rows[split["left"]], self.rows[split["left"] + 1] = rows[left], rows[~left]
        if fill:
            self.fill_histogram(tree, smaller, histogram)

    def fill_histogram(self, tree, node, histogram):
        histogram[:] = 0
        for channel, sums in zip(histogram, self.sums, strict=True):
            for bins, own in zip(self.bins, np.split(channel, self.first_bin[1:-1]), strict=True):
                np.add.at(own, bins[self.rows[node]], sums[self.rows[node]])
                own[:] = own.cumsum()

    def refit_leaves(self, tree):
        return False

    def add_leaves(self, tree):
        self.scores = np.empty(self.bins.shape[1])
        for leaf, rows in self.rows.items():
            self.scores[rows] = tree[leaf]["value"]


@pytest.mark.parametrize("table", ["dense", "sparse", "categorical"])
@pytest.mark.parametrize(("seed", "n_threads"), [(0, 1), (1, 2), (2, 3), (3, 4)])
def test_threads_and_a_numpy_backend_give_the_grower_the_same_integers(table, seed, n_threads):
    X, y = awkward(seed, n_rows=30_011)
    X = np.hstack([X, awkward(seed + 9, n_rows=30_011)[0]])
    if table == "categorical":
        X, y = with_levels(*with_levels(X, y, seed, 9), seed + 1, 700)
    if table == "sparse":
        X[np.random.default_rng(seed).random(X.shape) < np.resize([0.5, 0.95], X.shape[1])] = 0
    given = Input(sparse.csr_array(X) if table == "sparse" else X)
    encoded = learn_schema(given, [0, 1] if table == "categorical" else None, None)[1]
    columns = X.T if table == "sparse" else encoded.columns(0, X.shape[1]).values.reshape(X.T.shape)
    binning = fit_bins(encoded, None, BinLimits(255, 10), 1)
    limits = TreeLimits(
        max_leaves=[4, 40][seed % 2],
        max_depth=99,
        min_rows=5,
        min_hessian=0.0,
        min_level_rows=10,
        level_l2=9.0,
        feature_share=1.0,
        l2=0.0,
        max_step=10.0,
        learning_rate=0.1,
    )
    data = Dataset(encoded, classes(y).astype(np.uint16), None)
    objective, settings = OBJECTIVES["classifier"]["log_loss"](Task(1, 2)), TreeSettings(limits)
    rows, grower = CpuBackend().load([data], binning, objective, settings, n_threads)
    builder = rows.builders[0]
    with rows.pool:
        builder.scores[0, : len(y)] = before = np.random.default_rng(seed).normal(size=len(y))
        rows.compute_gradients()
        fast = np.frombuffer(grower.grow_trees(0)[0], GROWING_NODE)
        units = FixedPoint(*builder.scales[0], builder.count_bits)
        backend = NumpyRows(
            columns, binning, builder.derivatives[0].reshape(-1, 2)[: len(y)], units
        )
        growth = make_growth(binning, settings, rows.features_by_task, rows.pool.job_slots)
        slow = growth.tree[: grow.py_func(backend, growth, 0, 0)]

    assert len(fast) == 2 * limits.max_leaves - 1
    for field in "left", "gradient", "packed", "value":
        assert_array_equal(fast[field], slow[field])
    assert_array_equal(builder.scores[0, : len(y)], before + backend.scores)
