"""Monotonic and interaction constraints on a growing tree."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from fastboost.arrays import Array, Bools, Ints
from fastboost.data.schema import Schema
from fastboost.jit import inner

_MOST_FEATURES = {"no_interactions": 1, "pairwise": 2}


class Constraints(NamedTuple):
    """Each is None if there is no such constraint."""

    directions: Ints | None = None  # [feature]: 1 for rising, -1 for falling, else 0
    groups: Bools | None = None  # [group, feature]: a branch's features must share a group
    most_features: int = 2**62  # in a branch, if there are groups


@inner
def exists(value: Any) -> bool:
    return value is not None


@inner
def direction_of(directions: Ints | None, feature: int) -> int | None:
    if directions is None:
        return None
    return directions[feature]


@inner
def or_zero(direction: int | None) -> int:
    if direction is None:
        return 0
    return direction


@inner
def bound_children(tree: Array, node: int, direction: int) -> None:
    """Hand a node's bounds down. With a direction, the middle of their values parts the children.

    Every leaf on one side then stays below every leaf on the other, whatever splits follow.
    """
    parent = tree[node]
    left, right = tree[parent.left], tree[parent.left + 1]
    middle = max(parent.low, min((left.value + right.value) / 2, parent.high))
    for child, sign in (left, direction), (right, -direction):
        child.low = middle if sign < 0 else parent.low
        child.high = middle if sign > 0 else parent.high
        child.value = max(child.low, min(child.value, child.high))


@inner
def average_upward(tree: Array) -> None:
    """Give each split the mean of its leaves' values, by rows."""
    for number in range(len(tree) - 1, -1, -1):
        node = tree[number]
        if node.left:
            left, right = tree[node.left], tree[node.left + 1]
            node.value = (left.value * left.n_rows + right.value * right.n_rows) / node.n_rows


@inner
def allow_features(
    tree: Array, node: int, groups: Bools | None, most_features: int, branch: Ints, allowed: Bools
) -> None:
    """Mark the features that share a group with all those on the way to a node."""
    for feature in range(len(allowed)):
        allowed[feature] = groups is None
    if groups is None:
        return
    n_used = 0
    while node:
        node = tree[node].parent
        if not allowed[tree[node].feature]:
            allowed[tree[node].feature], branch[n_used] = True, tree[node].feature
            n_used += 1
    if n_used < most_features:
        for group in range(len(groups)):
            fits = True
            for k in range(n_used):
                fits &= groups[group, branch[k]]
            for feature in range(len(allowed) if fits else 0):
                allowed[feature] |= groups[group, feature]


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
        group[[schema.position(feature, "interaction_cst") for feature in features]] = True
    groups[-1] = ~groups.any(axis=0)  # the features in no group form one more
    return Constraints(directions, groups)


def _directions(monotonic: Any, schema: Schema) -> Ints | None:
    if hasattr(monotonic, "to_dict"):  # a pandas Series names its features
        monotonic = monotonic.to_dict()
    is_by_position = _is_list(monotonic) and not isinstance(monotonic, Mapping)
    if is_by_position and len(monotonic) == schema.n_features:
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
        position = schema.position(feature, "monotonic_cst")
        if direction and schema.is_categorical[position]:
            raise ValueError(f"monotonic_cst orders feature {feature!r}, which is categorical.")
        directions[position] = direction
    return directions if directions.any() else None


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and hasattr(value, "__len__") and not isinstance(value, str)
