"""The GPU, and arrays in its memory. Importing this package needs the `cuda` extra.

Numba compiles the kernels, and CuPy owns the GPU's memory. Under NUMBA_ENABLE_CUDASIM=1,
Numba's simulator runs the same kernels, and NumPy stands in for CuPy.
"""

from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from numba.cuda.core import config

IS_SIMULATED = bool(config.ENABLE_CUDASIM)
xp: Any = np if IS_SIMULATED else import_module("cupy")
_SPARE_BYTES = 2**29  # for chunks of the table on their way, and the kernels' own


class GpuInfo(NamedTuple):
    n_processors: int
    most_threads: int  # in a block
    shared_bytes: int  # for a block
    capability: tuple[int, int]


# Every simulated thread is a Python thread. Two blocks of four still meet every kind of race.
_SIMULATED = GpuInfo(n_processors=2, most_threads=4, shared_bytes=2**15, capability=(0, 0))


@cache
def gpu_info() -> GpuInfo:
    """Raises RuntimeError if there is none."""
    if IS_SIMULATED:
        return _SIMULATED
    facts = xp.cuda.runtime.getDeviceProperties(0)
    limits = (facts[name] for name in ("maxThreadsPerBlock", "sharedMemPerBlockOptin"))
    return GpuInfo(facts["multiProcessorCount"], *limits, (facts["major"], facts["minor"]))  # type: ignore[call-arg]


def free_bytes() -> float:
    if IS_SIMULATED:
        return np.inf
    return xp.cuda.runtime.memGetInfo()[0] + xp.get_default_memory_pool().free_bytes()


@dataclass(frozen=True)
class Records:
    """An array of a structured type, which CuPy holds as bytes."""

    raw: Any
    dtype: np.dtype
    shape: tuple[int, ...]


def to_gpu(value: Any) -> Any:
    """A copy of an array, or of a record with its arrays."""
    if isinstance(value, tuple):
        return remade(value, map(to_gpu, value))
    if not isinstance(value, np.ndarray):
        return value
    value = np.ascontiguousarray(value)
    if value.dtype.names:
        return Records(xp.array(value.reshape(-1).view(np.uint8)), value.dtype, value.shape)
    return xp.array(value)


def to_host(array: Any) -> Any:
    """A copy, once the work that was launched before is done."""
    if isinstance(array, Records):
        return to_host(array.raw).view(array.dtype).reshape(array.shape)
    return np.array(array) if IS_SIMULATED else array.get()


def staging_array(shape: tuple[int, ...], dtype: Any) -> Any:
    """Host memory that the GPU can read at full speed."""
    return (np.empty if IS_SIMULATED else import_module("cupyx").empty_pinned)(shape, dtype)


def send(staged: Any, out: Any) -> None:
    """Copy to the GPU. `staged` may be written again at once."""
    if IS_SIMULATED:
        out[:] = staged
    else:
        out.data.copy_from_host_async(staged.ctypes.data, staged.nbytes)
        wait_for_gpu()


def wait_for_gpu() -> None:
    """Until this thread's work is done. Another thread's stream may not be ordered with its own."""
    if not IS_SIMULATED:
        xp.cuda.get_current_stream().synchronize()


def address_of(array: Any) -> int:
    array = array.raw if isinstance(array, Records) else array
    assert array.flags.c_contiguous
    if IS_SIMULATED:
        return array.ctypes.data
    if array.size and array.data.device_id != 0:
        raise ValueError("fastboost uses the first GPU. Choose another with CUDA_VISIBLE_DEVICES.")
    return array.data.ptr


def remade(record: tuple[Any, ...], fields: Any) -> Any:
    """A tuple of the same class."""
    return getattr(record, "_make", tuple)(fields)


def require_room(n_bytes: int) -> None:
    if n_bytes + _SPARE_BYTES > (free := free_bytes()):
        raise MemoryError(
            f"This fit needs about {(n_bytes + _SPARE_BYTES) / 1e9:.1f} GB of the GPU's memory, "
            f"but {free / 1e9:.1f} GB is free. Use fewer rows, columns or leaves, or device='cpu'."
        )
