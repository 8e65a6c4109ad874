"""The source files on which a module's compiled code can depend.

Imports are found in the text, since parsing it would slow every start. That may find too many,
which costs only a needless compilation after an edit. An import that could lead anywhere in the
package makes its module depend on all of it.
"""

import hashlib
import os
import re
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

_PACKAGE = Path(sys.modules["fastboost"].__path__[0])
_HERE = Path(__file__)
_FROM = re.compile(r"from\s*(\.+|fastboost\b)([\w. ]*?)\s*\bimport\b\s*(\((?:#.*|[^)])*|[^;\n]*)")
_OWN_MODULES = 'import_module(f"{__name__}.'  # as a package loads its plug-ins
# Apart, since a pattern that begins with plain text is sought many times as fast.
_OPEN_ENDED = [
    re.compile(pattern)
    for pattern in (
        r"import[ \t][\w \t.,]*?\bfastboost\b",
        r'import_module(?!\n|\("(?!fastboost)\w)',  # unless it plainly names another package
        r"__import__",
        r"resolve_name",
        r"sys\.modules",
    )
]


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


@cache
def sources_digest(module: str, *files: str) -> str:
    """Of a module, these other files, the compile policy, and all that they import from here."""
    own = getattr(sys.modules.get(module), "__file__", None) or ""
    paths = set(filter(Path.is_file, map(Path, [own, *files, _HERE.with_name("__init__.py")])))
    fresh = paths
    while fresh := set().union(*(_read(path)[1] for path in fresh)) - paths:
        paths |= fresh
    return digest(sorted(_read(path)[0] for path in paths))


@cache
def _read(path: Path) -> tuple[str, frozenset[Path]]:
    """A digest of a source file and its place in the package, and the files that it imports."""
    content = path.read_bytes()
    place = str(path).removeprefix(str(_PACKAGE))
    text = content.decode(errors="replace").replace("\r\n", "\n").replace("\\\n", " ")
    imported = () if path == _HERE else _imports(text, path)  # it only speaks of imports
    return digest(place, hashlib.sha256(content).digest()), frozenset(imported)


def _imports(text: str, path: Path) -> Iterator[Path]:
    if _OWN_MODULES in text:
        yield from _files_of(path.parent)
        text = text.replace(_OWN_MODULES, "")
    if any(pattern.search(text) for pattern in _OPEN_ENDED):
        yield from _files_of(_PACKAGE)
    for start, module, names in _FROM.findall(text):
        folder = _PACKAGE if start == "fastboost" else path.joinpath(*[".."] * len(start))
        stem = Path(os.path.normpath(folder.joinpath(*re.findall(r"\w+", module))))
        if "*" in names or not stem.is_dir():
            yield from _files_of(stem)
            continue
        for name in "__init__", *re.findall(r"\w+", names):
            yield from _files_of(stem / name)


@cache
def _files_of(stem: Path) -> list[Path]:
    """Of a module; or of a package, whose attributes lead to every module in it."""
    inside = stem.rglob("*.py") if stem.is_dir() else ()
    return list(filter(Path.is_file, [Path(f"{stem}.py"), *inside]))
