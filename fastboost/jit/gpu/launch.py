"""Kernels for the GPU: compiled without fused arithmetic, kept on disk, and cheap to launch.

A tree takes a few launches for each split. Numba's dispatcher would spend longer on their
arguments than the GPU does on their work, so arguments are flattened once, and a launch passes
only their address.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from typing import Any
from unittest.mock import patch

import numpy as np
from numba import cuda, from_dtype, int64, typeof, types
from numba.core import cgutils
from numba.extending import intrinsic

from fastboost.jit.gpu import IS_SIMULATED, Records, address_of, gpu_info, remade, xp
from fastboost.jit.gpu.threads import simulate
from fastboost.jit.gpu.translation import translate
from fastboost.jit.numba_private import KernelCache, announce_compilation
from fastboost.jit.record_list import from_words, to_words

Launch = Callable[..., None]

_GLOBAL_MEMORY = 1  # LLVM's address space
_MAX_DYNAMIC_SHARED_BYTES = 8  # the driver's number for that attribute
_ONE_AT_A_TIME = threading.Lock()  # the simulator keeps its state in globals


class GpuKernel:
    """`function(*args)`, run by every thread of some blocks. It may call any `inner` function."""

    def __init__(self, function: Any, n_threads: int = 256, cache: bool = True) -> None:
        self._function, self._n_threads, self._cache = function, n_threads, None
        self._loaded: dict[Any, Any] = {}
        with suppress(RuntimeError):  # no folder is writable
            self._cache = KernelCache(function) if cache else None

    @property
    def n_threads(self) -> int:
        return min(self._n_threads, gpu_info().most_threads)

    def blocks_for(self, n_items: int) -> int:
        """A thread for each item, or enough to fill the GPU."""
        most = gpu_info().n_processors * max(gpu_info().most_threads // self.n_threads, 1)
        return max(min(-(-n_items // self.n_threads), most * (1 if IS_SIMULATED else 2)), 1)

    def __call__(self, n_items: int, *args: Any) -> None:
        self.bind(self.blocks_for(n_items), *args)()

    def bind(self, n_blocks: int, *args: Any, shared_bytes: int = 0) -> Launch:
        """A launch to repeat. Integers that it is given replace the last of `args`.

        By default, each thread has one number's worth of shared memory.
        """
        shape = int(n_blocks), self.n_threads, max(int(shared_bytes), 8 * self.n_threads)
        if IS_SIMULATED:
            return lambda *last: self._simulate((*args[: len(args) - len(last)], *last), shape)
        words = list(_words_of(args))  # first, or a refused call would load it on another GPU
        return _Launch(self._load(kind_of(args)), shape, args, words)

    def machine_code(self, kind: Any, capability: tuple[int, int]) -> tuple[str, bytes]:
        """The name of its entry, and a cubin. This needs no GPU."""
        from cuda.core import Linker, LinkerOptions, ObjectCode

        announce_compilation()
        entry, words = _entry(translate(self._function), kind)
        options = {"output": "ltoir", "cc": capability, "launch_bounds": self._n_threads}
        with patch.object(np, "row_stack", np.vstack, create=True):  # numba-cuda 0.30 on NumPy 2.5
            ir, _ = cuda.compile(entry, (words,), device=False, abi="numba", **options)
        # Fusing a product with a sum would round otherwise than the processor does.
        arch = "sm_{}{}".format(*capability)
        linking = LinkerOptions(arch=arch, link_time_optimization=True, fma=False)
        cubin = bytes(Linker(ObjectCode.from_ltoir(ir), options=linking).link("cubin").code)
        return cubin.partition(b".text.")[2].partition(b"\0")[0].decode(), cubin

    def _load(self, kind: Any) -> Any:
        with _ONE_AT_A_TIME:
            if kind not in self._loaded:
                target, module = gpu_info().capability, xp.cuda.Module()
                name, cubin = self._compiled(kind, target)
                module.load(cubin)
                function, most = module.get_function(name), gpu_info().shared_bytes
                xp.cuda.driver.funcSetAttribute(function.ptr, _MAX_DYNAMIC_SHARED_BYTES, most)
                self._loaded[kind] = function
            return self._loaded[kind]

    def _compiled(self, kind: Any, target: tuple[int, int]) -> tuple[str, bytes]:
        if self._cache is None:
            return self.machine_code(kind, target)
        variant = target, version("numba-cuda"), xp.cuda.runtime.driverGetVersion()
        return self._cache.remembered(kind, variant, lambda: self.machine_code(kind, target))

    def _simulate(self, args: tuple[Any, ...], shape: tuple[int, int, int]) -> None:
        with _ONE_AT_A_TIME:
            simulate(translate(self._function), _as_simulated(args), *shape)


def gpu_kernel(n_threads: int = 256) -> Callable[[Callable[..., None]], GpuKernel]:
    return lambda function: GpuKernel(function, n_threads)


class _Launch:
    def __init__(self, function: Any, shape: tuple[int, ...], args: Any, words: list[int]) -> None:
        self._args = args  # keeps the arrays alive
        self._words = np.array(words, np.int64)
        self._pointers = self._words.ctypes.data + 8 * np.arange(len(self._words))
        n_blocks, n_threads, shared_bytes = shape
        self._shape = function.ptr, n_blocks, 1, 1, n_threads, 1, 1, shared_bytes
        self._rest = xp.cuda.get_current_stream().ptr, self._pointers.ctypes.data, 0

    def __call__(self, *last: int) -> None:
        if last:
            self._words[-len(last) :] = last
        xp.cuda.runtime.setDevice(0)  # a new thread has no context until it asks for one
        xp.cuda.driver.launchKernel(*self._shape, *self._rest)


def kind_of(value: Any) -> Any:
    """Numba's type for an argument."""
    if isinstance(value, tuple):
        return types.BaseTuple.from_types(list(map(kind_of, value)), type(value))
    if isinstance(value, Records | xp.ndarray):
        return _array_kind(value.dtype, len(value.shape))
    return typeof(value)


@cache
def _array_kind(dtype: np.dtype, n_axes: int) -> Any:
    return types.Array(from_dtype(dtype), n_axes, "C")


def _words_of(value: Any) -> Iterator[int]:
    if isinstance(value, tuple):
        for field in value:
            yield from _words_of(field)
    elif isinstance(value, Records | xp.ndarray):
        yield from (address_of(value), *value.shape)
    else:
        assert not isinstance(value, np.ndarray)  # the GPU cannot read it
        yield from to_words(value)


def _n_words(kind: Any) -> int:
    if isinstance(kind, types.BaseTuple):
        return sum(map(_n_words, kind))
    return 1 + kind.ndim if isinstance(kind, types.Array) else int(kind != types.none)


def _entry(function: Any, kind: Any) -> tuple[Any, Any]:
    """A function that takes the words of `function`'s arguments, and their type."""

    @intrinsic
    def unpack(_: Any, words: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            each = iter(cgutils.unpack_tuple(builder, values[0]))
            return from_words(context, builder, kind, each, _GLOBAL_MEMORY)

        return kind(words), generate

    def entry(words: tuple[int, ...]) -> None:
        function(*unpack(words))

    return entry, types.UniTuple(int64, _n_words(kind))


def _as_simulated(value: Any) -> Any:
    if isinstance(value, tuple):
        return remade(value, map(_as_simulated, value))
    if isinstance(value, Records):
        return value.raw.view(value.dtype).reshape(value.shape).view(np.recarray)
    return np.array(value)[()] if isinstance(value, int | float) else value
