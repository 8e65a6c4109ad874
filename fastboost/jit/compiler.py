"""How every function is compiled.

Compiled code holds no GIL, never uses fastmath (it drops NaN tests and reorders sums) and
cannot allocate. Without allocation there is no reference counting, whose atomic updates would
make threads that share an array contend for it.

Numba drops a branch that tests whether an *argument* is None. Parts that only some tables need
(categories, sparse features) are passed that way, so that other tables never compile them.
"""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit, typeof, types
from numba.core.errors import NumbaError
from numba.extending import is_jitted, overload_method

from fastboost.jit import numba_private
from fastboost.jit.numba_private import KERNEL_OPTIONS, PART_OPTIONS, Kernel, KernelCompiler

Function = TypeVar("Function", bound=Callable[..., Any])
Record = TypeVar("Record", bound=type)

_METHODS: dict[str, dict[type, Callable[..., Any]]] = {}  # by name, and then by record


def kernel(function: Function, cache: bool = True) -> Function:
    """Compile, on first use, a function that Python calls, and keep the result on disk."""
    options = KERNEL_OPTIONS | {"nopython": True}
    compiled = Kernel(function, {}, options, pipeline_class=KernelCompiler)
    if cache:
        compiled.keep_on_disk()
    return cast(Function, compiled)


def inner(function: Function) -> Function:
    """Compile a function into each kernel that calls it. Python cannot call it."""
    return cast(Function, njit(forceinline=True, **PART_OPTIONS)(function))


def shared(function: Function) -> Function:
    """As `inner`, but called and not copied: for code that is large or seldom run."""
    return cast(Function, njit(**PART_OPTIONS)(function))


def compile_for(function: Any, *args: Any) -> None:
    """Compile a kernel for these arguments without running it."""
    function.compile(tuple(map(typeof, args)))


def takes_two_numbers(function: Any) -> bool:
    """Whether this is a user's Numba function, and maps two floats to a tuple of numbers."""
    if not is_jitted(function):
        return False
    try:
        dispatcher = types.Dispatcher(function)
        signature = dispatcher.get_call_type(function.typingctx, (types.float64,) * 2, {})
    except (NumbaError, TypeError):
        return False
    result = signature and signature.return_type
    return isinstance(result, types.BaseTuple) and all(isinstance(t, types.Number) for t in result)


def compiled_methods(record: Record) -> Record:
    """Let compiled code call the public methods of a NamedTuple.

    Two records' methods of one name must have the same signature.
    """

    def register(name: str, method: Callable[..., Any]) -> None:
        def select(self: Any, *args: Any) -> Callable[..., Any] | None:
            return _METHODS[name].get(self.instance_class)

        if name not in _METHODS:  # Numba consults only one overload of a name
            select.__signature__ = inspect.signature(method)  # type: ignore[attr-defined]
            overload_method(types.BaseNamedTuple, name, jit_options=PART_OPTIONS)(select)
        _METHODS.setdefault(name, {})[record] = method

    numba_private.watch_methods(record)
    for name, method in vars(record).items():
        if inspect.isfunction(method) and not name.startswith("_"):
            register(name, method)
    return record
