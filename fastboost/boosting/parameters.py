"""Gradient boosting's parameters, as a user sets them and as a fit settles them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from fastboost import parameters as p
from fastboost.data.binning import MAX_BINS
from fastboost.data.dataset import Dataset
from fastboost.objectives import Need, Objective
from fastboost.parameters import Parameters, is_auto, parameter
from fastboost.tree.params import MAX_LEAVES, TreeLimits

LEVEL_ROWS = 10
TREE_PARAMETERS = """max_leaf_nodes max_depth min_samples_leaf l2_regularization l1_regularization
    min_split_gain grow_policy monotonic_cst interaction_cst max_features max_bins splitter
    derived_columns categorical_features""".split()  # noqa: SIM905
_LEAST_ROW_HESSIAN = 5e-5  # leaves of rows surer than this only make the model overconfident


@dataclass(eq=False, repr=False)
class GradientBoostingParameters(Parameters):
    """The estimators' docstrings describe them."""

    effort: int = parameter(2, p.integer(1, 3))
    n_estimators: Any = parameter("auto", p.integer(1) | p.AUTO)
    learning_rate: Any = parameter("auto", p.RATE | p.AUTO)
    max_leaf_nodes: Any = parameter("auto", p.integer(2, MAX_LEAVES) | p.NONE | p.AUTO)
    max_depth: int | None = parameter(None, p.integer(1) | p.NONE)
    min_samples_leaf: Any = parameter("auto", p.integer(1) | p.AUTO)
    l2_regularization: Any = parameter("auto", p.NON_NEGATIVE | p.AUTO)
    l1_regularization: float = parameter(0.0, p.NON_NEGATIVE)
    min_split_gain: float = parameter(0.0, p.NON_NEGATIVE)
    grow_policy: str = parameter("best_first", p.one_of("best_first", "depthwise"))
    monotonic_cst: Any = parameter(None, p.ANYTHING)
    interaction_cst: Any = parameter(None, p.ANYTHING)
    max_features: Any = parameter("auto", p.FLOAT_SHARE | p.AUTO)
    splitter: str = parameter("auto", p.one_of("auto", "best", "random"))
    derived_columns: bool | str = parameter("auto", p.BOOLEAN | p.AUTO)
    subsample: float | str = parameter(1.0, p.SHARE | p.AUTO)
    max_bins: Any = parameter("auto", p.integer(2, MAX_BINS) | p.AUTO)
    categorical_features: Any = parameter("from_dtype", p.ANYTHING)
    init: str | None = parameter(None, p.one_of(None, "zero"))
    line_search: bool = parameter(False, p.BOOLEAN)
    estimator: Any = parameter(None, p.REGRESSOR | p.NONE)
    early_stopping: bool | str = parameter("auto", p.BOOLEAN | p.AUTO)
    validation_fraction: Any = parameter("auto", p.PART | p.integer(1) | p.NONE | p.AUTO)
    validation_split: str = parameter("random", p.one_of("random", "latest"))
    scoring: Any = parameter("loss", p.Rule("a name", lambda v: isinstance(v, str)) | p.CALLABLE)
    n_iter_no_change: Any = parameter("auto", p.integer(1) | p.AUTO)
    tol: float | str = parameter("auto", p.NON_NEGATIVE | p.AUTO)
    warm_start: bool = parameter(False, p.BOOLEAN)
    max_time: float | None = parameter(None, p.POSITIVE | p.NONE)
    checkpoint_interval: float = parameter(60.0, p.NON_NEGATIVE)
    device: str = parameter("cpu", p.DEVICE)


class Choices(NamedTuple):
    """What a fit settles on. The defaults are those of one plain model."""

    n_estimators: int = 100
    learning_rate: float = 0.1
    max_leaf_nodes: int | None = 31
    min_samples_leaf: int = 20
    l2_regularization: float = 0.0
    max_features: float = 1.0
    max_bins: int = 255
    splitter: str = "best"  # "mixed": every second booster takes random cuts
    derived_columns: bool = False
    validation_fraction: Any = 0.1
    n_iter_no_change: int = 10
    n_members: int = 1  # the boosters that are bagged
    vector_leaves: bool = False
    min_level_rows: int | None = None  # None follows min_samples_leaf

    def obeying(self, params: GradientBoostingParameters) -> "Choices":
        """With the values that the user has set."""
        given: dict[str, Any] = {name: getattr(params, name, "auto") for name in self._fields}
        return self._replace(**{name: v for name, v in given.items() if not is_auto(v)})


def backend_needs(params: GradientBoostingParameters, objective: Objective) -> dict[str, Any]:
    """By what the user has asked for."""
    loss = "this loss function" if objective.function else f"loss={objective.name!r}"
    return {
        "estimator": [Need.HOST_TABLE] * (params.estimator is not None),
        "line_search": [Need.HOST_SCORES] * bool(params.line_search),
        loss: objective.needs,
    }


def tree_limits(
    params: GradientBoostingParameters, choices: Choices, train: Dataset, objective: Objective
) -> TreeLimits:
    n_rows, weight_unit = train.n_rows, train.weight_unit
    row_hessian = train.total_weight / n_rows * objective.hessian_unit(train)
    min_rows = int(min(choices.min_samples_leaf, n_rows))
    min_level_rows = choices.min_level_rows or min(min_rows, LEVEL_ROWS)
    max_depth = int(min(params.max_depth or MAX_LEAVES, MAX_LEAVES))
    most_leaves = min(choices.max_leaf_nodes or MAX_LEAVES, 2 ** min(max_depth, 32))
    return TreeLimits(
        max_leaves=int(min(most_leaves, n_rows // min_rows)),
        max_depth=max_depth,
        min_rows=min_rows,
        min_level_rows=min_level_rows,
        min_hessian=(min_rows - 1) * _LEAST_ROW_HESSIAN * row_hessian,
        level_l2=(min_level_rows - 1) * row_hessian,
        feature_share=float(choices.max_features),
        l2=float(choices.l2_regularization) / weight_unit,
        max_step=objective.step_bound(train),
        learning_rate=float(choices.learning_rate),
        l1=float(params.l1_regularization) / weight_unit or None,
        min_gain=float(params.min_split_gain) / weight_unit,
        depthwise=params.grow_policy == "depthwise",
        random_cuts=choices.splitter == "random",
    )
