"""The best split of a categorical feature, from its cumulative histogram.

Ordered by their Newton steps, levels part best at some prefix (Fisher, 1958). With thousands of
levels that split would be mostly noise, so the steps are drawn toward the node's own, and only a
few well-supported levels at either end of the order may leave the rest.
"""

from fastboost.jit import inner
from fastboost.kernels import heap
from fastboost.kernels.impurity import in_cell
from fastboost.kernels.splits import (
    NO_RANK,
    Objective,
    Parent,
    Sums,
    as_floats,
    rank_of,
    row_count,
    split_gain,
)
from fastboost.records import MAX_SPLIT_LEVELS, Ints


@inner
def bin_sums(gradients: Ints, packed: Ints, b: int) -> Sums:
    return in_cell(gradients, b), in_cell(packed, b)


@inner
def best_levels(
    gradients: Ints, packed: Ints, parent: Parent, objective: Objective, work: Ints
) -> tuple[int, Ints, Sums]:
    """Return the best split's rank, its left side's heap entries and their sums."""
    total = parent.sums
    all_gradient, all_hessian = as_floats(total, objective)
    mean = all_gradient / (all_hessian + 1)
    n_levels = n_covered = 0
    for b in range(len(gradients) - 1):  # the last bin pools the rare levels
        sums = bin_sums(gradients, packed, b)
        if row_count(sums, objective) >= objective.min_level_rows:
            gradient, hessian = as_floats(sums, objective)
            key = (gradient - mean * hessian) / (hessian + objective.level_l2 - objective.l2 + 1)
            work[0, n_levels], work[1, n_levels] = heap.entry(key, b), heap.entry(-key, b)
            n_levels, n_covered = n_levels + 1, n_covered + row_count(sums, objective)

    best_rank, best_entries, best_left = NO_RANK, work[0, :0], (0, 0)
    # If every row is in the order, its other end offers only the same splits, mirrored.
    mirrored = n_covered == row_count(total, objective) and n_levels <= MAX_SPLIT_LEVELS
    for end in range(1 if mirrored else 2):
        entries, left = work[end, :n_levels], (0, 0)
        heap.heapify(entries)
        for size in range(n_levels, max(n_levels - MAX_SPLIT_LEVELS, 0), -1):
            sums = bin_sums(gradients, packed, heap.pop(entries[:size]))
            left = left[0] + sums[0], left[1] + sums[1]
            rank = rank_of(split_gain(left, parent, objective.level_l2, None, objective))
            if rank > best_rank:
                best_rank, best_entries, best_left = rank, entries[size - 1 :], left
    return best_rank, best_entries, best_left
