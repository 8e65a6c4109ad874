"""The backend whose rows lie on a cluster. The client drives the grower, in few round trips."""

from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from fastboost.arrays import Array, Floats, Ints
from fastboost.backends.base import Backend, Grower, Losses, TrainingRows, TreeSettings, VectorRows
from fastboost.backends.cpu.backend import CpuBackend
from fastboost.backends.cpu.grower import make_growth
from fastboost.dask.placement import Workers
from fastboost.dask.shard import CLASSES, TREES, Request, ShardSpec
from fastboost.data.binning import Binning
from fastboost.data.dataset import Dataset
from fastboost.jit import ThreadPool
from fastboost.jit.numba_private import remember_type
from fastboost.model.forest import Forest
from fastboost.objectives import Need
from fastboost.objectives.base import BLOCK_ROWS, Objective
from fastboost.tree.hist.grower import Growth, grow, tree_seed
from fastboost.tree.params import MAX_LEAVES, FixedPoint, checked_sizes, scales_for

_PROBED_ROWS = 1000
_MOST_ANSWER_BYTES = 2**24
_SHARE_AHEAD = 0.7  # of the splits that remain: a weaker leaf is likelier never to be split


def leaves_on_workers(max_leaves: int) -> int:
    """Any leaf may have been split ahead, in vain."""
    return min(2 * max_leaves, MAX_LEAVES)


class _Growth(Growth):
    """Python hands it to a kernel at every split, so it remembers its type."""


class ClusterTrees:
    """Implements `Grower` and `TreeRows`.

    When the grower asks for a split, the workers also make those that it is likely to ask for
    next. So they have a tree of their own, with other numbers, which may go on below its leaves.
    """

    root: Ints | None = None  # the next tree's first histogram, if the rows have it already
    uses_mvs = False  # whether this round's histograms count only some rows, by subsample="auto"
    owners: Ints  # for each leaf of the workers' latest tree, the grower's leaf

    def __init__(self, workers: Workers, scales: Floats, settings: TreeSettings) -> None:
        """`scales` is kept up to date by the rows."""
        self._workers, self._scales, self._settings = workers, scales, settings
        binning, self._count_bits = workers.spec.binning, workers.spec.n_train.bit_length()
        features = [np.arange(len(binning.edges))]
        self._growth = _Growth(*make_growth(binning, settings, features, ThreadPool(1).job_slots))
        remember_type(self._growth)
        self._most_ahead = _MOST_ANSWER_BYTES // (16 * int(binning.first_bin[-1]))

    def grow_trees(self, round_: int) -> list[bytes]:
        trees = []
        for output in range(len(self._scales)):
            seed = tree_seed(self._settings.seed, round_, output)
            n_nodes = grow.py_func(self, self._growth, output, seed)  # type: ignore[attr-defined]
            trees.append(self._growth.tree[:n_nodes].tobytes())
        return trees

    def start(self, output: int) -> FixedPoint:
        self._workers.enqueue("start", output)
        self._places, self._n_places = [0], 1  # each node's number on the workers
        self._ahead: dict[int, tuple[int, Any]] = {}  # by node: its left place, and a histogram
        return FixedPoint(*self._scales[output].tolist(), self._count_bits)  # type: ignore[call-arg]

    def split(self, tree: Array, node: int, smaller: int, fill: bool, histogram: Ints) -> None:
        if node not in self._ahead:
            self._split_all(tree, [node, *self._likely_next(tree)] if fill else [node], fill)
        left, counted = self._ahead.pop(node)
        self._places += [left, left + 1]
        if fill:
            histogram[:] = counted

    def fill_histogram(self, tree: Array, node: int, histogram: Ints) -> None:
        counted, self.root = self.root, None
        if counted is None:
            (counted,) = self._workers.ask(Request("histograms", ([self._places[node]],)))
        histogram[:] = counted[0]

    def refit_leaves(self, tree: Array) -> bool:
        if self.uses_mvs:
            self._workers.enqueue("recount", self._n_places)
            (sums,) = self._workers.ask(Request("node_sums", (self._places,)))
            tree["gradient"], tree["packed"] = sums
            tree["n_rows"] = self._row_counts(tree["packed"])
        return False

    def add_leaves(self, tree: Array) -> None:
        leaves, owners = np.flatnonzero(tree["left"] == 0), np.full(self._n_places, -1)
        for number, node in enumerate(leaves.tolist()):
            first = self._ahead[node][0] if node in self._ahead else self._places[node]
            owners[first : first + 1 + (node in self._ahead)] = number
        self.owners = owners[owners >= 0]
        self._workers.enqueue("add_leaves", tree["value"][leaves][owners])  # a split's is not read

    def _row_counts(self, packed: Ints) -> Ints:
        return packed & (1 << self._count_bits) - 1

    def _likely_next(self, tree: Array) -> list[int]:
        """Open leaves that are worth splitting now, beside the one that the grower wants."""
        limits, nodes = self._settings.limits, tree[: len(self._places)]
        n_left = limits.max_leaves - (len(nodes) + 3) // 2
        is_open = (nodes["left"] == 0) & (nodes["gain"] > 0)
        is_open &= nodes["depth"] + 1 < limits.max_depth  # or its children need no histograms
        ranked = np.lexsort([-nodes["gain"], nodes["depth"] * limits.depthwise])
        likely = ranked[is_open[ranked]][: int(n_left * (1 if limits.depthwise else _SHARE_AHEAD))]
        room = self._workers.spec.max_leaves - (self._n_places + 3) // 2 - n_left
        return [k for k in likely.tolist() if k not in self._ahead][: min(room, self._most_ahead)]

    def _split_all(self, tree: Array, nodes: list[int], fill: bool) -> None:
        splits = tree[nodes]
        splits["left"] = lefts = self._n_places + 2 * np.arange(len(nodes))
        self._n_places += 2 * len(nodes)
        n_left_rows = self._row_counts(splits["left_packed"])
        smaller = (lefts + (2 * n_left_rows > splits["n_rows"])).tolist()  # as the grower chooses
        self._workers.enqueue("split", splits.tobytes(), [self._places[k] for k in nodes], smaller)
        histograms = self._workers.ask(Request("histograms", (smaller,)))[0] if fill else [None]
        self._ahead.update(zip(nodes, zip(lefts.tolist(), histograms, strict=True), strict=True))


class ClusterBackend(Backend):
    offers = (Need.PYTHON_LOSS,)
    refusal = "{what} cannot be distributed exactly: {why}. Fit it in one process."

    @property
    def local(self) -> Backend:
        return CpuBackend()

    def check_data(self, data: Dataset, objective: Objective) -> None:
        if Need.PYTHON_LOSS in objective.needs and data.n_rows > 1:
            _check_by_row(objective, data)

    def load(
        self,
        datasets: list[Dataset],
        binning: Binning,
        objective: Objective,
        settings: TreeSettings,
        n_threads: int,
    ) -> tuple[TrainingRows, Grower]:
        max_leaves = leaves_on_workers(settings.limits.max_leaves)
        tables: list[Any] = [data.table for data in datasets]
        workers = Workers(tables, ShardSpec(binning, [objective], max_leaves, datasets[0].n_rows))
        rows = ClusterRows(workers, TREES, datasets, objective)
        rows.trees = ClusterTrees(workers, rows.scales, settings)
        return rows, rows.trees

    def load_classes(
        self, datasets: list[Dataset], objective: Objective, rows: Any, grower: Any
    ) -> VectorRows:
        return ClusterVectorRows(rows, datasets, objective)


class ClusterRows:
    """Implements `TrainingRows`."""

    pool = nullcontext()
    trees: ClusterTrees

    def __init__(
        self, workers: Workers, kind: int, datasets: list[Dataset], objective: Objective
    ) -> None:
        self.workers, self._kind, self._datasets = workers, kind, datasets
        self._total_weights = [objective.total_weight(data) for data in datasets]
        self.scales, self._counts_root = np.zeros((objective.n_outputs, 2)), kind == TREES

    def set_scores(self, base: Floats) -> None:
        self.workers.enqueue("set_scores", self._kind, base)

    def resume(self, forest: Forest, n_threads: int) -> None:
        work = partial(_with_scores_as_offsets, forest)
        self._use_rows_of([data.changed(work, reads_table=True) for data in self._datasets])
        self.set_scores(np.zeros_like(forest.base))

    def scores(self, part: int) -> Floats:
        (scores,) = self.workers.ask(Request("scores", (self._kind, part), np.hstack))
        return np.ascontiguousarray(_in_order(scores).T)

    def sample_uniformly(self, seed: int, round_: int, rate: float) -> None:
        self.workers.enqueue("sample_uniformly", seed, round_, rate)
        self._counts_root, self.trees.root = False, None

    def sample_by_gradient(self, seed: int, round_: int, rates: Floats) -> None:
        self.workers.enqueue("sample_by_gradient", seed, round_, rates)
        self._counts_root, self.trees.root, self.trees.uses_mvs = False, None, len(rates) > 0

    def compute_gradients(self) -> Losses:
        """The scales seldom change, so the same round trip counts the next root in the old ones."""
        self.workers.enqueue("differentiate", self._kind)
        requests = [Request("block_sums", (self._kind,), np.hstack)]
        earlier = self.scales[0].copy()
        if self._counts_root and earlier.all():
            self.workers.enqueue("start", 0)
            requests.append(Request("histograms", ([0],)))
        (sums, *root), n_train = self.workers.ask(*requests), self.workers.spec.n_train
        train, validation = np.split(_in_order(sums), [-(-n_train // BLOCK_ROWS)], axis=1)
        self.derivative_sums = checked_sizes(train[1:].sum(axis=1).reshape(-1, 2))
        self.scales[:] = scales_for(self.derivative_sums, n_train.bit_length())
        self.workers.enqueue("set_scales", self._kind, self.scales.copy())
        self.trees.root = root[0] if root and (self.scales[0] == earlier).all() else None
        weights = self._total_weights
        held_out = validation[0].sum() / weights[1] if len(weights) > 1 else None
        return Losses(train[0].sum() / weights[0], held_out)

    def _use_rows_of(self, datasets: list[Any]) -> None:
        """Give the workers these targets, weights and offsets, beside their columns."""
        self.workers.tables = [
            table.with_rows([partition.rows for partition in data.table.partitions])
            for table, data in zip(self.workers.tables, datasets, strict=True)
        ]


class ClusterVectorRows(ClusterRows):
    """Implements `VectorRows`."""

    def __init__(
        self, tree_rows: ClusterRows, datasets: list[Dataset], objective: Objective
    ) -> None:
        super().__init__(tree_rows.workers, CLASSES, datasets, objective)
        self.trees = tree_rows.trees
        self.workers.spec.objectives.append(objective)
        self._use_rows_of(datasets)

    def project(self, factors: Floats) -> None:
        self.workers.enqueue("project", factors.copy())

    def sum_leaves(self, n_leaves: int) -> Floats:
        """Floats that come from fixed point add up exactly."""
        sums, owners = np.zeros((n_leaves, len(self.scales), 2)), self.trees.owners
        (finer,) = self.workers.ask(Request("sum_leaves", (len(owners),)))
        np.add.at(sums, owners, finer.swapaxes(0, 1))
        return sums.swapaxes(0, 1).copy()

    def add_steps(self, steps: Floats) -> None:
        self.workers.enqueue("add_steps", steps.take(self.trees.owners, axis=1))


def _in_order(numbered: Floats) -> Floats:
    """Sort the columns by the first row, and drop that."""
    return numbered[1:].take(np.argsort(numbered[0], kind="stable"), axis=1)


def _with_scores_as_offsets(forest: Forest, partition: Dataset) -> Dataset:
    return partition.replace(offsets=forest.scores(partition.table, 1, partition.offsets))


def _check_by_row(objective: Any, data: Dataset) -> None:
    """A function that gives a row other results in other company would give another model."""
    y = data.sampled_values("targets")[:_PROBED_ROWS]
    raw = np.random.default_rng(0).random((len(y), objective.n_outputs))
    message = "This loss function cannot be distributed exactly: it must treat each row alone."
    try:
        by_half = np.array_split(np.arange(len(y)), 2)
        halves = [objective.results(y[own], raw[own]) for own in by_half]
        whole = objective.results(y, raw)
    except ValueError as error:
        raise ValueError(f"{message} On a few rows it failed: {error}") from error
    for together, *apart in zip(whole, *halves, strict=True):
        if not np.array_equal(together, np.concatenate(apart), equal_nan=True):
            raise ValueError(message)
