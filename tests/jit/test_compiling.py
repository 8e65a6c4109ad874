"""What makes a cache entry a miss, and how an error leaves compiled code."""

import pickle
import sys
from collections import namedtuple
from importlib import import_module
from pathlib import Path

import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastboost import GradientBoostingRegressor
from fastboost.jit import RecordList, ThreadPool, inner, kernel, parallel, shared, sources

pytestmark = [pytest.mark.kernels, pytest.mark.quick]


@pytest.fixture
def modules(tmp_path, monkeypatch):
    """Write a module and import it afresh, as a new process would."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    names = set()

    def load(name, text):
        (tmp_path / f"{name}.py").write_text(text)
        names.add(name)
        sys.modules.pop(name, None)
        sys.path_importer_cache.pop(str(tmp_path), None)
        forget_sources()
        return import_module(name)

    yield load
    for name in names:
        del sys.modules[name]


def forget_sources():
    for function in sources.sources_digest, sources._read, sources._files_of:
        function.cache_clear()


def result_and_hits(function, *args):
    return function(*args), sum(function.stats.cache_hits.values())


KERNEL = "from fastboost.jit import kernel\n@kernel\ndef run(x):\n    return {}\n"


def test_a_damaged_entry_is_a_miss_and_is_never_unpickled(modules, tmp_path, monkeypatch):
    text = KERNEL.format("x + 1")
    assert result_and_hits(modules("adding", text).run, 1) == (2, 0)
    (entry,) = tmp_path.rglob("*.nbc")
    whole, entries = entry.read_bytes(), modules("adding", text).run._cache._cache_file
    key = entry.name, sources.digest([])
    assert entries.load(key) is not None
    damaged = [b"", whole[:-100], whole + b"\0"]
    for at in range(0, len(whole), 509):
        damaged.append(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        damaged.append((whole[:at] + bytes(4096) + whole[at + 4096 :])[: len(whole)])
    with monkeypatch.context() as patch:
        patch.setattr(pickle, "loads", lambda _: pytest.fail("It was unpickled."))
        for content in damaged:
            entry.write_bytes(content)
            assert entries.load(key) is None
    assert result_and_hits(modules("adding", text).run, 1) == (2, 0)
    assert result_and_hits(modules("adding", text).run, 1) == (2, 1)


RECORD = """
from typing import NamedTuple
from fastboost.jit import compiled_methods
@compiled_methods
class Pair(NamedTuple):
    a: int
    b: int
    def {method}(self):
        return self.a + {factor} * self.b
"""


@pytest.mark.parametrize("is_in_list", [False, True])
def test_an_entry_follows_a_record_that_its_module_never_imports(modules, is_in_list):
    method = f"total_{is_in_list}"  # Numba gives a method's name to one record only
    text = KERNEL.format(f"x[0].{method}()" if is_in_list else f"x.{method}()")

    def run(home, factor):
        pair = modules(home, RECORD.format(method=method, factor=factor)).Pair(1, 2)
        return modules("caller", text).run, RecordList([pair]) if is_in_list else pair

    def is_kept(function, argument):
        cache, kinds = function._cache, (numba.typeof(argument),)
        return cache._cache_file.load(cache._index_key(kinds, function.targetctx.codegen()))

    assert result_and_hits(*run("home", 1)) == (3, 0)
    assert is_kept(*run("home", 1))
    assert not is_kept(*run("home", 10))
    assert not is_kept(*run("moved", 1))


def test_an_entry_follows_the_order_of_a_records_fields(modules):
    for fields, expected in ("a b", 1), ("b a", 2):
        pair = namedtuple("Pair", fields)(1, 2)
        assert result_and_hits(modules("caller", KERNEL.format("x.a")).run, pair) == (expected, 0)


@pytest.fixture
def changes_digest(tmp_path, monkeypatch):
    """Whether an edit reaches `fastboost/tree/hist/own.py`, in a small nested package."""
    package = tmp_path / "fastboost"
    monkeypatch.setattr(sources, "_PACKAGE", package)
    files = {
        "tree/hist/near.py": "from ...jit.simd.callee import f",
        "jit/simd/callee.py": "",
        "jit/simd/__init__.py": "from .callee import f",
        "jit/__init__.py": "",
        "apart.py": "",
    }

    def changes(statement, edit):
        for name, text in (files | {"tree/hist/own.py": statement + "\n"}).items():
            (package / name).parent.mkdir(parents=True, exist_ok=True)
            (package / name).write_text(text)
        own = str(package / "tree/hist/own.py")
        forget_sources()
        before = sources.sources_digest("", own)
        edit(package)
        forget_sources()
        return sources.sources_digest("", own) != before

    yield changes
    forget_sources()


def edit_of(name):
    return lambda package: Path(package, name).write_text("changed = True")


TRACEABLE = [
    "from fastboost.jit.simd.callee import f",
    "from fastboost.jit.simd import callee as c",
    "from fastboost.jit.simd import f",
    "from fastboost.jit import simd",
    "from fastboost import jit",
    "from fastboost.jit import *",
    "from fastboost.jit import (\n    g,  # (a remark)\n    simd,\n)",
    "from  fastboost . jit \\\n    import g, \\\n    simd",
    "from fastboost.jit import g; from fastboost.jit import simd",
    "def late():\n    from fastboost.jit.simd.callee import f",
    "from . import near",
    "from .near import f",
    "from.near import f",
    "from .. import hist",
    'import_module(f"{__name__}.{name}")',
    "from ..hist.near import f",
    "from ...jit.simd import callee",
    'from fastboost.jit import simd\nimport numpy\nimport_module("cupy")',
]
OPEN_ENDED = [
    "import fastboost",
    "import fastboost.jit.simd.callee",
    "import fastboost.jit.simd.callee as callee",
    "import os, numpy as np, fastboost.jit",
    'import_module("fastboost.jit.simd.callee")',
    "import_module('.near', __package__)",
    "from importlib import import_module as load",
    "__import__(name)",
    "pkgutil.resolve_name(name)",
    "sys.modules[name]",
]


@pytest.mark.parametrize("statement", TRACEABLE + OPEN_ENDED)
def test_every_form_of_import_is_followed(changes_digest, statement):
    assert changes_digest(statement, edit_of("jit/simd/callee.py"))
    assert changes_digest(statement, edit_of("apart.py")) == (statement in OPEN_ENDED)


def test_a_module_that_only_moves_is_a_change(changes_digest):
    def move(package):
        (package / "apart.py").rename(package / "jit/apart.py")

    assert changes_digest("import fastboost", move)


@pytest.mark.parametrize("where", ["kernel", "inner", "shared", "first task", "last task"])
def test_bounds_checking_catches_an_index_wherever_it_is(where, monkeypatch):
    monkeypatch.setattr(numba.config, "BOUNDSCHECK", 1)

    def mark(task, places, marks):
        marks[places[task]] = 1

    if "task" in where:
        tasks = parallel(mark)

        def run(job_slots, places, marks):
            tasks(job_slots, len(places), places, marks)
    elif where == "kernel":

        def run(job_slots, places, marks):
            for place in places:
                marks[place] = 1
    else:
        part = {"inner": inner, "shared": shared}[where](mark)

        def run(job_slots, places, marks):
            for task in range(len(places)):
                part(task, places, marks)

    compiled, memory = kernel(run, cache=False), np.zeros(4)
    places = np.array([3, 1, 2] if where == "first task" else [0, 1, 3])
    with ThreadPool(3) as pool:
        for _ in range(200):  # a task falls now to the leader, now to a helper
            with pytest.raises(IndexError):
                compiled(pool.job_slots, places, memory[:3])
        compiled(pool.job_slots, np.arange(3), memory[:3])
    assert_array_equal(memory, [1, 1, 1, 0])


@numba.njit
def loss_that_raises(y, raw):
    if y == 49_000 and raw != 0:
        raise ValueError("No such target.")
    return raw - y, 1.0


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_an_error_in_a_compiled_loss_ends_the_fit(n_jobs):
    y = np.arange(50_000.0)
    model = GradientBoostingRegressor(n_estimators=2, loss=loss_that_raises, n_jobs=n_jobs)
    with pytest.raises(ValueError, match="No such target"):
        model.fit(y[:, None], y)
