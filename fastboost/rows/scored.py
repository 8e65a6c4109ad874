"""Training rows with their scores, and a loss's derivatives there."""

from typing import Any

import numpy as np

from fastboost.data.sample import Sample
from fastboost.jit import Team, aligned_zeros
from fastboost.kernels.derivatives import Blocks, Targets
from fastboost.losses import Loss
from fastboost.losses.base import by_column
from fastboost.model.forest import Forest
from fastboost.records import WORD, Array, Bools, Floats, Ints, Masks
from fastboost.rows.scales import checked_sizes, scales_for
from fastboost.rows.seam import Losses
from fastboost.rows.shards import resample


class ScoredRows:
    """Implements `Scored`. Validation rows follow the training rows in its arrays."""

    def __init__(self, samples: list[Sample], loss: Loss, team: Team) -> None:
        self.n_train, self.n_outputs, self.team = samples[0].table.n_rows, loss.n_outputs, team
        self._samples, self._loss, self.arrays = samples, loss, _join(samples, loss)
        self._total_weights = [loss.total_weight(sample) for sample in samples]
        self._blocks = self._cut_blocks(samples)
        self._scales = aligned_zeros((loss.n_outputs, 2), np.float64)
        self._count_bits = self.n_train.bit_length()
        self._sampled = self._mask(np.ones(self.n_train, np.bool_))
        self.all_scores = self.arrays.scores[:, : self.arrays.targets.shape[1]]  # [output, row]

    def set_scores(self, base: Floats) -> None:
        for k, sample in enumerate(self._samples):
            offsets = np.broadcast_to(
                0 if sample.offsets is None else sample.offsets, (len(sample.targets), len(base))
            )
            for output, scores in enumerate(self.scores(k).T):
                np.add(base[output], offsets[:, output], out=scores)

    def resume(self, forest: Forest, n_threads: int) -> None:
        for k, sample in enumerate(self._samples):
            self.scores(k)[:] = forest.scores(sample.table, n_threads, sample.offsets)

    def scores(self, sample: int) -> Floats:
        """A view of the training (0) or validation (1) rows' scores, as [row, output]."""
        return self.all_scores[:, slice(self.n_train, None) if sample else slice(self.n_train)].T

    def derivatives(self) -> tuple[Floats, Floats]:
        """Views of the training rows' weighted gradients and hessians, as [output, row]."""
        self._evaluate()
        pairs = self.arrays.derivatives[:, : 2 * self.n_train]
        return pairs[:, ::2], pairs[:, 1::2]

    def sample(self, seed: int, round_: int, rate: Any) -> None:
        if rate != "auto":  # which only trees can use
            resample(self.team.board, seed, round_, float(rate), self.n_train, self._sampled)

    def sampled_rows(self) -> Ints:
        return np.flatnonzero(np.unpackbits(self._sampled.view(np.uint8), bitorder="little"))

    def differentiate(self) -> Losses:
        self._sizes, n_train_blocks = self._evaluate(), self._n_train_blocks
        self._scales[:] = scales_for(self._sizes, self._count_bits)
        train = self._blocks.losses[:n_train_blocks].sum() / self._total_weights[0]
        if len(self._total_weights) == 1:
            return Losses(train, None)
        return Losses(train, self._blocks.losses[n_train_blocks:].sum() / self._total_weights[1])

    def _evaluate(self) -> Floats:
        """Run the loss, and return the training rows' sums [output, (|gradient|, hessian)]."""
        self._loss.prepare(self.arrays, self.n_train)
        self.team.lead(self._loss.differentiate, self.arrays, self._blocks)
        return checked_sizes(self._blocks.sizes[:, :, : self._n_train_blocks].sum(axis=2))

    def _mask(self, chosen: Bools) -> Masks:
        packed = np.packbits(chosen, bitorder="little")
        return np.append(
            packed, np.zeros(self.arrays.scores.shape[1] // 8 - len(packed), np.uint8)
        ).view(np.uint64)

    def _cut_blocks(self, samples: list[Sample]) -> Blocks:
        starts = [
            self._loss.block_starts(sample) + k * self.n_train for k, sample in enumerate(samples)
        ]
        first_row = np.concatenate([*starts, [self.arrays.targets.shape[1]]])
        self._n_train_blocks, longest = len(starts[0]), int(np.diff(first_row).max())
        shape = len(self.team.board), self._loss.n_scratch_rows, -(-longest // WORD) * WORD
        return Blocks(
            first_row,
            losses=np.empty(len(first_row) - 1),
            sizes=np.empty((self._loss.n_outputs, 2, len(first_row) - 1)),
            scratch=aligned_zeros(shape, np.float64),
        )


def _join(samples: list[Sample], loss: Loss) -> Targets:
    n_outputs = loss.n_outputs
    targets, weights = _end_to_end([sample.targets for sample in samples]), np.empty(0)
    if any(sample.weights is not None for sample in samples):
        weights = _end_to_end([sample.row_weights for sample in samples])
    n_rows = -(-len(targets) // WORD) * WORD
    scores = aligned_zeros((n_outputs, n_rows), np.float64)
    derivatives = aligned_zeros((n_outputs, 2 * n_rows), np.float64)
    by_target = np.ascontiguousarray(by_column(targets))
    return Targets(by_target, weights, scores, derivatives, loss.parameters(samples))


def _end_to_end(parts: list[Array]) -> Array:
    return np.concatenate(parts) if len(parts) > 1 else np.require(parts[0], None, ("C", "A", "W"))
