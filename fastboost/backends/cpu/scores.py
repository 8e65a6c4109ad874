"""Training rows with their scores, and a loss's derivatives there."""

import numpy as np

from fastboost.arrays import WORD, Array, Bools, Floats, Ints, Masks
from fastboost.backends.base import Losses
from fastboost.backends.cpu.sampling import resample
from fastboost.data.dataset import Dataset, by_column
from fastboost.jit import ThreadPool, aligned_zeros
from fastboost.model.forest import Forest
from fastboost.objectives.base import Objective
from fastboost.objectives.derivatives import Blocks, RowArrays
from fastboost.tree.params import checked_sizes, scales_for


class CpuScores:
    """Implements `TrainingRows`. Validation rows follow the training rows in its arrays."""

    def __init__(self, datasets: list[Dataset], objective: Objective, pool: ThreadPool) -> None:
        self.n_train = datasets[0].table.n_rows
        self.n_outputs = objective.n_outputs
        self.pool = pool
        self._datasets = datasets
        self._objective = objective
        self.arrays = _join(datasets, objective)
        self._prepare = objective.preparation(datasets)
        self._total_weights = [objective.total_weight(data) for data in datasets]
        self.blocks = self._cut_blocks(datasets)
        self.scales = aligned_zeros((objective.n_outputs, 2), np.float64)
        self.count_bits = self.n_train.bit_length()
        self.sampled = self._mask(np.ones(self.n_train, np.bool_))
        self.all_scores = self.arrays.scores[:, : self.arrays.targets.shape[1]]  # [output, row]

    def set_scores(self, base: Floats) -> None:
        for k, data in enumerate(self._datasets):
            shape = len(data.targets), len(base)
            offsets = np.broadcast_to(0 if data.offsets is None else data.offsets, shape)
            for output, scores in enumerate(self.scores(k).T):
                np.add(base[output], offsets[:, output], out=scores)

    def resume(self, forest: Forest, n_threads: int) -> None:
        for k, data in enumerate(self._datasets):
            self.scores(k)[:] = forest.scores(data.table, n_threads, data.offsets)

    def scores(self, part: int) -> Floats:
        """A view of the training (0) or validation (1) rows' scores, as [row, output]."""
        return self.all_scores[:, slice(self.n_train, None) if part else slice(self.n_train)].T

    def derivatives(self) -> tuple[Floats, Floats]:
        """Views of the training rows' weighted gradients and hessians, as [output, row]."""
        self.evaluate()
        pairs = self.arrays.derivatives[:, : 2 * self.n_train]
        return pairs[:, ::2], pairs[:, 1::2]

    def sample_uniformly(self, seed: int, round_: int, rate: float) -> None:
        resample(self.pool.job_slots, seed, round_, rate, self.n_train, self.sampled)

    def sample_by_gradient(self, seed: int, round_: int, rates: Floats) -> None:
        """Only trees can weigh such a sample, so these rows all stay."""

    def sampled_rows(self) -> Ints:
        return np.flatnonzero(np.unpackbits(self.sampled.view(np.uint8), bitorder="little"))

    def compute_gradients(self) -> Losses:
        self.derivative_sums, n_train_blocks = self.evaluate(), self._n_train_blocks
        self.scales[:] = scales_for(self.derivative_sums, self.count_bits)
        train = self.blocks.losses[:n_train_blocks].sum() / self._total_weights[0]
        if len(self._total_weights) == 1:
            return Losses(train, None)
        return Losses(train, self.blocks.losses[n_train_blocks:].sum() / self._total_weights[1])

    def evaluate(self) -> Floats:
        """Run the loss, and return the training rows' sums [output, (|gradient|, hessian)]."""
        self._prepare(self.arrays)
        self.pool.lead(self._objective.differentiate, self.arrays, self.blocks)
        return checked_sizes(self.blocks.sizes[:, :, : self._n_train_blocks].sum(axis=2))

    def _mask(self, chosen: Bools) -> Masks:
        packed = np.packbits(chosen, bitorder="little")
        padding = np.zeros(self.arrays.scores.shape[1] // 8 - len(packed), np.uint8)
        return np.append(packed, padding).view(np.uint64)

    def _cut_blocks(self, datasets: list[Dataset]) -> Blocks:
        starts = [
            self._objective.block_starts(data) + k * self.n_train for k, data in enumerate(datasets)
        ]
        first_row = np.concatenate([*starts, [self.arrays.targets.shape[1]]])
        self._n_train_blocks, longest = len(starts[0]), int(np.diff(first_row).max())
        shape = len(self.pool.job_slots), self._objective.n_scratch_rows, -(-longest // WORD) * WORD
        return Blocks(
            first_row,
            losses=np.empty(len(first_row) - 1),
            sizes=np.empty((self._objective.n_outputs, 2, len(first_row) - 1)),
            scratch=aligned_zeros(shape, np.float64),
        )


def _join(datasets: list[Dataset], objective: Objective) -> RowArrays:
    n_outputs = objective.n_outputs
    targets, weights = _end_to_end([data.targets for data in datasets]), np.empty(0)
    if any(data.weights is not None for data in datasets):
        weights = _end_to_end([data.row_weights for data in datasets])
    n_rows = -(-len(targets) // WORD) * WORD
    scores = aligned_zeros((n_outputs, n_rows), np.float64)
    derivatives = aligned_zeros((n_outputs, 2 * n_rows), np.float64)
    by_target = np.ascontiguousarray(by_column(targets))
    return RowArrays(by_target, weights, scores, derivatives, objective.parameters(datasets))


def _end_to_end(parts: list[Array]) -> Array:
    return np.concatenate(parts) if len(parts) > 1 else np.require(parts[0], None, ("C", "A", "W"))
