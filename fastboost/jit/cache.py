"""The disk cache of compiled kernels.

Numba's own cache watches only a kernel's own file, so it runs stale code after a callee
changes, and its index can point at the wrong entry when two processes write at once. Here an
entry is one file, replaced atomically and stamped with the content of every module of the
package that the kernel's module imports, directly or not.
"""

import hashlib
import logging
import pickle
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core.caching import FunctionCache, IndexDataCacheFile

PACKAGE = Path(__file__).parent.parent
_IMPORT = re.compile(r"from fastboost([\w.]*) import (\([^)]*|.*)")


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


@cache
def _read(path: Path) -> tuple[str, set[Path]]:
    """A digest of a source file, and the package's files that it imports."""
    text, imported = path.read_text("utf-8"), set()
    for module, names in _IMPORT.findall(text):
        stem = PACKAGE.joinpath(*module.split("."))
        imported |= {stem.with_suffix(".py"), stem / "__init__.py"}
        if stem.is_dir():
            imported |= {stem / f"{name}.py" for name in re.findall(r"\w+", names)}
    return _digest(text), set(filter(Path.is_file, imported))


@cache
def _stamp(module: str, file: str) -> bytes:
    """The two differ for a kernel that one module builds from another's formula."""
    paths = {Path(file), Path(getattr(sys.modules[module], "__file__", file))}
    paths = set(filter(Path.is_file, paths)) | {PACKAGE / "jit" / "__init__.py"}
    while more := set().union(*(_read(path)[1] for path in paths)) - paths:
        paths |= more
    versions = [library.__version__ for library in (numba, llvmlite, np)]
    sources = sorted(_read(path)[0] for path in paths)
    return _digest(sources, versions, numba.config.BOUNDSCHECK).encode()


@cache
def announce_compilation() -> None:
    """Once, so that a first fit does not seem to hang."""
    logging.getLogger("fastboost").warning(
        "fastboost is compiling its kernels. This can take some seconds; the result is cached."
    )


class _Entries(IndexDataCacheFile):
    stamp: bytes

    def load(self, key: str) -> Any:
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            content = Path(self._data_path(key)).read_bytes()
            if content.startswith(self.stamp):
                return pickle.loads(content.removeprefix(self.stamp))
        return None

    def save(self, key: str, data: Any) -> None:
        with suppress(OSError), self._open_for_write(self._data_path(key)) as file:
            file.write(self.stamp + self._dump(data))


class KernelCache(FunctionCache):
    """Numba chooses the folder and serialises the code; this class names and stamps entries."""

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file = _Entries(self._cache_path, self._impl.filename_base, None)
        # Now, while the files are still the ones that were imported.
        self._cache_file.stamp = _stamp(function.__module__, function.__code__.co_filename)

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Not Numba's own, which first spends a third of a second on what only compiling needs.
        if (found := self._load_overload(signature, context)) is None:
            announce_compilation()
        return found

    def remembered(self, variant: object, make: Callable[[], Any]) -> Any:
        """What `make` gives, for code that Numba's dispatcher does not hold."""
        key = self._file_name(variant)
        if (found := self._cache_file.load(key)) is None:
            found = make()
            self._cache_file.save(key, found)
        return found

    def _index_key(self, signature: Any, codegen: Any) -> str:
        return self._file_name((str(signature), codegen.magic_tuple()))

    def _file_name(self, variant: object) -> str:
        function = self._py_func
        variant = _digest(function.__module__, variant)
        return f"{function.__qualname__}.{variant}.{sys.implementation.cache_tag}.nbc"
