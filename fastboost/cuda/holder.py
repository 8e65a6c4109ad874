"""The card as a holder of gradient boosting's rows."""

from typing import Any

import numpy as np

from fastboost.cuda.bins import BYTES_PER_CELL, bin_on_card, wide_features
from fastboost.cuda.growing import CardGrower
from fastboost.cuda.memory import bytes_for_rows, require_room
from fastboost.cuda.pieces import CELLS_COPIED
from fastboost.cuda.projected import CardClasses
from fastboost.cuda.scored import CardScores
from fastboost.data.bins import SAMPLE_ROWS, BinLimits, fit_bins
from fastboost.data.sample import Sample
from fastboost.data.table import CardTable
from fastboost.jit import spans
from fastboost.jit.gpu.machine import to_host, xp
from fastboost.losses import Loss
from fastboost.records import Binning, Floats
from fastboost.rows.seam import Grower, Scored, VectorRows
from fastboost.rows.thinning import n_effects
from fastboost.training.grower import SPARE_SLOTS
from fastboost.training.newton_trees import Holder, TreeSettings


class CardHolder(Holder):
    def fit_bins(self, train: Sample, limits: BinLimits, n_threads: int) -> Binning:
        """Of a large table on the card, the host then reads only a sample."""
        table, extremes = train.table, None
        if isinstance(table, CardTable) and table.n_rows > SAMPLE_ROWS:
            extremes = _extremes(table)
        return fit_bins(table, train.weights, limits, n_threads, extremes)

    def hold(
        self,
        samples: list[Sample],
        binning: Binning,
        loss: Loss,
        settings: TreeSettings,
        n_threads: int,
    ) -> tuple[Scored, Grower]:
        tables, n_slots = (
            [sample.table for sample in samples],
            settings.limits.max_leaves + SPARE_SLOTS,
        )
        n_rows = sum(table.n_rows for table in tables)
        require_room(
            bytes_for_rows(n_rows, len(binning.edges), loss)
            + n_rows * len(binning.edges) * bool(len(wide_features(binning)))
            + BYTES_PER_CELL * n_slots * int(binning.first_bin[-1])
        )
        bins = bin_on_card(tables, binning, n_threads)
        rows = CardScores(samples, loss, n_effects(settings.limits.max_leaves, binning))
        self._grower = CardGrower(rows, bins, binning, loss, settings)
        return rows, self._grower

    def hold_classes(self, samples: list[Sample], loss: Loss, shapes: Any) -> VectorRows:
        return CardClasses(samples, loss, shapes, self._grower)


def _extremes(table: CardTable) -> Floats:
    lowest, highest = xp.full(table.n_features, np.inf), xp.full(table.n_features, -np.inf)
    for start, stop in spans(table.n_rows, max(CELLS_COPIED // table.n_features, 1)):
        values = table.values(start, stop)
        is_present = values == values
        lowest = xp.minimum(lowest, xp.where(is_present, values, np.inf).min(axis=0))
        highest = xp.maximum(highest, xp.where(is_present, values, -np.inf).max(axis=0))
    return to_host(xp.stack([lowest, highest], axis=1))
