"""Put a tree into words: what each split asks, and what each leaf answers."""

from dataclasses import dataclass, field

import numpy as np

from fastboost.data.columns import Column
from fastboost.estimators.members import WeakTree
from fastboost.model.fitted import Fitted
from fastboost.model.forest import Forest
from fastboost.plotting.text import one_line, spell

_MOST_ITEMS = 4
_MOST_NODES = 511
_BRANCHES = ("yes", "no or missing"), ("yes or missing", "no")


@dataclass(eq=False)
class Node:
    """A split has two `children`: for yes and for no. A branch that is cut short has none."""

    number: int  # as `apply` gives it
    text: str
    n_rows: int
    branch: str  # the answer that leads here
    color: str | None = None  # of a leaf
    children: list["Node"] = field(default_factory=list)


def describe(fitted: Fitted, number: int, max_depth: int | None) -> list[Node]:
    """The nodes down to `max_depth`, level by level."""
    tree = fitted.forest.tree(number)
    records = tree.trees.nodes
    queue = [(Node(0, "", int(records["n_rows"][0]), ""), 0)]
    for node, depth in queue:
        record = records[node.number]
        if not record["left"]:
            node.text, node.color = _answer(fitted, number, node.number)
        elif depth == max_depth:
            node.text = f"… {_count_leaves(tree, node.number):,} leaves"
        else:
            node.text = _question(fitted, tree, node.number)
            for child, branch in enumerate(_BRANCHES[int(record["missing_left"])], record["left"]):
                node.children.append(Node(child, "", int(records["n_rows"][child]), branch))
                queue.append((node.children[-1], depth + 1))
        if len(queue) > _MOST_NODES:
            raise ValueError(
                f"This tree is too large to draw whole. Set max_depth={depth} or less."
            )
    return [node for node, _ in queue]


def title(fitted: Fitted, number: int) -> str:
    """Which tree this is, and what its leaves count towards."""
    forest, classes = fitted.forest, fitted.classes
    if not fitted.history:
        return f"Tree {number} of a forest of {forest.n_trees}" if forest.n_trees > 1 else ""
    round_, place = divmod(number, forest.trees_per_round)
    if "epsilon" in fitted.history:
        return f"Round {round_ + 1}, with alpha {fitted.history['alpha'][round_]:.3g}"
    n_members, output = fitted.chosen.get("n_members", 1), forest.trees.first_output[number]
    if forest.trees.values.shape[1] > 1:
        owner = "s of the classes"
    elif classes is not None and fitted.link != "labels":
        owner = f" of class {one_line(classes[output if len(forest.base) > 1 else -1])}"
    else:
        owner = f" of output {output}" if len(forest.base) > 1 else ""
    member = f", member {place * n_members // forest.trees_per_round + 1}" * (n_members > 1)
    return f"Round {round_ + 1}{member}: added to the raw score{owner}"


def _question(fitted: Fitted, tree: Forest, node: int) -> str:
    record = tree.trees.nodes[node]
    feature = int(record["feature"])
    name, column = (
        one_line(fitted.feature_names[feature]),
        fitted.schema.columns.get(feature, Column()),
    )
    if not record["n_words"]:
        if record["threshold"] == np.inf:
            return f"{name} is not missing"
        return f"{name} ≤ {spell(float(record['threshold']), column.kind)}"
    levels = [spell((column.levels or ())[k], column.kind) for k in tree.left_levels(node)]
    if not levels:
        return f"{name} is missing"
    return f"{name} = {levels[0]}" if len(levels) == 1 else f"{name} in {{{_some(levels)}}}"


def _answer(fitted: Fitted, number: int, leaf: int) -> tuple[str, str]:
    """A leaf's text and colour."""
    values = fitted.forest.tree(number).trees.values[leaf]
    if "train_loss" in fitted.history:  # gradient boosting
        top = values.argmax() if len(values) > 1 else int(values[0] > 0)
        return _some([f"{value:+.4g}" for value in values]), f"C{top}"
    if not fitted.history:  # a forest holds each tree's part of the mean
        values = values * fitted.forest.n_trees
    if fitted.classes is None or fitted.link == "label_shares":
        return _some([f"{value:.4g}" for value in values]), "C2"
    if fitted.link == "shares":
        top, share = values.argmax(), f": {values.max():.0%}"
    else:
        top, share = np.searchsorted(fitted.classes, WeakTree(fitted, number).answers[leaf]), ""
    return f"class {one_line(fitted.classes[top])}{share}", f"C{top}"


def _some(items: list[str]) -> str:
    more = [f"… {len(items) - _MOST_ITEMS:,} more"] * (len(items) > _MOST_ITEMS)
    return ", ".join(items[:_MOST_ITEMS] + more)


def _count_leaves(tree: Forest, node: int) -> int:
    left, below = tree.trees.nodes["left"], [node]
    for one in below:
        below += [left[one], left[one] + 1] if left[one] else []
    return (len(below) + 1) // 2
