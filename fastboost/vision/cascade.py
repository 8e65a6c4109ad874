"""A trained cascade: one forest of stumps, whose score so far is tested after each stage."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from fastboost.data.table import DenseTable
from fastboost.jit import map_threads, spans
from fastboost.kernels.cascade import VOTE, Stages
from fastboost.model.fitted import Fitted
from fastboost.model.forest import Forest
from fastboost.records import NODE, Array, Floats, Ints, Trees
from fastboost.vision.features import net_areas, place, read_features
from fastboost.vision.windows import Integrals, normalize_contrast

MIN_SIDE, MAX_AREA = 2, 64 * 64  # a scan's sums must fit in its integers
_WINDOWS_AT_ONCE = 512


class Verdict(NamedTuple):
    scores: Floats  # [window]: the whole forest's
    margins: Floats  # [window]: its last lead if it passes every stage, else all its shortfalls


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
        none, roots = np.empty(0, np.int64), np.zeros(1, np.int64)
        trees = Trees(np.empty(0, NODE), np.empty((0, 1)), roots, none, np.empty(0, np.uint64))
        return cls(shape, Forest(np.zeros(1), trees, 1, 0), none.reshape(0, 5), none, np.empty(0))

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
    def of_model(cls, fitted: Fitted) -> Self:
        """Check all that a scan relies on, since the model may come from a file."""
        forest, extras = fitted.forest, fitted.extras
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

    def judge(self, windows: Floats, n_threads: int) -> Verdict:
        """Score windows with every stump, so that rejected ones are ranked as well."""
        if len(self.ends) == 0:
            return Verdict(np.zeros(len(windows)), np.ones(len(windows)))

        def stage_scores(span: tuple[int, int]) -> Floats:
            votes = self.forest.predictions(self.table(windows[slice(*span)]), 1)
            return np.add.reduceat(votes, np.append(0, self.ends[:-1]), axis=1).cumsum(axis=1)

        parts = map_threads(stage_scores, spans(len(windows), _WINDOWS_AT_ONCE), n_threads)
        scores = np.concatenate([np.empty((0, len(self.ends))), *parts])
        # Each stage's lead in units of its votes' spread, so that no stage outweighs the rest.
        spreads = np.sqrt(np.cumsum(self._stumps[1]["low"].astype(np.float64) ** 2))
        leads = (scores - self.thresholds) / spreads[self.ends - 1]
        margins = np.where(leads.min(axis=1) > 0, leads[:, -1], leads.clip(max=0).sum(axis=1))
        is_blank = (windows == windows[:, :1, :1]).all(axis=(1, 2))  # a scan skips these
        margins[is_blank] = np.minimum(margins[is_blank], -1)
        return Verdict(scores[:, -1], margins)

    def passing(self, windows: Floats, n_threads: int) -> Floats:
        return windows[self.judge(windows, n_threads).margins > 0]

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
