"""A fitted model as JSON values and flat arrays: the versioned state of files and pickles.

Kernels trust their input, so `from_state` checks all that they rely on. The format is described in
the docs; a change to it needs a new number, and a step in `migrations.py`.
"""

import json
import zlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, cast, get_args

import numpy as np

from fastboost.arrays import WORD, Array, Floats
from fastboost.data.inputs import MAX_FEATURES, MAX_ROWS
from fastboost.data.schema import Column, Schema
from fastboost.data.sketch import RowSketch
from fastboost.data.targets import MAX_CLASSES
from fastboost.data.values import Kind
from fastboost.features.base import TRANSFORMS, FeatureTransform
from fastboost.model.calibration import MOST_LEAN, Calibration, ErrorScale, guided
from fastboost.model.ensemble import EstimatorEnsemble
from fastboost.model.forest import Forest
from fastboost.model.io.migrations import migrated
from fastboost.model.model import FitRecord, Model
from fastboost.model.packed import TEST, PackedTrees, StoredTrees, link, narrowed
from fastboost.model.trees import NODE, Trees
from fastboost.objectives.output import OUTPUTS, Output

FORMAT = 3
State = dict[str, Any]  # "model": JSON values; "arrays": name -> bytes
Read = Callable[[str, Any], Array]  # an array of a state, by its name and type

_TREE_FIELDS = {"roots": "<i8", "first_output": "<i8", "level_sets": "<u8"}
_CLASS_TYPES = {"bool", "str", "object", "float16", "float32", "float64"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
_MAX_CLASS_CHARACTERS = 2**26


def check_format(number: Any) -> None:
    if type(number) is not int or number < 1:
        raise ValueError("The model is damaged: it has no format number.")
    if number > FORMAT:
        raise ValueError(
            f"The model has format {number}, but this fastboost reads formats up to {FORMAT}. "
            "Upgrade fastboost."
        )


def checksum(state: State) -> int:
    """Of a pickle's state, as the zip archive has for a file's. Foreign objects count as None."""
    arrays = state.get("arrays", {})
    rest = {key: value for key, value in state.items() if key != "checksum"}
    text = json.dumps(rest, skipkeys=True, default=lambda _: None)
    total = zlib.crc32(text.encode())
    for content in arrays.values():
        total = zlib.crc32(content, total)
    return total


def to_state(model: Model) -> State:
    schema, record = model.schema, model.record
    classes, calibration = model.classes, model.calibration
    arrays = _forest_arrays(model.forest)
    for k, transform in enumerate(model.transforms):
        arrays |= _named(f"transform.{k}", _fields(transform.columns) | transform.state())
    arrays |= _named("history", record.history) | _named("extra", record.extras)
    arrays |= {f"seen.{k}": sketch.bits for k, sketch in enumerate(record.seen)}
    header = {
        "n_features": schema.n_features,
        "labels": schema.labels and list(schema.labels),
        "has_names": schema.has_names,
        "columns": [
            {
                "feature": k,
                "kind": c.kind,
                "levels": None if c.levels is None else list(c.levels),
                "new_share": c.new_share,
                "respelled": c.respelled,
            }
            for k, c in schema.columns.items()
        ],
        "classes": None if classes is None else classes.tolist(),
        "class_type": None if classes is None else _class_type(classes),
        "link": model.output.name,
        "base": model.forest.base.tolist(),
        "trees_per_round": model.forest.trees_per_round,
        "transforms": [transform.kind for transform in model.transforms],
        "has_offsets": model.needs_offset,
        "calibration": calibration and {"has_offsets": calibration.has_offsets},
        "history": list(record.history),
        "initial": dict(record.initial),
        "seed": record.seed,
        "chosen": dict(record.chosen),
        "extras": {name: list(values.shape) for name, values in record.extras.items()},
        "has_groups": record.has_groups,
        "seen": [[sketch.n_rows, sketch.n_repeated] for sketch in record.seen],
    }
    if calibration:
        arrays |= _named("calibration", _calibration_arrays(calibration))
    little = {n: v.astype(v.dtype.newbyteorder("<"), copy=False) for n, v in arrays.items()}
    state: State = {"model": header, "arrays": {n: v.tobytes() for n, v in little.items()}}
    if isinstance(ensemble := model.forest, EstimatorEnsemble):  # only a pickle can hold these
        state["learners"] = (
            ensemble.learners,
            ensemble.factors.tolist(),
            ensemble.classes is not None,
        )
    return state


def from_state(state: State) -> Model:
    try:
        header, arrays = migrated(state["model"], state["arrays"], state["format"])
        read = partial(_array, arrays, "")
        schema, output = _schema(header), OUTPUTS[header["link"]]
        base = np.array(_list(header["base"], float))
        classes = _classes(header, output, len(base))
        transforms = tuple(
            _transform(TRANSFORMS[kind], partial(_array, arrays, f"transform.{k}."), schema)
            for k, kind in enumerate(_list(header["transforms"], str))
        )
        n_features = schema.n_features + sum(map(len, transforms))
        forest: Forest
        if "learners" in state:
            learners, factors, are_voters = state["learners"]
            forest = EstimatorEnsemble.of(
                learners, base, n_features, classes if are_voters else None
            )
            forest = forest.weighed(np.array(factors))
        else:
            trees = (_packed_trees if "tests.feature" in arrays else _trees)(read)
            forest = _forest(trees, base, header["trees_per_round"], n_features, schema)
        record = _record(header, read, forest.n_rounds)
        votes = None if output.is_additive else 2 * record.history["alpha"]
        needs_offset = bool(header["has_offsets"])
        model = Model(
            schema, forest, output, classes, transforms, votes, needs_offset, None, record
        )
        if header["calibration"] is None:
            return model
        return replace(model, calibration=_calibration(header["calibration"], arrays, model))
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise ValueError(f"The model is damaged: {error!r}.") from error


def _named(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {f"{prefix}.{name}": values for name, values in arrays.items()}


def _fields(records: Array) -> dict[str, Array]:
    return {name: records[name] for name in records.dtype.names or ()}


def _class_type(classes: Array) -> str:
    return "str" if classes.dtype.kind == "U" else classes.dtype.name


def _forest_arrays(forest: Forest) -> dict[str, Array]:
    trees = forest.stored
    shared = {name: np.asarray(getattr(trees, name), kind) for name, kind in _TREE_FIELDS.items()}
    if isinstance(trees, Trees):
        return _fields(trees.nodes) | {"values": np.asarray(trees.values, "<f8")} | shared
    left = trees.nodes["left"]
    own = {"left": left, "test": narrowed(trees.nodes["slot"][left > 0]), "gain": trees.gains}
    own |= {"n_rows": trees.n_rows, "values": trees.values}
    return own | _named("tests", _fields(trees.tests)) | shared


def _calibration_arrays(calibration: Calibration) -> dict[str, Array]:
    arrays = {"scores": calibration.scores, "coverages": calibration.coverages}
    if scale := calibration.scale:
        arrays["leans"] = scale.leans
    if scale and scale.forest:
        arrays |= {"base": scale.forest.base, **_forest_arrays(scale.forest)}
    return arrays


def _array(arrays: Mapping[str, bytes], prefix: str, name: str, kind: Any) -> Array:
    kind = np.dtype(kind)
    stored = np.uint8 if kind == np.bool_ else kind.newbyteorder("<")
    return np.frombuffer(arrays[prefix + name], stored).astype(kind.newbyteorder("="))


def _records(read: Read, kind: np.dtype) -> Array:
    found = {n: read(n, kind[n].base).reshape(-1, *kind[n].shape) for n in kind.names or ()}
    (length,) = set(map(len, found.values()))
    records = np.zeros(length, kind)
    for name, values in found.items():
        records[name] = values
    return records


def _transform(kind: type[FeatureTransform], read: Read, schema: Schema) -> FeatureTransform:
    columns = _records(read, kind.column_type)
    _require(len(columns) and _within(columns["sources"], 0, schema.n_features - 1), "sources")
    return kind.from_state(columns, read, schema)


def _record(header: State, read: Read, n_rounds: int) -> FitRecord:
    history = {name: read(f"history.{name}", "<f8") for name in _list(header["history"], str)}
    _require(all(len(values) == n_rounds for values in history.values()), "history")
    _require(type(header["seed"]) is int and 0 <= header["seed"] < 2**32, "seed")
    extras, seen = header["extras"].items(), enumerate(header["seen"])
    return FitRecord(
        history,
        initial={name: float(value) for name, value in header["initial"].items()},
        seed=header["seed"],
        chosen=dict(header["chosen"]),
        extras={n: read(f"extra.{n}", "<f8").reshape(_list(shape, int)) for n, shape in extras},
        has_groups=bool(header["has_groups"]),
        seen=tuple(_sketch(read(f"seen.{k}", "u1"), *_list(sizes, int)) for k, sizes in seen),
    )


def _calibration(header: State, arrays: Mapping[str, bytes], model: Model) -> Calibration:
    read, scale, n_targets = partial(_array, arrays, "calibration."), None, 1
    if model.classes is None:
        centres, guides = guided(np.zeros((1, model.n_outputs)), model.output)
        leans, n_targets, forest = read("leans", "<f8"), centres.size, None
        _require(len(leans) == n_targets and _within(leans, -MOST_LEAN, MOST_LEAN), "calibration")
        if "calibration.base" in arrays:
            base, n_features = read("base", "<f8").reshape(n_targets), model.forest.n_features
            forest = _forest(_trees(read), base, n_targets, n_features + guides.size, model.schema)
        scale = ErrorScale(forest, leans)
    scores, coverages = (read(n, "<f8").reshape(n_targets, -1) for n in ("scores", "coverages"))
    rise = all((rows[:, :-1] <= rows[:, 1:]).all() for rows in (scores, coverages))
    in_range = _within(scores, -np.inf, np.inf) and _within(coverages, 0, 1)
    _require(scores.size and scores.shape == coverages.shape and rise and in_range, "calibration")
    _require(type(header["has_offsets"]) is bool, "calibration")
    return Calibration(scores, coverages, scale, header["has_offsets"])


def _trees(read: Read) -> Trees:
    nodes = _records(read, NODE)
    values = read("values", "<f8").reshape(len(nodes), -1)
    return Trees(nodes, values, *(read(name, kind) for name, kind in _TREE_FIELDS.items()))


def _packed_trees(read: Read) -> PackedTrees:
    def counts(name: str, length: int) -> Array:
        """Of whichever unsigned type gives this length."""
        width = len(read(name, "u1")) // length if length else 1
        _require(width in (1, 2, 4, 8) and len(found := read(name, f"<u{width}")) == length, name)
        return found

    roots, first_output, level_sets = (read(name, kind) for name, kind in _TREE_FIELDS.items())
    tests = _records(lambda name, kind: read(f"tests.{name}", kind), TEST)
    gains = read("gain", "<f4")
    n_leaves = len(gains) + len(first_output)
    left, numbers = counts("left", len(gains) + n_leaves), counts("test", len(gains))
    _check_roots(roots, len(first_output), len(left))
    _require(np.count_nonzero(left) == len(gains) and _within(left, 0, 2**31 - 1), "children")
    _require(len(tests) and _within(numbers, 0, len(tests) - 1), "tests")
    values, n_rows = read("values", "<f4").reshape(n_leaves, -1), counts("n_rows", n_leaves)
    nodes = link(left, numbers, roots)
    return PackedTrees(nodes, tests, values, gains, n_rows, roots, first_output, level_sets)


def _forest(
    trees: StoredTrees, base: Floats, per_round: int, n_features: int, schema: Schema
) -> Forest:
    values, first_output, level_sets = trees.values, trees.first_output, trees.level_sets
    tests = trees.tests if isinstance(trees, PackedTrees) else trees.nodes
    gains = trees.gains if isinstance(trees, PackedTrees) else trees.nodes["gain"]
    _require(values.size and len(first_output), "trees")
    _require(
        type(per_round) is int and per_round > 0 and len(first_output) % per_round == 0, "rounds"
    )
    _require(_within(first_output, 0, len(base) - values.shape[1]), "outputs")
    _require(np.isfinite(base).all() and np.isfinite(values).all(), "leaf values")
    _require(_within(tests["feature"], 0, n_features - 1), "features")
    _require(not np.isnan(tests["threshold"]).any(), "splits")
    _require(_within(gains, 0, np.finfo(gains.dtype).max), "splits")
    _require(_within(tests["n_words"], 0, 2**16 // WORD), "level sets")
    _require(
        _within(tests["first_word"], 0, len(level_sets) - tests["n_words"].astype(np.int64)),
        "level sets",
    )
    _check_shapes(trees)
    _check_levels(tests, level_sets, schema)
    return Forest(base, cast(Trees, trees), per_round, n_features)


def _require(holds: Any, part: str) -> None:
    if not holds:
        raise ValueError(f"invalid {part}")


def _list(items: Any, *kinds: type) -> list[Any]:
    _require(type(items) is list and set(map(type, items)) <= set(kinds), "list")
    return items


def _sketch(bits: Array, n_rows: int, n_repeated: int) -> RowSketch:
    _require(len(bits) > 1 and 0 <= n_repeated <= n_rows <= MAX_ROWS, "sketch of rows")
    return RowSketch(bits, n_rows, n_repeated)


def _schema(header: State) -> Schema:
    n_features, labels, columns = header["n_features"], header["labels"], {}
    _require(type(n_features) is int and 0 < n_features <= MAX_FEATURES, "number of features")
    if labels is not None:
        labels = tuple(_list(labels, str))
        _require(len(set(labels)) == len(labels) == n_features, "column labels")
    _require(header["has_names"] in (False, labels is not None), "column labels")
    for column in _list(header["columns"], dict):
        feature, levels = column["feature"], column["levels"]
        _require(type(feature) is int and 0 <= feature < n_features, "column")
        _require(column["kind"] in get_args(Kind), "kind of column")
        _require(levels is not None or column["kind"] != "text", "levels")
        levels = None if levels is None else tuple(_list(levels, str, int, float, bool))
        columns[feature] = Column(
            column["kind"], levels, float(column["new_share"]), bool(column["respelled"])
        )
    return Schema(n_features, labels, bool(header["has_names"]), columns)


def _classes(header: State, output: Output, n_outputs: int) -> Array | None:
    _require((header["classes"] is not None) == output.gives_probabilities, "link")
    if header["classes"] is None:
        return None
    items = _list(header["classes"], str, int, float, bool)
    _require(header["class_type"] in _CLASS_TYPES and 0 < len(items) <= MAX_CLASSES, "classes")
    _require(len(items) * max(len(str(item)) for item in items) < _MAX_CLASS_CHARACTERS, "classes")
    _require(output.apply(np.ones((1, n_outputs))).shape == (1, len(items)), "number of outputs")
    with np.errstate(over="ignore"):
        return np.array(items, header["class_type"])


def _check_levels(tests: Array, level_sets: Array, schema: Schema) -> None:
    splits = tests[tests["n_words"] > 0]
    n_levels = {k: len(c.levels or ()) for k, c in schema.columns.items()}
    limits = np.array([n_levels[feature] for feature in splits["feature"].tolist()], np.int64)
    room = limits - (splits["n_words"].astype(np.int64) - 1) * WORD  # for bits of the last word
    last_words = level_sets[splits["first_word"] + splits["n_words"] - 1]
    beyond = last_words >> room.clip(0, WORD - 1).astype(np.uint64)
    _require(((room >= WORD) | ((room >= 0) & (beyond == 0))).all(), "levels")


def _within(values: Array, low: Any, high: Any) -> bool:
    return bool(((low <= values) & (values <= high)).all())


def _check_roots(roots: Array, n_trees: int, n_nodes: int) -> None:
    _require(len(roots) == n_trees + 1 and _within(roots, 0, n_nodes), "roots")
    _require(roots[0] == 0 and roots[-1] == n_nodes and (np.diff(roots) > 0).all(), "roots")


def _check_shapes(trees: StoredTrees) -> None:
    """Children follow their parent within its tree, and every node but a root has one parent."""
    roots, n_nodes, sizes = trees.roots, len(trees.nodes), np.diff(trees.roots)
    _check_roots(roots, len(trees.first_output), n_nodes)
    splits = np.flatnonzero(trees.nodes["left"])
    left = trees.nodes["left"][splits] + np.repeat(roots[:-1], sizes)[splits]
    _require(_within(left, splits + 1, np.repeat(roots[1:], sizes)[splits] - 2), "children")
    arrivals = np.bincount(np.concatenate([roots[:-1], left, left + 1]), minlength=n_nodes)
    _require((arrivals == 1).all(), "children")
