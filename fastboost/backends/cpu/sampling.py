"""subsample="auto": trees are shaped by a few rows, and their leaves are set from all.

This is minimal variance sampling (Ibragimov and Gusev, 2019). A row is kept with a chance in
proportion to its derivatives, and then stands for as many rows as were likely dropped.
"""

from typing import NamedTuple

import numpy as np

from fastboost.arrays import WORD, Array, Bools, Bytes, Floats, Masks
from fastboost.backends.cpu.worker import Worker, label_leaves
from fastboost.jit import JobSlots, RecordList, aligned_zeros, inner, kernel, parallel
from fastboost.jit.simd import add_row, as_int, bytes_within
from fastboost.numeric.random import row_seed, sample_rows, subseed, uniform
from fastboost.tree.params import FixedPoint

MOST_FACTOR = 255  # the rows that one sampled row may stand for
_BLOCK_ROWS = 16 * WORD
_RECIPROCALS = 1 / np.arange(MOST_FACTOR + 1).clip(1)


class MvsSample(NamedTuple):
    """While it is on, the derivatives of the kept rows are multiplied by their factors."""

    is_on: Bools  # [1]
    factors: Bytes  # [output, row]; 0 for a row that was dropped
    kept: Masks  # [output, word]
    n_rows: int  # the training rows, which come first


@inner
def mvs_factor(gradient: float, hessian: float, rates: tuple[float, float]) -> float:
    """A whole number k, for a row that is kept one time in k and then counts k times."""
    chance = abs(gradient) * rates[0] + hessian * rates[1]
    # The nudge keeps rounding from deciding a first round, in which all rows may be alike.
    return np.floor((1 + 1e-9) / min(max(chance, 1 / MOST_FACTOR), 1.0))


@kernel
def resample(
    job_slots: JobSlots, seed: int, round_: int, rate: float, n_rows: int, out: Masks
) -> None:
    seed = row_seed(seed, round_)
    _resample(job_slots, len(job_slots), len(job_slots), seed, rate, n_rows, out)


def make_mvs_sample(n_outputs: int, n_words: int, n_rows: int) -> MvsSample:
    factors = aligned_zeros((n_outputs, n_words * WORD), np.uint8)
    kept = aligned_zeros((n_outputs, n_words), np.uint64)
    return MvsSample(np.zeros(1, np.bool_), factors, kept, n_rows)


@kernel
def draw_mvs(
    job_slots: JobSlots,
    draw: tuple[int, int, int],
    rates: Floats,
    derivatives: Floats,
    out: MvsSample,
) -> None:
    """`draw` is (seed, round, the first row's number in the whole table)."""
    seed = row_seed(draw[0], draw[1])
    _draw_mvs(job_slots, len(job_slots), len(job_slots), (seed, draw[2]), rates, derivatives, out)


@inner
def draw_mvs_row(
    pairs: Floats, k: int, rates: tuple[float, float], seed: int, row: int
) -> np.int32:
    """Return the factor of the k-th pair of derivatives, which are `row`'s, and apply it."""
    gradient, hessian = pairs[2 * k], pairs[2 * k + 1]
    factor = mvs_factor(gradient, hessian, rates)
    is_kept = uniform(seed, row) * factor < 1
    scale = factor if is_kept else 1.0
    pairs[2 * k], pairs[2 * k + 1] = gradient * scale, hessian * scale
    return np.int32(factor if is_kept else 0.0)


@inner
def recount(
    job_slots: JobSlots,
    workers: RecordList[Worker],
    factors: Bytes,
    derivatives: Floats,
    units: FixedPoint,
    tree: Array,
) -> None:
    """Give every node the sums of all its training rows, which `factors` spans."""
    _sum_leaves(job_slots, len(workers), workers, factors, derivatives, units, tree)
    leaf = (len(tree) + 1) // 2
    for number in range(len(tree) - 1, -1, -1):
        gradient = packed = 0
        if not tree[number].left:
            leaf -= 1
            for task in range(len(workers)):
                sums = workers[task].leaf_sums
                gradient, packed = gradient + sums[2 * leaf], packed + sums[2 * leaf + 1]
                sums[2 * leaf] = sums[2 * leaf + 1] = 0
        set_sums(tree, number, (gradient, packed), units.count_bits)


@inner
def set_sums(tree: Array, number: int, as_leaf: tuple[int, int], count_bits: int) -> None:
    """A split takes those of its children."""
    node = tree[number]
    node.gradient, node.packed = as_leaf
    if node.left:
        node.gradient = tree[node.left].gradient + tree[node.left + 1].gradient
        node.packed = tree[node.left].packed + tree[node.left + 1].packed
    node.n_rows = node.packed & ((1 << count_bits) - 1)


@parallel
def _resample(task: int, n_tasks: int, seed: int, rate: float, n_rows: int, out: Masks) -> None:
    start, stop = len(out) * task // n_tasks, len(out) * (task + 1) // n_tasks
    sample_rows(seed, rate, start * WORD, min(stop * WORD, n_rows), out)


@parallel
def _draw_mvs(
    task: int,
    n_tasks: int,
    draw: tuple[int, int],
    rates: Floats,
    derivatives: Floats,
    out: MvsSample,
) -> None:
    n_blocks = -(-out.n_rows // _BLOCK_ROWS)
    for output in range(len(rates)):
        seed, own_rates = subseed(draw[0], output), (rates[output, 0], rates[output, 1])
        for block in range(n_blocks * task // n_tasks, n_blocks * (task + 1) // n_tasks):
            start = block * _BLOCK_ROWS
            factors = out.factors[output, start : min(start + _BLOCK_ROWS, out.n_rows)]
            pairs, first_row = derivatives[output, 2 * start :], draw[1] + start
            for k in range(len(factors)):
                factors[k] = draw_mvs_row(pairs, k, own_rates, seed, first_row + k)
            for k in range(0, len(factors), WORD):
                out.kept[output, (start + k) // WORD] = bytes_within(factors, k, 1, MOST_FACTOR)


@parallel
def _sum_leaves(
    task: int,
    workers: RecordList[Worker],
    factors: Bytes,
    derivatives: Floats,
    units: FixedPoint,
    tree: Array,
) -> None:
    worker = workers[task]
    label_leaves(worker, tree)
    start, stop = worker.scored
    leaves = worker.leaves[start - worker.words[0] * WORD :]
    factors, pairs, sums = factors[start:stop], derivatives[2 * start :], worker.leaf_sums
    for row in range(len(factors)):
        undo = _RECIPROCALS[factors[row]]
        scales = units.gradient_scale * undo, units.hessian_scale * undo
        add_row(sums, leaves, as_int(1), pairs, row, scales[0], scales[1], units.count_bits)
