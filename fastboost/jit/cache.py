"""The disk cache of compiled kernels.

Numba's own cache watches only a kernel's own file, so it runs stale code after a callee
changes, and its index can point at the wrong entry when two processes write at once. Here an
entry is one file, replaced atomically and stamped with the content of the whole package.
"""

import hashlib
import pickle
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core.caching import FunctionCache, IndexDataCacheFile

PACKAGE = Path(__file__).parent.parent


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


@cache
def _stamp() -> bytes:
    sources = [path.read_bytes() for path in sorted(PACKAGE.rglob("*.py"))]
    versions = [library.__version__ for library in (numba, llvmlite, np)]
    return _digest(sources, versions, numba.config.BOUNDSCHECK).encode()


class _Entries(IndexDataCacheFile):
    def load(self, key: str) -> Any:
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            content = Path(self._data_path(key)).read_bytes()
            if content.startswith(_stamp()):
                return pickle.loads(content.removeprefix(_stamp()))
        return None

    def save(self, key: str, data: Any) -> None:
        with suppress(OSError), self._open_for_write(self._data_path(key)) as file:
            file.write(_stamp() + self._dump(data))


class KernelCache(FunctionCache):
    """Numba chooses the folder and serialises the code; this class names and stamps entries."""

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        _stamp()  # now, while the files are still the ones that were imported
        self._cache_file = _Entries(self._cache_path, self._impl.filename_base, None)

    def _index_key(self, signature: Any, codegen: Any) -> str:
        function = self._py_func
        variant = _digest(function.__module__, str(signature), codegen.magic_tuple())
        return f"{function.__qualname__}.{variant}.{sys.implementation.cache_tag}.nbc"
