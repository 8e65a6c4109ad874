"""A synthetic rigid object, a letter F, and clutter to find it in."""

import numpy as np
from scipy.ndimage import gaussian_filter, zoom

SHAPE = 14, 11


def letter():
    pixels = np.zeros(SHAPE)
    pixels[2:12, 2:4] = pixels[2:4, 2:9] = pixels[6:8, 2:7] = 1
    return pixels


def clutter(generator, *shape):
    pixels = gaussian_filter(generator.normal(size=shape), 1.5, axes=(-2, -1))
    return 0.4 + pixels / pixels.std() / 6


def training_set(n_each=60, seed=0):
    generator = np.random.default_rng(seed)
    windows, is_object = clutter(generator, 2 * n_each, *SHAPE), np.arange(2 * n_each) < n_each
    windows[is_object] += 0.6 * letter()
    return windows, is_object, [clutter(generator, 90, 120) for _ in range(2)]


def scene(places, shape=(120, 160), seed=1):
    """Clutter with a letter at each (x, y, scale), and their boxes."""
    image, boxes = clutter(np.random.default_rng(seed), *shape), []
    for x, y, scale in places:
        drawn = zoom(letter(), scale, order=1, grid_mode=True, mode="nearest")
        image[y : y + len(drawn), x : x + drawn.shape[1]] += 0.6 * drawn
        boxes.append((x, y, *drawn.shape[::-1]))
    return image, np.array(boxes)
