"""Compile a function that was written for the processor, and all that it calls, for the GPU."""

import math
import operator
from collections.abc import Callable
from functools import cache
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba import cuda
from numba.extending import is_jitted

from fastboost.jit import simd
from fastboost.jit.compiler import kernel
from fastboost.jit.gpu import IS_SIMULATED
from fastboost.jit.numba_private import is_intrinsic


def on_gpu(function: Any) -> Any:
    """A device function. The simulator runs it as Python."""
    return function if IS_SIMULATED else cuda.jit(device=True, forceinline=True)(function)


def pasted(function: Any) -> Any:
    """As `on_gpu`, for one that returns a view, which Numba allows only once it is inlined."""
    return function if IS_SIMULATED else cuda.jit(device=True, inline="always")(function)


@cache
def translate(function: FunctionType) -> Callable[..., Any]:
    """The same code, with each compiled function that it names translated in turn."""
    names = function.__code__.co_names
    scope = _translated_scope(function.__globals__, names)
    cells = [CellType(_translated(c.cell_contents, names)) for c in function.__closure__ or ()]
    return on_gpu(FunctionType(function.__code__, scope, None, function.__defaults__, tuple(cells)))


def _translated_scope(scope: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: _translated(scope[name], names) for name in (*names, "__name__") if name in scope}


def _translated(value: Any, names: tuple[str, ...]) -> Any:
    if value is simd.prefetch:
        return _nothing  # a GPU hides a load behind other threads
    if is_jitted(value):
        return translate(value.py_func)
    if is_intrinsic(value) and IS_SIMULATED:
        return _callable(value)
    if isinstance(value, np.ufunc) and not IS_SIMULATED:  # numba-cuda has few of NumPy's
        return _NOT_IN_MATH.get(value) or getattr(math, value.__name__, value)
    if value is np or (isinstance(value, ModuleType) and value.__name__.startswith("fastboost.")):
        module = ModuleType(value.__name__)
        vars(module).update(_translated_scope(vars(value), names))
        return module
    return value


@on_gpu
def _nothing(array: Any, index: int) -> None:
    pass


_NOT_IN_MATH = {
    np.abs: abs,
    np.mod: operator.mod,  # its name is "remainder", which in `math` rounds to the nearest
    np.power: operator.pow,
    np.sign: on_gpu(lambda x: 1 if x > 0 else -1 if x < 0 else x),
    np.square: on_gpu(lambda x: x * x),
}


@cache
def _callable(intrinsic: Any) -> Callable[..., Any]:
    """From Python. It returns NumPy's numbers, which wrap as compiled ones do."""
    compiled = kernel(lambda *args: intrinsic(*args), cache=False)
    return lambda *args: np.array(compiled(*args))[()]
