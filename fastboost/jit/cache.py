"""The disk cache of compiled kernels.

Numba's own cache watches only a kernel's own file, so it runs stale code after a callee
changes, and its index can point at the wrong entry when two processes write at once. Here an
entry is one file, replaced atomically. It begins with a checksum of its content and of all that it
was made from, so one that is damaged or stale is a miss, and is never unpickled.
"""

import hashlib
import logging
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba import types
from numba.core.caching import FunctionCache, IndexDataCacheFile

from fastboost.jit.pinned import PinnedType
from fastboost.jit.sources import digest, sources_digest

_CHECKSUM_BYTES = 32
_METHOD_SOURCES: dict[type, str] = {}


def watch_methods(record: type) -> None:
    """A kernel can call the methods of a record that its own module never imports."""
    _METHOD_SOURCES[record] = sources_digest(record.__module__)


def _records_in(kind: Any) -> list[Any]:
    if isinstance(kind, PinnedType):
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
