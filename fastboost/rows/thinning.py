"""subsample="auto": trees are shaped by a few rows, and their leaves are set from all.

This is minimal variance sampling (Ibragimov and Gusev, 2019). A row is kept with a chance in
proportion to its derivatives, and then stands for as many rows as were likely dropped.
"""

import math
from typing import NamedTuple

import numpy as np

from fastboost.jit import Board, Pinned, aligned_zeros, inner, kernel, parallel
from fastboost.jit.simd import add_row, as_int, bytes_within
from fastboost.kernels.sampling import MOST_FACTOR, derive, row_seed, thinning_factor, uniform
from fastboost.records import WORD, Array, Binning, Bools, Bytes, FixedPoint, Floats, Masks
from fastboost.rows.worker import Worker, label_leaves

_MILLION = 2**20
_RICHNESS = 0.6  # more gains no held-out loss that can be measured; half of it loses 0.2%
_LARGEST_SHARE = 0.5  # a larger sample costs more to draw than it saves
_HESSIAN_SHARE = 0.2  # of the chances; without it, one row could outweigh all others' hessians
_LEVELS_PER_EFFECT, _MOST_LEVEL_EFFECTS = 64, 31
_BLOCK_ROWS = 16 * WORD
_RECIPROCALS = 1 / np.arange(MOST_FACTOR + 1).clip(1)


class Thinned(NamedTuple):
    """While it is on, the derivatives of the kept rows are multiplied by their factors."""

    is_on: Bools  # [1]
    factors: Bytes  # [output, row]; 0 for a row that was dropped
    kept: Masks  # [output, word]
    n_rows: int  # the training rows, which come first


def make_thinned(n_outputs: int, n_words: int, n_rows: int) -> Thinned:
    return Thinned(
        np.zeros(1, np.bool_),
        aligned_zeros((n_outputs, n_words * WORD), np.uint8),
        aligned_zeros((n_outputs, n_words), np.uint64),
        n_rows,
    )


def n_effects(max_leaves: int, binning: Binning) -> int:
    """The leaves that a tree's sample is sized for.

    In the sample of a small tree, noise among a category's many levels would outbid real splits.
    """
    n_bins = np.diff(binning.first_bin)[binning.is_categorical]
    most_levels = int(n_bins.max(initial=2)) - 2  # the missing and the rare have a bin each
    return max(max_leaves, min(most_levels // _LEVELS_PER_EFFECT, _MOST_LEVEL_EFFECTS))


def chance_rates(sizes: Floats, n_rows: int, effects: int, round_: int) -> Floats:
    """[output, (|gradient|, hessian)]: what a unit of each adds to a row's chance of being kept.

    `sizes` holds their sums over all rows. The result is empty if this round needs every row.
    """
    # Later rounds look for fainter effects, and a larger table shows fainter ones.
    n_wanted = _RICHNESS * effects * math.sqrt((round_ + 1) * max(n_rows, _MILLION))
    if n_wanted > _LARGEST_SHARE * n_rows:
        return np.empty((0, 2))
    shares = np.array([1 - _HESSIAN_SHARE, _HESSIAN_SHARE])
    return n_wanted * shares / np.maximum(sizes, 1e-300)


@kernel
def thin(
    board: Board, draw: tuple[int, int, int], rates: Floats, derivatives: Floats, out: Thinned
) -> None:
    """`draw` is (seed, round, the first row's number in the whole table)."""
    seed = row_seed(draw[0], draw[1])
    _thin(board, len(board), len(board), (seed, draw[2]), rates, derivatives, out)


@parallel
def _thin(
    task: int, n_tasks: int, draw: tuple[int, int], rates: Floats, derivatives: Floats, out: Thinned
) -> None:
    n_blocks = -(-out.n_rows // _BLOCK_ROWS)
    for output in range(len(rates)):
        seed, own_rates = derive(draw[0], output), (rates[output, 0], rates[output, 1])
        for block in range(n_blocks * task // n_tasks, n_blocks * (task + 1) // n_tasks):
            start = block * _BLOCK_ROWS
            factors = out.factors[output, start : min(start + _BLOCK_ROWS, out.n_rows)]
            pairs, first_row = derivatives[output, 2 * start :], draw[1] + start
            for k in range(len(factors)):
                factors[k] = thin_row(pairs, k, own_rates, seed, first_row + k)
            for k in range(0, len(factors), WORD):
                out.kept[output, (start + k) // WORD] = bytes_within(factors, k, 1, MOST_FACTOR)


@inner
def thin_row(pairs: Floats, k: int, rates: tuple[float, float], seed: int, row: int) -> np.int32:
    """Return the factor of the k-th pair of derivatives, which are `row`'s, and apply it."""
    gradient, hessian = pairs[2 * k], pairs[2 * k + 1]
    factor = thinning_factor(gradient, hessian, rates)
    is_kept = uniform(seed, row) * factor < 1
    scale = factor if is_kept else 1.0
    pairs[2 * k], pairs[2 * k + 1] = gradient * scale, hessian * scale
    return np.int32(factor if is_kept else 0.0)


@inner
def recount(
    board: Board,
    workers: Pinned[Worker],
    factors: Bytes,
    derivatives: Floats,
    units: FixedPoint,
    tree: Array,
) -> None:
    """Give every node the sums of all its training rows, which `factors` spans."""
    _sum_leaves(board, len(workers), workers, factors, derivatives, units, tree)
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
def _sum_leaves(
    task: int,
    workers: Pinned[Worker],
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
