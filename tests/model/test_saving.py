"""Saved and pickled models open whole, and damaged ones never reach a kernel."""

import contextlib
import copy
import itertools
import json
import os
import pickle
import pickletools
import shutil
import subprocess
import sys
import tracemalloc
import zipfile
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from kept_models import FIXTURES, fit_each_kind, scores, table, windows
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from tables import plain

import fastboost
from fastboost.model.io.state import FORMAT

KINDS = [
    "adaboost",
    "samme",
    "binary",
    "multiclass",
    "labels",
    "poisson",
    "quantiles",
    "ranker",
    "regressor",
    "derived",
    "median",
    "tree",
    "forest",
]
FIRST_FORMAT = dict.fromkeys(KINDS[9:], 2)


@pytest.fixture(scope="module")
def models():
    return fit_each_kind()


@pytest.fixture(params=KINDS)
def model(request, models):
    return models[request.param]


@pytest.fixture
def path(model, tmp_path):
    model.save(tmp_path / "model")
    return tmp_path / "model"


def fitted_attributes(model):
    names = [name for name in dir(model) if name.endswith("_") and not name.startswith("_")]
    return {
        name: repr(model.estimators_) if name == "estimators_" else getattr(model, name)
        for name in names
    }


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write(path, contents, **options):
    with zipfile.ZipFile(path, "w", **options) as archive:
        for name, content in contents.items():
            archive.writestr(name, content)


def test_every_way_of_keeping_keeps_everything(model, path, tmp_path):
    joblib.dump(model, tmp_path / "job")
    kept = fastboost.load(str(path)), pickle.loads(pickle.dumps(model)), copy.deepcopy(model)
    for twin in *kept, joblib.load(tmp_path / "job", mmap_mode="r"):
        assert type(twin) is type(model)
        assert twin.get_params() == model.get_params()
        assert_equal(fitted_attributes(twin), fitted_attributes(model))
        assert_array_equal(scores(twin), scores(model))
        assert_array_equal(twin.predict(table()[0]), model.predict(table()[0]), strict=True)


@pytest.mark.parametrize(
    ("name", "number"),
    [(name, n) for name in KINDS for n in range(FIRST_FORMAT.get(name, 1), FORMAT + 1)],
)
def test_models_of_every_released_format_open(name, number):
    stem = FIXTURES / f"format-{number}" / name
    expected = json.loads(stem.with_suffix(".json").read_text())
    for model in (
        fastboost.load(stem.with_suffix(".fastboost")),
        pickle.loads(stem.with_suffix(".pickle").read_bytes()),
    ):
        assert_allclose(scores(model)[:30], expected["scores"], rtol=0, atol=1e-12)
        predictions = model.predict(table()[0])[:30].ravel().tolist()
        assert predictions == pytest.approx(np.ravel(expected["predictions"]).tolist(), abs=1e-12)
        assert model.feature_names_in_.tolist() == list(table()[0])
        if "bounds" in expected:
            assert_allclose(model.predict_interval(table()[0])[:30], expected["bounds"], atol=1e-12)


@pytest.mark.parametrize("number", range(2, FORMAT + 1))
def test_detectors_of_every_released_format_open(number):
    stem = FIXTURES / f"format-{number}" / "detector"
    expected = json.loads(stem.with_suffix(".json").read_text())["scores"]
    for model in (
        fastboost.load(stem.with_suffix(".fastboost")),
        pickle.loads(stem.with_suffix(".pickle").read_bytes()),
    ):
        assert_allclose(model.decision_function(windows()[0])[:30], expected, atol=1e-9)


def test_a_pickle_names_no_internal_module(model):
    operations = list(pickletools.genops(pickle.dumps(model, protocol=2, fix_imports=False)))
    names = {argument for op, argument, _ in operations if op.name == "GLOBAL"}
    assert names - {"_codecs encode", "builtins bytes"} == {"fastboost new_estimator"}


def test_numpy_values_as_parameters_and_labels(classifier, tmp_path):
    X, y = plain()
    parameters = {"n_estimators": np.int64(3), "categorical_features": np.zeros(4, bool)}
    for labels in (y > 0).astype(np.uint8), (y > 0).astype(np.float32), (y > 0).astype(object):
        model = classifier(**parameters, random_state=np.random.RandomState(0)).fit(X, labels)
        model.save(tmp_path / "model")
        assert_array_equal(
            fastboost.load(tmp_path / "model").predict(X), model.predict(X), strict=True
        )


def test_a_later_format_is_refused_with_both_numbers(model, path):
    contents = members(path)
    write(
        path,
        contents | {"model.json": json.dumps(json.loads(contents["model.json"]) | {"format": 99})},
    )
    with pytest.raises(ValueError, match=f"format 99, .* up to {FORMAT}"):
        fastboost.load(path)
    with pytest.raises(ValueError, match=f"format 99, .* up to {FORMAT}"):
        type(model)().__setstate__(model.__getstate__() | {"format": 99})


@pytest.mark.parametrize("share", [0, 0.5, 0.9, 0.999])
def test_a_cut_file_is_refused(path, share):
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ValueError, match="truncated or damaged"):
        fastboost.load(path)


def test_a_compressed_member_is_never_inflated(path):
    write(path, members(path) | {"values": bytes(10**7)}, compression=zipfile.ZIP_DEFLATED)
    with pytest.raises(ValueError, match="compressed"):
        fastboost.load(path)


def test_a_failed_save_leaves_the_old_file_whole(model, path, monkeypatch):
    before = path.read_bytes()

    def disk_full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        copy.deepcopy(model).set_params(verbose=1).save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_subclass_pickles_but_does_not_save(tmp_path):
    model = Subclass().fit(*plain())
    model.note = "kept"
    assert pickle.loads(pickle.dumps(model)).note == "kept"
    with pytest.raises(ValueError, match="Subclass"):
        model.save(tmp_path / "model")


class Subclass(fastboost.GradientBoostingRegressor):
    pass


def test_flipped_bytes_give_an_error_or_the_same_model(model, path):
    rng, original, expected = np.random.default_rng(0), path.read_bytes(), scores(model)
    for _ in range(150):
        damaged = np.frombuffer(original, np.uint8).copy()
        at = rng.integers(len(damaged) - 4)
        damaged[at : at + rng.choice([1, 4])] = rng.choice([0, 255, rng.integers(256)])
        path.write_bytes(damaged.tobytes())
        try:
            loaded = fastboost.load(path)
        except ValueError:
            continue
        assert_array_equal(scores(loaded), expected)


ODD_VALUES = [None, -1, 0, 1, 2, 2**26, 10**30, 1.5, float("nan"), True, "", "x", [], [[]], {}]


def mutated_json(value, rng):
    """Replace or drop one value somewhere inside."""
    if not isinstance(value, dict | list) or not value or rng.random() < 0.1:
        return ODD_VALUES[rng.integers(len(ODD_VALUES))]
    key = (list(value) if isinstance(value, dict) else range(len(value)))[rng.integers(len(value))]
    value = copy.copy(value)
    value[key] = mutated_json(value[key], rng)
    if rng.random() < 0.1:
        del value[key]
    return value


def mutated_array(content, rng):
    if len(content) < 8 or rng.random() < 0.2:
        return (content * 2)[: rng.integers(2 * len(content) + 1) // 8 * 8]
    words = np.frombuffer(content[: len(content) // 4 * 4], "<i4").copy()
    words[rng.integers(len(words))] = rng.choice([-1, 0, 1, 2, 3, 5, 9, 1000, 2**31 - 1, -(2**31)])
    return words.tobytes() + content[words.nbytes :]


@pytest.mark.filterwarnings("ignore")
def test_well_formed_files_with_wrong_contents_are_refused_or_safe(model, path):
    rng, contents, n_refused = np.random.default_rng(0), members(path), 0
    header, X = json.loads(contents["model.json"]), table()[0][:70]
    model.predict(X), model.apply(X)  # compile before watching memory
    tracemalloc.start()
    for _ in range(250):
        name = rng.choice(list(contents))
        if name == "model.json" or rng.random() < 0.4:
            part = "model" if rng.random() < 0.8 else rng.choice(list(header))
            write(
                path,
                contents
                | {"model.json": json.dumps(header | {part: mutated_json(header[part], rng)})},
            )
        else:
            write(path, contents | {name: mutated_array(contents[name], rng)})
        try:
            loaded = fastboost.load(path)
        except ValueError:
            n_refused += 1
            continue
        fitted_attributes_or_absent(loaded)
        with contextlib.suppress(ValueError):  # the columns may no longer match
            assert len(loaded.predict(X)) == 70
            assert loaded.apply(X).max() < np.diff(model._model.forest.trees.roots).max()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10e6
    assert 60 < n_refused < 250


def fitted_attributes_or_absent(model):
    return [
        getattr(model, name, None) for name in dir(model) if name.endswith("_") and name[0] != "_"
    ]


def test_a_flipped_bit_in_a_pickle_is_noticed(model):
    rng, state = np.random.default_rng(0), model.__getstate__()
    original, n_flips = pickle.dumps(model, protocol=4), 0
    # Flips that leave a pickle well formed; one in an opcode could do whatever pickle can.
    payloads = [
        (at + 1, end)
        for (op, _, at), (_, _, end) in itertools.pairwise(pickletools.genops(original))
        if op.name in ("BINFLOAT", "BININT1", "BININT2")
    ]
    contents = [content for content in state["arrays"].values() if len(content) > 40]
    payloads += [(at := original.index(content), at + len(content)) for content in contents]
    for start, end in payloads:
        damaged = bytearray(original)
        damaged[rng.integers(start, end)] ^= 1 << rng.integers(8)
        with pytest.raises(ValueError, match=r"damaged|format"):
            pickle.loads(damaged)
        n_flips += 1
    assert n_flips > 20


def test_a_save_clears_what_a_killed_one_left(tmp_path):
    script = (
        "import os, sys, fastboost; os.fsync = lambda _: os._exit(9);"
        "fastboost.load(sys.argv[1]).save(sys.argv[2])"
    )
    source, path = FIXTURES / "format-2" / "binary.fastboost", tmp_path / "model"
    assert subprocess.run([sys.executable, "-c", script, source, path]).returncode == 9
    (left,) = tmp_path.iterdir()
    assert left.name.startswith("model.")
    fastboost.load(source).save(path)
    assert list(tmp_path.iterdir()) == [path]


def test_saves_to_one_path_at_once_all_succeed(models, tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(models["binary"].save, [tmp_path / "model"] * 40))
    assert list(tmp_path.iterdir()) == [tmp_path / "model"]
    assert_array_equal(scores(fastboost.load(tmp_path / "model")), scores(models["binary"]))


def test_a_checkpoint_that_cannot_be_written_does_not_cost_the_fit(tmp_path):
    X, y = plain()
    (folder := tmp_path / "gone").mkdir()
    model = fastboost.GradientBoostingRegressor(n_estimators=5, checkpoint_interval=0)
    with pytest.warns(UserWarning, match="checkpoint could not be written"):
        model.fit(X, y, checkpoint=folder / "c", callback=lambda *_: shutil.rmtree(folder, True))
    expected = fastboost.GradientBoostingRegressor(n_estimators=5).fit(X, y)
    assert_array_equal(model.predict(X), expected.predict(X))


@pytest.mark.parametrize("number", [1, 2])
def test_an_earlier_regressor_can_be_fitted_again(number):
    model = fastboost.load(FIXTURES / f"format-{number}" / "poisson.fastboost")
    assert (model.alpha, model.power) == (None, None)
    assert model.fit(*table()).n_iter_ == 4
