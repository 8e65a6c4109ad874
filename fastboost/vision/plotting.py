"""Pictures of a detector's features and boxes, as in `fastboost.plotting`. Needs matplotlib."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from fastboost.arrays import Array, Floats, Ints
from fastboost.parameters import integer
from fastboost.plotting.display import Display, Panels, read_model
from fastboost.vision.detector import CascadeDetector
from fastboost.vision.features import CELLS
from fastboost.vision.pixels import read_image, read_windows


@dataclass(eq=False, repr=False)
class FeatureDisplay(Panels):
    """The feature of each of `rounds` over `window`: white cells are added, black subtracted."""

    rounds: list[int]
    features: Ints
    window: Floats

    @classmethod
    def from_estimator(
        cls, detector: CascadeDetector, windows: Any = None, *, top: int = 8, ax: Any = None
    ) -> Self:
        """Draw the first `top` features that were chosen, over the mean of `windows` if given."""
        read_model(detector, CascadeDetector)
        integer(1, 100).check("top", top)
        features, shape = detector.features_[:top], detector.window_shape_
        window = np.zeros(shape) if windows is None else read_windows(windows, shape).mean(axis=0)
        return cls(list(range(1, len(features) + 1)), features, window).plot(ax)

    def _draw(self, ax: Axes, panel: int) -> None:
        is_blank = np.ptp(self.window) == 0
        _show(ax, self.window, (self.window[0, 0] - 1, self.window[0, 0] + 1) if is_blank else None)
        kind, x, y, width, height = self.features[panel]
        wide, tall = (width, height) / CELLS[kind]
        for column, row in np.ndindex(*CELLS[kind]):
            corner, color = (x + column * wide, y + row * tall), "kw"[(column + row) % 2]
            ax.add_patch(Rectangle(corner, wide, tall, facecolor=(color, 0.75), edgecolor="C1"))
        ax.set_title(f"Round {self.rounds[panel]}")


@dataclass(eq=False, repr=False)
class BoxDisplay(Display):
    """An image with `boxes`, which are rows of (x, y, width, height)."""

    image: Array
    boxes: Ints

    @classmethod
    def from_estimator(
        cls, detector: CascadeDetector, image: Any, *, ax: Axes | None = None, **options: Any
    ) -> Self:
        """Draw what `detector.detect(image, **options)` finds."""
        read_model(detector, CascadeDetector)
        boxes = detector.detect(image, **options)
        return cls(np.asarray(image), boxes).plot(ax)

    def _draw(self, ax: Axes) -> None:
        image, grey = np.asarray(self.image), read_image(self.image)
        if image.ndim == 3 and image.shape[2] > 1:  # matplotlib clips colours outside 0 to 1
            colors = image[..., :3].astype(np.float64)
            _show(ax, (colors - colors.min()) / (np.ptp(colors) or 1))
        else:
            _show(ax, grey)
        for x, y, width, height in self.boxes:
            ax.add_patch(Rectangle((x, y), width, height, fill=False, color="lime", linewidth=2))


def _show(ax: Axes, pixels: Array, limits: tuple[float, float] | None = None) -> None:
    """With pixel (y, x) from x to x + 1, as boxes count."""
    ax.imshow(pixels, cmap="gray", clim=limits, extent=(0, pixels.shape[1], len(pixels), 0))
    ax.set(xticks=[], yticks=[])
