"""One tree for all classes (Iosipoi and Vakhrushev, 2022).

It splits on a projection of the gradients, and each leaf then takes a Newton step for each class.
"""

from typing import NamedTuple

import numpy as np

from fastboost.jit import Board, inner, kernel, parallel
from fastboost.jit.simd import as_int, fixed_point
from fastboost.kernels.sampling import DIRECTION_STREAM, derive, sample_features
from fastboost.records import Array, Bools, Floats, Ints

_BLOCK = 1024  # derivatives: the projection's stay in cache while each class is added


class Steps(NamedTuple):
    l1: float
    l2: float
    max_step: float
    learning_rate: float


@kernel
def draw_contrast(seed: int, round_: int, sides: Bools, factors: Floats) -> None:
    """Of a random half of the classes with the rest. `sides` is scratch."""
    for k in range(len(sides)):
        sides[k] = True
    sample_features(derive(derive(seed, DIRECTION_STREAM), round_), 0.5, sides)
    for k in range(len(sides)):
        factors[k] = 2 * (sides[k] - (len(sides) + 1) // 2 / len(sides))


@kernel
def project(board: Board, factors: Floats, derivatives: Floats, out: Floats) -> None:
    _project(board, len(board), len(board), factors, derivatives, out)


@parallel
def _project(task: int, n_tasks: int, factors: Floats, derivatives: Floats, out: Floats) -> None:
    n_blocks = -(-len(out) // _BLOCK)
    for block in range(n_blocks * task // n_tasks, n_blocks * (task + 1) // n_tasks):
        start = block * _BLOCK
        project_pairs(factors, derivatives, start, out[start : start + _BLOCK])


@inner
def project_pairs(factors: Floats, derivatives: Floats, start: int, pairs: Floats) -> None:
    """Fill `pairs` from `derivatives[output, start:]`."""
    for k in range(len(pairs)):
        pairs[k] = 0.0
    for output in range(len(factors)):
        own, factor = derivatives[output, start:], factors[output]
        for k in range(len(pairs)):
            pairs[k] += own[k] * (factor * factor if k & 1 else factor)


@kernel
def sum_leaves(
    board: Board, leaves: Array, derivatives: Floats, scales: Floats, sums: Ints
) -> None:
    """Add the rows that `leaves` has to `sums[output, leaf, (gradient, hessian)]`."""
    _sum_leaves(board, len(board), len(board), leaves, derivatives, scales, sums)


@parallel
def _sum_leaves(
    task: int, n_tasks: int, leaves: Array, derivatives: Floats, scales: Floats, sums: Ints
) -> None:
    for output in range(len(sums) * task // n_tasks, len(sums) * (task + 1) // n_tasks):
        own, pairs = sums[output], derivatives[output]
        units = scales[output, 0], scales[output, 1]
        for row in range(len(leaves)):
            gradient, hessian = whole_pair(pairs, row, units)
            own[np.uint64(leaves[row]), 0] += gradient
            own[np.uint64(leaves[row]), 1] += hessian


@inner
def whole_pair(pairs: Floats, row: int, units: tuple[float, float]) -> tuple[int, int]:
    """A row's gradient and hessian in fixed point, with no count."""
    gradient, packed = fixed_point(pairs, row, units[0], units[1], as_int(1))
    return gradient, packed >> 1


@kernel
def newton_steps(sums: Floats, steps: Steps, out: Floats) -> None:
    """From `sums[output, leaf, (gradient, hessian)]` to `out[output, leaf]`."""
    for output in range(out.shape[0]):
        for leaf in range(out.shape[1]):
            gradient, hessian = sums[output, leaf, 0], sums[output, leaf, 1]
            pull = max(-steps.l1, min(gradient, steps.l1)) - gradient
            step = max(-steps.max_step, min(pull / max(hessian + steps.l2, 1e-100), steps.max_step))
            out[output, leaf] = steps.learning_rate * step


@kernel
def add_steps(board: Board, leaves: Array, steps: Floats, scores: Floats) -> None:
    _add_steps(board, len(board), len(board), leaves, steps, scores)


@parallel
def _add_steps(task: int, n_tasks: int, leaves: Array, steps: Floats, scores: Floats) -> None:
    start, stop = len(leaves) * task // n_tasks, len(leaves) * (task + 1) // n_tasks
    for output in range(len(steps)):
        own, values, own_leaves = scores[output, start:stop], steps[output], leaves[start:stop]
        for row in range(len(own)):
            own[row] += values[own_leaves[row]]
