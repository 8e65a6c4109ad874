"""One tree, drawn from left to right so that long names have room."""

from dataclasses import dataclass, field
from typing import Any, Self

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.font_manager import FontProperties
from matplotlib.patches import FancyBboxPatch
from matplotlib.textpath import text_to_path

from fastboost.data.schema import Column
from fastboost.estimators.adaboost import WeakTree
from fastboost.model.forest import Forest
from fastboost.model.model import Model
from fastboost.objectives.output import LABEL_SHARES, SHARES
from fastboost.parameters import NONE, integer
from fastboost.plotting.display import LITERAL, Display, one_line, read_model, spell

_MOST_ITEMS = 4
_MOST_NODES = 511
_BRANCHES = ("yes", "no or missing"), ("yes or missing", "no")

# The tree is laid out in points, at this size of font.
_FONT, _BOX_HEIGHT, _ROW_HEIGHT, _PADDING, _GAP, _TITLE_HEIGHT = 9, 26, 32, 6, 72, 22
_MOST_INCHES = 120


@dataclass(eq=False)
class Node:
    """A split has two `children`: for yes and for no. A branch that is cut short has none."""

    number: int  # as `apply` gives it
    text: str
    n_rows: int
    branch: str  # the answer that leads here
    color: str | None = None  # of a leaf
    children: list["Node"] = field(default_factory=list)


def describe(model: Model, number: int, max_depth: int | None) -> list[Node]:
    """The nodes down to `max_depth`, level by level."""
    tree = model.forest.tree(number)
    records = tree.trees.nodes
    queue = [(Node(0, "", int(records["n_rows"][0]), ""), 0)]
    for node, depth in queue:
        record = records[node.number]
        if not record["left"]:
            node.text, node.color = _answer(model, number, node.number)
        elif depth == max_depth:
            node.text = f"… {_count_leaves(tree, node.number):,} leaves"
        else:
            node.text = _question(model, tree, node.number)
            for child, branch in enumerate(_BRANCHES[int(record["missing_left"])], record["left"]):
                node.children.append(Node(child, "", int(records["n_rows"][child]), branch))
                queue.append((node.children[-1], depth + 1))
        if len(queue) > _MOST_NODES:
            raise ValueError(
                f"This tree is too large to draw whole. Set max_depth={depth} or less."
            )
    return [node for node, _ in queue]


def title(model: Model, number: int) -> str:
    """Which tree this is, and what its leaves count towards."""
    forest, classes = model.forest, model.classes
    if not model.record.history:
        return f"Tree {number} of a forest of {forest.n_trees}" if forest.n_trees > 1 else ""
    round_, place = divmod(number, forest.trees_per_round)
    if "epsilon" in model.record.history:
        return f"Round {round_ + 1}, with alpha {model.record.history['alpha'][round_]:.3g}"
    n_members, output = model.record.chosen.get("n_members", 1), forest.trees.first_output[number]
    if forest.trees.values.shape[1] > 1:
        owner = "s of the classes"
    elif classes is not None and not model.output.has_several_labels:
        owner = f" of class {one_line(classes[output if len(forest.base) > 1 else -1])}"
    else:
        owner = f" of output {output}" if len(forest.base) > 1 else ""
    member = f", member {place * n_members // forest.trees_per_round + 1}" * (n_members > 1)
    return f"Round {round_ + 1}{member}: added to the raw score{owner}"


@dataclass(eq=False, repr=False)
class TreeDisplay(Display):
    """A box for each of `nodes`, which go level by level from the root."""

    nodes: list[Node]
    title: str = ""

    @classmethod
    def from_estimator(
        cls, model: Any, *, tree: int = 0, max_depth: int | None = 3, ax: Axes | None = None
    ) -> Self:
        """Draw the `tree`-th tree, as `apply` counts them, down to `max_depth` splits."""
        shown = read_model(model)
        if not shown.forest.n_trees:
            raise ValueError(f"This {type(model).__name__} holds other learners, not trees.")
        integer(0, shown.forest.n_trees - 1).check("tree", tree)
        (integer(1) | NONE).check("max_depth", max_depth)
        return cls(describe(shown, tree, max_depth), title(shown, tree)).plot(ax)

    def _new_axes(self) -> Axes:
        width, height = self._size(self._boxes())
        per_inch = max(72, width / _MOST_INCHES, height / _MOST_INCHES)
        return plt.figure(figsize=(width / per_inch, height / per_inch)).add_axes((0, 0, 1, 1))

    def _draw(self, ax: Axes) -> None:
        boxes = self._boxes()
        width, height = self._size(boxes)
        scale = min(ax.bbox.width / width, ax.bbox.height / height) * 72 / ax.figure.dpi
        ax.set(xlim=(0, width), ylim=(height, 0), aspect="equal")
        ax.set_axis_off()

        def write(x: float, y: float, text: str, size: float = 1, **style: Any) -> None:
            ax.text(x, y, text, fontsize=_FONT * scale * size, va="baseline", **LITERAL, **style)

        write(_PADDING, 15, self.title, 1.1)
        for node, (left, right, y) in boxes.items():
            corner, middle = (left, y - _BOX_HEIGHT / 2), (left + right) / 2
            fill = to_rgba(node.color, 0.25) if node.color else "white"
            outline = "-" if node.color or node.children else ":"
            style: dict[str, Any] = {"fc": fill, "ec": "0.4", "lw": 0.8 * scale, "ls": outline}
            shape = "round,pad=0,rounding_size=4"
            ax.add_patch(FancyBboxPatch(corner, right - left, _BOX_HEIGHT, shape, **style))
            write(middle, y - 2, node.text, ha="center")
            write(middle, y + 9, _rows(node), 0.8, ha="center", color="0.35")
            for child in node.children:
                end, _, child_y = boxes[child]
                fork = end - _GAP + 8
                ax.plot([right, fork, fork, end], [y, y, child_y, child_y], "0.4", lw=0.8 * scale)
                write(fork + 3, child_y - 3, child.branch, 0.8, color="0.35")

    def _boxes(self) -> dict[Node, tuple[float, float, float]]:
        """Each node's left, right and middle height. The ends of branches have a row each."""
        boxes, n_rows = {}, 0

        def place(node: Node, left: float) -> float:
            nonlocal n_rows
            right = left + max(_width(node.text), 0.8 * _width(_rows(node))) + 2 * _PADDING
            if node.children:
                y = sum(place(child, right + _GAP) for child in node.children) / 2
            else:
                y, n_rows = _TITLE_HEIGHT + (n_rows + 0.5) * _ROW_HEIGHT, n_rows + 1
            boxes[node] = left, right, y
            return y

        place(self.nodes[0], _PADDING)
        return boxes

    def _size(self, boxes: dict[Node, tuple[float, float, float]]) -> tuple[float, float]:
        _, rights, heights = zip(*boxes.values(), strict=True)
        width = max(*rights, 1.1 * _width(self.title) + _PADDING) + _PADDING
        return width, max(heights) + _ROW_HEIGHT / 2 + 2


def _question(model: Model, tree: Forest, node: int) -> str:
    record = tree.trees.nodes[node]
    feature = int(record["feature"])
    name = one_line(model.feature_names[feature])
    column = model.schema.columns.get(feature, Column())
    if not record["n_words"]:
        if record["threshold"] == np.inf:
            return f"{name} is not missing"
        return f"{name} ≤ {spell(float(record['threshold']), column.kind)}"
    levels = [spell((column.levels or ())[k], column.kind) for k in tree.left_levels(node)]
    if not levels:
        return f"{name} is missing"
    return f"{name} = {levels[0]}" if len(levels) == 1 else f"{name} in {{{_some(levels)}}}"


def _answer(model: Model, number: int, leaf: int) -> tuple[str, str]:
    """A leaf's text and colour."""
    values = model.forest.tree(number).trees.values[leaf]
    if "train_loss" in model.record.history:  # gradient boosting
        top = values.argmax() if len(values) > 1 else int(values[0] > 0)
        return _some([f"{value:+.4g}" for value in values]), f"C{top}"
    if not model.record.history:  # a forest holds each tree's part of the mean
        values = values * model.forest.n_trees
    if model.classes is None or model.output is LABEL_SHARES:
        return _some([f"{value:.4g}" for value in values]), "C2"
    if model.output is SHARES:
        top, share = values.argmax(), f": {values.max():.0%}"
    else:
        top, share = np.searchsorted(model.classes, WeakTree(model, number).answers[leaf]), ""
    return f"class {one_line(model.classes[top])}{share}", f"C{top}"


def _some(items: list[str]) -> str:
    more = [f"… {len(items) - _MOST_ITEMS:,} more"] * (len(items) > _MOST_ITEMS)
    return ", ".join(items[:_MOST_ITEMS] + more)


def _count_leaves(tree: Forest, node: int) -> int:
    left, below = tree.trees.nodes["left"], [node]
    for one in below:
        below += [left[one], left[one] + 1] if left[one] else []
    return (len(below) + 1) // 2


def _rows(node: Node) -> str:
    return f"{node.n_rows:,} row{'s' * (node.n_rows != 1)}"


def _width(text: str) -> float:
    width, *_ = text_to_path.get_text_width_height_descent(text, FontProperties(size=_FONT), False)
    return 1.06 * width  # hinting widens small type
