"""A trained cascade: one forest of stumps, whose score so far is tested after each stage.

Pixels are whole numbers under 2**16, and integral images wrap, so a window's sums are exact
however large the image is.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from fastboost.arrays import Array, Floats, Ints
from fastboost.data.table import DenseTable
from fastboost.jit import inner, kernel, map_threads, spans
from fastboost.jit.simd import as_int, lowest_bit
from fastboost.jit.simd.wide_lanes import LANES, load, mask_of, store, to_float32, where
from fastboost.model.forest import Forest
from fastboost.model.model import Model
from fastboost.model.trees import NO_TREES
from fastboost.vision.features import (
    Integrals,
    feature_sum,
    net_areas,
    normalize_contrast,
    place,
    read_features,
)

MIN_SIDE, MAX_AREA = 2, 64 * 64  # a scan's sums must fit in its integers
_WINDOWS_AT_ONCE = 512

VOTE = np.dtype(
    [
        ("net_area", np.float32),  # what the feature sums to on a window of ones
        ("threshold", np.float32),  # in the window's standard deviations
        ("low", np.float32),  # the vote of values up to and including it
        ("high", np.float32),
    ]
)


class WindowScores(NamedTuple):
    scores: Floats  # [window]: the whole forest's
    margins: Floats  # [window]: its last lead if it passes every stage, else all its shortfalls


class Stages(NamedTuple):
    height: int
    width: int
    features: Array  # [stump] of PLACED
    votes: Array  # [stump] of VOTE
    ends: Ints  # [stage]: the stumps up to its end
    thresholds: Array  # [stage], float32: what the score so far must exceed


class ScanSums(NamedTuple):
    """Scratch space. Rows have `LANES` columns to spare."""

    integral: Array  # [y + 1, x + 1], int32
    squares: Ints  # [(y + 1) % (window height + 1), x + 1]: the integral of the squares
    means: Array  # [x], float32: with the next two, for one row of windows
    deviations: Array
    scores: Array


@dataclass(frozen=True, eq=False)
class Cascade:
    shape: tuple[int, int]  # of a window: (height, width)
    forest: Forest
    features: Ints  # [feature of the forest, (kind, x, y, width, height)]
    ends: Ints  # [stage]: the stumps up to its end
    thresholds: Floats  # [stage]: what the score so far must exceed

    @classmethod
    def empty(cls, shape: tuple[int, int]) -> Self:
        """One with no stages, which every window passes."""
        none = np.empty(0, np.int64)
        forest = Forest(np.zeros(1), NO_TREES, 1, 0)
        return cls(shape, forest, none.reshape(0, 5), none, np.empty(0))

    def followed_by(self, stumps: Forest, features: Ints, threshold: float) -> Self:
        """With one more stage, whose stumps split on these features."""
        together = np.concatenate([self.features, features])
        later = stumps.renumbered(np.arange(len(self.features), len(together)), len(together))
        forest = replace(self.forest.followed_by(later), n_features=len(together))
        ends = np.append(self.ends, forest.n_trees)
        return type(self)(self.shape, forest, together, ends, np.append(self.thresholds, threshold))

    def scaled(self, factor: float) -> Self:
        """The same decisions, from scores that are multiplied by the factor."""
        forest = self.forest.scaled(np.full(self.forest.n_trees, factor))
        return replace(self, forest=forest, thresholds=self.thresholds * factor)

    @classmethod
    def of_model(cls, model: Model) -> Self:
        """Check all that a scan relies on, since the model may come from a file."""
        forest, extras = model.forest, model.record.extras
        shape, ends, thresholds = extras["shape"], extras["ends"], extras["thresholds"]
        if shape.shape != (2,) or not np.isin(shape, np.arange(MIN_SIDE, MAX_AREA)).all():
            raise ValueError("invalid window")
        height, width = map(int, shape)
        features = read_features(extras["features"], height, width)
        if height * width > MAX_AREA or len(features) != forest.n_features:
            raise ValueError("invalid features")
        if len(forest.base) != 1 or forest.base.any() or np.diff(forest.trees.roots).max() > 3:
            raise ValueError("invalid stumps")
        if ends.ndim != 1 or ends.shape != thresholds.shape or not np.isfinite(thresholds).all():
            raise ValueError("invalid thresholds")
        counts = np.intersect1d(ends, np.arange(1, forest.n_trees + 1))
        if not np.array_equal(ends, counts) or forest.n_trees not in ends:
            raise ValueError("invalid stages")
        return cls((height, width), forest, features, ends.astype(np.int64), thresholds)

    def extras(self) -> dict[str, Floats]:
        names = "shape", "features", "ends", "thresholds"
        return {name: np.array(getattr(self, name), np.float64) for name in names}

    def table(self, windows: Floats) -> DenseTable:
        return DenseTable.of_matrix(Integrals(normalize_contrast(windows)).values(self.features).T)

    def score(self, windows: Floats, n_threads: int) -> WindowScores:
        """Score windows with every stump, so that rejected ones are ranked as well."""
        if len(self.ends) == 0:
            return WindowScores(np.zeros(len(windows)), np.ones(len(windows)))

        def stage_scores(span: tuple[int, int]) -> Floats:
            votes = self.forest.predictions(self.table(windows[slice(*span)]), 1)
            return np.add.reduceat(votes, np.append(0, self.ends[:-1]), axis=1).cumsum(axis=1)

        parts = map_threads(stage_scores, spans(len(windows), _WINDOWS_AT_ONCE), n_threads)
        scores = np.concatenate([np.empty((0, len(self.ends))), *parts])
        # Each stage's lead in units of its votes' spread, so that no stage outweighs the rest.
        _, stump_votes = self._stumps
        spreads = np.sqrt(np.cumsum(stump_votes["low"].astype(np.float64) ** 2))
        leads = (scores - self.thresholds) / spreads[self.ends - 1]
        margins = np.where(leads.min(axis=1) > 0, leads[:, -1], leads.clip(max=0).sum(axis=1))
        is_blank = (windows == windows[:, :1, :1]).all(axis=(1, 2))  # a scan skips these
        margins[is_blank] = np.minimum(margins[is_blank], -1)
        return WindowScores(scores[:, -1], margins)

    def passing(self, windows: Floats, n_threads: int) -> Floats:
        return windows[self.score(windows, n_threads).margins > 0]

    def for_scan(self, row_step: int) -> Stages:
        """For an integral image whose rows are this long."""
        features, votes = self._stumps
        placed, thresholds = place(features, row_step, 1), self.thresholds.astype(np.float32)
        return Stages(*self.shape, placed, votes, self.ends, thresholds)

    @cached_property
    def _stumps(self) -> tuple[Ints, Array]:
        trees, first = self.forest.trees, self.forest.trees.roots[:-1]
        roots, votes = trees.nodes[first], np.empty(len(first), VOTE)
        features, left = self.features[roots["feature"]], roots["left"]  # 0 in a constant
        votes["net_area"], votes["threshold"] = net_areas(features), roots["threshold"]
        votes["low"], votes["high"] = trees.values[[first + left, first + 2 * left], 0]
        return features, votes


@kernel
def scan(
    pixels: Array,
    stages: Stages,
    least_deviation: float,
    sums: ScanSums,
    places: Array,
    scores: Array,
) -> int:
    """List the windows that pass every stage, as `y * image width + x`. Return their number."""
    n_columns, count = pixels.shape[1] - stages.width + 1, 0
    for x in range(pixels.shape[1] + 1):
        sums.integral[0, x] = sums.squares[0, x] = 0
    for bottom in range(1, len(pixels) + 1):
        _integrate(pixels[bottom - 1], bottom, sums)
        top = bottom - stages.height
        if top < 0:
            continue
        _measure_contrast(stages, top, n_columns, sums)
        for x in range(0, n_columns, LANES):
            alive = mask_of(load(sums.deviations, x) > least_deviation)
            alive = _survivors(stages, sums, top, x, alive)
            while alive:
                column = x + lowest_bit(alive)
                places[count], scores[count] = top * pixels.shape[1] + column, sums.scores[column]
                count, alive = count + 1, alive & (alive - np.uint64(1))
    return count


@inner
def _integrate(pixels: Array, y: int, sums: ScanSums) -> None:
    above, row = sums.integral[y - 1], sums.integral[y]
    squares_above = sums.squares[(y - 1) % len(sums.squares)]
    squares = sums.squares[y % len(sums.squares)]
    total = total_squares = row[0] = squares[0] = 0
    for x in range(len(pixels)):
        value = as_int(pixels[x])
        total, total_squares = total + value, total_squares + value * value
        row[x + 1], squares[x + 1] = above[x + 1] + total, squares_above[x + 1] + total_squares


@inner
def _measure_contrast(stages: Stages, top: int, n_columns: int, sums: ScanSums) -> None:
    bottom, width, area = top + stages.height, np.uint64(stages.width), stages.height * stages.width
    upper, lower, share = sums.integral[top], sums.integral[bottom], np.float32(1 / area)
    upper_squares = sums.squares[top % len(sums.squares)]
    lower_squares = sums.squares[bottom % len(sums.squares)]
    for x in range(np.uint64(n_columns)):
        total = np.int32(_between(upper, lower, x, x + width))
        spread = area * _between(upper_squares, lower_squares, x, x + width) - total * total
        sums.means[x] = np.float32(total) * share
        sums.deviations[x] = np.sqrt(np.float32(spread)) * share
    for x in range(n_columns, n_columns + LANES):  # no contrast, so these lanes start rejected
        sums.means[x] = sums.deviations[x] = 0


@inner
def _between(upper: Array, lower: Array, left: Any, right: Any) -> int:
    return lower[right] - lower[left] - upper[right] + upper[left]


@inner
def _survivors(stages: Stages, sums: ScanSums, top: int, x: int, alive: Any) -> Any:
    """Narrow a mask of windows to those that pass every stage, and store their scores."""
    mean, deviation, score = load(sums.means, x), load(sums.deviations, x), np.float32(0)
    window, first = top * sums.integral.shape[1] + x, np.uint64(0)
    for stage in range(len(stages.ends)):
        if not alive:
            return alive
        end = np.uint64(stages.ends[stage])
        for stump in range(first, end):
            vote = stages.votes[stump]
            value = to_float32(feature_sum(sums.integral, window, stages.features[stump]))
            limit = mean * vote.net_area + deviation * vote.threshold
            score += where(value <= limit, vote.low, vote.high)
        alive, first = alive & mask_of(score > stages.thresholds[stage]), end
    store(sums.scores, x, score)
    return alive
