"""Run a loss over all rows: weigh its derivatives, and total them and the loss."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastboost.arrays import Array, Floats, Ints
from fastboost.jit import JobSlots, inner, is_dismissed, kernel, parallel
from fastboost.jit.simd import add_in_any_order


class RowArrays(NamedTuple):
    targets: Array  # [target, row]
    weights: Floats  # [row], or empty if all are 1
    scores: Floats  # [output, row]
    derivatives: Floats  # [output, 2 * row + (gradient, hessian)]
    parameters: Floats  # [output, 2], as the loss defines them


class Blocks(NamedTuple):
    """Float sums go block by block, so that the number of threads cannot alter their rounding."""

    first_row: Ints  # [block + 1]
    losses: Floats  # [block]
    sizes: Floats  # [output, (|gradient|, hessian), block]
    scratch: Floats  # [task, the loss's scratch rows, row of a block]


def over_blocks(function: Callable[..., None], cache: bool = True) -> Callable[..., None]:
    """Make a parallel kernel `(job_slots, rows, blocks)` of a loss.

    `function(rows, start, stop, scratch)` writes the unweighted derivatives of those
    rows to `rows.derivatives`, and their losses to the start of `scratch[0]`.
    """
    differentiate = inner(function)

    def evaluate(task: int, job_slots: JobSlots, rows: RowArrays, blocks: Blocks) -> None:
        n_blocks, n_tasks = len(blocks.losses), len(blocks.scratch)
        scratch = blocks.scratch[task]
        for block in range(n_blocks * task // n_tasks, n_blocks * (task + 1) // n_tasks):
            if is_dismissed(job_slots):
                return
            start, stop = blocks.first_row[block], blocks.first_row[block + 1]
            differentiate(rows, start, stop, scratch)
            weigh(rows, start, stop, scratch[0])
            _total_block(rows, blocks, block, scratch[0, : stop - start])

    def run(job_slots: JobSlots, rows: RowArrays, blocks: Blocks) -> None:
        evaluate_all(job_slots, len(job_slots), job_slots, rows, blocks)

    for made in evaluate, run:  # compiled code is told apart by name
        made.__module__ = function.__module__
        made.__qualname__ = f"{function.__qualname__}.{made.__name__}"
    evaluate_all = parallel(evaluate)
    compiled: Any = kernel(run, cache)
    compiled.on_rows, compiled.is_cached = differentiate, cache  # for a GPU to build on
    return compiled


def elementwise(
    formula: Callable[..., tuple[float, ...]], cache: bool = True
) -> Callable[..., None]:
    """The same of `formula(target, score, a, b)`, which returns (loss, gradient, hessian).

    Each output has its own parameters a and b, and its own target unless there is only one.
    """
    compute = inner(formula)

    def each(rows: RowArrays, start: int, stop: int, scratch: Floats) -> None:
        losses, share = scratch[0], 1 / len(rows.scores)
        for row in range(stop - start):
            losses[row] = 0.0
        for k in range(len(rows.scores)):
            targets = rows.targets[min(k, len(rows.targets) - 1), start:stop]
            scores, derivatives = rows.scores[k, start:], rows.derivatives[k, 2 * start :]
            a, b = rows.parameters[k, 0], rows.parameters[k, 1]
            for row in range(len(targets)):
                loss, gradient, hessian = compute(float(targets[row]), scores[row], a, b)
                derivatives[2 * row], derivatives[2 * row + 1] = gradient, hessian
                losses[row] += loss * share

    each.__module__, each.__qualname__ = formula.__module__, formula.__qualname__ + ".each"
    return over_blocks(each, cache)


@inner
def weigh(rows: RowArrays, start: int, stop: int, losses: Floats) -> None:
    """Multiply these rows' losses and derivatives by their weights."""
    weights = rows.weights[start:stop]
    for row in range(len(weights)):
        losses[row] *= weights[row]
    for output in range(len(rows.derivatives)):
        derivatives = rows.derivatives[output, 2 * start :]
        for row in range(len(weights)):
            derivatives[2 * row] *= weights[row]
            derivatives[2 * row + 1] *= weights[row]


@inner
def _total_block(rows: RowArrays, blocks: Blocks, block: int, losses: Floats) -> None:
    start, loss = blocks.first_row[block], 0.0
    for row in range(len(losses)):
        loss = add_in_any_order(loss, losses[row])
    blocks.losses[block] = loss

    for output in range(len(rows.derivatives)):
        derivatives = rows.derivatives[output, 2 * start :]
        gradients = hessians = 0.0
        for row in range(len(losses)):
            gradients = add_in_any_order(gradients, np.abs(derivatives[2 * row]))
            hessians = add_in_any_order(hessians, derivatives[2 * row + 1])
        blocks.sizes[output, 0, block], blocks.sizes[output, 1, block] = gradients, hessians
