"""The client's line to the shares of one booster."""

import asyncio
import logging
import pickle
import time
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from fastboost.arrays import Array
from fastboost.dask.dataset import ClusterTable
from fastboost.dask.placement import Holding, Plot, deal, plots_of
from fastboost.dask.shard import Layout
from fastboost.dask.worker import Order, Question, combined

_SECONDS_BETWEEN_CHECKS = 0.5
_BRIEF_SECONDS = 0.1
_MOST_LOSSES = 4  # during one question


@dataclass
class _Line:
    holding: Holding
    n_obeyed: int = 0
    seconds: float = 10.0  # of its slowest recent reply; at first it may have to compile


class Shares:
    """Orders wait in a journal, and leave with the next question, in one round trip.

    A lost share is binned again from the Dask graph, and obeys the journal from its start.
    The first question makes the shares, so until then `tables` and `layout` may change.
    """

    def __init__(self, tables: list[ClusterTable], layout: Layout) -> None:
        self.tables, self.layout = tables, layout
        self._cluster, self._journal = tables[0].cluster, list[Order]()
        self._lines: list[_Line] = []

    def order(self, method: str, *arguments: Any) -> None:
        self._journal.append((method, arguments))

    def ask(self, *questions: Question) -> list[Array]:
        waiting, answers = self._lines or self._deal(plots_of(self.tables)), []
        for _ in range(_MOST_LOSSES):
            replies = self._cluster.client.sync(self._ask_all, waiting, questions)
            answers += [reply for reply in replies if reply is not None]
            lost = [line for line, reply in zip(waiting, replies, strict=True) if reply is None]
            if not lost:
                # A lone worker in this very process answers with a buffer that it will reuse.
                return combined(questions, answers) if answers[1:] else deepcopy(answers[0])
            waiting = self._rebuild(lost)
        raise RuntimeError(
            f"Workers were lost {_MOST_LOSSES} times in a row. Are they out of memory?"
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

    async def _ask_all(
        self, lines: list[_Line], questions: Sequence[Question]
    ) -> list[list[Array] | None]:
        """None for a share that is lost. A call to a dead worker could wait for long."""
        calls = [asyncio.ensure_future(self._ask(line, questions)) for line in lines]
        while (await asyncio.wait(calls, timeout=_SECONDS_BETWEEN_CHECKS))[1]:
            keys = [line.holding.actor.key for line in lines]
            holders = await self._cluster.client.scheduler.who_has(keys=keys)
            for line, key, call in zip(lines, keys, calls, strict=True):
                if line.holding.worker not in holders.get(key, ()):
                    call.cancel()
        errors = [call.exception() for call in calls if not call.cancelled()]
        for error in filter(None, errors):
            raise error
        return [None if call.cancelled() else call.result() for call in calls]

    async def _ask(self, line: _Line, questions: Sequence[Question]) -> list[Array] | None:
        (actor, worker, _), started = line.holding, time.monotonic()
        if worker is None:
            return None
        message = pickle.dumps((line.n_obeyed, self._journal[line.n_obeyed :], questions))
        line.n_obeyed, is_brief = len(self._journal), line.seconds < _BRIEF_SECONDS
        answers = await self._cluster.call_actor(actor, worker, message, is_brief)
        line.seconds = max(time.monotonic() - started, 0.9 * line.seconds)
        return answers
