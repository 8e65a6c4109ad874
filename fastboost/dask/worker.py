"""The actor that holds a worker's share of a fit's rows, as a shard for each thread."""

import pickle
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from distributed import get_worker

from fastboost.arrays import Array
from fastboost.dask.shard import Layout, Shard, Stretch, blocks_of
from fastboost.jit import map_threads
from fastboost.objectives.base import BLOCK_ROWS

Order = tuple[str, tuple[Any, ...]]  # a method of Shard, and its arguments

_MOST_SHARD_ROWS = 2**22  # bounds what is held twice while shards are built
_MOST_RESIDENT_BINS = 2**28  # a larger share keeps one of its two copies of the bins in files


def added(parts: list[Array]) -> Array:
    return sum(parts[1:], parts[0])


class Question(NamedTuple):
    """A call of a method of Shard that changes nothing."""

    method: str
    arguments: tuple[Any, ...]
    combine: Callable[[list[Array]], Array] = added  # on each worker, and then on the client


class Share:
    def __init__(self, layout: Layout, spans: list[tuple[int, int]], *stretches: Stretch) -> None:
        """It holds the span of each stretch. Together they must be whole blocks, in order."""
        worker, own = get_worker(), [s.cut(*span) for s, span in zip(stretches, spans, strict=True)]
        by_sample = [[stretch for stretch in own if stretch.sample == k] for k in range(2)]
        self._n_threads, self._n_obeyed = worker.state.nthreads, 0
        n_rounds = -(-sum(s.rows.n_rows for s in own) // (_MOST_SHARD_ROWS * self._n_threads))
        n_shards = min(n_rounds * self._n_threads, len(blocks_of(by_sample[0])))
        is_large = sum(stretch.binned.bytes.size for stretch in own) > _MOST_RESIDENT_BINS
        folder = worker.local_directory if is_large else None
        parts = zip(*(_dealt(sample, n_shards) for sample in by_sample), strict=True)
        self._shards = map_threads(
            lambda part: Shard(layout, list(part), folder), list(parts), self._n_threads
        )

    def run(self, message: bytes) -> list[Array] | None:
        """Obey the orders, then answer the questions. None if it has missed earlier orders."""
        n_earlier, orders, questions = pickle.loads(message)
        if n_earlier != self._n_obeyed:  # Dask has made it anew
            return None
        self._n_obeyed += len(orders)

        def serve(shard: Shard) -> list[Array]:
            for method, arguments in orders:
                getattr(shard, method)(*arguments)
            answers = [getattr(shard, method)(*arguments) for method, arguments, _ in questions]
            shard.rest()
            return answers

        return combined(questions, map_threads(serve, self._shards, self._n_threads))


def combined(questions: Sequence[Question], replies: list[list[Array]]) -> list[Array]:
    return [q.combine([reply[k] for reply in replies]) for k, q in enumerate(questions)]


def _dealt(stretches: list[Stretch], n_shards: int) -> list[list[Stretch]]:
    def within(blocks: Array) -> list[Stretch]:
        span = (blocks[0] * BLOCK_ROWS, (blocks[-1] + 1) * BLOCK_ROWS) if len(blocks) else (0, 0)
        return [own for stretch in stretches if (own := stretch.cut(*span)).rows.n_rows]

    return list(map(within, np.array_split(blocks_of(stretches), n_shards)))
