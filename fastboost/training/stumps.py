"""Exact stumps as AdaBoost's learners."""

import numpy as np

from fastboost.data.sample import Sample, without_idle_features
from fastboost.model.forest import Forest, attach_level_sets
from fastboost.records import NODE, Array, Trees
from fastboost.rows.sorted import Cut, SortedRows


class Stumps:
    """AdaBoost's `Voters`. They keep the weights themselves, and change as few as they can."""

    def __init__(
        self,
        samples: list[Sample],
        n_classes: int,
        gini: bool,
        n_threads: int,
        holder: type[SortedRows] = SortedRows,
    ) -> None:
        self._n_features, self._n_threads = samples[0].table.n_features, n_threads
        self._samples, self._features = without_idle_features(samples, 1)
        self._rows = holder(self._samples[0], n_classes, gini, n_threads)
        self._cuts: list[Cut] = []
        self.team = self._rows.team

    def fit_next(self) -> float:
        self._cuts.append(self._rows.best_stump())
        return self._cuts[-1].error

    def is_perfect(self) -> bool:
        return self._rows.is_perfect(self._cuts[-1])

    def reweight(self, log_boost: float) -> None:
        self._rows.reweight(self._cuts[-1], log_boost)

    def predict_held_out(self) -> Array:
        scores = self._assemble(self._cuts[-1:]).scores(self._samples[1].table, self._n_threads)
        return scores[:, 0].astype(np.intp)

    def model(self) -> Forest:
        return self._assemble(self._cuts).renumbered(self._features, self._n_features)

    def _assemble(self, cuts: list[Cut]) -> Forest:
        fields = ((c.feature, c.rank, c.missing_left, c.votes, c.n_left) for c in cuts)
        feature, rank, missing_left, votes, n_left = map(np.array, zip(*fields, strict=True))
        table, is_split = self._samples[0].table, rank >= 0
        by_level = is_split & table.is_categorical[feature]
        by_value = is_split & ~by_level

        nodes = np.zeros((len(cuts), 3), NODE)
        roots = nodes[:, 0]
        roots["left"], roots["feature"], roots["missing_left"] = is_split, feature, missing_left
        roots["threshold"][by_value] = self._rows.thresholds(feature[by_value], rank[by_value])
        left_levels = [cut.left_levels for cut in cuts if cut.left_levels is not None]
        counts, levels = (
            np.array(list(map(len, left_levels)), int),
            np.concatenate([rank[:0], *left_levels]),
        )
        level_sets = attach_level_sets(roots, np.flatnonzero(by_level), counts, levels)
        roots["gain"], roots["n_rows"] = is_split, table.n_rows
        nodes["n_rows"][:, 1], nodes["n_rows"][:, 2] = n_left, table.n_rows - n_left

        kept = np.column_stack([np.ones_like(is_split), is_split, is_split])  # a constant is a leaf
        values = votes[:, [1, 0, 1]][kept][:, None].astype(np.float64)
        first_nodes = np.append(0, np.cumsum(kept.sum(axis=1)))
        trees = Trees(nodes[kept], values, first_nodes, np.zeros_like(rank), level_sets)
        return Forest(np.zeros(1), trees, 1, table.n_features)
