"""Read `monotonic_cst` and `interaction_cst`."""

from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

import numpy as np

from fastboost.data.schema import Schema
from fastboost.records import Constraints, Ints

_MOST_FEATURES = {"no_interactions": 1, "pairwise": 2}


def read_constraints(monotonic: Any, interactions: Any, schema: Schema) -> Constraints:
    directions = None if monotonic is None else _directions(monotonic, schema)
    if interactions is None:
        return Constraints(directions)
    if isinstance(interactions, str) and interactions in _MOST_FEATURES:
        everything = np.ones((1, schema.n_features), np.bool_)
        return Constraints(directions, everything, _MOST_FEATURES[interactions])
    if not _is_list(interactions) or not all(map(_is_list, interactions)):
        raise ValueError(
            "interaction_cst must be 'pairwise', 'no_interactions', or a list of lists of "
            f"features; got {interactions!r}."
        )
    groups = np.zeros((len(interactions) + 1, schema.n_features), np.bool_)
    for group, features in zip(groups, interactions, strict=False):
        group[[_position(feature, schema, "interaction_cst") for feature in features]] = True
    groups[-1] = ~groups.any(axis=0)  # the features in no group form one more
    return Constraints(directions, groups)


def _directions(monotonic: Any, schema: Schema) -> Ints | None:
    if hasattr(monotonic, "to_dict"):  # a pandas Series names its features
        monotonic = monotonic.to_dict()
    if (
        _is_list(monotonic)
        and not isinstance(monotonic, Mapping)
        and len(monotonic) == schema.n_features
    ):
        monotonic = dict(enumerate(monotonic))
    if not isinstance(monotonic, Mapping) or any(
        np.ndim(v) or v not in (-1, 0, 1) for v in monotonic.values()
    ):
        raise ValueError(
            f"monotonic_cst must be a list of {schema.n_features} values from -1, 0 and 1, or a "
            f"dict of them by feature; got {monotonic!r}."
        )
    directions = np.zeros(schema.n_features, np.int64)
    for feature, direction in monotonic.items():
        position = _position(feature, schema, "monotonic_cst")
        if direction and schema.is_categorical[position]:
            raise ValueError(f"monotonic_cst orders feature {feature!r}, which is categorical.")
        directions[position] = direction
    return directions if directions.any() else None


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and hasattr(value, "__len__") and not isinstance(value, str)


def _position(feature: Any, schema: Schema, parameter: str) -> int:
    if isinstance(feature, str) and feature in (schema.labels or ()):
        return (schema.labels or ()).index(feature)
    is_index = isinstance(feature, Integral) and not isinstance(feature, bool)
    if is_index and 0 <= feature < schema.n_features:
        return int(feature)
    raise ValueError(f"{parameter} has the feature {feature!r}, which X does not have.")
