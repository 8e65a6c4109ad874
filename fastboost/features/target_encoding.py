"""Ordered target encoding, and counts, of the levels of a categorical column or of a pair.

To keep a row's own target out of its encoding, the training rows are shuffled, group by group, into
permutation blocks, and each sees only earlier blocks (Prokhorenkova et al., 2018). Validation rows
and new rows see all of them.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from fastboost.arrays import Array, Floats, Ints
from fastboost.data.dataset import Dataset
from fastboost.data.schema import Schema
from fastboost.data.source import Source, position_in, read_cell
from fastboost.features.base import FeatureTransform, TrainingColumns
from fastboost.jit import inner, kernel, map_threads
from fastboost.jit.simd import as_int
from fastboost.numeric.random import hash_keys
from fastboost.numeric.sums import exact_sum, exact_sums

COUNT = -1  # in place of the output whose residuals a column averages
LEVEL_BITS = 31  # a key is (first level + 1) << LEVEL_BITS | (second level + 1); missing is 0
_N_BLOCKS = 128
_N_CODED_BLOCKS = _N_BLOCKS + 1  # validation rows come after all, and add nothing
_PRIOR_ROWS = 3.0  # that each level is taken to have at a residual of 0
_GRAIN = 2.0**-20  # terms are multiples of it, so that their sums are exact in any order
_COUNTS, _WEIGHTS, _RESIDUALS = range(3)  # the rows of `Tally.terms`

Pair = tuple[int, ...]
Sums = tuple[Ints, Floats]  # distinct codes, ascending, and the terms of each one's rows
Cells = Callable[[Dataset], list[Ints]]  # for each pair, a code for each row's key and block


class Tables(NamedTuple):
    columns: Array
    keys: Ints  # ascending within each column's table; an absent key gives 0
    values: Floats


@kernel
def _look_up(tables: Tables, source: Source, span: tuple[int, int], out: Array) -> None:
    for k in range(len(tables.columns)):
        column, own = tables.columns[k], out[k]
        keys = tables.keys[column.first_key : column.first_key + column.n_keys]
        for row in range(span[0], span[1]):
            key = _key(source, column.sources[0], column.sources[1], row)
            place = position_in(keys, key)
            own[row] = tables.values[np.uint64(column.first_value + place)] * (keys[place] == key)


class TargetEncoding(FeatureTransform):
    """Each column is a level's mean residual at the start, or its number of rows."""

    kind, compute = "target_encoding", _look_up
    column_type = np.dtype(
        [
            ("sources", "i8", 2),
            *((n, "i8") for n in ("output", "first_key", "n_keys", "first_value")),
        ]
    )

    def __init__(self, columns: Any, keys: Any = (), values: Any = ()) -> None:
        self.columns = np.array(columns, self.column_type)
        self.keys, self.values = np.asarray(keys, np.int64), np.asarray(values, np.float64)

    @classmethod
    def of(cls, wanted: Iterable[tuple[int, int, int]]) -> Self:
        """As yet unfitted, from (first source, second source, output or COUNT)."""
        return cls([((a, b), output, 0, 0, 0) for a, b, output in wanted])

    @property
    def record(self) -> Tables:
        return Tables(self.columns, self.keys, self.values)

    def fit(self, train: Dataset, n_threads: int) -> TrainingColumns:
        return (_OrderedByRow if train.is_local else _OrderedByCell)(self.columns, train, n_threads)

    def names(self, own: Sequence[str], n_outputs: int) -> list[str]:
        def name(column: Array) -> str:
            levels = ", ".join(own[k] for k in dict.fromkeys(column["sources"].tolist()))
            output = f"[{column['output']}]" if n_outputs > 1 else ""
            return f"count({levels})" if column["output"] == COUNT else f"mean{output}({levels})"

        return list(map(name, self.columns))

    def state(self) -> dict[str, Array]:
        return {"keys": self.keys, "values": self.values}

    @classmethod
    def from_state(cls, columns: Array, read: Callable[[str, str], Array], schema: Schema) -> Self:
        keys, values, n_keys = read("keys", "<i8"), read("values", "<f8"), columns["n_keys"]
        is_valid = (n_keys > 0) & schema.is_categorical[columns["sources"]].all(axis=1)
        for first, table in (columns["first_key"], keys), (columns["first_value"], values):
            is_valid &= (first >= 0) & (first <= len(table) - n_keys)
        if not is_valid.all():
            raise ValueError("invalid target encoding")
        return cls(columns, keys, values)

    def to_onnx(self, column: int, features: Any) -> str:
        own = self.columns[column]
        keys = self.keys[own["first_key"] :][: own["n_keys"]]
        values = np.append(self.values[own["first_value"] :][: len(keys)], 0)
        places = features.place_of_levels(*own["sources"].tolist(), keys)
        return features.graph.add("Gather", values.astype(np.float32), places)


class Tally(NamedTuple):
    """Entries, which are rows or sums of rows, by the levels of a pair of features."""

    keys: Ints  # those that occur, ascending
    places: Ints  # [entry]: among the keys
    terms: Floats  # [(count, weight, each output's residual), entry]

    def table(self, output: int) -> Floats:
        """The statistic for each key."""
        if output == COUNT:
            return np.asarray(np.bincount(self.places, self.terms[_COUNTS]), np.float64)
        totals = np.bincount(self.places, self.terms[_RESIDUALS + output])
        return totals / (np.bincount(self.places, self.terms[_WEIGHTS]) + _PRIOR_ROWS)

    def column(self, output: int, order: Ints, blocks: Ints, has_groups: bool) -> Array:
        """The statistic for each entry, where those in `order` lie in these blocks."""
        if output == COUNT and has_groups:  # in the other training blocks, so without its group
            counts, places = self.terms[_COUNTS][order] * (blocks < _N_BLOCKS), self.places[order]
            cells = np.unique(places * _N_CODED_BLOCKS + blocks, return_inverse=True)[1]
            column = np.bincount(places, counts, len(self.keys))[self.places]
            column[order] -= np.bincount(cells, counts)[cells]
            return column.astype(np.float32)
        if output == COUNT:  # without the row itself, as a new row's would be
            return (self.table(output)[self.places] - 1).astype(np.float32)
        sums, means = np.zeros((len(self.keys), 2)), np.empty(len(self.places), np.float32)
        sums[:, 1] = _PRIOR_ROWS
        terms = self.terms[_RESIDUALS + output], self.terms[_WEIGHTS]
        _running_means(self.places, terms, order, blocks, sums, means)
        return means


class _OrderedByRow(TrainingColumns):
    def __init__(self, columns: Array, train: Dataset, n_threads: int) -> None:
        self._train, self._n_threads, self._has_groups = train, n_threads, train.groups is not None
        weight_unit = float(train.total(_sum_term_weights) / train.n_rows)
        residual_unit = float(residual_sizes(train).mean() / train.n_rows or 1)
        self._terms_of = partial(_terms, weight_unit, residual_unit)
        self._wanted = [(tuple(c["sources"].tolist()), int(c["output"])) for c in columns]
        pairs = sorted({pair for pair, _ in self._wanted})
        self._tallies = dict(zip(pairs, self._tally(pairs), strict=True))
        keys = [tally.keys for tally in self._tallies.values()]
        values = [self._tallies[pair].table(output) for pair, output in self._wanted]
        first_key, columns = np.cumsum([0, *map(len, keys)]), columns.copy()
        columns["first_key"] = [first_key[pairs.index(pair)] for pair, _ in self._wanted]
        columns["n_keys"] = list(map(len, values))
        columns["first_value"] = columns["n_keys"].cumsum() - columns["n_keys"]
        self.fitted = TargetEncoding(columns, np.concatenate(keys), np.concatenate(values))

    def added_to(self, parts: list[Dataset], seed: int) -> list[Dataset]:
        blocks = _blocks_of(seed, parts[0], 0)
        order = np.argsort(blocks.astype(np.uint8), kind="stable")
        rows, blocks = order if parts[0].origins is None else parts[0].origins[order], blocks[order]
        columns = np.empty((len(self._wanted), self._train.n_rows), np.float32)
        for k, (pair, output) in enumerate(self._wanted):
            columns[k] = self._tallies[pair].column(output, rows, blocks, self._has_groups)

        def own_columns(part: Dataset) -> Array:
            return columns if part.origins is None else columns[:, part.origins]

        return [part.with_columns(len(columns), [own_columns]) for part in parts]

    def _tally(self, pairs: list[Pair]) -> list[Tally]:
        terms = self._terms_of(self._train)

        def tally(pair: Pair) -> Tally:
            return Tally(*np.unique(_keys_of(self._train, pair), return_inverse=True), terms)

        return map_threads(tally, pairs, self._n_threads)


class _OrderedByCell(_OrderedByRow):
    """For partitions that lie elsewhere, and send sums in place of rows.

    The rows of one level in one block, a cell, all see the same, and so act as one entry.
    """

    def added_to(self, parts: list[Dataset], seed: int) -> list[Dataset]:
        keys, sums = {pair: tally.keys for pair, tally in self._tallies.items()}, []
        cells = [
            [partial(_cells, keys, None if k else seed, first) for first in part.first_rows]
            for k, part in enumerate(parts)
        ]
        for k, part in enumerate(parts):
            work = partial(_sum_cells, self._terms_of, k == 0)
            sums += part.each(work, cells[k], reads_table=True)
        by_pair, lookups = list(map(_merged, zip(*sums, strict=True))), []
        for pair, output in self._wanted:
            codes, terms = by_pair[number := list(keys).index(pair)]
            places, blocks = np.divmod(codes, _N_CODED_BLOCKS)
            order = np.argsort(blocks, kind="stable")
            values = Tally(keys[pair], places, terms).column(
                output, order, blocks[order], self._has_groups
            )
            lookups.append((number, codes, values))
        return [
            part.with_columns(len(lookups), [partial(_cell_values, lookups, c) for c in own])
            for part, own in zip(parts, cells, strict=True)
        ]

    def _tally(self, pairs: list[Pair]) -> list[Tally]:
        work = partial(_sum_cells, self._terms_of, True, cells=partial(_keys, pairs))
        merged = map(_merged, zip(*self._train.each(work, reads_table=True), strict=True))
        return [Tally(keys, np.arange(len(keys)), terms) for keys, terms in merged]


def residual_sizes(data: Dataset) -> Floats:
    """[output]: the sum of the absolute residuals."""
    return data.total(_sum_residual_sizes)


def _keys_of(partition: Dataset, pair: Pair) -> Ints:
    keys = np.empty(partition.n_rows, np.int64)
    _level_keys(partition.table.source, pair[0], pair[1], keys)
    return keys


def _blocks_of(seed: int, partition: Dataset, first_row: int) -> Ints:
    """The early blocks are the shortest, as their rows have the least to go on."""
    groups = partition.groups
    units = first_row + np.arange(partition.n_rows) if groups is None else groups
    shares = np.empty(partition.n_rows)
    hash_keys(seed, units, shares)
    return np.minimum(_N_BLOCKS * np.sqrt(shares), _N_BLOCKS - 1).astype(np.int64)


def _sum_residual_sizes(partition: Dataset) -> Array:
    return exact_sums(np.abs(np.asarray(partition.residuals).T))


def _term_weights(partition: Dataset) -> Floats:
    """With offsets, a row says as much as its hessian: an exposure acts as a weight would."""
    return partition.row_weights if partition.hessians is None else partition.hessians


def _sum_term_weights(partition: Dataset) -> Any:
    return exact_sum(_term_weights(partition))


def _terms(weight_unit: float, residual_unit: float, partition: Dataset) -> Floats:
    residuals = np.asarray(partition.residuals).T / residual_unit
    weights = _term_weights(partition) / weight_unit
    terms = np.vstack([np.ones(partition.n_rows), weights, residuals])
    return np.ascontiguousarray(np.rint(terms / _GRAIN) * _GRAIN)


@kernel
def _running_means(
    levels: Ints, terms: tuple[Floats, Floats], order: Ints, blocks: Ints, sums: Floats, out: Array
) -> None:
    """Give each row of `order` its level's mean over earlier blocks, and other rows that over all.

    `terms` is (weighted values, weights), and `sums[level]` starts as those of the prior.
    """
    for row in range(len(out)):
        out[row] = np.nan
    first = 0
    for end in range(1, len(order) + 1):
        if end < len(order) and blocks[end] == blocks[first]:
            continue
        for row in order[first:end]:
            out[row] = sums[levels[row], 0] / sums[levels[row], 1]
        for row in order[first:end]:
            sums[levels[row], 0] += terms[0][row]
            sums[levels[row], 1] += terms[1][row]
        first = end
    for row in range(len(out)):
        if out[row] != out[row]:
            out[row] = sums[levels[row], 0] / sums[levels[row], 1]


def _keys(pairs: list[Pair], partition: Dataset) -> list[Ints]:
    return [_keys_of(partition, pair) for pair in pairs]


def _cells(
    keys: dict[Pair, Ints], seed: int | None, first_row: int, partition: Dataset
) -> list[Ints]:
    """Without a seed, they are validation rows."""
    blocks = _N_BLOCKS if seed is None else _blocks_of(seed, partition, first_row)
    places = (np.searchsorted(known, _keys_of(partition, pair)) for pair, known in keys.items())
    return [own * _N_CODED_BLOCKS + blocks for own in places]


def _sum_cells(
    terms_of: Callable[[Dataset], Floats], is_training: bool, partition: Dataset, cells: Cells
) -> list[Sums]:
    terms = terms_of(partition)
    terms[1:] *= is_training  # but all rows count
    return [_summed(codes, terms) for codes in cells(partition)]


def _summed(codes: Ints, terms: Floats) -> Sums:
    distinct, places = np.unique(codes, return_inverse=True)
    return distinct, np.array([np.bincount(places, row) for row in terms])


def _merged(parts: tuple[Sums, ...]) -> Sums:
    return _summed(*map(np.hstack, zip(*parts, strict=True)))


def _cell_values(lookups: list[tuple[int, Ints, Array]], cells: Cells, partition: Dataset) -> Array:
    own = cells(partition)
    return np.array([values[np.searchsorted(codes, own[pair])] for pair, codes, values in lookups])


@kernel
def _level_keys(source: Source, first: int, second: int, keys: Ints) -> None:
    for row in range(len(keys)):
        keys[row] = _key(source, first, second, row)


@inner
def _key(source: Source, first: int, second: int, row: int) -> int:
    a, b = read_cell(source, first, row), read_cell(source, second, row)
    return as_int(a + 1 if a == a else 0) << LEVEL_BITS | as_int(b + 1 if b == b else 0)
