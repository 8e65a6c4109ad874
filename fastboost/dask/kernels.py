"""The seam's compiled calls, as kernels that a shard's Python can call."""

from fastboost.jit import Pinned, kernel
from fastboost.kernels.sampling import drawn_mask, row_seed
from fastboost.losses.base import BLOCK_ROWS
from fastboost.records import NO_NODE, WORD, Array, Ints, Masks
from fastboost.rows.shards import CrewRows


@kernel
def start_tree(crew: Pinned[CrewRows], output: int) -> None:
    crew[0].start(output)


@kernel
def split_and_count(crew: Pinned[CrewRows], tree: Array, jobs: Ints, out: Ints) -> None:
    """`jobs` is [(parent, node), job]. Part a node from its sibling; with no parent, count it."""
    for job in range(jobs.shape[1]):
        parent, node = jobs[0, job], jobs[1, job]
        if parent == NO_NODE:
            crew[0].fill_histogram(tree, node, out[job])
        else:  # the test is false; a literal would compile the work a second time
            crew[0].split(tree, parent, node, parent == NO_NODE, out[0])


@kernel
def recount(crew: Pinned[CrewRows], tree: Array) -> None:
    crew[0].refit_leaves(tree)


@kernel
def add_leaves(crew: Pinned[CrewRows], tree: Array) -> None:
    crew[0].add_leaves(tree)


@kernel
def sample_blocks(
    seed: int, round_: int, rate: float, blocks: Ints, n_rows: int, sampled: Masks
) -> None:
    """As `resample`, for rows that are these blocks of the table's."""
    seed = row_seed(seed, round_)
    for start in range(0, n_rows, WORD):
        first = blocks[start // BLOCK_ROWS] * BLOCK_ROWS + start % BLOCK_ROWS
        sampled[start // WORD] = drawn_mask(seed, rate, first, n_rows - start)
