"""What a thread on the GPU knows and shares. Blocks have a power of two of threads.

The simulator gives its names only to the module of the function that it launches, so that
function is here too.

A sum's low half is at `halves[at]`, and its high half at `halves[at + gap]`.
"""

from typing import Any

import numpy as np
from numba import cuda, float64, int64, uint32

from fastboost.jit import inner
from fastboost.jit.gpu.translation import on_gpu, pasted


def simulate(function: Any, args: tuple[Any, ...], *shape: int) -> None:
    def entry(packed: tuple[Any, ...]) -> None:
        with np.errstate(all="ignore"):  # as in compiled code, where integers wrap
            function(*packed)

    n_blocks, n_threads, shared_bytes = shape
    cuda.jit(entry)[n_blocks, n_threads, 0, shared_bytes](args)


@on_gpu
def thread() -> int:
    """Its number within its block."""
    return cuda.threadIdx.x


@on_gpu
def n_threads() -> int:
    return cuda.blockDim.x


@on_gpu
def block() -> int:
    return cuda.blockIdx.x


@on_gpu
def n_blocks() -> int:
    return cuda.gridDim.x


@on_gpu
def grid_stride(length: int) -> range:
    """This thread's part of a range that all blocks share."""
    return range(cuda.grid(1), length, cuda.gridsize(1))


@on_gpu
def block_stride(length: int) -> range:
    return range(np.int64(cuda.threadIdx.x), length, np.int64(cuda.blockDim.x))


@on_gpu
def barrier() -> None:
    """Wait for the block's other threads."""
    cuda.syncthreads()


@on_gpu
def atomic_add(array: Any, index: Any, value: Any) -> Any:
    """Return what was there."""
    return cuda.atomic.add(array, index, value)


@on_gpu
def atomic_max(array: Any, index: Any, value: Any) -> Any:
    return cuda.atomic.max(array, index, value)


@pasted
def shared_halves() -> Any:
    """The block's shared memory. The next two view the same bytes."""
    return cuda.shared.array(0, uint32)


@pasted
def shared_ints() -> Any:
    return cuda.shared.array(0, int64)


@pasted
def shared_floats() -> Any:
    return cuda.shared.array(0, float64)


@on_gpu
def running_total(shared: Any, value: Any, add: Any) -> tuple[Any, Any]:
    """Over the threads up to this one, and over the block, in an order that never varies."""
    own, reach = thread(), 1
    shared[own] = value
    barrier()
    while reach < n_threads():
        if own >= reach:
            value = add(shared[own - reach], value)
        barrier()
        shared[own], reach = value, 2 * reach
        barrier()
    total = shared[n_threads() - 1]
    barrier()
    return value, total


@on_gpu
def plus(a: Any, b: Any) -> Any:
    return a + b


@on_gpu
def larger(a: Any, b: Any) -> Any:
    return max(a, b)


@inner
def add_wide(halves: Any, at: int, gap: int, value: int) -> None:
    low = np.uint32(value & 0xFFFFFFFF)
    before = atomic_add(halves, np.uint32(at), low)
    high = np.uint32((value >> 32) + (np.uint32(before + low) < low) & 0xFFFFFFFF)
    if high:
        atomic_add(halves, np.uint32(at + gap), high)


@inner
def read_wide(halves: Any, at: int, gap: int) -> np.int64:
    return np.int64(halves[at + gap]) << 32 | np.int64(halves[at])
