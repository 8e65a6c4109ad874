"""AdaBoost's weak learners: exact stumps, small histogram trees, or an external estimator."""

import math
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, cast

import numpy as np
from sklearn.base import is_classifier
from sklearn.dummy import DummyClassifier

from fastboost.arrays import Array, Floats
from fastboost.backends.base import TreeSettings
from fastboost.backends.cpu.backend import CpuBackend, CpuRows
from fastboost.backends.cpu.stumps import MAX_LOG_BOOST, CpuStumps, StumpSplit
from fastboost.boosting.learners import NewtonTrees
from fastboost.data.binning import min_level_rows
from fastboost.data.dataset import Dataset, without_idle_features
from fastboost.jit import kernel
from fastboost.model.ensemble import EstimatorEnsemble, ask, fit_copy
from fastboost.model.forest import Forest
from fastboost.model.trees import NODE, Trees, attach_level_sets
from fastboost.numeric.quantile import quantile_of
from fastboost.numeric.random import draw_rows, index_weights
from fastboost.objectives.base import Task
from fastboost.objectives.squared_error import Squared
from fastboost.parameters import integer
from fastboost.tree.impurity import ENTROPY, IMPURITIES, VARIANCE
from fastboost.tree.params import GROWING_NODE, MAX_LEAVES, TreeLimits
from fastboost.tree.stump.cuts import TIE

_OF_CLASSES, _OF_SQUARES = ("gini", "entropy", "log_loss"), ("squared_error", "friedman_mse")
N_COPIES = 4  # of each leaf's sums, lest neighbouring rows wait on each other


class WeakLearner:
    """A series of learners, each of which predicts a number or a position among the classes.

    They are fitted inside a `with` block of `pool`. For a classifier, it keeps the rows' weights.
    """

    pool: AbstractContextManager[Any] = nullcontext()

    def __init__(self, train: Dataset, resample_seed: int | None) -> None:
        """With a seed, each learns from rows drawn in proportion to their weights."""
        self._labels, self._weights = train.targets, train.row_weights / train.total_weight
        self._seed, self._n_fits = resample_seed, 0
        n_drawn = 0 if resample_seed is None else train.n_rows
        self._ends, self._counts = np.empty((2, n_drawn))
        self._guide = np.empty(n_drawn + 1, np.uint32)

    def fit(self, weights: Floats) -> Array:
        """Add a learner, and return its predictions for all training rows, until the next call."""
        if self._seed is None:
            return self._fit(weights)
        index_weights(weights, self._ends, self._guide)
        draw_rows(self._seed, self._n_fits, self._ends, self._guide, len(weights), self._counts)
        self._n_fits += 1
        return self._fit(self._counts)

    def fit_next(self) -> float:
        """Add a classifier, and return its weighted error on all training rows."""
        self._wrong = self.fit(self._weights) != self._labels
        return float((self._weights * self._wrong).sum())

    def is_perfect(self) -> bool:
        """Whether the latest classifier gets every row right, however light."""
        return not self._wrong.any()

    def reweight(self, log_boost: float) -> None:
        """Multiply the weights of its mistakes by exp(log_boost)."""
        boost = math.exp(max(-MAX_LOG_BOOST, min(log_boost, MAX_LOG_BOOST)))
        self._weights *= np.array([1, boost]).take(self._wrong)
        self._weights /= self._weights.sum()

    def predict_held_out(self) -> Array:
        """The latest learner's predictions for the validation rows."""
        raise NotImplementedError

    def forest(self) -> Forest:
        """A round for each learner, which adds its prediction."""
        raise NotImplementedError

    def _fit(self, weights: Floats) -> Array:
        raise NotImplementedError


class Stumps(WeakLearner):
    """They keep the weights themselves, and change as few as they can."""

    def __init__(
        self,
        datasets: list[Dataset],
        n_classes: int,
        gini: bool,
        n_threads: int,
        rows: type[CpuStumps] = CpuStumps,
    ) -> None:
        self._n_features, self._n_threads = datasets[0].table.n_features, n_threads
        self._datasets, self._features = without_idle_features(datasets, 1)
        self._rows = rows(self._datasets[0], n_classes, gini, n_threads)
        self._cuts: list[StumpSplit] = []
        self.pool = self._rows.pool

    def fit_next(self) -> float:
        self._cuts.append(self._rows.best_stump())
        return self._cuts[-1].error

    def is_perfect(self) -> bool:
        return self._rows.is_perfect(self._cuts[-1])

    def reweight(self, log_boost: float) -> None:
        self._rows.reweight(self._cuts[-1], log_boost)

    def predict_held_out(self) -> Array:
        scores = self._assemble(self._cuts[-1:]).scores(self._datasets[1].table, self._n_threads)
        return scores[:, 0].astype(np.intp)

    def forest(self) -> Forest:
        return self._assemble(self._cuts).renumbered(self._features, self._n_features)

    def _assemble(self, cuts: list[StumpSplit]) -> Forest:
        fields = ((c.feature, c.rank, c.missing_left, c.votes, c.n_left) for c in cuts)
        feature, rank, missing_left, votes, n_left = map(np.array, zip(*fields, strict=True))
        table, is_split = self._datasets[0].table, rank >= 0
        by_level = is_split & table.is_categorical[feature]
        by_value = is_split & ~by_level

        nodes = np.zeros((len(cuts), 3), NODE)
        roots = nodes[:, 0]
        roots["left"], roots["feature"], roots["missing_left"] = is_split, feature, missing_left
        roots["threshold"][by_value] = self._rows.thresholds(feature[by_value], rank[by_value])
        left_levels = [cut.left_levels for cut in cuts if cut.left_levels is not None]
        counts = np.array(list(map(len, left_levels)), int)
        levels = np.concatenate([rank[:0], *left_levels])
        level_sets = attach_level_sets(roots, np.flatnonzero(by_level), counts, levels)
        roots["gain"], roots["n_rows"] = is_split, table.n_rows
        nodes["n_rows"][:, 1], nodes["n_rows"][:, 2] = n_left, table.n_rows - n_left

        kept = np.column_stack([np.ones_like(is_split), is_split, is_split])  # a constant is a leaf
        values = votes[:, [1, 0, 1]][kept][:, None].astype(np.float64)
        first_nodes = np.append(0, np.cumsum(kept.sum(axis=1)))
        trees = Trees(nodes[kept], values, first_nodes, np.zeros_like(rank), level_sets)
        return Forest(np.zeros(1), trees, 1, table.n_features)


class WeakTreeShape(NamedTuple):
    max_depth: int
    max_leaves: int = MAX_LEAVES
    min_rows: int = 1
    impurity: int = VARIANCE

    @property
    def is_plain_stump(self) -> bool:
        """Whether the exact stump search can stand in."""
        has_one_split = self.max_depth == 1 or self.max_leaves == 2
        return has_one_split and self.min_rows == 1 and self.impurity != ENTROPY


class WeakTrees(WeakLearner):
    def __init__(
        self,
        datasets: list[Dataset],
        shape: WeakTreeShape,
        resample_seed: int | None,
        n_threads: int,
    ) -> None:
        super().__init__(train := datasets[0], resample_seed)
        n_classes = self._n_classes = 0 if train.classes is None else len(train.classes)
        # The median, as one wild target would move the mean so far that rounding hid the others.
        self._centre = 0.0 if n_classes else quantile_of(train.targets, train.weights, 0.5)
        self._targets = train.targets if n_classes else train.targets - self._centre
        # Under the squared error a row's hessian is its weight, which is all that classes need.
        targets = [np.zeros(data.table.n_rows) for data in datasets]
        targets[0] += 0 if n_classes else self._targets
        pairs = zip(datasets, targets, strict=True)
        settings = TreeSettings(_limits(shape, train.n_rows))
        if n_classes:
            settings = settings._replace(impurity=shape.impurity, labels=self._targets)
        weighted = [Dataset(data.table, y, data.row_weights.copy()) for data, y in pairs]
        self._trees = NewtonTrees(weighted, Squared(Task()), settings, CpuBackend(), n_threads)
        self._answers = np.empty(sum(map(len, targets)), self._targets.dtype)
        self._rows, self._rounds = cast(CpuRows, self._trees.rows), list[list[bytes]]()
        self.pool = self._rows.pool

    def _fit(self, weights: Floats) -> Array:
        self._rows.restart(weights)
        (grown,) = self._trees.grow_trees(len(self._rounds))
        tree = np.frombuffer(grown, GROWING_NODE).copy()
        leaves, is_leaf = self._rows.leaves(), tree["left"] == 0
        values = self._leaf_values(leaves, weights, int(is_leaf.sum()))
        tree["value"] += self._centre
        tree["value"][is_leaf] = values
        self._rounds.append([tree.tobytes()])
        look_up(values, leaves, self._answers)
        return self._answers[: len(weights)]

    def predict_held_out(self) -> Array:
        return self._answers[len(self._targets) :].copy()

    def forest(self) -> Forest:
        return self._trees.forest(np.zeros(1), self._rounds)

    def _leaf_values(self, leaves: Array, weights: Floats, n_leaves: int) -> Array:
        """Each leaf's mean, or its heaviest class. Fixed point would be too coarse for them."""
        copies = np.zeros((N_COPIES, n_leaves, self._n_classes or 2))
        (_weigh_leaf_classes if self._n_classes else _weigh_leaf_targets)(
            leaves, self._targets, weights, copies
        )
        sums = copies.sum(axis=0)
        if not self._n_classes:
            return sums[:, 1] / sums[:, 0] + self._centre
        is_heaviest = sums >= sums.max(axis=1, keepdims=True) * (1 - TIE)
        return is_heaviest.argmax(axis=1).astype(np.uint16)


def _limits(shape: WeakTreeShape, n_rows: int) -> TreeLimits:
    min_rows, level_rows = min(shape.min_rows, n_rows), min_level_rows(n_rows)
    return TreeLimits(
        max_leaves=min(shape.max_leaves, 2 ** min(shape.max_depth, 32), n_rows // min_rows),
        max_depth=shape.max_depth,
        min_rows=min_rows,
        min_hessian=0.0,
        min_level_rows=level_rows,
        level_l2=level_rows - 1.0,
        feature_share=1.0,
        l2=0.0,
        max_step=np.inf,
        learning_rate=1.0,
    )


class ExternalLearners(WeakLearner):
    """Copies of another library's estimator. A resample reaches it as repeated rows."""

    def __init__(self, datasets: list[Dataset], estimator: Any, resamples: bool, seed: int) -> None:
        super().__init__(datasets[0], seed if resamples else None)
        self._estimator, self._datasets, self._classes = estimator, datasets, datasets[0].classes
        self._repeats, self._seeds = resamples, np.random.RandomState(seed)
        self._learners: list[Any] = []

    def _fit(self, weights: Floats) -> Array:
        train, seed = self._datasets[0], int(self._seeds.randint(2**31 - 1))
        table, y = train.table, train.targets
        if self._repeats:
            rows = np.repeat(np.arange(len(y)), weights.astype(np.int64))
            table, y = table.take(rows), y[rows]
        y = y if self._classes is None else self._classes[y]
        # Weights average 1, so that the first round is the estimator's own fit.
        scaled = None if self._repeats else weights / weights.mean()
        try:
            learner = fit_copy(self._estimator, table, y, scaled, seed)
        except ValueError:
            # A resample may miss all classes but one, and most classifiers refuse that.
            if self._classes is None or not self._repeats or (y != y[0]).any():
                raise
            learner = fit_copy(DummyClassifier(), table, y, None, seed)
        self._learners.append(learner)
        return ask(self._learners[-1], train.table, self._classes)

    def predict_held_out(self) -> Array:
        return ask(self._learners[-1], self._datasets[1].table, self._classes)

    def forest(self) -> EstimatorEnsemble:
        n_features = self._datasets[0].table.n_features
        return EstimatorEnsemble.of(self._learners, np.zeros(1), n_features, self._classes)


def compiled_shape(estimator: Any) -> WeakTreeShape | None:
    """The shape of a plain decision tree, if the compiled grower honours all its settings."""
    kind = type(estimator)
    is_ours = kind.__module__.split(".")[0] in ("sklearn", "fastboost")
    if not (is_ours and kind.__name__ in ("DecisionTreeClassifier", "DecisionTreeRegressor")):
        return None
    given, defaults = estimator.get_params(), kind().get_params()
    depth, leaves, rows = map(given.pop, ("max_depth", "max_leaf_nodes", "min_samples_leaf"))
    criterion, _ = given.pop("criterion"), given.pop("random_state")
    is_honoured = (
        all(type(value) is type(defaults[n]) and value == defaults[n] for n, value in given.items())
        and criterion in (_OF_CLASSES if is_classifier(estimator) else _OF_SQUARES)
        and integer(1).holds(rows)
        and (depth is None or integer(1).holds(depth))
        and (integer(2, MAX_LEAVES).holds(leaves) or (leaves is None and (depth or 99) <= 16))
    )
    if not is_honoured:
        return None
    depth = int(min(depth or MAX_LEAVES, MAX_LEAVES))
    return WeakTreeShape(depth, int(leaves or MAX_LEAVES), int(rows), IMPURITIES[criterion])


@kernel
def _weigh_leaf_classes(leaves: Array, labels: Array, weights: Floats, sums: Floats) -> None:
    """Add to `sums[copy, leaf, class]`."""
    for row in range(len(weights)):
        sums[row % N_COPIES, leaves[row], labels[row]] += weights[row]


@kernel
def _weigh_leaf_targets(leaves: Array, targets: Floats, weights: Floats, sums: Floats) -> None:
    """Add to `sums[copy, leaf, (weight, weighted target)]`."""
    for row in range(len(weights)):
        sums[row % N_COPIES, leaves[row], 0] += weights[row]
        sums[row % N_COPIES, leaves[row], 1] += weights[row] * targets[row]


@kernel
def look_up(values: Array, leaves: Array, out: Array) -> None:
    for row in range(len(out)):
        out[row] = values[leaves[row]]
