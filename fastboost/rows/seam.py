"""What a holder of training rows offers. `ThreadRows` holds them in this process."""

from typing import NamedTuple, Protocol

from fastboost.records import Array, FixedPoint, Ints


class Losses(NamedTuple):
    """Weighted mean losses at the current scores."""

    train: float
    validation: float | None


class TreeRows(Protocol):
    """The rows as the grower sees them during one tree, an array of GROWING_NODE.

    The grower is compiled for a holder whose methods are compiled, and runs as Python for any
    other. `tree` holds the best split of every open leaf, so a holder for which calls are slow
    may work on all of them at once and answer later calls from memory.
    """

    def start(self, output: int) -> FixedPoint:
        """Put every row in the root of a tree for this output, and return the units of its sums."""

    def split(self, tree: Array, node: int, smaller: int, fill: bool, histogram: Ints) -> None:
        """Divide the node's rows between its children, and if `fill`, count the smaller one's."""

    def fill_histogram(self, tree: Array, node: int, histogram: Ints) -> None:
        """Write the cumulative histogram of the node's sampled training rows."""

    def refit_leaves(self, tree: Array) -> bool:
        """If the loss wants it, set each leaf's value to a quantile of its rows' residuals."""

    def add_leaves(self, tree: Array) -> None:
        """Add each leaf's value to the scores of its rows, sampled or not."""
