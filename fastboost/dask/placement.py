"""Place binned rows on the workers, send them the client's calls, and rebuild lost ones."""

import asyncio
import logging
import pickle
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

from distributed import Future

from fastboost.arrays import Array
from fastboost.dask import shard
from fastboost.dask.cluster import task
from fastboost.dask.dataset import ClusterTable
from fastboost.dask.partitions import overlaps
from fastboost.dask.shard import Command, Request, ShardSpec, WorkerRows
from fastboost.objectives.base import BLOCK_ROWS

_SECONDS_BETWEEN_CHECKS = 0.5
_BRIEF_SECONDS = 0.1
_MOST_LOSSES = 4  # during one request


class RowRange(NamedTuple):
    """The blocks that start in one partition. The last may end in the next partitions."""

    part: int
    start: int
    stop: int

    @property
    def span(self) -> tuple[int, int]:
        return self.start, self.stop

    @property
    def n_rows(self) -> int:
        return self.stop - self.start


class Placement(NamedTuple):
    actor: Future  # of a WorkerRows
    worker: str | None
    ranges: list[RowRange]


def row_ranges_of(tables: list[ClusterTable]) -> list[RowRange]:
    ranges = []
    for part, table in enumerate(tables):
        bounds = (-(-table.bounds // BLOCK_ROWS) * BLOCK_ROWS).clip(max=table.n_rows).tolist()
        ranges += [RowRange(part, start, stop) for start, stop in pairwise(bounds) if start < stop]
    return ranges


def place(
    tables: list[ClusterTable], spec: ShardSpec, ranges: list[RowRange], others: list[Placement]
) -> list[Placement]:
    """Start actors for these row ranges, beside those that the workers already have."""
    cluster, sources = tables[0].cluster, _bin(tables, spec, ranges)
    homes = cluster.locate([sources[rows][0][0] for rows in ranges])
    by_worker = _assign(dict(zip(ranges, homes, strict=True)), cluster.threads(), others)
    actors = []
    for worker, own in by_worker.items():
        chunks, spans = zip(*(source for rows in own for source in sources[rows]), strict=True)
        make = partial(WorkerRows, spec, list(spans))
        actors.append(cluster.start_actor(make, list(chunks), worker))
    return list(map(Placement, actors, cluster.locate(actors), by_worker.values()))


@dataclass
class _Link:
    placement: Placement
    n_applied: int = 0
    seconds: float = 10.0  # of its slowest recent reply; at first it may have to compile


class Workers:
    """Commands wait in a journal, and leave with the next request, in one round trip.

    A lost actor's rows are binned again from the Dask graph, and it applies the whole journal.
    The first request starts the actors, so until then `tables` and `spec` may change.
    """

    def __init__(self, tables: list[ClusterTable], spec: ShardSpec) -> None:
        self.tables, self.spec = tables, spec
        self._cluster, self._journal = tables[0].cluster, list[Command]()
        self._links: list[_Link] = []

    def enqueue(self, method: str, *arguments: Any) -> None:
        self._journal.append((method, arguments))

    def ask(self, *requests: Request) -> list[Array]:
        waiting, answers = self._links or self._place(row_ranges_of(self.tables)), []
        for _ in range(_MOST_LOSSES):
            replies = self._cluster.client.sync(self._ask_all, waiting, requests)
            answers += [reply for reply in replies if reply is not None]
            lost = [link for link, reply in zip(waiting, replies, strict=True) if reply is None]
            if not lost:
                # A lone worker in this very process answers with a buffer that it will reuse.
                return shard.combined(requests, answers) if answers[1:] else deepcopy(answers[0])
            waiting = self._rebuild(lost)
        raise RuntimeError(
            f"Workers were lost {_MOST_LOSSES} times in a row. Are they out of memory?"
        )

    def _place(self, ranges: list[RowRange]) -> list[_Link]:
        others = [link.placement for link in self._links]
        links = list(map(_Link, place(self.tables, self.spec, ranges, others)))
        self._links = self._links + links
        return links

    def _rebuild(self, lost: list[_Link]) -> list[_Link]:
        for link in lost:
            logging.getLogger("fastboost").warning(
                "The rows on worker %s were lost. Rebuilding them.", link.placement.worker
            )
            link.placement.actor.release()
        self._links = [link for link in self._links if all(link is not other for other in lost)]
        return self._place(sorted(rows for link in lost for rows in link.placement.ranges))

    async def _ask_all(
        self, links: list[_Link], requests: Sequence[Request]
    ) -> list[list[Array] | None]:
        """None for an actor that is lost. A call to a dead worker could wait for long."""
        calls = [asyncio.ensure_future(self._ask(link, requests)) for link in links]
        while (await asyncio.wait(calls, timeout=_SECONDS_BETWEEN_CHECKS))[1]:
            keys = [link.placement.actor.key for link in links]
            locations = await self._cluster.client.scheduler.who_has(keys=keys)
            for link, key, call in zip(links, keys, calls, strict=True):
                if link.placement.worker not in locations.get(key, ()):
                    call.cancel()
        errors = [call.exception() for call in calls if not call.cancelled()]
        for error in filter(None, errors):
            raise error
        return [None if call.cancelled() else call.result() for call in calls]

    async def _ask(self, link: _Link, requests: Sequence[Request]) -> list[Array] | None:
        actor, worker, started = link.placement.actor, link.placement.worker, time.monotonic()
        if worker is None:
            return None
        message = pickle.dumps((link.n_applied, self._journal[link.n_applied :], requests))
        link.n_applied, is_brief = len(self._journal), link.seconds < _BRIEF_SECONDS
        answers = await self._cluster.call_actor(actor, worker, message, is_brief)
        link.seconds = max(time.monotonic() - started, 0.9 * link.seconds)
        return answers


def _bin(
    tables: list[ClusterTable], spec: ShardSpec, ranges: list[RowRange]
) -> dict[RowRange, list[tuple[Future, tuple[int, int]]]]:
    """For each row range, the chunks that it takes rows from, its own first, and its span."""
    bounds, work = [table.bounds for table in tables], partial(shard.bin_partition, spec.binning)
    binned, tasks = {}, {}
    for rows in ranges:
        part, span, table = rows.part, rows.span, tables[rows.part]
        for place, (k, _) in enumerate(overlaps(bounds[part], *span)):
            if (part, k) not in binned:
                first_row = int(bounds[part][k])
                binned[part, k] = table.task(table.partitions[k], work, part, first_row, reads=True)
            whole = binned[part, k]
            tasks[rows, k] = task(partial(shard.copy_of, *span), whole) if place else whole
    sources = defaultdict(list)
    for (rows, _), future in zip(tasks, tables[0].cluster.start(tasks.values()), strict=True):
        sources[rows].append((future, rows.span))
    return sources


def _assign(
    homes: dict[RowRange, str | None], threads: dict[str, int], others: list[Placement]
) -> dict[str, list[RowRange]]:
    """A row range stays at home, unless that worker has its fair part. Then only its bins move."""
    loads: Counter[str | None] = Counter()
    for placement in others:
        loads[placement.worker] += sum(rows.n_rows for rows in placement.ranges)
    n_rows = loads.total() + sum(rows.n_rows for rows in homes)
    fair, by_worker = n_rows / sum(threads.values()), defaultdict(list)

    def give(rows: RowRange, worker: str) -> None:
        by_worker[worker].append(rows)
        loads[worker] += rows.n_rows

    for part in range(2):
        # An actor needs training rows, so validation rows go only where those are.
        takers, moving = list(by_worker) if part else list(threads), []
        for rows, home in homes.items():
            if rows.part != part:
                continue
            if home in takers and loads[home] + rows.n_rows / 2 <= fair * threads[home]:
                give(rows, home)
            else:
                moving.append(rows)
        for rows in moving:
            give(rows, min(takers, key=lambda worker: loads[worker] / threads[worker]))
    return {worker: sorted(ranges) for worker, ranges in by_worker.items()}
