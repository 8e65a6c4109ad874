"""Slide a cascade over an image. `LANES` neighbouring windows go on until the last is rejected.

Pixels are whole numbers under 2**16, and integral images wrap, so a window's sums are exact
however large the image is.
"""

from typing import Any, NamedTuple

import numpy as np

from fastboost.jit import inner, kernel
from fastboost.jit.simd import as_int, lowest_bit
from fastboost.jit.wide_lanes import LANES, load, mask_of, store, to_float32, where
from fastboost.kernels.haar import feature_sum
from fastboost.records import Array, Ints

VOTE = np.dtype(
    [
        ("net_area", np.float32),  # what the feature sums to on a window of ones
        ("threshold", np.float32),  # in the window's standard deviations
        ("low", np.float32),  # the vote of values up to and including it
        ("high", np.float32),
    ]
)


class Stages(NamedTuple):
    height: int
    width: int
    features: Array  # [stump] of PLACED
    votes: Array  # [stump] of VOTE
    ends: Ints  # [stage]: the stumps up to its end
    thresholds: Array  # [stage], float32: what the score so far must exceed


class Sums(NamedTuple):
    """Scratch space. Rows have `LANES` columns to spare."""

    integral: Array  # [y + 1, x + 1], int32
    squares: Ints  # [(y + 1) % (window height + 1), x + 1]: the integral of the squares
    means: Array  # [x], float32: with the next two, for one row of windows
    deviations: Array
    scores: Array


@kernel
def scan(
    pixels: Array, stages: Stages, least_deviation: float, sums: Sums, places: Array, scores: Array
) -> int:
    """List the windows that pass every stage, as `y * image width + x`. Return their number."""
    n_columns, count = pixels.shape[1] - stages.width + 1, 0
    for x in range(pixels.shape[1] + 1):
        sums.integral[0, x] = sums.squares[0, x] = 0
    for bottom in range(1, len(pixels) + 1):
        _integrate(pixels[bottom - 1], bottom, sums)
        top = bottom - stages.height
        if top < 0:
            continue
        _measure_contrast(stages, top, n_columns, sums)
        for x in range(0, n_columns, LANES):
            alive = mask_of(load(sums.deviations, x) > least_deviation)
            alive = _survivors(stages, sums, top, x, alive)
            while alive:
                column = x + lowest_bit(alive)
                places[count], scores[count] = top * pixels.shape[1] + column, sums.scores[column]
                count, alive = count + 1, alive & (alive - np.uint64(1))
    return count


@inner
def _integrate(pixels: Array, y: int, sums: Sums) -> None:
    above, row = sums.integral[y - 1], sums.integral[y]
    squares_above = sums.squares[(y - 1) % len(sums.squares)]
    squares = sums.squares[y % len(sums.squares)]
    total = total_squares = row[0] = squares[0] = 0
    for x in range(len(pixels)):
        value = as_int(pixels[x])
        total, total_squares = total + value, total_squares + value * value
        row[x + 1], squares[x + 1] = above[x + 1] + total, squares_above[x + 1] + total_squares


@inner
def _measure_contrast(stages: Stages, top: int, n_columns: int, sums: Sums) -> None:
    bottom, width, area = top + stages.height, np.uint64(stages.width), stages.height * stages.width
    upper, lower, share = sums.integral[top], sums.integral[bottom], np.float32(1 / area)
    upper_squares = sums.squares[top % len(sums.squares)]
    lower_squares = sums.squares[bottom % len(sums.squares)]
    for x in range(np.uint64(n_columns)):
        total = np.int32(_between(upper, lower, x, x + width))
        spread = area * _between(upper_squares, lower_squares, x, x + width) - total * total
        sums.means[x] = np.float32(total) * share
        sums.deviations[x] = np.sqrt(np.float32(spread)) * share
    for x in range(n_columns, n_columns + LANES):  # no contrast, so these lanes start rejected
        sums.means[x] = sums.deviations[x] = 0


@inner
def _between(upper: Array, lower: Array, left: Any, right: Any) -> int:
    return lower[right] - lower[left] - upper[right] + upper[left]


@inner
def _survivors(stages: Stages, sums: Sums, top: int, x: int, alive: Any) -> Any:
    """Narrow a mask of windows to those that pass every stage, and store their scores."""
    mean, deviation, score = load(sums.means, x), load(sums.deviations, x), np.float32(0)
    window, first = top * sums.integral.shape[1] + x, np.uint64(0)
    for stage in range(len(stages.ends)):
        if not alive:
            return alive
        end = np.uint64(stages.ends[stage])
        for stump in range(first, end):
            vote = stages.votes[stump]
            value = to_float32(feature_sum(sums.integral, window, stages.features[stump]))
            limit = mean * vote.net_area + deviation * vote.threshold
            score += where(value <= limit, vote.low, vote.high)
        alive, first = alive & mask_of(score > stages.thresholds[stage]), end
    store(sums.scores, x, score)
    return alive
