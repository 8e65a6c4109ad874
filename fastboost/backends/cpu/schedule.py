"""How threads divide the work of a round. No choice here can change the model."""

import math
from itertools import pairwise
from typing import NamedTuple

from fastboost.jit.simd import MAX_GROUP_WIDTH

_CELLS_PER_THREAD = 20_000  # less is done before a helper has heard of it
_CELLS_PER_MERGED_BIN = 6  # with fewer to count in a node, a shard costs more than it saves
_MERGE_OVERHEAD_BINS = 500
_LONG_ROUND_CELLS = 2**28
_WIDE_COLUMNS = 24  # enough that the work done once per row hardly shows
_NARROW_COLUMNS = 4
_TALL_SHARDS = 5


class Work(NamedTuple):
    n_rows: int
    n_columns: int  # in feature groups
    n_sparse: int  # the features in sparse bins
    n_cells: int  # additions for a histogram of all rows
    n_bins: int
    n_outputs: int
    n_leaves: int

    @property
    def runs_long(self) -> bool:
        """Whether a round could keep Ctrl-C waiting."""
        counting = self.n_cells * math.log2(self.n_leaves)
        searching = self.n_leaves * (self.n_bins + self.n_leaves)
        return (counting + searching) * self.n_outputs > _LONG_ROUND_CELLS


class Schedule(NamedTuple):
    """Either builders grow one output's tree each, or shards times feature ranges share one."""

    n_builders: int
    n_shards: int  # ranges of rows
    n_ranges: int  # of feature groups
    n_groups: int

    @property
    def ranges(self) -> list[tuple[int, int]]:
        return list(pairwise(self.n_groups * s // self.n_ranges for s in range(self.n_ranges + 1)))

    @property
    def n_tasks(self) -> int:
        """Threads on one tree."""
        return self.n_shards * self.n_ranges

    @property
    def n_threads(self) -> int:
        return self.n_builders * self.n_tasks


def schedule_threads(n_threads: int, work: Work) -> Schedule:
    n_outputs = work.n_outputs
    n_threads = max(1, min(n_threads, work.n_cells * n_outputs // _CELLS_PER_THREAD))
    n_shards, n_ranges = _divide_one_tree(n_threads, work)
    # Whole trees need no hand-offs, but leave threads idle unless the outputs divide evenly.
    speed_of_builders = n_outputs / math.ceil(n_outputs / n_threads)
    speed_of_sharing = (n_shards * n_ranges) ** (0.9 if n_shards > 1 else 0.6)
    n_builders = 1
    if speed_of_builders > speed_of_sharing:
        n_builders, n_shards, n_ranges = min(n_threads, n_outputs), 1, 1
    n_groups = n_ranges * math.ceil(work.n_columns / n_ranges / MAX_GROUP_WIDTH)
    return Schedule(n_builders, n_shards, n_ranges, n_groups)


def _divide_one_tree(n_threads: int, work: Work) -> tuple[int, int]:
    merge_cost = _CELLS_PER_MERGED_BIN * (work.n_bins + _MERGE_OVERHEAD_BINS)
    most_shards = max(1, work.n_cells // (work.n_leaves * merge_cost))
    most_ranges = max(1, (work.n_columns + work.n_sparse) // _NARROW_COLUMNS)
    grids = [
        (min(n_threads // n_ranges, most_shards), n_ranges)
        for n_ranges in range(1, min(n_threads, most_ranges) + 1)
    ]
    # The most threads; then as many feature ranges as stay wide, since they need no merging.
    wide_ranges = work.n_cells // work.n_rows // _WIDE_COLUMNS
    if most_shards >= _TALL_SHARDS * n_threads:  # merging is nothing beside repeating a partition
        wide_ranges = 1
    return max(grids, key=lambda grid: (math.prod(grid), -abs(grid[1] - wide_ranges)))
