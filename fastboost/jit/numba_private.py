"""All that leans on Numba's private classes. A new Numba release can break only this file.

Left alone, Numba optimises every function and makes machine code of it, and then does both again
inside each caller, so a loop that lies ten calls deep is compiled ten times. Here a function that
only compiled code calls is a *part*, which stays LLVM IR until a kernel links it.

Numba's own disk cache watches only a kernel's own file, so it runs stale code after a callee
changes, and its index can point at the wrong entry when two processes write at once. Here an
entry is one file, replaced atomically. It begins with a checksum of its content and of all that it
was made from, so one that is damaged or stale is a miss, and is never unpickled.
"""

import gc
import hashlib
import logging
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import llvmlite
import numba
import numpy as np
from llvmlite.binding import Linkage
from numba import njit, typeof, types
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.extending import _Intrinsic
from numba.core.registry import CPUDispatcher
from numba.core.untyped_passes import InlineClosureLikes

from fastboost.jit.record_list import RecordListType
from fastboost.jit.sources import digest, sources_digest

_CHECKSUM_BYTES = 32
_METHOD_SOURCES: dict[type, str] = {}


class KernelCompiler(Compiler):
    def define_pipelines(self) -> list[Any]:
        """Without a slow pass that serves only closures and comprehensions."""
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [step for step in pipeline.passes if step[0] is not InlineClosureLikes]
        pipeline.finalize()
        return [pipeline]

    def compile_extra(self, function: Any) -> Any:
        # The compiler makes millions of objects that stay alive, and each collection visits all.
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if was_collecting:
                gc.enable()


class PartCompiler(KernelCompiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _Part(self.state.targetctx.codegen(), function.__qualname__)
        result = super().compile_extra(function)
        result.fndesc.typemap = result.fndesc.calltypes = None  # large, and of no more use
        return result._replace(type_annotation=None, metadata={})


KERNEL_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
PART_OPTIONS = KERNEL_OPTIONS | {"no_cpython_wrapper": True, "pipeline_class": PartCompiler}


class _Part(JITCodeLibrary):
    def finalize(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self.finalize()
        return 0

    def _get_module_for_linking(self) -> Any:
        """With all that it calls, directly or not."""
        reached = [self]
        for library in reached:
            if isinstance(library, _Part):
                callees = dict.fromkeys(library._linking_libraries)
                reached += [callee for callee in callees if callee not in reached]
        whole = self._final_module.clone()
        for library in reached[1:]:
            if isinstance(library, _Part):
                whole.link_in(library._final_module, preserve=True)
        for library in reached:  # last, since only what is already called is taken from them
            if not isinstance(library, _Part):
                whole.link_in(library._get_module_for_linking(), preserve=True)
        for function in whole.functions:
            if not function.is_declaration and function.linkage == Linkage.external:
                function.linkage = Linkage.linkonce_odr  # other parts may bring it too
        return whole

    @property
    def codegen(self) -> Any:
        """Numba asks it to store a pointer in the machine code, of which there is none."""
        return SimpleNamespace(set_env=lambda name, environment: None)


def remember_type(record: Any) -> None:
    """For an instance of a subclass of a NamedTuple, which can have attributes."""
    record._numba_type_ = typeof(record)


class Kernel(CPUDispatcher):
    """To compiled code it is a part, so that only a call from Python makes machine code of it."""

    def keep_on_disk(self) -> None:
        with suppress(RuntimeError):  # no folder is writable: compile in every process
            self._cache = KernelCache(self.py_func)

    @cached_property
    def _part(self) -> Any:
        return njit(**PART_OPTIONS)(self.py_func)

    @property
    def _numba_type_(self) -> Any:
        return self._part._numba_type_


def is_intrinsic(value: Any) -> bool:
    return isinstance(value, _Intrinsic)


def watch_methods(record: type) -> None:
    """A kernel can call the methods of a record that its own module never imports."""
    _METHOD_SOURCES[record] = sources_digest(record.__module__)


def _records_in(kind: Any) -> list[Any]:
    if isinstance(kind, RecordListType):
        return _records_in(kind.record)
    if not isinstance(kind, tuple | types.BaseTuple):
        return []
    own = [kind.instance_class] if isinstance(kind, types.BaseNamedTuple) else []
    return own + [record for field in kind for record in _records_in(field)]


@cache
def announce_compilation() -> None:
    """Once, so that a first fit does not seem to hang."""
    logging.getLogger("fastboost").warning(
        "fastboost is compiling its kernels. This can take some seconds; the result is cached."
    )


class _Entries(IndexDataCacheFile):
    """A key is a file's name, and a digest of any sources that only this entry depends on."""

    stamp: str

    def load(self, key: tuple[str, str]) -> Any:
        with suppress(OSError):
            content = Path(self._data_path(key[0])).read_bytes()
            checksum, pickled = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
            if checksum == self._checksum(key, pickled):
                return pickle.loads(pickled)
        return None

    def save(self, key: tuple[str, str], data: Any) -> None:
        pickled = self._dump(data)
        with suppress(OSError), self._open_for_write(self._data_path(key[0])) as file:
            file.write(self._checksum(key, pickled) + pickled)

    def _checksum(self, key: tuple[str, str], pickled: bytes) -> bytes:
        return hashlib.sha256(digest(self.stamp, key).encode() + pickled).digest()


class KernelCache(FunctionCache):
    """Numba chooses the folder and serialises the code; this class names and stamps entries."""

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file = _Entries(self._cache_path, self._impl.filename_base, None)
        # Now, while the files are still the ones that were imported. The module and the file
        # differ for a kernel that one module builds from another's formula.
        sources = sources_digest(function.__module__, function.__code__.co_filename)
        versions = [library.__version__ for library in (numba, llvmlite, np)]
        self._cache_file.stamp = digest(sources, versions, numba.config.BOUNDSCHECK)

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Not Numba's own, which first spends a third of a second on what only compiling needs.
        if (found := self._load_overload(signature, context)) is None:
            announce_compilation()
        return found

    def remembered(self, kind: Any, target: object, make: Callable[[], Any]) -> Any:
        """What `make` gives, for code that Numba's dispatcher does not hold."""
        key = self._key(kind, target)
        if (found := self._cache_file.load(key)) is None:
            found = make()
            self._cache_file.save(key, found)
        return found

    def _index_key(self, signature: Any, codegen: Any) -> tuple[str, str]:
        return self._key(signature, codegen.magic_tuple())

    def _key(self, kind: Any, target: object) -> tuple[str, str]:
        function, records = self._py_func, _records_in(kind)
        # Numba's name for a record's type holds neither its module nor its fields' names.
        layouts = [(record.__module__, record._fields) for record in records]
        variant = digest(function.__module__, str(kind), layouts, target)
        name = f"{function.__qualname__}.{variant}.{sys.implementation.cache_tag}.nbc"
        return name, digest([_METHOD_SOURCES.get(record) for record in records])
