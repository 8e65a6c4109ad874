"""How many threads to use, and coarse work on them."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import joblib

Item = TypeVar("Item")
Result = TypeVar("Result")

_usable_cores = cache(joblib.cpu_count)  # honours affinity and container quotas
_THREADS_PER_CORE = 1  # more would only wait for each other


def thread_count(n_jobs: int | None) -> int:
    """Resolve `n_jobs`: None and -1 mean every usable core, -2 all but one, and so on."""
    if n_jobs is not None and n_jobs > 0:
        return min(int(n_jobs), _THREADS_PER_CORE * _usable_cores())
    # joblib sets these in its workers, so that processes do not multiply threads.
    limits = [os.environ.get(name, "") for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS")]
    cores = min([_usable_cores(), *(int(limit) for limit in limits if limit.isdecimal())])
    return max(1, cores + 1 + int(n_jobs or -1))


def map_threads(
    work: Callable[[Item], Result],
    items: Sequence[Item],
    n_threads: int,
    on_failure: Callable[[], None] | None = None,
) -> list[Result]:
    """Map work that releases the GIL. No thread outlives the call, so a fork is safe.

    `on_failure` tells long work to end soon, and any thread may call it. Work that it stops may
    fail in turn, so the error raised is then the first in time, and not that of the first item.
    """
    if n_threads == 1 or len(items) <= 1:
        return [work(item) for item in items]
    errors: list[BaseException] = []

    def watched(item: Item) -> Result:
        try:
            return work(item)
        except BaseException as error:
            if on_failure is not None:
                errors.append(error)
                on_failure()
            raise

    with ThreadPoolExecutor(n_threads, "fastboost") as pool:
        try:
            return list(pool.map(watched, items))
        except BaseException as error:
            if error not in errors and on_failure is not None:  # such as Ctrl-C, in this thread
                on_failure()
            if error not in errors[1:]:
                raise
    raise errors[0]


def map_brief(
    work: Callable[[Item], Result], items: Sequence[Item], n_threads: int
) -> list[Result]:
    """As `map_threads`, for items so brief that starting a thread shows. The caller works too."""
    if n_threads == 1 or len(items) <= 1:
        return [work(item) for item in items]
    pool, own = ThreadPoolExecutor(n_threads - 1, "fastboost"), []
    try:
        futures = [pool.submit(work, item) for item in items]
        while futures and futures[-1].cancel():  # from the end, until it meets the others
            futures.pop()
            own.append(work(items[len(futures)]))
        return [future.result() for future in futures] + own[::-1]
    finally:
        pool.shutdown(cancel_futures=True)


def spans(length: int, step: int) -> list[tuple[int, int]]:
    """Cut a range into pieces. They do not depend on the threads, so neither do sums over them."""
    return [(start, min(start + step, length)) for start in range(0, length, step)]
