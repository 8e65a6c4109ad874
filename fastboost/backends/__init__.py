"""Where the training rows live: with this process's threads, or on a GPU."""

from functools import cache
from importlib.util import find_spec
from typing import Any

from fastboost.backends.base import Backend
from fastboost.backends.cpu.backend import CpuBackend
from fastboost.data.inputs import is_on_gpu

_FEWEST_GPU_ROWS = 2**16  # of a table on the host; the processor is done with fewer sooner


def backend_for(device: str) -> Backend:
    """Nothing of the GPU's is imported until one is asked for."""
    if device == "cpu":
        return CpuBackend()
    if reason := why_no_gpu():
        raise RuntimeError(f"device='cuda' {reason}")
    from fastboost.backends.cuda.backend import GpuBackend

    return GpuBackend()


def pays_on_gpu(X: Any) -> bool:
    """Whether to predict there. Either place gives the same bits."""
    is_large = (getattr(X, "shape", None) or (0,))[0] >= _FEWEST_GPU_ROWS
    return (is_on_gpu(X) or (is_large and not hasattr(X, "tocsr"))) and not why_no_gpu()


@cache
def why_no_gpu() -> str | None:
    install = (
        'In a checkout of fastboost, run pip install ".[cuda]", or ".[cuda12]" for CUDA 12 drivers.'
    )
    if not find_spec("numba_cuda"):
        return f"needs numba-cuda and CuPy. {install}"
    try:
        from fastboost.jit.gpu import gpu_info

        gpu_info()
    except ImportError as error:
        return f"needs numba-cuda and CuPy ({error}). {install}"
    except RuntimeError as error:
        return f"needs an NVIDIA GPU and its driver, but none answers: {error}"
    return None
