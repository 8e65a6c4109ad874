"""What training needs of the place where the rows live."""

from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from fastboost.arrays import Array, Floats, Ints
from fastboost.data.binning import MAX_BINS, Binning
from fastboost.data.dataset import Dataset
from fastboost.model.forest import Forest
from fastboost.objectives import Need, Objective
from fastboost.tree.constraints import Constraints
from fastboost.tree.params import TreeLimits


class TreeSettings(NamedTuple):
    limits: TreeLimits
    constraints: Constraints = Constraints()
    max_bins: int = MAX_BINS
    subsample: Any = 1.0
    seed: int = 0
    features: Ints | None = None  # those to split on; None for all
    impurity: int | None = None  # what splits lower in place of the loss, on these labels
    labels: Array | None = None


class Losses(NamedTuple):
    """Weighted mean losses at the current scores."""

    train: float
    validation: float | None


class TrainingRows(Protocol):
    """The training (0) and validation (1) rows with their scores, as a booster sees them."""

    derivative_sums: Floats  # [output, (|gradient|, hessian)], over the training rows

    @property
    def pool(self) -> AbstractContextManager[Any]:
        """Its threads. The other calls are made inside a `with` block of it."""

    def set_scores(self, base: Floats) -> None:
        """To each row's offset plus `base`."""

    def resume(self, forest: Forest, n_threads: int) -> None:
        """Set the scores to each row's offset plus the forest's."""

    def scores(self, part: int) -> Floats:
        """[row, output]."""

    def compute_gradients(self) -> Losses:
        """With the hessians and the fixed-point scales. The same pass gives the losses."""

    def sample_uniformly(self, seed: int, round_: int, rate: float) -> None:
        """Choose the training rows that this round's histograms count."""

    def sample_by_gradient(self, seed: int, round_: int, rates: Floats) -> None:
        """The same by minimal variance sampling, at `mvs_rates`. If they are empty, take all."""


class VectorRows(TrainingRows, Protocol):
    """Scores for several classes, beside the rows of a lone output that shapes their trees."""

    def project(self, factors: Floats) -> None:
        """Give the lone output the sum of the classes' derivatives, each times its factor."""

    def sum_leaves(self, n_leaves: int) -> Floats:
        """[output, leaf, (gradient, hessian)] of the latest tree, summed in fixed point."""

    def add_steps(self, steps: Floats) -> None:
        """Add `steps[output, leaf]` to the scores of that leaf's rows."""


class Grower(Protocol):
    def grow_trees(self, round_: int) -> list[bytes]:
        """A tree of GROWING_NODE for each output, from the derivatives that the rows hold.

        Each is added to the scores at once, while the rows are still partitioned by its leaves.
        """


class Backend(Protocol):
    offers: Collection[Need]
    refusal: str  # with {what} and {why}

    @property
    def local(self) -> "Backend":
        """For rows that have been gathered into this process."""
        return self

    def check_data(self, data: Dataset, objective: Objective) -> None:
        """Refuse now what would fail later."""
        return None

    def load(
        self,
        datasets: list[Dataset],
        binning: Binning,
        objective: Objective,
        settings: TreeSettings,
        n_threads: int,
    ) -> tuple[TrainingRows, Grower]:
        """Bin the training rows, and the validation rows if there are any."""

    def load_classes(
        self, datasets: list[Dataset], objective: Objective, rows: Any, grower: Any
    ) -> VectorRows:
        """Beside what `load` has made of the same rows, for a lone output."""


def check_backend(backend: Backend, needs: Mapping[str, Collection[Need]]) -> None:
    """`needs` goes by what the user has asked for, such as "line_search"."""
    for what, own in needs.items():
        for need in own:
            if need not in backend.offers:
                raise ValueError(backend.refusal.format(what=what, why=need.value))
