"""Run a loss over all rows: weigh its derivatives, and total them and the loss."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastboost.jit import Board, inner, is_dismissed, kernel, parallel
from fastboost.jit.simd import add_in_any_order
from fastboost.records import Array, Floats, Ints

BLOCK_ROWS = 512


class Targets(NamedTuple):
    targets: Array  # [row]
    weights: Floats  # [row], or empty if all are 1
    scores: Floats  # [output, row]
    derivatives: Floats  # [output, 2 * row + (gradient, hessian)]


class Blocks(NamedTuple):
    """Float sums go block by block, so that the number of threads cannot alter their rounding."""

    first_row: Ints  # [block + 1]
    losses: Floats  # [block]
    sizes: Floats  # [output, (|gradient|, hessian), block]
    scratch: Floats  # [task, 2, BLOCK_ROWS]


def over_blocks(function: Callable[..., None]) -> Callable[..., None]:
    """Make a parallel kernel `(board, rows, blocks)` of a loss.

    `function(rows, start, stop, losses, scratch)` writes the unweighted derivatives of those
    rows to `rows.derivatives`, and their losses to the start of `losses`.
    """
    differentiate = inner(function)

    def evaluate(task: int, board: Board, rows: Targets, blocks: Blocks) -> None:
        n_blocks, n_tasks = len(blocks.losses), len(blocks.scratch)
        losses, scratch = blocks.scratch[task, 0], blocks.scratch[task, 1]
        for block in range(n_blocks * task // n_tasks, n_blocks * (task + 1) // n_tasks):
            if is_dismissed(board):
                return
            start, stop = blocks.first_row[block], blocks.first_row[block + 1]
            differentiate(rows, start, stop, losses, scratch)
            _total_block(rows, blocks, block, losses[: stop - start])

    def run(board: Board, rows: Targets, blocks: Blocks) -> None:
        evaluate_all(board, len(board), board, rows, blocks)

    for made in evaluate, run:  # compiled code is told apart by name
        made.__module__ = function.__module__
        made.__qualname__ = f"{function.__name__}.{made.__name__}"
    evaluate_all = parallel(evaluate)
    return kernel(run)


@inner
def _total_block(rows: Targets, blocks: Blocks, block: int, losses: Floats) -> None:
    start, stop = blocks.first_row[block], blocks.first_row[block + 1]
    weights = rows.weights[start:stop]
    for row in range(len(weights)):
        losses[row] *= weights[row]
    loss = 0.0
    for row in range(len(losses)):
        loss = add_in_any_order(loss, losses[row])
    blocks.losses[block] = loss

    for output in range(len(rows.derivatives)):
        derivatives = rows.derivatives[output, 2 * start :]
        for row in range(len(weights)):
            derivatives[2 * row] *= weights[row]
            derivatives[2 * row + 1] *= weights[row]
        gradients = hessians = 0.0
        for row in range(len(losses)):
            gradients = add_in_any_order(gradients, np.abs(derivatives[2 * row]))
            hessians = add_in_any_order(hessians, derivatives[2 * row + 1])
        blocks.sizes[output, 0, block], blocks.sizes[output, 1, block] = gradients, hessians
