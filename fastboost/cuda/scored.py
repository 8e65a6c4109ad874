"""Rows' scores on the card, and a loss's derivatives there."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import lru_cache
from typing import Any

import numpy as np

from fastboost.cuda.prediction import add_trees_on_card
from fastboost.cuda.thinning import thin
from fastboost.data.sample import Sample
from fastboost.jit.gpu.launch import CardKernel, card_kernel
from fastboost.jit.gpu.machine import to_card, to_host, xp
from fastboost.jit.gpu.threads import (
    block,
    own_share,
    plus,
    running_total,
    shared_floats,
    thread,
)
from fastboost.kernels.derivatives import Targets, weigh
from fastboost.kernels.sampling import row_seed, uniform
from fastboost.losses import Loss
from fastboost.losses.base import by_column
from fastboost.losses.lambdarank import LambdaRank
from fastboost.model.forest import Forest
from fastboost.records import Array, Bools, Bytes, Floats, Ints
from fastboost.rows.scales import checked_sizes, scales_for
from fastboost.rows.seam import Losses
from fastboost.rows.thinning import chance_rates


class CardScores:
    """Implements `Scored`. Validation rows follow the training rows in its arrays."""

    team = nullcontext()

    def __init__(self, samples: list[Sample], loss: Loss, n_effects: int = 0) -> None:
        self._loss, self._n_effects = loss, n_effects
        self.factors: Bytes | None = None  # [output, row], while the rows are thinned
        self._samples, self.n_train = samples, samples[0].table.n_rows
        self._total_weights = [loss.total_weight(sample) for sample in samples]
        self.arrays = _join(samples, loss)
        n_outputs, n_rows = self.arrays.scores.shape
        self.scales, self.count_bits = xp.zeros((n_outputs, 2)), self.n_train.bit_length()
        self.sampled, self.n_sampled = xp.arange(self.n_train, dtype=np.int32), self.n_train

        first_row = _first_rows(samples, loss) if isinstance(loss, LambdaRank) else None
        scratch, run = xp.empty((loss.n_scratch_rows, n_rows)), loss_on_card(loss.differentiate)
        self._run_loss = run.bind(run.blocks_for(n_rows), self.arrays, first_row, scratch)
        n_blocks = _total.blocks_for(n_rows)
        self._totals = xp.empty((n_outputs + 1, 2, n_blocks))
        self._total = _total.bind(n_blocks, self.arrays, scratch[0], self.n_train, self._totals)

    def set_scores(self, base: Floats) -> None:
        self.arrays.scores[:] = to_card(base)[:, None]
        for k, sample in enumerate(self._samples):
            if sample.offsets is not None:
                self._scores_of(k)[:] += to_card(sample.offsets).T

    def resume(self, forest: Forest, n_threads: int) -> None:
        self.set_scores(forest.base)
        for k, sample in enumerate(self._samples):
            scores = xp.ascontiguousarray(self._scores_of(k).T)
            add_trees_on_card(forest, sample.table, scores, n_threads)
            self._scores_of(k)[:] = scores.T

    def scores(self, sample: int) -> Floats:
        return to_host(self._scores_of(sample).T)

    def sample(self, seed: int, round_: int, rate: Any) -> None:
        if rate == "auto":
            rates = chance_rates(self._sizes, self.n_train, self._n_effects, round_)
            draw = seed, round_, rates, self.arrays.derivatives, self.n_train
            self.factors = thin(*draw) if len(rates) else None
            return
        is_kept = xp.empty(self.n_train, np.bool_)
        _draw_rows(self.n_train, seed, round_, float(rate), is_kept)
        self.keep(is_kept)

    def keep(self, chosen: Array) -> None:
        """Sample the training rows for which it is not 0."""
        kept = xp.flatnonzero(chosen)
        self.sampled[: len(kept)], self.n_sampled = kept, len(kept)

    def differentiate(self) -> Losses:
        self._loss.prepare(self.arrays, self.n_train)
        self._run_loss()
        self._total()
        totals = to_host(self._totals).sum(axis=2)
        self._sizes = checked_sizes(totals[:-1])
        self.host_scales = scales_for(self._sizes, self.count_bits)
        self.scales[:] = to_card(self.host_scales)
        train, *rest = (
            loss / total for loss, total in zip(totals[-1], self._total_weights, strict=False)
        )
        return Losses(train, rest[0] if rest else None)

    def _scores_of(self, sample: int) -> Floats:
        return self.arrays.scores[:, slice(self.n_train, None) if sample else slice(self.n_train)]


def _join(samples: list[Sample], loss: Loss) -> Targets:
    targets = xp.concatenate([to_card(by_column(sample.targets)) for sample in samples], axis=1)
    weights, shape = xp.empty(0), (loss.n_outputs, targets.shape[1])
    if any(sample.weights is not None for sample in samples):
        weights = xp.concatenate([to_card(sample.row_weights) for sample in samples])
    derivatives, parameters = xp.zeros((shape[0], 2 * shape[1])), loss.parameters(samples)
    return Targets(
        xp.ascontiguousarray(targets), weights, xp.zeros(shape), derivatives, to_card(parameters)
    )


def _first_rows(samples: list[Sample], loss: Loss) -> Ints:
    bounds = np.cumsum([0, *(sample.table.n_rows for sample in samples)])
    starts = [loss.block_starts(sample) + bounds[k] for k, sample in enumerate(samples)]
    return to_card(np.concatenate([*starts, bounds[-1:]]))


@lru_cache(maxsize=32)
def loss_on_card(loss_kernel: Any) -> CardKernel:
    """The processor's loss, with a thread for each row, or for each query of `first_row`."""
    differentiate: Callable[..., None] = loss_kernel.on_rows

    def run(rows: Targets, first_row: Ints | None, scratch: Floats) -> None:
        for unit in own_share(scratch.shape[1] if first_row is None else len(first_row) - 1):
            start = unit if first_row is None else first_row[unit]
            stop = unit + 1 if first_row is None else first_row[unit + 1]
            differentiate(rows, start, stop, scratch[:, start:])
            weigh(rows, start, stop, scratch[0, start:])

    run.__module__, run.__qualname__ = loss_kernel.__module__, f"{loss_kernel.__qualname__}.card"
    return CardKernel(run, cache=loss_kernel.is_cached)


@lru_cache(maxsize=32)
def check_compiles(function: Any) -> None:
    """A card lacks some of what Numba offers a user's loss on the processor."""

    def trial(numbers: Floats) -> None:
        numbers[0] = function(numbers[0], numbers[1])[0]

    numbers = xp.empty(2)
    try:
        CardKernel(trial, cache=False).bind(1, numbers)
    except Exception as error:  # numba-cuda raises KeyError, among others
        raise ValueError(
            f"device='cuda' cannot compile this loss function ({type(error).__name__}: {error}). "
            "Write it with arithmetic and the math module, or use device='cpu'."
        ) from error


@card_kernel()
def _total(rows: Targets, losses: Floats, n_train: int, totals: Floats) -> None:
    """`totals[:, :, block]` has each output's (|gradient|, hessian), and then the two losses."""
    for output in range(len(totals)):
        first = second = 0.0
        if output < len(rows.derivatives):
            for row in own_share(n_train):
                first += abs(rows.derivatives[output, 2 * row])
                second += rows.derivatives[output, 2 * row + 1]
        else:
            for row in own_share(n_train):
                first += losses[row]
            for row in own_share(len(losses) - n_train):
                second += losses[n_train + row]
        first = running_total(shared_floats(), first, plus)[1]
        second = running_total(shared_floats(), second, plus)[1]
        if thread() == 0:
            totals[output, 0, block()], totals[output, 1, block()] = first, second


@card_kernel()
def _draw_rows(seed: int, round_: int, rate: float, is_kept: Bools) -> None:
    seed = row_seed(seed, round_)
    for row in own_share(len(is_kept)):
        is_kept[row] = uniform(seed, row) < rate
