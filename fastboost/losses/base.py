"""What gradient boosting needs of a loss."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

from fastboost.records import Array, Floats


class Loss(ABC):
    n_outputs = 1
    max_step = math.inf  # the bound on a leaf's Newton step

    differentiate: Callable[..., None]
    """The loss's kernel, wrapped by `fastboost.kernels.derivatives.over_blocks`."""

    @abstractmethod
    def best_constant(self, targets: Array, weights: Floats | None) -> Floats:
        """The score for each output that minimises the loss."""
