"""Bring the states and parameters of earlier formats up to date."""

from itertools import groupby
from typing import Any

import numpy as np

from fastboost.arrays import Array
from fastboost.features.target_encoding import COUNT
from fastboost.model.trees import NODE

_CALIBRATION = "calibration."
_OLD_MEAN, _OLD_COUNT = 3, 4  # the kinds of derived column after sum, product and ratio


def migrated(header: dict[str, Any], arrays: dict[str, bytes], number: int) -> tuple[Any, Any]:
    header, arrays = dict(header), dict(arrays)
    if number < 2:
        columns = [column | {"respelled": False} for column in header["columns"]]
        header |= {"columns": columns, "extras": {}, "chosen": {}}
    if number < 3:
        header |= {"has_offsets": False, "has_groups": False, "seen": []}
        header["transforms"] = _split_derived(arrays) if number == 2 else []
        header["calibration"] = _convert_calibration(header, arrays)
    return header, arrays


def migrated_parameters(parameters: dict[str, Any], number: int) -> dict[str, Any]:
    """Before format 3, a regressor held `alpha` and `power` whatever its loss, and `quantile`."""
    owners = {"quantile": "quantile", "alpha": "huber", "power": "tweedie"}
    if number >= 3 or not owners.keys() <= parameters.keys():
        return parameters
    if parameters["scoring"] == "neg_mean_tweedie_deviance":
        del owners["power"]
    return parameters | {name: None for name, loss in owners.items() if parameters["loss"] != loss}


def _split_derived(arrays: dict[str, bytes]) -> list[str]:
    """Format 2 had one list of derived columns. Each run of a kind becomes a transform."""
    kinds, transforms = np.frombuffer(arrays["derived.kind"], "<i8"), list[str]()

    def field(name: str) -> Array:
        return np.frombuffer(arrays[f"derived.{name}"], "<i8").reshape(len(kinds), -1)

    for is_encoding, run in groupby(range(len(kinds)), lambda k: kinds[k] >= _OLD_MEAN):
        rows, prefix = list(run), f"transform.{len(transforms)}."
        own = {"sources": field("features")}
        if is_encoding:
            own |= {name: field(name) for name in ("first_key", "n_keys", "first_value")}
            own["output"] = np.where(field("kind") == _OLD_COUNT, COUNT, field("output"))
            arrays |= {prefix + name: arrays[f"derived.{name}"] for name in ("keys", "values")}
        else:
            own |= {"operation": kinds, "centres": field("centres"), "scales": field("scales")}
        arrays |= {prefix + name: v[rows].astype("<i8").tobytes() for name, v in own.items()}
        transforms.append("target_encoding" if is_encoding else "arithmetic")
    return transforms


def _convert_calibration(header: dict[str, Any], arrays: dict[str, bytes]) -> Any:
    """Format 2 kept a calibration among the extras, with every number as a float."""
    extras = header["extras"]
    header["extras"] = {n: shape for n, shape in extras.items() if not n.startswith(_CALIBRATION)}
    kinds = {n: NODE[n] for n in NODE.names or ()} | {"roots": "<i8", "level_sets": "<u4"}
    for name in extras.keys() - header["extras"].keys():
        kind = np.dtype(kinds.get(name.removeprefix(_CALIBRATION), "<f8")).newbyteorder("<")
        with np.errstate(invalid="ignore"):
            arrays[name] = np.frombuffer(arrays[f"extra.{name}"], "<f8").astype(kind).tobytes()
    if roots := arrays.get("calibration.roots"):
        outputs = np.arange(len(roots) // 8 - 1) % max(len(arrays["calibration.leans"]) // 8, 1)
        arrays["calibration.first_output"] = outputs.astype("<i8").tobytes()
    flag = arrays.get("calibration.has_offsets")
    return None if flag is None else {"has_offsets": any(flag)}
