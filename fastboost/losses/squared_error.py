"""Half the squared error."""

import numpy as np

from fastboost.kernels.derivatives import Targets, over_blocks
from fastboost.losses.base import Loss
from fastboost.records import Array, Floats


@over_blocks
def _squared_error(rows: Targets, start: int, stop: int, losses: Floats, _: Floats) -> None:
    targets, scores = rows.targets[start:stop], rows.scores[0, start:stop]
    derivatives = rows.derivatives[0, 2 * start :]
    for row in range(len(targets)):
        error = scores[row] - targets[row]
        derivatives[2 * row], derivatives[2 * row + 1] = error, 1.0
        losses[row] = error * error / 2


class SquaredError(Loss):
    differentiate = staticmethod(_squared_error)

    def best_constant(self, targets: Array, weights: Floats | None) -> Floats:
        # Measured from one of the targets, a constant target comes back exactly.
        return targets[:1] + np.average(targets - targets[0], weights=weights)
