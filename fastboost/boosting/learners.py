"""What gradient boosting fits to the gradients in each round: trees, or an external estimator."""

import math
from dataclasses import replace
from itertools import chain, product
from typing import Any, NamedTuple, Protocol, cast

import numpy as np

from fastboost.arrays import Bools, Floats, Ints
from fastboost.backends.base import Backend, TrainingRows, TreeSettings, VectorRows
from fastboost.backends.cpu.scores import CpuScores
from fastboost.boosting.init_scores import find_root
from fastboost.data.binning import BinLimits, Binning, bin_reduction
from fastboost.data.dataset import Dataset, without_idle_features
from fastboost.jit import ThreadPool, kernel
from fastboost.model.ensemble import EstimatorEnsemble, ask, fit_copy, weight_argument
from fastboost.model.forest import Forest
from fastboost.model.trees import NODE, Trees, attach_level_sets
from fastboost.numeric.random import DIRECTION_STREAM, sample_features, subseed
from fastboost.objectives import Objective, Task
from fastboost.objectives.custom import computed_already
from fastboost.tree.constraints import Constraints
from fastboost.tree.params import GROWING_NODE, MAX_SPLIT_LEVELS

# For minimal variance sampling:
_MILLION = 2**20
_RICHNESS = 0.6  # more gains no held-out loss that can be measured; half of it loses 0.2%
_LARGEST_SHARE = 0.5  # a larger sample costs more to draw than it saves
_HESSIAN_SHARE = 0.2  # of the chances; without it, one row could outweigh all others' hessians
_LEVELS_PER_EFFECT, _MOST_LEVEL_EFFECTS = 64, 31


class Steps(NamedTuple):
    l1: float
    l2: float
    max_step: float
    learning_rate: float


class Learner(Protocol):
    """A round's trees are in a form of the learner's own, until it makes a forest of them."""

    rows: TrainingRows
    may_reverse: bool = True  # whether a round may be added with a negative factor

    def resume(self, earlier: Forest) -> None:
        """Start the rows' scores from this forest's."""

    def sample_rows(self, round_: int) -> None: ...

    def grow_trees(self, round_: int) -> Any:
        """Fit to the sampled rows' derivatives, and scale by the learning rate."""

    def update_scores(self, trees: Any) -> None: ...

    def forest(self, base: Floats, rounds: list[Any]) -> Forest: ...

    def metrics(self) -> dict[str, float]:
        """Of the latest round, beside its losses."""
        return {}


class NewtonTrees(Learner):
    """Histogram trees, one for each output, whose leaves take Newton steps."""

    def __init__(
        self,
        datasets: list[Dataset],
        objective: Objective,
        settings: TreeSettings,
        backend: Backend,
        n_threads: int,
        earlier: Forest | None = None,
    ) -> None:
        limits, self._n_features = settings.limits, datasets[0].table.n_features
        needed = _split_features(earlier) if earlier else None
        useful, self._features = without_idle_features(
            datasets, limits.min_rows, settings.features, needed
        )
        self._n_rows, self._settings, self._n_threads = datasets[0].n_rows, settings, n_threads
        reduction = bin_reduction(self._n_rows, self._n_features, limits.min_rows)
        bin_limits = BinLimits(settings.max_bins, limits.min_level_rows, reduction)
        self._binning = useful[0].fit_bins(bin_limits, n_threads)
        settings = settings._replace(constraints=_narrowed(settings.constraints, self._features))
        self.rows, self.grower = backend.load(useful, self._binning, objective, settings, n_threads)
        self.may_reverse = settings.constraints.directions is None

    def resume(self, earlier: Forest) -> None:
        places = np.searchsorted(self._features, np.arange(self._n_features))
        self.rows.resume(earlier.renumbered(places, len(self._features)), self._n_threads)

    def sample_rows(self, round_: int) -> None:
        subsample, seed = self._settings.subsample, self._settings.seed
        if subsample == "auto":
            effects = n_effects(self._settings.limits.max_leaves, self._binning)
            rates = mvs_rates(self.rows.derivative_sums, self._n_rows, effects, round_)
            self.rows.sample_by_gradient(seed, round_, rates)
        elif subsample != 1:
            self.rows.sample_uniformly(seed, round_, float(subsample))

    def grow_trees(self, round_: int) -> list[bytes]:
        return self.grower.grow_trees(round_)

    def update_scores(self, trees: list[bytes]) -> None:
        """The grower has, which spares the rows a second way down each tree."""

    def forest(self, base: Floats, rounds: list[list[bytes]]) -> Forest:
        grown = _assemble(base, list(chain.from_iterable(rounds)), self._binning)
        return grown.renumbered(self._features, self._n_features)


class Projection(Objective):
    """Its derivatives are written from outside."""

    differentiate = staticmethod(computed_already)

    def parameters(self, datasets: list[Dataset]) -> Floats:
        return np.zeros((1, sum(data.n_rows for data in datasets)))


def without_weights(partition: Dataset) -> Dataset:
    return partition.replace(weights=None)


class VectorLeafTrees(Learner):
    """One tree a round for all classes, with a value for each (Iosipoi and Vakhrushev, 2022).

    Its splits are those of a lone output, whose derivatives set some classes against the rest.
    """

    rows: VectorRows

    def __init__(
        self,
        datasets: list[Dataset],
        objective: Objective,
        settings: TreeSettings,
        backend: Backend,
        n_threads: int,
        earlier: Forest | None = None,
    ) -> None:
        unweighted, limits = [data.changed(without_weights) for data in datasets], settings.limits
        shapes = NewtonTrees(unweighted, Projection(Task()), settings, backend, n_threads, earlier)
        self.rows = backend.load_classes(datasets, objective, shapes.rows, shapes.grower)
        self._steps = Steps(limits.l1 or 0.0, limits.l2, limits.max_step, limits.learning_rate)
        self._shapes, self._seed, self._n_threads = shapes, settings.seed, n_threads
        self._factors = np.empty(objective.n_outputs)

    def resume(self, earlier: Forest) -> None:
        self.rows.resume(earlier, self._n_threads)

    def sample_rows(self, round_: int) -> None:
        """By the derivatives of this round's contrast, which is drawn first."""
        draw_contrast(self._seed, round_, np.empty(len(self._factors), np.bool_), self._factors)
        self.rows.project(self._factors)
        self._shapes.rows.compute_gradients()
        self._shapes.sample_rows(round_)

    def grow_trees(self, round_: int) -> tuple[list[bytes], Floats]:
        shapes = self._shapes.grow_trees(round_)
        n_leaves = (len(shapes[0]) // GROWING_NODE.itemsize + 1) // 2
        steps = np.empty((len(self._factors), n_leaves))
        newton_steps(self.rows.sum_leaves(n_leaves), self._steps, steps)
        return shapes, steps

    def update_scores(self, trees: tuple[list[bytes], Floats]) -> None:
        self.rows.add_steps(trees[1])

    def forest(self, base: Floats, rounds: list[tuple[list[bytes], Floats]]) -> Forest:
        shapes = self._shapes.forest(np.zeros(1), [own for own, _ in rounds])
        values = np.zeros((len(shapes.trees.nodes), len(base)))
        is_leaf = shapes.trees.nodes["left"] == 0
        values[is_leaf] = np.vstack([values[:0], *(steps.T for _, steps in rounds)])
        return replace(shapes, base=base, trees=shapes.trees._replace(values=values))


class ExternalRegressors(Learner):
    """A copy of another library's regressor learns each output's negative gradient."""

    rows: CpuScores

    def __init__(
        self,
        datasets: list[Dataset],
        objective: Objective,
        estimator: Any,
        learning_rate: float,
        subsample: Any,
        seed: int,
    ) -> None:
        if datasets[0].weights is not None and weight_argument(estimator) is None:
            raise ValueError(f"The rows have weights, but the estimator {estimator!r} takes none.")
        self._datasets, self._estimator, self._rate = datasets, estimator, learning_rate
        self._subsample, self._seed = subsample, seed
        self.rows = CpuScores(datasets, objective, ThreadPool(1))

    def resume(self, earlier: Forest) -> None:
        self.rows.resume(earlier, 1)

    def sample_rows(self, round_: int) -> None:
        if self._subsample not in (1, "auto"):
            self.rows.sample_uniformly(self._seed, round_, float(self._subsample))

    def grow_trees(self, round_: int) -> list[Any]:
        rows, train = self.rows.sampled_rows(), self._datasets[0]
        rows = rows if len(rows) else np.arange(train.n_rows)
        train = train if len(rows) == train.n_rows else train.take(rows)
        weights = None if train.weights is None else train.weights / train.weights.mean()
        seeds, copies = np.random.RandomState([self._seed, round_]), []
        for gradients in self.rows.derivatives()[0]:
            y, seed = -gradients[rows] / train.row_weights, int(seeds.randint(2**31 - 1))
            copies.append(fit_copy(self._estimator, train.table, y, weights, seed))
        return copies

    def update_scores(self, trees: list[Any]) -> None:
        for (output, regressor), (k, data) in product(enumerate(trees), enumerate(self._datasets)):
            self.rows.scores(k)[:, output] += self._rate * ask(regressor, data.table, None)

    def forest(self, base: Floats, rounds: list[list[Any]]) -> Forest:
        copies, n_features = list(chain.from_iterable(rounds)), self._datasets[0].table.n_features
        return EstimatorEnsemble.of(copies, base, n_features).scaled(
            np.full(len(rounds), self._rate)
        )


class LineSearch(Learner):
    """Scales another learner's round by the step that minimises the loss over all training rows."""

    rows: CpuScores

    def __init__(self, learner: Learner, learning_rate: float, step_bound: float) -> None:
        self._learner, self._rate, self._bound = learner, learning_rate, step_bound
        self.rows, self._step = cast(CpuScores, learner.rows), math.nan

    def resume(self, earlier: Forest) -> None:
        self._learner.resume(earlier)

    def sample_rows(self, round_: int) -> None:
        self._learner.sample_rows(round_)

    def grow_trees(self, round_: int) -> tuple[Any, float]:
        self._before = self.rows.all_scores.copy()
        self._learner.update_scores(trees := self._learner.grow_trees(round_))
        self._change = self.rows.all_scores - self._before
        self._step = self._best_step(self._change / self._rate)
        return trees, self._step

    def update_scores(self, trees: tuple[Any, float]) -> None:
        self.rows.all_scores[:] = self._before + trees[1] * self._change

    def forest(self, base: Floats, rounds: list[Any]) -> Forest:
        grown = self._learner.forest(base, [trees for trees, _ in rounds])
        return grown.scaled(np.array([step for _, step in rounds])) if rounds else grown

    def metrics(self) -> dict[str, float]:
        return {"step": self._step}

    def _best_step(self, direction: Floats) -> float:
        along = direction[:, : self.rows.n_train]

        def slope_and_curvature(step: Floats) -> tuple[Floats, Floats]:
            self.rows.all_scores[:] = self._before + step * direction
            gradients, hessians = self.rows.derivatives()
            return (gradients * along).sum()[None], (hessians * along**2).sum()[None]

        # Where the classes are separated, the loss falls for ever.
        longest = self._bound / (float(np.abs(along).max()) or 1)
        within = -longest if self._learner.may_reverse else 0, longest
        return float(find_root(slope_and_curvature, np.array([min(1.0, longest)]), within)[0])


def n_effects(max_leaves: int, binning: Binning) -> int:
    """The leaves that a tree's sample is sized for.

    In the sample of a small tree, noise among a category's many levels would outbid real splits.
    """
    n_bins = np.diff(binning.first_bin)[binning.is_categorical]
    most_levels = int(n_bins.max(initial=2)) - 2  # the missing and the rare have a bin each
    return max(max_leaves, min(most_levels // _LEVELS_PER_EFFECT, _MOST_LEVEL_EFFECTS))


def mvs_rates(sizes: Floats, n_rows: int, effects: int, round_: int) -> Floats:
    """[output, (|gradient|, hessian)]: what a unit of each adds to a row's chance of being kept.

    `sizes` holds their sums over all rows. The result is empty if this round needs every row.
    """
    # Later rounds look for fainter effects, and a larger table shows fainter ones.
    n_wanted = _RICHNESS * effects * math.sqrt((round_ + 1) * max(n_rows, _MILLION))
    if n_wanted > _LARGEST_SHARE * n_rows:
        return np.empty((0, 2))
    shares = np.array([1 - _HESSIAN_SHARE, _HESSIAN_SHARE])
    return n_wanted * shares / np.maximum(sizes, 1e-300)


def _split_features(forest: Forest) -> Ints:
    return forest.trees.nodes["feature"][forest.trees.nodes["left"] > 0]


def _narrowed(constraints: Constraints, features: Ints) -> Constraints:
    directions, groups = constraints.directions, constraints.groups
    if directions is not None:  # derived columns, which come last, have none
        directions = np.append(directions, 0).take(features, mode="clip")
    groups = None if groups is None else np.ascontiguousarray(groups[:, features])
    return constraints._replace(directions=directions, groups=groups)


def _assemble(base: Floats, trees: list[bytes], binning: Binning) -> Forest:
    """Put cuts in the features' own values, so that prediction needs no bins."""
    grown = np.frombuffer(b"".join(trees), GROWING_NODE)
    is_split = grown["left"] > 0
    nodes = np.zeros(len(grown), NODE)
    nodes["n_rows"] = grown["n_rows"]
    for field in "left", "feature", "missing_left", "gain":
        np.copyto(nodes[field], grown[field], where=is_split)
    by_level = is_split & binning.is_categorical[nodes["feature"]]
    by_value = is_split & ~by_level
    features, cuts = grown["feature"][by_value], grown["cut"][by_value]
    nodes["threshold"][by_value] = binning.edges[features, cuts - 1]
    counts, levels = grown["cut"][by_level], grown["levels"][by_level]
    left_levels = levels[np.arange(MAX_SPLIT_LEVELS) < counts[:, None]] - 1
    level_sets = attach_level_sets(nodes, np.flatnonzero(by_level), counts, left_levels)
    roots = np.cumsum([0, *map(len, trees)]) // GROWING_NODE.itemsize
    first_output = np.arange(len(trees)) % len(base)
    flat = Trees(nodes, grown["value"][:, None].copy(), roots, first_output, level_sets)
    return Forest(base, flat, trees_per_round=len(base), n_features=len(binning.edges))


@kernel
def draw_contrast(seed: int, round_: int, sides: Bools, factors: Floats) -> None:
    """Of a random half of the classes with the rest. `sides` is scratch."""
    for k in range(len(sides)):
        sides[k] = True
    sample_features(subseed(subseed(seed, DIRECTION_STREAM), round_), 0.5, sides)
    for k in range(len(sides)):
        factors[k] = 2 * (sides[k] - (len(sides) + 1) // 2 / len(sides))


@kernel
def newton_steps(sums: Floats, steps: Steps, out: Floats) -> None:
    """From `sums[output, leaf, (gradient, hessian)]` to `out[output, leaf]`."""
    for output in range(out.shape[0]):
        for leaf in range(out.shape[1]):
            gradient, hessian = sums[output, leaf, 0], sums[output, leaf, 1]
            pull = max(-steps.l1, min(gradient, steps.l1)) - gradient
            step = max(-steps.max_step, min(pull / max(hessian + steps.l2, 1e-100), steps.max_step))
            out[output, leaf] = steps.learning_rate * step
