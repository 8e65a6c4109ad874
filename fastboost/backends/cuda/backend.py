"""The backend whose rows lie on a GPU."""

from typing import Any

from fastboost.backends.base import Backend, Grower, TrainingRows, TreeSettings, VectorRows
from fastboost.backends.cuda.grower import GpuGrower
from fastboost.backends.cuda.layout import BYTES_PER_CELL, bin_on_gpu, wide_features
from fastboost.backends.cuda.scores import GpuScores, check_compiles
from fastboost.backends.cuda.vector_leaves import GpuVectorRows
from fastboost.data.binning import Binning
from fastboost.data.dataset import Dataset
from fastboost.jit.gpu import require_room
from fastboost.objectives import Need
from fastboost.objectives.base import Objective
from fastboost.tree.hist.grower import SPARE_SLOTS

_LIST_BYTES = 16  # a row's place in three arrays of indices, and its leaf
_SORT_BYTES = 96


class GpuBackend(Backend):
    offers = (Need.ALL_ROWS,)
    refusal = "device='cuda' does not offer {what}: {why}. Use device='cpu'."

    def check_data(self, data: Dataset, objective: Objective) -> None:
        if objective.function is not None:
            check_compiles(objective.function)
        require_room(bytes_for_rows(data.n_rows, data.table.n_features, objective))

    def load(
        self,
        datasets: list[Dataset],
        binning: Binning,
        objective: Objective,
        settings: TreeSettings,
        n_threads: int,
    ) -> tuple[TrainingRows, Grower]:
        tables = [data.table for data in datasets]
        n_slots = settings.limits.max_leaves + SPARE_SLOTS
        n_rows = sum(table.n_rows for table in tables)
        n_features, n_bins = len(binning.edges), int(binning.first_bin[-1])
        widening = n_rows * n_features * bool(len(wide_features(binning)))
        histograms = BYTES_PER_CELL * n_slots * n_bins
        require_room(bytes_for_rows(n_rows, n_features, objective) + widening + histograms)
        bins = bin_on_gpu(tables, binning, n_threads)
        rows = GpuScores(datasets, objective)
        return rows, GpuGrower(rows, bins, binning, objective, settings)

    def load_classes(
        self, datasets: list[Dataset], objective: Objective, rows: Any, grower: Any
    ) -> VectorRows:
        return GpuVectorRows(datasets, objective, rows, grower)


def bytes_for_rows(n_rows: int, n_features: int, objective: Objective) -> int:
    """Two copies of the bins, with the groups' padding; and each row's numbers."""
    cells = n_features + min(2 * n_features, n_features + 32)
    numbers = 1 + objective.task.n_targets + objective.n_scratch_rows + 3 * objective.n_outputs
    sorting = 0 if objective.leaf_quantiles is None else _SORT_BYTES
    return n_rows * (cells + 8 * numbers + _LIST_BYTES + sorting)
