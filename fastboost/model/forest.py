"""The one model: raw score = base + the sum of one leaf from each tree."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from threading import get_ident
from typing import Any, TypeVar, cast

import numpy as np

from fastboost.arrays import WORD, Array, Bools, Floats, Indices, Ints
from fastboost.data.table import SparseTable, Table
from fastboost.jit import RecordList, Span, aligned_zeros, map_brief, map_threads, spans
from fastboost.model.packed import PackedTrees, StoredTrees, rounded
from fastboost.model.predict import vectorised, walk
from fastboost.model.predict.vectorised import TILE_ROWS, CompiledForest, Tile
from fastboost.model.trees import TreeList, Trees, renumbered, unpack_level_sets
from fastboost.numeric.quantile import row_medians

Result = TypeVar("Result")

_VISITS_PER_SPAN = 2**21  # rows times trees: about two milliseconds
_FEWEST_SPANS = 16
_FEWEST_VECTORISED_ROWS = 10
_WALKS_PER_SPAN = 2**21  # rows times trees: a fraction of a second
_STAGED_SCORES = 2**21  # held at once
_NONE_SKIPPED = np.empty((1, 0), np.bool_)


@dataclass(frozen=True, eq=False)
class Forest:
    base: Floats  # [output]
    trees: Trees  # may be given packed, and is then unpacked, for good, when first read
    trees_per_round: int
    n_features: int

    @property
    def stored(self) -> StoredTrees:
        """The trees as they were given. Prediction and saving read these, to stay small."""
        return vars(self)["trees"]

    @property
    def n_trees(self) -> int:
        return len(self.stored.first_output)

    @property
    def n_rounds(self) -> int:
        return self.n_trees // self.trees_per_round

    def renumbered(self, features: Ints, n_features: int) -> "Forest":
        """The same model for a wider table, in which its k-th feature is `features[k]`."""
        return replace(self, trees=renumbered(self.trees, features), n_features=n_features)

    def tree(self, number: int) -> "Forest":
        """One tree as a forest of its own."""
        start, stop = self.trees.roots[number : number + 2]
        alone = self.trees._replace(
            nodes=self.trees.nodes[start:stop],
            values=self.trees.values[start:stop],
            roots=np.array([0, stop - start]),
            first_output=self.trees.first_output[number : number + 1],
        )
        return Forest(np.zeros_like(self.base), alone, 1, self.n_features)

    def parents(self) -> Ints:
        """For each node, counted from the forest's first; -1 for a root."""
        parents = np.full(len(self.trees.nodes), -1)
        splits = np.flatnonzero(self.trees.nodes["left"])
        roots = self.trees.roots[np.searchsorted(self.trees.roots, splits, "right") - 1]
        left = roots + self.trees.nodes["left"][splits]
        parents[left] = parents[left + 1] = splits
        return parents

    def left_levels(self, node: int) -> Ints:
        """The level numbers that a categorical split sends left."""
        return unpack_level_sets(self.trees, np.array([node]))[0]

    def followed_by(self, *later: "Forest") -> "Forest":
        """This forest's base and trees, and then the later ones' trees."""
        return replace(self, trees=TreeList(self.trees, *(own.trees for own in later)).finish())

    def first_rounds(self, n_rounds: int) -> "Forest":
        roots = self.trees.roots[: n_rounds * self.trees_per_round + 1]
        nodes, values = self.trees.nodes[: roots[-1]], self.trees.values[: roots[-1]]
        first_output, level_sets = self.trees.first_output, self.trees.level_sets
        n_words = (nodes["first_word"] + nodes["n_words"]).max(initial=0)
        trees = Trees(nodes, values, roots, first_output[: len(roots) - 1], level_sets[:n_words])
        return replace(self, trees=trees)

    def reordered(self, order: Ints) -> "Forest":
        """These of its trees, in this order."""
        trees = self.trees
        sizes = np.diff(trees.roots)[order]
        new_roots = np.append(0, sizes.cumsum())
        taken = np.arange(new_roots[-1]) + np.repeat(trees.roots[order] - new_roots[:-1], sizes)
        nodes, values = trees.nodes.take(taken), trees.values.take(taken, axis=0)
        trees = Trees(nodes, values, new_roots, trees.first_output[order], trees.level_sets)
        return replace(self, trees=trees)

    def scaled(self, factors: Floats) -> "Forest":
        """With each round's values multiplied by its factor."""
        values = self.trees.values * self._by_node(factors)[:, None]
        return replace(self, trees=self.trees._replace(values=values))

    def with_outputs_scaled(self, factors: Floats) -> "Forest":
        """With each output's scores multiplied by its factor."""
        trees = self.trees
        first_outputs = trees.first_output.repeat(np.diff(trees.roots))
        values = trees.values * factors[first_outputs[:, None] + np.arange(trees.values.shape[1])]
        return replace(self, base=self.base * factors, trees=trees._replace(values=values))

    def rounded(self) -> "Forest":
        """To float32's precision, in about a fifth of the space. A changed copy is large again."""
        return replace(self, trees=cast(Trees, rounded(self.trees))) if self.n_trees else self

    def weighed(self, votes: Floats) -> "Forest":
        """With gains that make each round as important as its vote, as in scikit-learn."""
        nodes, starts = self.trees.nodes.copy(), self.trees.roots[: -1 : self.trees_per_round]
        totals = np.add.reduceat(nodes["gain"], starts)
        nodes["gain"] *= self._by_node(np.abs(votes) / np.where(totals > 0, totals, 1))
        return replace(self, trees=self.trees._replace(nodes=nodes))

    def voting(self, votes: Floats, n_classes: int) -> "Forest":
        """From trees whose values are class numbers to the scores of their weighted vote."""
        votes = np.where(votes == 0, 1e-300, votes)  # which keeps the tree's answers readable
        values = vote_values(self.trees.values[:, 0], n_classes)
        trees = self.trees._replace(values=values)
        forest = Forest(np.zeros(values.shape[1]), trees, 1, self.n_features)
        return forest.scaled(votes).weighed(votes)

    def _by_node(self, by_round: Floats) -> Floats:
        return np.repeat(by_round, np.diff(self.trees.roots[:: self.trees_per_round]))

    def scores(self, table: Table, n_threads: int, offsets: Floats | None = None) -> Floats:
        """[row, output]."""
        scores = self._initial_scores(table, offsets)
        if self.n_rounds:
            self._add_rounds(table, 0, self.n_rounds, scores, n_threads)
        return scores

    def row_scores(self, row: Array) -> Floats:
        """As `scores`, in a few microseconds, for a matrix that is one row of the features."""
        scores, row = np.empty((1, len(self.base))), np.array(row, np.float64, order="C")
        walk.score_row(self._tree_records, self.base, row, _walk_work(), scores)
        return scores

    def scores_without(self, skipped: Bools, table: Table, n_threads: int) -> Floats:
        """As `scores`, but a tree adds nothing to a row where `skipped[tree, row]`."""
        scores = self._initial_scores(table, None)
        self._map_walks(walk.add_trees, table, n_threads, (0, self.n_trees), skipped, scores)
        return scores

    def staged_scores(
        self, table: Table, n_threads: int, offsets: Floats | None = None
    ) -> Iterator[Floats]:
        """The scores after each round."""
        scores = self._initial_scores(table, offsets)
        if not self.is_vectorised(table):
            for round_ in range(self.n_rounds):
                self._add_rounds(table, round_, round_ + 1, scores, n_threads)
                yield scores.copy()
            return
        # Several rounds at a time, since reading the table takes longer than applying a tree.
        n_stages = min(max(_STAGED_SCORES // scores.size, 1), self.n_rounds)
        stages = np.empty((n_stages, *scores.shape))
        for first, end in spans(self.n_rounds, n_stages):
            trees = first * self.trees_per_round, end * self.trees_per_round
            self._add_vectorised(table, trees, scores, stages[: end - first], n_threads)
            yield from map(np.copy, stages[: end - first])
            scores = stages[-1]

    def _initial_scores(self, table: Table, offsets: Floats | None) -> Floats:
        initial = self.base if offsets is None else self.base + offsets
        return np.full((table.n_rows, len(self.base)), initial)

    def leaves(self, table: Table, n_threads: int) -> Ints:
        """[row, tree]: the node that each row ends in, counted from the tree's root."""
        leaves = np.empty((table.n_rows, self.n_trees), np.int64)
        if not self.is_vectorised(table):
            self._map_walks(walk.find_leaves, table, n_threads, _NONE_SKIPPED, leaves)
            return leaves

        def work(span: Span, tile: Tile) -> None:
            vectorised.find_leaves(self._compiled, table.source, span, tile, leaves)

        self._map_spans(work, table, 0, self.n_trees, n_threads)
        return leaves

    def predictions(self, table: Table, n_threads: int) -> Floats:
        """[row, tree]: the first value of each row's leaf."""
        return self.trees.values[:, 0].take(self.leaves(table, n_threads) + self.trees.roots[:-1])

    def staged_errors(self, table: Table, labels: Array, weights: Floats, n_threads: int) -> Floats:
        """If `is_vectorised`: a classifier's weighted error rate after each tree, base aside."""

        def work(span: Span, tile: Tile) -> Floats:
            mistakes = np.zeros(self.n_trees)
            vectorised.weigh_mistakes(
                self._compiled, table.source, span, tile, (labels, weights), mistakes
            )
            return mistakes

        by_span = self._map_spans(work, table, 0, self.n_trees, n_threads)
        return np.sum(by_span, axis=0) / weights.sum()

    def is_vectorised(self, table: Table) -> bool:
        """Whether these rows go down the trees together. Otherwise each walks by itself."""
        return table.n_rows >= _FEWEST_VECTORISED_ROWS and self._is_compilable

    def importances(self) -> Floats:
        """Each feature's share of the gain of all splits; all zero if there are none."""
        nodes = self._shapes().nodes
        gains = np.bincount(nodes["feature"], nodes["gain"], self.n_features)
        return gains / (gains.sum() or 1)

    def _shapes(self) -> Trees:
        """Trees that may lack values and counts of rows."""
        return self.stored.shapes() if isinstance(self.stored, PackedTrees) else self.stored

    def _add_rounds(
        self, table: Table, first: int, end: int, scores: Floats, n_threads: int
    ) -> None:
        trees = first * self.trees_per_round, end * self.trees_per_round
        if table.n_rows < _FEWEST_VECTORISED_ROWS:
            walk.add_trees_by_row(self._tree_records, table.source, _walk_work(), trees, scores)
        elif self.is_vectorised(table):
            self._add_vectorised(table, trees, scores, scores[None], n_threads)
        else:
            self._map_walks(walk.add_trees, table, n_threads, trees, _NONE_SKIPPED, scores)

    def _add_vectorised(
        self, table: Table, trees: Span, scores: Floats, stages: Floats, n_threads: int
    ) -> None:
        def work(span: Span, tile: Tile) -> None:
            vectorised.add_trees(self._compiled, table.source, span, tile, trees, scores, stages)

        self._map_spans(work, table, *trees, n_threads)

    def _map_walks(
        self, kernel: Callable[..., None], table: Table, n_threads: int, *args: Any
    ) -> None:
        def on_span(span: Span) -> None:
            kernel(self.trees, table.source, span, _walk_work(), *args)

        # Long spans, as each reads every tree from memory.
        longest = min(_WALKS_PER_SPAN // self.n_trees, table.n_rows // n_threads + 1)
        map_threads(on_span, spans(table.n_rows, max(longest, WORD)), n_threads)

    def _map_spans(
        self,
        work: Callable[[Span, Tile], Result],
        table: Table,
        first: int,
        end: int,
        n_threads: int,
    ) -> list[Result]:
        compiled = self._compiled
        columns = np.arange(len(compiled.features))
        if end - first < self.n_trees:
            own = compiled.steps["column"][compiled.first_step[first] : compiled.first_step[end]]
            columns = np.unique(own).astype(np.int64)

        tiles: dict[int, Tile] = {}  # by thread

        def on_span(span: Span) -> Result:
            if (tile := tiles.get(get_ident())) is None:
                floats = aligned_zeros((len(self.base) + 2, TILE_ROWS), np.float64)
                narrow = aligned_zeros((len(compiled.features) + 1, TILE_ROWS), np.uint8)
                tile = Tile(columns, narrow[:-1], narrow[-1], floats[2:], floats[:2])
                tiles[get_ident()] = tile
            if isinstance(table, SparseTable):
                tile.bytes[:] = compiled.zero_bytes[:, None]
            return work(span, tile)

        # A small table is cut finer, so that threads end together.
        longest = _VISITS_PER_SPAN // (end - first + len(columns))
        n_tiles = min(longest, max(table.n_rows // _FEWEST_SPANS, longest // 8)) // TILE_ROWS + 1
        n_useful = max(table.n_rows // (n_tiles * TILE_ROWS), 1)
        row_spans = spans(table.n_rows, n_tiles * TILE_ROWS)
        return map_brief(on_span, row_spans, min(n_threads, n_useful))

    def __getstate__(self) -> dict[str, Any]:
        """Without what is cached, which includes addresses."""
        return {field.name: vars(self)[field.name] for field in fields(self)}

    @cached_property
    def _unpacked(self) -> Trees:
        return self.stored.unpacked() if isinstance(self.stored, PackedTrees) else self.stored

    @cached_property
    def _tree_records(self) -> RecordList[StoredTrees]:
        if isinstance(trees := self.stored, PackedTrees):  # whose type of counts must not matter
            trees = trees._replace(n_rows=np.empty(0))
        return RecordList([type(trees)(*map(np.ascontiguousarray, trees))])

    @cached_property
    def _is_compilable(self) -> bool:
        return self.n_trees > 0 and vectorised.is_compilable(self.stored)

    @cached_property
    def _compiled(self) -> CompiledForest:
        values = self.stored.values
        if not isinstance(self.stored, PackedTrees):
            values = np.asfortranarray(values[self.stored.nodes["left"] == 0])
        return vectorised.compile_forest(self._shapes(), values.T, self.n_features)


# Set here, since within the class `dataclass` would take it for the field's default.
Forest.trees = property(  # type: ignore[assignment]
    lambda forest: forest._unpacked, lambda forest, trees: vars(forest).update(trees=trees)
)


def vote_values(choices: Array, n_classes: int) -> Floats:
    """[choice, output]: 1 for the chosen class, less the mean. Two need only the second's."""
    classes = np.arange(n_classes == 2, n_classes)
    return (choices[:, None] == classes) - 1 / n_classes


def weighted_medians(values: Floats, weights: Floats, n_threads: int) -> Floats:
    """Of each row of `values`, which are reordered."""
    medians = np.empty(len(values))

    def work(span: Span) -> None:
        row_medians(values[slice(*span)], weights, np.empty(len(weights)), medians[slice(*span)])

    map_threads(work, spans(len(values), _VISITS_PER_SPAN // 16 // len(weights) + 1), n_threads)
    return medians


def _walk_work() -> Indices:
    return np.empty(walk.WORK_SHAPE, np.uint32)
