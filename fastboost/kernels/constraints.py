"""Monotonic and interaction constraints on a growing tree."""

from typing import Any

from fastboost.jit import inner
from fastboost.records import Array, Bools, Ints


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
