"""One tree, drawn from left to right so that long names have room."""

from dataclasses import dataclass
from typing import Any, Self

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.font_manager import FontProperties
from matplotlib.patches import FancyBboxPatch
from matplotlib.textpath import text_to_path

from fastboost.estimators.parameters import NONE, integer
from fastboost.plotting.display import Display
from fastboost.plotting.nodes import Node, describe, title
from fastboost.plotting.reading import read_model
from fastboost.plotting.text import LITERAL

# The tree is laid out in points, at this size of font.
_FONT, _BOX_HEIGHT, _ROW_HEIGHT, _PADDING, _GAP, _TITLE_HEIGHT = 9, 26, 32, 6, 72, 22
_MOST_INCHES = 120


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
        fitted = read_model(model)
        if not fitted.forest.n_trees:
            raise ValueError(f"This {type(model).__name__} holds other learners, not trees.")
        integer(0, fitted.forest.n_trees - 1).check("tree", tree)
        (integer(1) | NONE).check("max_depth", max_depth)
        return cls(describe(fitted, tree, max_depth), title(fitted, tree)).plot(ax)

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


def _rows(node: Node) -> str:
    return f"{node.n_rows:,} row{'s' * (node.n_rows != 1)}"


def _width(text: str) -> float:
    width, *_ = text_to_path.get_text_width_height_descent(text, FontProperties(size=_FONT), False)
    return 1.06 * width  # hinting widens small type
