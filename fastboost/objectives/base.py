"""What gradient boosting needs of an objective, and what an objective needs of a backend."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from enum import Enum
from typing import Any, ClassVar, NamedTuple

import numpy as np

from fastboost.arrays import Array, Floats, Ints
from fastboost.data.dataset import Dataset
from fastboost.data.targets import check_offset_columns, read_regression
from fastboost.objectives.derivatives import RowArrays
from fastboost.objectives.output import IDENTITY, Output

BLOCK_ROWS = 512
OBJECTIVES: dict[str, dict[str, type["Objective"]]] = defaultdict(dict)  # by kind, then by name
_WIDEST_LOG_OFFSETS = 50


class Need(Enum):
    """What not every backend can do."""

    ALL_ROWS = "it needs every row in one place"
    PYTHON_LOSS = "it is not a Numba function of two numbers, for one output at a time"
    HOST_SCORES = "it needs every row's scores in one place"
    HOST_TABLE = "it needs the table in one place"


class Task(NamedTuple):
    n_targets: int = 1  # columns of y
    n_classes: int = 0  # 0 unless it is a classification
    options: Mapping[str, Any] = {}  # such as `quantile`

    @classmethod
    def of(cls, data: Dataset, options: Mapping[str, Any]) -> "Task":
        n_classes = 0 if data.classes is None else len(data.classes) if data.has_one_label else 2
        return cls(math.prod(data.targets.shape[1:]), n_classes, options)


class Objective:
    """A loss with its output. It keeps nothing of the rows, so that boosters can share one.

    Subclass it with `kind=` and `name=`, and the estimator of that kind accepts the name.
    """

    name: ClassVar[str]
    output: Output = IDENTITY
    differentiate: Callable[..., None]  # from `elementwise` or `over_blocks`
    # Clear it in one that reaches the rows only through a dataset's `each` and `total`.
    needs: Collection[Need] = (Need.ALL_ROWS,)
    defaults: ClassVar[Mapping[str, Any]] = {}  # of the estimator's parameters that it reads
    max_step = math.inf  # the bound on a leaf's Newton step
    leaf_quantiles: Floats | None = None  # [output]: what leaves take instead of that step
    trims_leaves = False  # see `Refit.trims`
    has_queries = False  # whether a row's derivatives depend on its block, by `block_starts`
    function: Any = None  # the user's, if it is one
    n_scratch_rows = 1

    def __init_subclass__(cls, kind: str = "", name: str = "") -> None:
        if name:
            cls.name, OBJECTIVES[kind][name] = name, cls

    def __init__(self, task: Task) -> None:
        self.task, self.n_outputs = task, task.n_targets
        given = {name: value for name, value in task.options.items() if value is not None}
        self.options = {**self.defaults, **given}

    @classmethod
    def read_targets(
        cls, y: Any, n_rows: int, argument: str, classes: Array | None
    ) -> tuple[Array | None, Array]:
        """A `TargetReader`. It raises ValueError for a target that the loss cannot take."""
        return read_regression(y, n_rows, argument)

    def check_offsets(self, data: Dataset, argument: str) -> None:
        check_offset_columns(data.offsets, self.n_outputs, argument)
        if data.offsets is None or not self.output.is_log:
            return
        if (span := np.ptp(data.each(_offset_range))) > _WIDEST_LOG_OFFSETS:
            raise ValueError(
                f"{argument} spans {span:.4g}, but is added before the exponential. Pass the log "
                "of the exposure."
            )

    def arrange(self, data: Dataset) -> Dataset:
        """The rows in the order that `differentiate` needs."""
        return data

    def best_constant(self, train: Dataset) -> Floats | None:
        """The score for each output that minimises the loss; None leaves it to a search."""
        return None

    def least_loss(self, data: Dataset) -> float | None:
        """The mean loss of perfect predictions; None if it is unknown."""
        return None

    def step_bound(self, train: Dataset) -> float:
        return self.max_step

    def hessian_unit(self, train: Dataset) -> float:
        """What guards that are stated in hessians scale by, so that y's unit cannot matter."""
        return 1.0

    def parameters(self, datasets: list[Dataset]) -> Floats:
        """`RowArrays.parameters`, for a fit to these training and validation rows."""
        return np.zeros((self.n_outputs, 2))

    def preparation(self, datasets: list[Dataset]) -> Callable[[RowArrays], None]:
        """What a fit to these rows calls before each `differentiate`."""
        return lambda rows: None

    def block_starts(self, data: Dataset, n_rows: int = BLOCK_ROWS) -> Ints:
        return np.arange(0, len(data.targets), n_rows)

    def total_weight(self, data: Dataset) -> float:
        """What the sum of the rows' losses is divided by."""
        return data.total_weight


def _offset_range(partition: Dataset) -> tuple[float, float]:
    offsets = np.asarray(partition.offsets)
    return offsets.min(), offsets.max()
