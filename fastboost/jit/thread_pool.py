"""Parallel loops inside compiled code, with a hand-off of under a microsecond.

The calling thread leads. It posts a job on a job slots in shared memory, where helper threads
watch for it. Each task of the job goes to whoever claims it first, so the leader never waits
for a helper that is asleep or descheduled: it does that helper's task itself.
"""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastboost.jit import atomics
from fastboost.jit.compiler import compile_for, inner, kernel, shared
from fastboost.jit.memory import aligned_zeros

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
        # The job cannot end before this task does, so the job slots still describes it.
        atomics.call(job_slots[0, _CODE], job_slots[0, _ARGUMENTS], task)
        atomics.store(progress, _FINISHED, job)


@inner
def _wait(spins: int) -> int:
    if spins < _SPINS_BEFORE_YIELD:
        atomics.pause()
    else:
        atomics.yield_core()
    return spins + 1
