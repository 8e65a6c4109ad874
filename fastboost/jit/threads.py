"""The thread policy: how many to use, coarse work from Python, and parallel loops in kernels.

A `ThreadPool` hands work over in under a microsecond. The calling thread leads: it posts a job in
job slots in shared memory, which helper threads watch. Each task goes to whoever claims it first,
so the leader never waits for a helper that is asleep or descheduled: it does that task itself.
"""

import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Any, Self, TypeVar

import joblib
import numpy as np
from numpy.typing import NDArray

from fastboost.jit import atomics
from fastboost.jit.compiler import compile_for, inner, kernel, shared
from fastboost.jit.memory import aligned_zeros

Item = TypeVar("Item")
Result = TypeVar("Result")
Span = tuple[int, int]  # (start, stop)

_usable_cores = cache(joblib.cpu_count)  # honours affinity and container quotas
_THREADS_PER_CORE = 1  # more would only wait for each other

JobSlots = NDArray[np.int64]

# Row 0 of the job slots describes the job, and row t records the progress of task t. Task 0 is
# always the leader's. Rows are two cache lines long, so that threads do not share one.
_ROW_LENGTH = 16
_JOB, _CODE, _ARGUMENTS, _DISMISSED = range(4)
_CLAIMED, _FINISHED = range(2)
_TASK_BITS = 20  # a job is (serial number << _TASK_BITS) + number of tasks

_SPINS_BEFORE_YIELD = 1000
_SPINS_BEFORE_SLEEP = 5000
_SLEEP_SECONDS = 0.0005
_SIGNAL_SECONDS = 0.05  # an endless wait misses signals on Windows, and once polars is imported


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


def spans(length: int, step: int) -> list[Span]:
    """Cut a range into spans. They do not depend on the threads, so neither do sums over them."""
    return [(start, min(start + step, length)) for start in range(0, length, step)]


class ThreadPool:
    """Helper threads that serve `job_slots` for the length of a `with` block."""

    def __init__(self, size: int, runs_long: bool = False) -> None:
        self._runs_long = runs_long
        self.job_slots: JobSlots = aligned_zeros((size, _ROW_LENGTH), np.int64)

    def __enter__(self) -> Self:
        self._helpers = [
            threading.Thread(target=self._help, args=(worker_id,), name="fastboost", daemon=True)
            for worker_id in range(1, len(self.job_slots))
        ]
        try:
            for helper in self._helpers:
                helper.start()
        except BaseException:
            self.job_slots[0, _DISMISSED] = 1
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.job_slots[0, _DISMISSED] = 1
        for helper in self._helpers:
            helper.join()

    def lead(self, work: Callable[..., None], *args: Any) -> None:
        """Run the kernel `work(job_slots, *args)`.

        Only a thread in Python can take Ctrl-C, so a long kernel is led by another thread. The
        pool is then dismissed, and the kernel should end soon after it sees `is_dismissed`.
        """
        if not self._runs_long:
            work(self.job_slots, *args)
            return
        compile_for(work, self.job_slots, *args)  # here, where Ctrl-C can reach the compiler
        with ThreadPoolExecutor(1, "fastboost") as pool:
            try:
                future = pool.submit(work, self.job_slots, *args)
                while not wait([future], _SIGNAL_SECONDS).done:
                    pass
                future.result()
            except BaseException:
                self.job_slots[0, _DISMISSED] = 1
                raise

    def _help(self, worker_id: int) -> None:
        while not _serve(self.job_slots, worker_id):
            time.sleep(_SLEEP_SECONDS)


def parallel(function: Callable[..., None]) -> Callable[..., None]:
    """Let kernels call `function(task, *args)` as `function(job_slots, n_tasks, *args)`.

    `n_tasks` must not exceed the pool's size. A job of one task leaves the job slots alone, so it
    may be run from inside another job.
    """
    return atomics.launcher(shared(function), _lead)


@inner
def is_dismissed(job_slots: JobSlots) -> bool:
    return atomics.load(job_slots[0], _DISMISSED) != 0


@inner
def _lead(job_slots: JobSlots, n_tasks: int, code: int, arguments: int) -> None:
    job = 0
    if n_tasks > 1:
        job = (((job_slots[0, _JOB] >> _TASK_BITS) + 1) << _TASK_BITS) + n_tasks
        job_slots[0, _CODE], job_slots[0, _ARGUMENTS] = code, arguments
        atomics.store(job_slots[0], _JOB, job)
    atomics.call(code, arguments, 0)
    for task in range(1, n_tasks):
        _try_task(job_slots, job, task)
    for task in range(1, n_tasks):
        spins = 0
        while atomics.load(job_slots[task], _FINISHED) != job:
            spins = _wait(spins)


@kernel
def _serve(job_slots: JobSlots, worker_id: int) -> bool:
    """Work until dismissed (True) or idle for long (False)."""
    seen, spins = 0, 0
    while spins < _SPINS_BEFORE_SLEEP:
        if is_dismissed(job_slots):
            return True
        job = atomics.load(job_slots[0], _JOB)
        if job == seen:
            spins = _wait(spins)
            continue
        seen, spins = job, 0
        n_shared = (job & ((1 << _TASK_BITS) - 1)) - 1
        for step in range(n_shared):  # its own task first: that one's data is in its cache
            _try_task(job_slots, job, 1 + (worker_id - 1 + step) % n_shared)
    return False


@inner
def _try_task(job_slots: JobSlots, job: int, task: int) -> None:
    progress = job_slots[task]
    if atomics.load(progress, _CLAIMED) < job and atomics.raise_to(progress, _CLAIMED, job) < job:
        # The job cannot end before this task does, so the job slots still describe it.
        atomics.call(job_slots[0, _CODE], job_slots[0, _ARGUMENTS], task)
        atomics.store(progress, _FINISHED, job)


@inner
def _wait(spins: int) -> int:
    if spins < _SPINS_BEFORE_YIELD:
        atomics.pause()
    else:
        atomics.yield_core()
    return spins + 1
