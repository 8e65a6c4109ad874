"""The best split of a feature, from a histogram with a plane for each class."""

from typing import NamedTuple

from fastboost.jit import inner, shared
from fastboost.kernels import heap, impurity, splits
from fastboost.kernels.impurity import Cells, Criterion, in_cell
from fastboost.kernels.level_splits import best_levels
from fastboost.kernels.splits import UNBOUNDED, Objective, Parent, Sums
from fastboost.records import Ints


class Purity(NamedTuple):
    """What it takes to split on the planes of classes, in place of gradients."""

    impurity: int
    sides: Ints  # [plane, cell]: a categorical split's sums, as if it were one cut


@shared
def purest_cut(cells: Cells, purity: Purity, objective: Objective) -> tuple[int, int, int]:
    """Return the best (rank, cut, missing_left)."""
    total, heaviest = cells.sums[0, cells.span][-1] >> objective.count_bits, 0
    for plane in range(1, len(cells.sums)):
        heaviest = max(heaviest, cells.sums[plane, cells.span][-1])
    if heaviest == total:
        return splits.NO_RANK, 0, 0
    least = impurity.LEAST_GAIN * (total - heaviest)
    return impurity.best_cut(cells, _criterion(purity, objective), least)


@inner
def purest_levels(
    cells: Cells, purity: Purity, objective: Objective, work: Ints
) -> tuple[int, Ints, Sums]:
    """As `best_levels`. The levels are those that best part one class from the rest."""
    own = cells.sums[impurity.telling_plane(cells, _criterion(purity, objective)), cells.span]
    packed, sides = cells.sums[0, cells.span], purity.sides
    unscored = Parent((own[-1], packed[-1]), -UNBOUNDED, UNBOUNDED, 0.0)
    _, entries, _ = best_levels(own, packed, unscored, objective, work)
    for plane in range(len(sides)):
        sums = cells.sums[plane, cells.span]
        sides[plane, 1], sides[plane, 2] = 0, sums[-1]
        for entry in entries:
            sides[plane, 1] += in_cell(sums, heap.level_of(entry))
    rank = purest_cut(Cells(sides, slice(0, 3)), purity, objective)[0]
    return rank, entries, (0, sides[0, 1])


@inner
def _criterion(purity: Purity, objective: Objective) -> Criterion:
    of_classes = len(purity.sides) > 0  # always; a literal would compile each callee again
    return Criterion(purity.impurity, of_classes, objective.count_bits, objective.min_rows, 0.0)
