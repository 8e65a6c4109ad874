"""One fit's use of a Dask client."""

import asyncio
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Self
from uuid import uuid4
from weakref import WeakSet

import dask
from dask.delayed import Delayed
from distributed import Client, Future, get_client
from distributed.actor import ProxyRPC

_SECONDS_TO_REACH = 3


class Cluster:
    """What is started through it leaves the workers' memory at the end of its `with` block."""

    def __init__(self, client: Client | None) -> None:
        try:
            self.client = client or get_client()
        except ValueError:
            raise ValueError(
                "There is no Dask client. Start a distributed.Client first, or pass one as client."
            ) from None
        if self.client.asynchronous:
            raise ValueError("fit blocks, so it needs a Client with asynchronous=False.")
        self._futures: WeakSet[Future] = WeakSet()
        self._is_direct = self.client.direct_to_workers

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for future in list(self._futures):  # a traceback would keep them alive
            future.release()

    def start(self, tasks: Iterable[Delayed]) -> list[Future]:
        futures = self.client.compute(list(tasks))
        self._futures.update(futures)
        return futures

    def run(self, tasks: Iterable[Delayed]) -> list[Any]:
        return self.client.gather(self.start(tasks))

    def start_actor(self, make: Callable[..., Any], inputs: list[Future], worker: str) -> Future:
        """On another worker if that one is gone."""
        placed = {"workers": [worker], "allow_other_workers": True}
        future = self.client.submit(make, *inputs, actor=True, pure=False, **placed)
        self._futures.add(future)
        return future

    def locate(self, futures: list[Future]) -> list[str | None]:
        """Wait for them, and return a worker that has each; None if it has just been lost."""
        for future in futures:
            if (error := future.exception()) is not None:
                raise error
        locations = self.client.who_has(futures)
        return [next(iter(locations.get(future.key, ())), None) for future in futures]

    async def call_actor(self, actor: Future, worker: str, message: bytes, is_brief: bool) -> Any:
        """Its method `run`. None if it is not there. A brief call skips the worker's thread pool.

        `distributed.Actor` sends the same, but through the default client, and can hang on errors.
        """
        call = {"function": "run", "args": [message], "kwargs": {"separate_thread": not is_brief}}
        try:
            reply = await (await self._rpc_to(worker)).actor_execute(actor=actor.key, **call)
        except (OSError, KeyError):
            return None
        if reply["status"] != "OK":
            raise reply["exception"]
        return reply["result"]

    async def _rpc_to(self, worker: str) -> Any:
        """Through the scheduler, if a firewall or the client's settings demand it."""
        if self._is_direct is None:
            try:
                await asyncio.wait_for(self.client.rpc(worker).identity(), _SECONDS_TO_REACH)
                self._is_direct = True
            except OSError:
                self._is_direct = False
        if self._is_direct:
            return self.client.rpc(worker)
        return ProxyRPC(self.client.scheduler, worker)

    def threads(self) -> dict[str, int]:
        """By worker. It waits for there to be one."""
        while not (threads := self.client.nthreads()):
            self.client.wait_for_workers(1)
        return threads


def task(work: Callable[..., Any], *inputs: Any) -> Delayed:
    """Dask looks into `inputs` for futures and collections, so bind anything else to `work`."""
    name = getattr(work.func if isinstance(work, partial) else work, "__name__", "task")
    return dask.delayed(work)(*inputs, dask_key_name=f"fastboost-{name.strip('_')}-{uuid4().hex}")
