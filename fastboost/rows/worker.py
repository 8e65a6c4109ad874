"""One thread's part in a tree."""

from typing import NamedTuple

from fastboost.kernels.partition import Marks
from fastboost.records import (
    Array,
    Binned,
    Floats,
    Indices,
    Ints,
    Lists,
    Masks,
    Panels,
    RowSets,
)


class Worker(NamedTuple):
    """What one thread does for a tree: it counts a shard of rows in a strip of panels.

    The workers of a shard each partition it, which costs less than sharing the result.
    """

    binned: Binned  # shared
    panels: Panels  # shared
    lists: Lists | None  # those of its strip; None if all features are in panels
    sampled: Masks  # [word], shared
    words: tuple[int, int]  # the shard
    strip: tuple[int, int]
    scored: tuple[int, int]  # the rows of the shard whose scores it updates
    partial: Ints  # [2, bin]: the shard's histogram; empty for the first, which needs no copy
    sets: RowSets
    marks: Marks
    listed: Indices
    cells: Ints  # all zero between calls
    leaves: Array  # [row of the shard]
    leaf_values: Floats
