"""What a holder of training rows offers. `ThreadRows` holds them in this process."""

from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from fastboost.model.forest import Forest
from fastboost.records import Array, FixedPoint, Floats, Ints


class Losses(NamedTuple):
    """Weighted mean losses at the current scores."""

    train: float
    validation: float | None


class Scored(Protocol):
    """The training (0) and validation (1) rows as a booster sees them, between trees."""

    @property
    def team(self) -> AbstractContextManager[Any]:
        """The other calls are made inside it."""

    def set_scores(self, base: Floats) -> None:
        """To each row's offset plus `base`."""

    def resume(self, forest: Forest, n_threads: int) -> None:
        """Set the scores to each row's offset plus the forest's."""

    def scores(self, sample: int) -> Floats:
        """[row, output]."""

    def sample(self, seed: int, round_: int, rate: Any) -> None:
        """Choose the training rows that this round's histograms count."""

    def differentiate(self) -> Losses:
        """Compute the derivatives at the current scores, and their fixed-point scales."""


class VectorRows(Scored, Protocol):
    """Scores for several classes, beside the rows of a lone output that shapes their trees."""

    def project(self, factors: Floats) -> None:
        """Give the lone output the sum of the classes' derivatives, each times its factor."""

    def sum_leaves(self, n_leaves: int) -> Floats:
        """[output, leaf, (gradient, hessian)] of the latest tree, summed in fixed point."""

    def add_steps(self, steps: Floats) -> None:
        """Add `steps[output, leaf]` to the scores of that leaf's rows."""


class Grower(Protocol):
    def grow_round(self, round_: int) -> list[bytes]:
        """Grow a tree of GROWING_NODE for each output, from the derivatives that the rows hold."""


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
