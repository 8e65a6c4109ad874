"""One tree for all classes (Iosipoi and Vakhrushev, 2022).

It splits on a projection of the gradients, and each leaf then takes a Newton step for each class.
"""

from typing import NamedTuple

from fastboost.jit import Board, kernel, parallel
from fastboost.jit.simd import add_pair
from fastboost.kernels.sampling import DIRECTION_STREAM, derive, sample_features
from fastboost.records import Array, Bools, Floats

_BLOCK = 1024  # derivatives: the projection's stay in cache while each class is added


class Steps(NamedTuple):
    l1: float
    l2: float
    max_step: float
    learning_rate: float


@kernel
def project(
    board: Board, seed: int, round_: int, sides: Bools, derivatives: Floats, out: Floats
) -> None:
    """Onto the contrast of a random half of the classes with the rest. `sides` is scratch."""
    for k in range(len(sides)):
        sides[k] = True
    sample_features(derive(derive(seed, DIRECTION_STREAM), round_), 0.5, sides)
    _project(board, len(board), len(board), sides, derivatives, out)


@parallel
def _project(task: int, n_tasks: int, sides: Bools, derivatives: Floats, out: Floats) -> None:
    n_blocks, share = -(-len(out) // _BLOCK), (len(sides) + 1) // 2 / len(sides)
    for block in range(n_blocks * task // n_tasks, n_blocks * (task + 1) // n_tasks):
        pairs = out[block * _BLOCK : (block + 1) * _BLOCK]
        for k in range(len(pairs)):
            pairs[k] = 0.0
        for output in range(len(sides)):
            own, factor = derivatives[output, block * _BLOCK :], 2 * (sides[output] - share)
            for k in range(len(pairs)):
                pairs[k] += own[k] * (factor * factor if k & 1 else factor)


@kernel
def take_steps(
    board: Board,
    leaves: Array,
    n_train: int,
    rows: tuple[Floats, Floats],
    steps: Steps,
    sums: Floats,
) -> None:
    """`rows` is (derivatives, scores). Leave each step in `sums[output, leaf, 0]`, which is 0."""
    _take_steps(board, len(board), len(board), leaves, n_train, rows, steps, sums)


@parallel
def _take_steps(
    task: int,
    n_tasks: int,
    leaves: Array,
    n_train: int,
    rows: tuple[Floats, Floats],
    steps: Steps,
    sums: Floats,
) -> None:
    for output in range(len(sums) * task // n_tasks, len(sums) * (task + 1) // n_tasks):
        derivatives, scores, own = rows[0][output], rows[1][output], sums[output]
        for row in range(n_train):
            add_pair(own, 2 * leaves[row], derivatives, 2 * row)
        for leaf in range(len(own)):
            pull = max(-steps.l1, min(own[leaf, 0], steps.l1)) - own[leaf, 0]
            step = pull / max(own[leaf, 1] + steps.l2, 1e-100)
            own[leaf, 0] = steps.learning_rate * max(-steps.max_step, min(step, steps.max_step))
        for row in range(len(leaves)):
            scores[row] += own[leaves[row], 0]
