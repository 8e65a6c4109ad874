"""How every function is compiled.

Compiled code holds no GIL, never uses fastmath (it drops NaN tests and reorders sums) and
cannot allocate. Without allocation there is no reference counting, whose atomic updates would
make threads that share an array contend for it.

Numba drops a branch that tests whether an *argument* is None. Parts that only some tables need
(categories, sparse features) are passed that way, so that other tables never compile them.
"""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeVar, cast

from numba import njit, typeof, types
from numba.core.errors import NumbaError
from numba.core.registry import CPUDispatcher
from numba.extending import is_jitted, overload_method

from fastboost.jit.cache import KernelCache, watch_methods
from fastboost.jit.pipeline import KernelCompiler, PartCompiler

Function = TypeVar("Function", bound=Callable[..., Any])
Record = TypeVar("Record", bound=type)

_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_PART_OPTIONS = _OPTIONS | {"no_cpython_wrapper": True, "pipeline_class": PartCompiler}


class _Kernel(CPUDispatcher):
    """To compiled code it is a part, so that only a call from Python makes machine code of it."""

    @cached_property
    def _part(self) -> Any:
        return shared(self.py_func)

    @property
    def _numba_type_(self) -> Any:
        return self._part._numba_type_


def kernel(function: Function, cache: bool = True) -> Function:
    """Compile, on first use, a function that Python calls, and keep the result on disk."""
    compiled = _Kernel(function, {}, _OPTIONS | {"nopython": True}, pipeline_class=KernelCompiler)
    with suppress(RuntimeError):  # no folder is writable: compile in every process
        if cache:
            compiled._cache = KernelCache(function)
    return cast(Function, compiled)


def inner(function: Function) -> Function:
    """Compile a function into each kernel that calls it. Python cannot call it."""
    return cast(Function, njit(forceinline=True, **_PART_OPTIONS)(function))


def shared(function: Function) -> Function:
    """As `inner`, but called and not copied: for code that is large or seldom run."""
    return cast(Function, njit(**_PART_OPTIONS)(function))


def compile_for(function: Any, *args: Any) -> None:
    """Compile a kernel for these arguments without running it."""
    function.compile(tuple(map(typeof, args)))


def takes_two_numbers(function: Any) -> bool:
    """Whether this is a user's Numba function, and maps two floats to a tuple of numbers."""
    if not is_jitted(function):
        return False
    try:
        signature = types.Dispatcher(function).get_call_type(
            function.typingctx, (types.float64,) * 2, {}
        )
    except (NumbaError, TypeError):
        return False
    result = signature and signature.return_type
    return isinstance(result, types.BaseTuple) and all(isinstance(t, types.Number) for t in result)


def compiled_methods(record: Record) -> Record:
    """Let compiled code call the public methods of a NamedTuple."""

    def register(name: str, method: Callable[..., Any]) -> None:
        def select(self: Any, *args: Any) -> Callable[..., Any] | None:
            return method if self.instance_class is record else None

        select.__signature__ = inspect.signature(method)  # type: ignore[attr-defined]
        overload_method(types.BaseNamedTuple, name, jit_options=_PART_OPTIONS)(select)

    watch_methods(record)
    for name, method in vars(record).items():
        if inspect.isfunction(method) and not name.startswith("_"):
            register(name, method)
    return record
