"""A fitted model as JSON values and flat arrays: the versioned state of files and pickles.

Kernels trust their input, so `from_state` checks all that they rely on. The format is
described in docs/saving.md; a change to it needs a new number and a migration here.
"""

import json
import zlib
from typing import Any, get_args

import numpy as np

from fastboost.data.columns import Column
from fastboost.data.schema import Schema
from fastboost.data.sketch import RowSketch
from fastboost.data.values import Kind
from fastboost.model.committee import Committee
from fastboost.model.fitted import Fitted
from fastboost.model.forest import Forest
from fastboost.model.links import LINKS
from fastboost.records import (
    COUNT,
    MAX_CLASSES,
    MAX_FEATURES,
    MAX_ROWS,
    MEAN,
    NODE,
    RECIPE,
    WORD,
    Array,
    Floats,
    Recipes,
    Trees,
)

FORMAT = 3

State = dict[str, Any]  # "model": JSON values; "arrays": name -> bytes

_NODE_FIELDS = {
    "left": "<i4",
    "feature": "<i4",
    "threshold": "<f8",
    "first_word": "<i8",
    "n_words": "<i4",
    "missing_left": "u1",
    "gain": "<f8",
    "n_rows": "<i8",
}
_RECIPE_FIELDS = {name: RECIPE[name].base.newbyteorder("<").str for name in RECIPE.names or ()}
_TREE_FIELDS = {"values": "<f8", "roots": "<i8", "first_output": "<i8", "level_sets": "<u8"}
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


def to_state(fitted: Fitted) -> State:
    schema, forest, classes = fitted.schema, fitted.forest, fitted.classes
    arrays = {name: forest.trees.nodes[name].astype(kind) for name, kind in _NODE_FIELDS.items()}
    arrays |= {
        name: getattr(forest.trees, name).astype(kind) for name, kind in _TREE_FIELDS.items()
    }
    arrays |= {f"history.{name}": values.astype("<f8") for name, values in fitted.history.items()}
    columns, keys, statistics = fitted.recipes
    arrays |= {
        f"derived.{name}": columns[name].astype(kind) for name, kind in _RECIPE_FIELDS.items()
    }
    arrays |= {"derived.keys": keys.astype("<i8"), "derived.values": statistics.astype("<f8")}
    arrays |= {f"extra.{name}": values.astype("<f8") for name, values in fitted.extras.items()}
    arrays |= {f"seen.{k}": sketch.bits for k, sketch in enumerate(fitted.seen)}
    model = {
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
        "class_type": None
        if classes is None
        else "str"
        if classes.dtype.kind == "U"
        else classes.dtype.name,
        "link": fitted.link,
        "seed": fitted.seed,
        "base": forest.base.tolist(),
        "trees_per_round": forest.trees_per_round,
        "history": list(fitted.history),
        "initial": fitted.initial,
        "extras": {name: list(values.shape) for name, values in fitted.extras.items()},
        "chosen": dict(fitted.chosen),
        "has_offsets": fitted.has_offsets,
        "has_groups": fitted.has_groups,
        "seen": [[sketch.n_rows, sketch.n_repeated] for sketch in fitted.seen],
    }
    state: State = {
        "model": model,
        "arrays": {name: values.tobytes() for name, values in arrays.items()},
    }
    if isinstance(forest, Committee):  # only a pickle can hold these
        state["learners"] = forest.learners, forest.factors.tolist(), forest.classes is not None
    return state


def _migrated(state: State) -> tuple[State, dict[str, bytes]]:
    model, arrays = state["model"], state["arrays"]
    if state["format"] < 2:
        columns = [column | {"respelled": False} for column in model["columns"]]
        model = model | {"columns": columns, "extras": {}, "chosen": {}}
        arrays = arrays | {f"derived.{name}": b"" for name in [*_RECIPE_FIELDS, "keys", "values"]}
    if state["format"] < 3:
        model = model | {"has_offsets": False, "has_groups": False, "seen": []}
    return model, arrays


def migrated_parameters(parameters: dict[str, Any], number: int) -> dict[str, Any]:
    """Before format 3, a regressor held `alpha` and `power` whatever its loss, and `quantile`."""
    owners = {"quantile": "quantile", "alpha": "huber", "power": "tweedie"}
    if number >= 3 or not owners.keys() <= parameters.keys():
        return parameters
    if parameters["scoring"] == "neg_mean_tweedie_deviance":
        del owners["power"]
    return parameters | {name: None for name, loss in owners.items() if parameters["loss"] != loss}


def checksum(state: State) -> int:
    """Of a pickle's state, as the zip archive has for a file's. Foreign objects count as None."""
    arrays = state.get("arrays", {})
    rest = {key: value for key, value in state.items() if key != "checksum"}
    text = json.dumps(rest, skipkeys=True, default=lambda _: None)
    total = zlib.crc32(text.encode())
    for content in arrays.values():
        total = zlib.crc32(content, total)
    return total


def from_state(state: State) -> Fitted:
    try:
        model, arrays = _migrated(state)
        schema, base = _schema(model), np.array(_list(model["base"], float))
        classes, recipes = _classes(model, len(base)), _recipes(arrays, schema)
        forest: Forest
        if "learners" in state:
            learners, factors, votes = state["learners"]
            forest = Committee.of(learners, base, schema.n_features, classes if votes else None)
            forest = forest.weighed(np.array(factors))
        else:
            forest = _forest(model, arrays, base, schema.n_features + len(recipes.columns))
        _check_levels(forest, schema)
        history = {
            name: _array(arrays[f"history.{name}"], "<f8") for name in _list(model["history"], str)
        }
        _require(all(len(values) == forest.n_rounds for values in history.values()), "history")
        initial = {name: float(value) for name, value in model["initial"].items()}
        _require(type(model["seed"]) is int and 0 <= model["seed"] < 2**32, "seed")
        extras = {
            name: _array(arrays[f"extra.{name}"], "<f8").reshape(_list(shape, int))
            for name, shape in model["extras"].items()
        }
        link, seed, chosen = model["link"], model["seed"], dict(model["chosen"])
        return Fitted(
            *(schema, forest, link, classes, history, initial, seed, extras, recipes, chosen),
            has_offsets=bool(model["has_offsets"]),
            has_groups=bool(model["has_groups"]),
            seen=tuple(
                _sketch(arrays[f"seen.{k}"], *_list(sizes, int))
                for k, sizes in enumerate(model["seen"])
            ),
        )
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise ValueError(f"The model is damaged: {error!r}.") from error


def _require(holds: Any, part: str) -> None:
    if not holds:
        raise ValueError(f"invalid {part}")


def _list(items: Any, *kinds: type) -> list[Any]:
    _require(type(items) is list and set(map(type, items)) <= set(kinds), "list")
    return items


def _array(content: bytes, kind: str) -> Array:
    return np.frombuffer(content, kind).astype(np.dtype(kind).newbyteorder("="))


def _sketch(bits: bytes, n_rows: int, n_repeated: int) -> RowSketch:
    _require(len(bits) > 1 and 0 <= n_repeated <= n_rows <= MAX_ROWS, "sketch of rows")
    return RowSketch(_array(bits, "u1"), n_rows, n_repeated)


def _schema(model: State) -> Schema:
    n_features, labels, columns = model["n_features"], model["labels"], {}
    _require(type(n_features) is int and 0 < n_features <= MAX_FEATURES, "number of features")
    if labels is not None:
        labels = tuple(_list(labels, str))
        _require(len(set(labels)) == len(labels) == n_features, "column labels")
    _require(model["has_names"] in (False, labels is not None), "column labels")
    for column in _list(model["columns"], dict):
        feature, levels = column["feature"], column["levels"]
        _require(type(feature) is int and 0 <= feature < n_features, "column")
        _require(column["kind"] in get_args(Kind), "kind of column")
        _require(levels is not None or column["kind"] != "text", "levels")
        levels = None if levels is None else tuple(_list(levels, str, int, float, bool))
        columns[feature] = Column(
            column["kind"], levels, float(column["new_share"]), bool(column["respelled"])
        )
    return Schema(n_features, labels, bool(model["has_names"]), columns)


def _classes(model: State, n_outputs: int) -> Array | None:
    link = LINKS[model["link"]]
    _require((model["classes"] is not None) == link.gives_probabilities, "link")
    if model["classes"] is None:
        return None
    items = _list(model["classes"], str, int, float, bool)
    _require(model["class_type"] in _CLASS_TYPES and 0 < len(items) <= MAX_CLASSES, "classes")
    _require(len(items) * max(len(str(item)) for item in items) < _MAX_CLASS_CHARACTERS, "classes")
    _require(link.apply(np.ones((1, n_outputs))).shape == (1, len(items)), "number of outputs")
    with np.errstate(over="ignore"):
        return np.array(items, model["class_type"])


def _forest(model: State, arrays: dict[str, bytes], base: Floats, n_features: int) -> Forest:
    per_round = model["trees_per_round"]
    fields = {name: _array(arrays[name], kind) for name, kind in _NODE_FIELDS.items()}
    values, roots, first_output, level_sets = (
        _array(arrays[n], k) for n, k in _TREE_FIELDS.items()
    )
    nodes = np.zeros(len(fields["left"]), NODE)
    for name, field in fields.items():
        _require(len(field) == len(nodes), name)
        nodes[name] = field
    _require(len(nodes) and len(values) and len(first_output), "trees")
    trees = Trees(nodes, values.reshape(len(nodes), -1), roots, first_output, level_sets)

    _require(
        type(per_round) is int and per_round > 0 and len(first_output) % per_round == 0, "rounds"
    )
    _require(_within(first_output, 0, len(base) - trees.values.shape[1]), "outputs")
    _require(np.isfinite(base).all() and np.isfinite(values).all(), "leaf values")
    _require(_within(nodes["feature"], 0, n_features - 1), "features")
    _require(
        not np.isnan(nodes["threshold"]).any() and _within(nodes["gain"], 0, np.finfo(float).max),
        "splits",
    )
    _require(_within(nodes["n_words"], 0, 2**16 // WORD), "level sets")
    _require(
        _within(nodes["first_word"], 0, len(level_sets) - nodes["n_words"].astype(np.int64)),
        "level sets",
    )
    _check_shapes(trees)
    return Forest(base, trees, per_round, n_features)


def _recipes(arrays: dict[str, bytes], schema: Schema) -> Recipes:
    keys, values = _array(arrays["derived.keys"], "<i8"), _array(arrays["derived.values"], "<f8")
    columns = np.zeros(len(arrays["derived.kind"]) // 8, RECIPE)
    for name, kind in _RECIPE_FIELDS.items():
        columns[name] = _array(arrays[f"derived.{name}"], kind).reshape(columns[name].shape)
    _require(_within(columns["kind"], 0, COUNT), "derived columns")
    _require(_within(columns["features"], 0, schema.n_features - 1), "derived columns")
    by_level = schema.is_categorical[columns["features"]]
    _require((by_level == (columns["kind"] >= MEAN)[:, None]).all(), "derived columns")
    _require(_within(columns["n_keys"], by_level[:, 0], len(keys)), "statistics")
    _require(_within(columns["first_key"], 0, len(keys) - columns["n_keys"]), "statistics")
    _require(_within(columns["first_value"], 0, len(values) - columns["n_keys"]), "statistics")
    return Recipes(columns, keys, values)


def _check_levels(forest: Forest, schema: Schema) -> None:
    nodes = forest.trees.nodes
    splits = nodes[nodes["n_words"] > 0]
    n_levels = {k: len(c.levels or ()) for k, c in schema.columns.items()}
    limits = np.array([n_levels[feature] for feature in splits["feature"].tolist()], np.int64)
    room = limits - (splits["n_words"].astype(np.int64) - 1) * WORD  # for bits of the last word
    last_words = forest.trees.level_sets[splits["first_word"] + splits["n_words"] - 1]
    beyond = last_words >> room.clip(0, WORD - 1).astype(np.uint64)
    _require(((room >= WORD) | ((room >= 0) & (beyond == 0))).all(), "levels")


def _within(values: Array, low: Any, high: Any) -> bool:
    return bool(((low <= values) & (values <= high)).all())


def _check_shapes(trees: Trees) -> None:
    """Children follow their parent within its tree, and every node but a root has one parent."""
    roots, n_nodes = trees.roots, len(trees.nodes)
    _require(len(roots) == len(trees.first_output) + 1 and _within(roots, 0, n_nodes), "roots")
    sizes = np.diff(roots)
    _require(roots[0] == 0 and roots[-1] == n_nodes and (sizes > 0).all(), "roots")
    splits = np.flatnonzero(trees.nodes["left"])
    left = trees.nodes["left"][splits] + np.repeat(roots[:-1], sizes)[splits]
    _require(_within(left, splits + 1, np.repeat(roots[1:], sizes)[splits] - 2), "children")
    arrivals = np.bincount(np.concatenate([roots[:-1], left, left + 1]), minlength=n_nodes)
    _require((arrivals == 1).all(), "children")
