"""Where a slope is 0: the constant that a fit starts from, and the step of a line search."""

from collections.abc import Callable

import numpy as np

from fastboost.records import Floats

_MOST_STEPS = 200


def find_root(
    sums_at: Callable[[Floats], tuple[Floats, Floats]],
    start: Floats,
    within: tuple[float, float] = (-np.inf, np.inf),
    coupled: bool = False,
) -> Floats:
    """Where each output's gradients sum to 0. `sums_at` gives those sums, and the hessians'.

    Newton's method, which falls back on doubling its reach until the root is bracketed, and then
    on bisection. Outputs that are `coupled`, as in a softmax, move each other's roots, so they
    only take short Newton steps.
    """
    at, reach, last = start, 1.0, np.inf * np.ones_like(start)
    low, high = (np.full_like(start, bound) for bound in within)
    for _ in range(_MOST_STEPS):
        gradients, hessians = sums_at(at)
        steps = -gradients / np.maximum(hessians, 1e-100)
        to = at + np.clip(steps, -reach, reach)
        if not coupled:
            low, high = np.where(gradients < 0, at, low), np.where(gradients > 0, at, high)
            is_settling = (abs(gradients) <= last / 2) & (low <= to) & (to <= high)
            widest = at - reach, at + reach
            halfway = (np.maximum(low, widest[0]) + np.minimum(high, widest[1])) / 2
            to = np.where(is_settling | (abs(steps) <= 1e-13 * abs(at)), to, halfway)
            reach, last = 2 * reach, abs(gradients)
        if (abs(to - at) <= 1e-13 * np.maximum(abs(at), 1e-3)).all():
            return to
        at = to
    return at
