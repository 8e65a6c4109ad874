"""How threads divide the work of a round. No choice here can change the model."""

import math
from itertools import pairwise
from typing import NamedTuple

from fastboost.jit.simd import MAX_PANEL_WIDTH

_CELLS_PER_THREAD = 20_000  # less is done before a helper has heard of it
_CELLS_PER_MERGED_BIN = 6  # with fewer to count in a node, a shard costs more than it saves
_MERGE_OVERHEAD_BINS = 500
_LONG_ROUND_CELLS = 2**28
_WIDE_COLUMNS = 24  # enough that the work done once per row hardly shows
_NARROW_COLUMNS = 4
_TALL_SHARDS = 5


class Work(NamedTuple):
    n_rows: int
    n_columns: int  # in panels
    n_listed: int  # the features outside panels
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
    """Either builders grow one output's tree each, or shards times strips share one tree."""

    n_builders: int
    n_shards: int  # ranges of rows
    n_strips: int  # ranges of panels
    n_panels: int

    @property
    def strips(self) -> list[tuple[int, int]]:
        return list(pairwise(self.n_panels * s // self.n_strips for s in range(self.n_strips + 1)))

    @property
    def n_tasks(self) -> int:
        """Threads on one tree."""
        return self.n_shards * self.n_strips

    @property
    def n_threads(self) -> int:
        return self.n_builders * self.n_tasks


def schedule_threads(n_threads: int, work: Work) -> Schedule:
    n_outputs = work.n_outputs
    n_threads = max(1, min(n_threads, work.n_cells * n_outputs // _CELLS_PER_THREAD))
    n_shards, n_strips = _share_one_tree(n_threads, work)
    # Whole trees need no hand-offs, but leave threads idle unless the outputs divide evenly.
    speed_of_builders = n_outputs / math.ceil(n_outputs / n_threads)
    speed_of_sharing = (n_shards * n_strips) ** (0.9 if n_shards > 1 else 0.6)
    n_builders = 1
    if speed_of_builders > speed_of_sharing:
        n_builders, n_shards, n_strips = min(n_threads, n_outputs), 1, 1
    n_panels = n_strips * math.ceil(work.n_columns / n_strips / MAX_PANEL_WIDTH)
    return Schedule(n_builders, n_shards, n_strips, n_panels)


def _share_one_tree(n_threads: int, work: Work) -> tuple[int, int]:
    merge_cost = _CELLS_PER_MERGED_BIN * (work.n_bins + _MERGE_OVERHEAD_BINS)
    most_shards = max(1, work.n_cells // (work.n_leaves * merge_cost))
    most_strips = max(1, (work.n_columns + work.n_listed) // _NARROW_COLUMNS)
    grids = [
        (min(n_threads // n_strips, most_shards), n_strips)
        for n_strips in range(1, min(n_threads, most_strips) + 1)
    ]
    # The most threads; then as many strips as stay wide, since strips need no merging.
    wide_strips = work.n_cells // work.n_rows // _WIDE_COLUMNS
    if most_shards >= _TALL_SHARDS * n_threads:  # merging is nothing beside repeating a partition
        wide_strips = 1
    return max(grids, key=lambda grid: (math.prod(grid), -abs(grid[1] - wide_strips)))
