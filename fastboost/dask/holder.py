"""The holder of rows that lie on a cluster."""

from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from fastboost.dask.partitions import split_rows
from fastboost.dask.sample import SpreadSample, columns_of
from fastboost.dask.shard import CLASSES, TREES, Layout
from fastboost.dask.share import Question
from fastboost.dask.shares import Shares
from fastboost.dask.statistics import SpreadStatistics
from fastboost.dask.trees import ClusterTrees, leaves_on_workers
from fastboost.data.bins import (
    SAMPLE_ROWS,
    BinLimits,
    Survey,
    choose_bins,
    extremes_of,
    spread_rows,
)
from fastboost.data.levels import count_levels
from fastboost.data.sample import Sample
from fastboost.data.sums import stacked
from fastboost.data.table import DenseTable
from fastboost.losses import Loss
from fastboost.losses.base import BLOCK_ROWS
from fastboost.model.forest import Forest
from fastboost.records import Array, Binning, Floats, Ints
from fastboost.rows.scales import checked_sizes, scales_for
from fastboost.rows.seam import Grower, Losses, Scored, VectorRows
from fastboost.training.newton_trees import Holder, TreeSettings
from fastboost.training.statistics import Statistics


class ClusterHolder(Holder):
    """Trial fits are to a few rows that were gathered. Those stay in this process."""

    def fit_bins(self, train: Sample, limits: BinLimits, n_threads: int) -> Binning:
        if not isinstance(train, SpreadSample):
            return super().fit_bins(train, limits, n_threads)
        return choose_bins(_survey(train), limits, n_threads)

    def hold(
        self,
        samples: list[Sample],
        binning: Binning,
        loss: Loss,
        settings: TreeSettings,
        n_threads: int,
    ) -> tuple[Scored, Grower]:
        if not isinstance(samples[0], SpreadSample):
            return super().hold(samples, binning, loss, settings, n_threads)
        max_leaves = leaves_on_workers(settings.limits.max_leaves)
        tables: list[Any] = [sample.table for sample in samples]
        shares = Shares(tables, Layout(binning, [loss], max_leaves, samples[0].n_rows))
        rows = ClusterRows(shares, TREES, samples, loss)
        rows.trees = ClusterTrees(shares, rows.scales, settings)
        return rows, rows.trees

    def hold_classes(self, samples: list[Sample], loss: Loss, shapes: Any) -> VectorRows:
        if not isinstance(shapes, ClusterRows):
            return super().hold_classes(samples, loss, shapes)
        return ClusterClasses(shapes, samples, loss)

    def derive(self, columns: Array, train: Sample, n_threads: int) -> Statistics:
        return SpreadStatistics(columns, train, n_threads)


class ClusterRows:
    """Implements `Scored`."""

    team = nullcontext()
    trees: ClusterTrees

    def __init__(self, shares: Shares, kind: int, samples: list[Sample], loss: Loss) -> None:
        self.shares, self._kind, self._samples = shares, kind, samples
        self._total_weights = [loss.total_weight(sample) for sample in samples]
        self.scales, self._counts_root = np.zeros((loss.n_outputs, 2)), kind == TREES

    def set_scores(self, base: Floats) -> None:
        self.shares.order("set_scores", self._kind, base)

    def resume(self, forest: Forest, n_threads: int) -> None:
        work = partial(_with_scores_as_offsets, forest)
        self._use_rows_of([sample.changed(work, reads_table=True) for sample in self._samples])
        self.set_scores(np.zeros_like(forest.base))

    def scores(self, sample: int) -> Floats:
        (scores,) = self.shares.ask(Question("scores", (self._kind, sample), np.hstack))
        return np.ascontiguousarray(_in_order(scores).T)

    def sample(self, seed: int, round_: int, rate: Any) -> None:
        if rate == "auto":
            self.trees.thin(seed, round_, self._sizes)
        else:
            self.shares.order("sample", seed, round_, float(rate))
        self._counts_root, self.trees.root = False, None

    def differentiate(self) -> Losses:
        """The scales seldom change, so the same round trip counts the next root in the old ones."""
        self.shares.order("differentiate", self._kind)
        questions = [Question("block_sums", (self._kind,), np.hstack)]
        earlier = self.scales[0].copy()
        if self._counts_root and earlier.all():
            self.shares.order("start", 0)
            questions.append(Question("histograms", ([0],)))
        (sums, *root), n_train = self.shares.ask(*questions), self.shares.layout.n_train
        train, validation = np.split(_in_order(sums), [-(-n_train // BLOCK_ROWS)], axis=1)
        self._sizes = checked_sizes(train[1:].sum(axis=1).reshape(-1, 2))
        self.scales[:] = scales_for(self._sizes, n_train.bit_length())
        self.shares.order("set_scales", self._kind, self.scales.copy())
        self.trees.root = root[0] if root and (self.scales[0] == earlier).all() else None
        weights = self._total_weights
        held_out = validation[0].sum() / weights[1] if len(weights) > 1 else None
        return Losses(train[0].sum() / weights[0], held_out)

    def _use_rows_of(self, samples: list[Any]) -> None:
        """Give the shares these targets, weights and offsets, beside the columns that they have."""
        self.shares.tables = [
            table.with_rows([piece.rows for piece in sample.table.pieces])
            for table, sample in zip(self.shares.tables, samples, strict=True)
        ]


class ClusterClasses(ClusterRows):
    """Implements `VectorRows`."""

    def __init__(self, shapes: ClusterRows, samples: list[Sample], loss: Loss) -> None:
        super().__init__(shapes.shares, CLASSES, samples, loss)
        self.trees = shapes.trees
        self.shares.layout.losses.append(loss)
        self._use_rows_of(samples)

    def project(self, factors: Floats) -> None:
        self.shares.order("project", factors.copy())

    def sum_leaves(self, n_leaves: int) -> Floats:
        """Floats that come from fixed point add up exactly."""
        sums, owners = np.zeros((n_leaves, len(self.scales), 2)), self.trees.owners
        (finer,) = self.shares.ask(Question("sum_leaves", (len(owners),)))
        np.add.at(sums, owners, finer.swapaxes(0, 1))
        return sums.swapaxes(0, 1).copy()

    def add_steps(self, steps: Floats) -> None:
        self.shares.order("add_steps", steps.take(self.trees.owners, axis=1))


def _in_order(numbered: Floats) -> Floats:
    """Sort the columns by the first row, and drop that."""
    return numbered[1:].take(np.argsort(numbered[0], kind="stable"), axis=1)


def _survey(train: SpreadSample) -> Survey:
    rows = split_rows(spread_rows(train.n_rows), train.first_rows)
    columns, weights, extremes, counts = zip(
        *train.each(_survey_piece, rows, reads_table=True), strict=True
    )
    ends: Any = np.column_stack([np.min(extremes, axis=0)[:, 0], np.max(extremes, axis=0)[:, 1]])
    return Survey(
        DenseTable.of_columns(list(np.hstack(columns)), train.table.is_categorical),
        None if train.weights is None else np.concatenate(weights),
        ends if train.n_rows > SAMPLE_ROWS else np.empty((len(ends), 0)),
        {feature: stacked([own[feature] for own in counts]).sum(axis=0) for feature in counts[0]},
    )


def _survey_piece(piece: Sample, rows: Ints) -> tuple[Array, Any, Floats, dict[int, Ints]]:
    taken, table = piece.take(rows), piece.table
    return columns_of(taken.table), taken.weights, extremes_of(table, 1), count_levels(table)


def _with_scores_as_offsets(forest: Forest, piece: Sample) -> Sample:
    return piece._replace(offsets=forest.scores(piece.table, 1, piece.offsets))
