"""The client's line to the shares of one booster."""

import asyncio
import logging
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from distributed.actor import ProxyRPC

from fastboost.dask.dealing import Holding, Plot, deal, plots_of
from fastboost.dask.sample import SpreadTable
from fastboost.dask.shard import Layout
from fastboost.dask.share import Call
from fastboost.records import Array

_SECONDS_BETWEEN_CHECKS = 0.5
_MOST_LOSSES = 4  # during one question


@dataclass
class _Line:
    holding: Holding
    n_obeyed: int = 0


class Shares:
    """Orders wait in a journal, and leave with the next question, in one round trip.

    A lost share is binned again from the Dask graph, and obeys the journal from its start.
    The first question makes the shares, so until then `tables` and `layout` may change.
    """

    def __init__(self, tables: list[SpreadTable], layout: Layout) -> None:
        self.tables, self.layout = tables, layout
        self._client, self._journal = tables[0].cluster.client, list[Call]()
        self._lines: list[_Line] = []

    def order(self, method: str, *arguments: Any) -> None:
        self._journal.append((method, arguments))

    def ask(self, combine: Callable[[list[Array]], Array], method: str, *arguments: Any) -> Array:
        """Call a method of every shard, and combine the answers: on each worker, then here."""
        waiting, answers = self._lines or self._deal(plots_of(self.tables)), []
        for _ in range(_MOST_LOSSES):
            replies = self._client.sync(self._ask_all, waiting, (method, arguments), combine)
            answers += [reply for reply in replies if reply is not None]
            lost = [line for line, reply in zip(waiting, replies, strict=True) if reply is None]
            if not lost:
                return combine(answers)
            waiting = self._rebuild(lost)
        raise RuntimeError(
            f"Workers were lost {_MOST_LOSSES} times in a row. They may be out of memory; or, if "
            "this process cannot reach them, start the Client with direct_to_workers=False."
        )

    def _deal(self, plots: list[Plot]) -> list[_Line]:
        others = [line.holding for line in self._lines]
        lines = list(map(_Line, deal(self.tables, self.layout, plots, others)))
        self._lines = self._lines + lines
        return lines

    def _rebuild(self, lost: list[_Line]) -> list[_Line]:
        for line in lost:
            logging.getLogger("fastboost").warning(
                "The rows on worker %s were lost. Rebuilding them.", line.holding.worker
            )
            line.holding.actor.release()
        self._lines = [line for line in self._lines if all(line is not other for other in lost)]
        return self._deal(sorted(plot for line in lost for plot in line.holding.plots))

    async def _ask_all(self, lines: list[_Line], *question: Any) -> list[Array | None]:
        """None for a share that is lost. A call to a dead worker could wait for long."""
        calls = [asyncio.ensure_future(self._ask(line, *question)) for line in lines]
        while (await asyncio.wait(calls, timeout=_SECONDS_BETWEEN_CHECKS))[1]:
            keys = [line.holding.actor.key for line in lines]
            holders = await self._client.scheduler.who_has(keys=keys)
            for line, key, call in zip(lines, keys, calls, strict=True):
                if line.holding.worker not in holders.get(key, ()):
                    call.cancel()
        return [None if call.cancelled() else call.result() for call in calls]

    async def _ask(self, line: _Line, *question: Any) -> Array | None:
        # distributed.Actor would bind to the default client, and hangs on some errors.
        (actor, worker, _), client = line.holding, self._client
        if worker is None:
            return None
        is_direct = client.direct_to_workers is not False
        rpc = client.rpc(worker) if is_direct else ProxyRPC(client.scheduler, worker)
        message = pickle.dumps((line.n_obeyed, self._journal[line.n_obeyed :], *question))
        line.n_obeyed = len(self._journal)
        try:
            reply = await rpc.actor_execute(function="run", actor=actor.key, args=[message])
        except (OSError, KeyError):  # the worker is gone, or the actor is
            return None
        if reply["status"] != "OK":
            raise reply["exception"]
        return reply["result"]
