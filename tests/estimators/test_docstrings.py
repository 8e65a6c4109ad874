"""What `help`, an editor and the API reference show of each estimator."""

import inspect
import pkgutil
import re
from importlib import import_module

import pytest

from fastboost.estimators.base import _PUBLIC

for module in "fastboost.dask", "fastboost.vision":
    import_module(module)

pytestmark = pytest.mark.parametrize("kind", _PUBLIC.values(), ids=list(map(".".join, _PUBLIC)))


def documented(function):
    """The names under Parameters, each with its type."""
    section = inspect.getdoc(function).partition("Parameters\n----------\n")[2].split("\n\n")[0]
    entries = re.findall(r"^(\w[\w, ]*?)(?: : (.*))?$", section, re.MULTILINE)
    return {name: kind for names, kind in entries for name in names.split(", ")}


def test_every_parameter_is_described_with_its_default(kind):
    entries = documented(kind)
    if pointer := re.match(r"`(fastboost\.\w+)`", kind.__doc__):
        entries |= documented(pkgutil.resolve_name(pointer[1]))
    assert entries.keys() == kind().get_params().keys()
    assert [name for name, text in entries.items() if "default=" not in text] == []


def test_every_public_member_is_described(kind):
    members = {n: m for n, m in inspect.getmembers(kind) if not n.startswith("_")}
    functions = {n: m.fget if isinstance(m, property) else m for n, m in members.items()}
    own = {n: f for n, f in functions.items() if inspect.isfunction(f)}
    bare = [n for n, f in own.items() if "fastboost" in f.__module__ and not f.__doc__]
    pages = " ".join(base.__doc__ or "" for base in kind.__mro__)
    assert [name for name in bare if not re.search(rf"\b{name}(, [\w, ]+)? : ", pages)] == []


def test_the_source_can_be_shown(kind):
    assert f"class {kind.__name__}(" in inspect.getsource(kind)
    assert "def fit(" in inspect.getsource(kind.fit)
