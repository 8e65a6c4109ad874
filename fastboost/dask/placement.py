"""Bin each piece where it lies, and make of the results a share for each worker."""

from collections import Counter, defaultdict
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from distributed import Future

from fastboost.dask.cluster import task
from fastboost.dask.dataset import ClusterTable
from fastboost.dask.partitions import overlaps
from fastboost.dask.shard import Layout, bin_piece, copy_of
from fastboost.dask.worker import Share
from fastboost.objectives.base import BLOCK_ROWS


class Plot(NamedTuple):
    """The blocks that start in one piece. The last may end with a few rows of the next pieces."""

    sample: int
    start: int
    stop: int


class Holding(NamedTuple):
    actor: Future  # of a Share
    worker: str | None
    plots: list[Plot]


def plots_of(tables: list[ClusterTable]) -> list[Plot]:
    return [
        Plot(k, start, stop)
        for k, table in enumerate(tables)
        for start, stop in pairwise(
            (-(-table.bounds // BLOCK_ROWS) * BLOCK_ROWS).clip(max=table.n_rows).tolist()
        )
        if start < stop
    ]


def deal(
    tables: list[ClusterTable], layout: Layout, plots: list[Plot], others: list[Holding]
) -> list[Holding]:
    """Make shares of these plots, beside those that the workers already hold."""
    cluster, sources = tables[0].cluster, _bin(tables, layout, plots)
    homes = cluster.locate([sources[plot][0][0] for plot in plots])
    by_worker = _assign(dict(zip(plots, homes, strict=True)), cluster.threads(), others)
    actors = []
    for worker, own in by_worker.items():
        stretches, spans = zip(*(source for plot in own for source in sources[plot]), strict=True)
        make = partial(Share, layout, list(spans))
        actors.append(cluster.start_actor(make, list(stretches), worker))
    return list(map(Holding, actors, cluster.locate(actors), by_worker.values()))


def _bin(
    tables: list[ClusterTable], layout: Layout, plots: list[Plot]
) -> dict[Plot, list[tuple[Future, tuple[int, int]]]]:
    """For each plot, the stretches that it takes rows from, its own first, and its span."""
    bounds, work = [table.bounds for table in tables], partial(bin_piece, layout.binning)
    binned, tasks = {}, {}
    for plot in plots:
        sample, span, table = plot.sample, plot[1:], tables[plot.sample]
        for place, (k, _) in enumerate(overlaps(bounds[sample], *span)):
            if (sample, k) not in binned:
                first_row = int(bounds[sample][k])
                binned[sample, k] = table.task(table.pieces[k], work, sample, first_row, reads=True)
            whole = binned[sample, k]
            tasks[plot, k] = task(partial(copy_of, *span), whole) if place else whole
    sources = defaultdict(list)
    for (plot, _), future in zip(tasks, tables[0].cluster.start(tasks.values()), strict=True):
        sources[plot].append((future, plot[1:]))
    return sources


def _assign(
    homes: dict[Plot, str | None], threads: dict[str, int], others: list[Holding]
) -> dict[str, list[Plot]]:
    """A plot stays at home, unless that worker has its fair part. Then only its bins move."""
    loads: Counter[str | None] = Counter()
    for holding in others:
        loads[holding.worker] += sum(plot.stop - plot.start for plot in holding.plots)
    n_rows = loads.total() + sum(plot.stop - plot.start for plot in homes)
    fair, by_worker = n_rows / sum(threads.values()), defaultdict(list)

    def give(plot: Plot, worker: str) -> None:
        by_worker[worker].append(plot)
        loads[worker] += plot.stop - plot.start

    for sample in range(2):
        # A share needs training rows, so validation rows go only where those are.
        takers, moving = list(by_worker) if sample else list(threads), []
        for plot, home in homes.items():
            if plot.sample != sample:
                continue
            if (
                home in takers
                and loads[home] + (plot.stop - plot.start) / 2 <= fair * threads[home]
            ):
                give(plot, home)
            else:
                moving.append(plot)
        for plot in moving:
            give(plot, min(takers, key=lambda worker: loads[worker] / threads[worker]))
    return {worker: sorted(plots) for worker, plots in by_worker.items()}
