"""Group boxes that overlap."""

from typing import NamedTuple

from fastboost.jit import inner, kernel
from fastboost.records import Floats, Ints


class Grid(NamedTuple):
    """Boxes by the cell that their middle is in."""

    n_columns: int
    starts: Ints  # [row * n_columns + column, and the end], into members
    members: Ints
    reach: Ints  # [box, (column, row, end column, end row)]: the cells of those it may overlap


@kernel
def follow_leaders(
    boxes: Floats, order: Ints, grid: Grid, of_smaller: bool, least: float, leaders: Ints
) -> None:
    """In `order`, each free box leads the free ones that it overlaps. `leaders` starts as -1.

    Boxes are (x, y, width, height). An overlap must be above `least`, as a share of the smaller
    box or else of the two's union.
    """
    for leader in order:
        if leaders[leader] >= 0:
            continue
        box, reach = boxes[leader], grid.reach[leader]
        for row in range(reach[1], reach[3]):
            starts = grid.starts[row * grid.n_columns :]
            for other in grid.members[starts[reach[0]] : starts[reach[2]]]:
                if leaders[other] < 0 and _overlap(box, boxes[other], of_smaller) > least:
                    leaders[other] = leader


@inner
def _overlap(a: Floats, b: Floats, of_smaller: bool) -> float:
    width = min(a[0] + a[2], b[0] + b[2]) - max(a[0], b[0])
    height = min(a[1] + a[3], b[1] + b[3]) - max(a[1], b[1])
    common, area_a, area_b = max(width, 0.0) * max(height, 0.0), a[2] * a[3], b[2] * b[3]
    return common / (min(area_a, area_b) if of_smaller else area_a + area_b - common)
