"""The parameters that the gradient boosting estimators share, and the limits that they set."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from fastboost.data.sample import Sample
from fastboost.estimators import parameters as p
from fastboost.estimators.automatic import LEVEL_ROWS, Choices
from fastboost.estimators.base import ForestEstimator
from fastboost.estimators.learner import REGRESSOR
from fastboost.losses import Loss
from fastboost.records import MAX_BINS, MAX_LEAVES, TreeLimits

_LEAST_ROW_HESSIAN = 5e-5  # leaves of rows surer than this only make the model overconfident

TREE_PARAMETERS = """max_leaf_nodes max_depth min_samples_leaf l2_regularization l1_regularization
    min_split_gain grow_policy monotonic_cst interaction_cst max_features max_bins splitter
    derived_columns categorical_features""".split()  # noqa: SIM905

PARAMETERS = """
    effort : 1, 2 or 3, default=2
        Trades time for accuracy, while `n_estimators` is "auto".
    n_estimators : int or "auto", default="auto"
        Rounds. "auto" finds them on rows that it sets aside, averages several fits, and chooses
        every other "auto" from the data. With a number, `early_stopping=False` or `warm_start`,
        the fit is one plain model, and each "auto" takes the value in brackets; here (100).
    learning_rate : float or "auto" (0.1)
        Scales each leaf's Newton step.
    max_leaf_nodes : int, None or "auto" (31)
        Leaves are split best first, up to this many. None means the limit, 65,536.
    max_depth : int or None, default=None
    min_samples_leaf : int or "auto" (20)
        It counts rows, whatever their weight.
    l2_regularization : float or "auto" (0.0)
        Added to each leaf's sum of hessians.
    l1_regularization : float, default=0.0
        Taken from the size of each leaf's sum of gradients.
    min_split_gain : float, default=0.0
        A split must gain more than this: twice the fall in the summed loss that it promises.
    grow_policy : {"best_first", "depthwise"}, default="best_first"
    monotonic_cst : list or dict, default=None
        For each feature, or by name or index: 1 if the score must not fall with it, -1 if it
        must not rise.
    interaction_cst : "pairwise", "no_interactions" or list of lists, default=None
        Groups of features, by name or index, that a branch may combine. The rest form a group.
    max_features : float or "auto" (1.0)
        The share of the features that each node chooses from.
    splitter : "best", "random" or "auto" ("best")
        Try every cut of a numeric feature, or one at random.
    derived_columns : bool or "auto" (False)
        Add statistics of categories, and the pairs of columns that pay in a trial fit.
    subsample : float or "auto", default=1.0
        The chance that a row takes part in a round. "auto" speeds a large table up: each tree is
        shaped by rows drawn by the size of their gradients, and its leaves are set from all.
    max_bins : int or "auto" (255)
        For each numeric feature; missing values have a bin of their own.
    categorical_features : "from_dtype", None, or list of names, indices or booleans
        Numeric columns to treat as unordered levels. Text always is.
    init : None or "zero", default=None
        Start from the best constant, or from 0.
    line_search : bool, default=False
        Scale each round by the step that minimises the loss over all training rows.
    estimator : regressor, default=None
        Fit copies of it to the negative gradient, in place of trees, with a line search.
    early_stopping : "auto" or bool, default="auto"
        Stop when the validation loss stalls, and keep the best round. "auto" does so if
        `n_estimators` is "auto", or if `fit` is given `X_val`.
    validation_fraction : float, int, None or "auto" (0.1)
        The share or number of rows to set aside when stopping early without `X_val`. None
        watches the training loss.
    validation_split : {"random", "latest"}, default="random"
        Which rows to set aside. Either way, `groups` stay whole.
    scoring : "loss", a scorer's name or a callable, default="loss"
        What early stopping watches. A callable takes (estimator, X, y); higher is better.
    n_iter_no_change : int or "auto" (10)
    tol : "auto" or float, default="auto"
        The least fall in loss that counts. "auto" is 1e-7, times the initial loss if below 1.
    warm_start : bool, default=False
        Go on from the fitted model, up to `n_estimators` rounds in all.
    max_time : float, default=None
        End with the first round that finishes after this many seconds.
    checkpoint_interval : float, default=60.0
        Seconds between writes of the `checkpoint` given to `fit`.
    n_jobs : int, default=None
        Threads; by default, every core that the process may use. It never changes the model.
    random_state : int or RandomState, default=None
        Seeds every random choice: samples, cuts, and the rows that are set aside.
    verbose : int, default=0
        Above 0, shows a progress bar.

    Attributes
    ----------
    chosen_ : dict
        What each parameter that may be "auto" came to.
    n_iter_ : int
        The rounds in the model.
    train_score_, validation_score_ : ndarray
        The negative mean loss before the first round and after each. The second is empty
        without validation rows, and holds the score if there is a `scoring`.
    history_ : dict of ndarray
        For each round, `train_loss`, and `validation_loss`, `score` and `step` if there are such.
    """


@dataclass(kw_only=True, eq=False, repr=False)
class GradientParameters(ForestEstimator):
    loss: Any
    effort: int = 2
    n_estimators: Any = "auto"
    learning_rate: Any = "auto"
    max_leaf_nodes: Any = "auto"
    max_depth: int | None = None
    min_samples_leaf: Any = "auto"
    l2_regularization: Any = "auto"
    l1_regularization: float = 0.0
    min_split_gain: float = 0.0
    grow_policy: str = "best_first"
    monotonic_cst: Any = None
    interaction_cst: Any = None
    max_features: Any = "auto"
    splitter: str = "auto"
    derived_columns: bool | str = "auto"
    subsample: float | str = 1.0
    max_bins: Any = "auto"
    categorical_features: Any = "from_dtype"
    init: str | None = None
    line_search: bool = False
    estimator: Any = None
    early_stopping: bool | str = "auto"
    validation_fraction: Any = "auto"
    validation_split: str = "random"
    scoring: Any = "loss"
    n_iter_no_change: Any = "auto"
    tol: float | str = "auto"
    warm_start: bool = False
    max_time: float | None = None
    checkpoint_interval: float = 60.0
    n_jobs: int | None = None
    random_state: int | np.random.RandomState | None = None
    verbose: int = 0

    _history_names = frozenset({"train_loss"})
    _rules: ClassVar[dict[str, p.Rule]] = {
        "effort": p.integer(1, 3),
        "n_estimators": p.integer(1) | p.AUTO,
        "learning_rate": p.RATE | p.AUTO,
        "splitter": p.one_of("auto", "best", "random"),
        "derived_columns": p.BOOLEAN | p.AUTO,
        "max_leaf_nodes": p.integer(2, MAX_LEAVES) | p.NONE | p.AUTO,
        "max_depth": p.integer(1) | p.NONE,
        "min_samples_leaf": p.integer(1) | p.AUTO,
        "l2_regularization": p.NON_NEGATIVE | p.AUTO,
        "l1_regularization": p.NON_NEGATIVE,
        "min_split_gain": p.NON_NEGATIVE,
        "grow_policy": p.one_of("best_first", "depthwise"),
        "validation_split": p.one_of("random", "latest"),
        "scoring": p.Rule("a name", lambda v: isinstance(v, str)) | p.CALLABLE,
        "warm_start": p.BOOLEAN,
        "max_time": p.POSITIVE | p.NONE,
        "checkpoint_interval": p.NON_NEGATIVE,
        "max_features": p.FLOAT_SHARE | p.AUTO,
        "subsample": p.SHARE | p.AUTO,
        "max_bins": p.integer(2, MAX_BINS) | p.AUTO,
        "line_search": p.BOOLEAN,
        "estimator": REGRESSOR | p.NONE,
        "init": p.one_of(None, "zero"),
        "early_stopping": p.BOOLEAN | p.AUTO,
        "validation_fraction": p.PART | p.integer(1) | p.NONE | p.AUTO,
        "n_iter_no_change": p.integer(1) | p.AUTO,
        "tol": p.NON_NEGATIVE | p.AUTO,
    }

    def _limits(
        self, choices: Choices, train: Sample, weight_unit: float, loss: Loss
    ) -> TreeLimits:
        n_rows = train.table.n_rows
        row_hessian = train.total_weight / n_rows * loss.hessian_unit(train)
        min_rows = int(min(choices.min_samples_leaf, n_rows))
        min_level_rows = choices.min_level_rows or min(min_rows, LEVEL_ROWS)
        max_depth = int(min(self.max_depth or MAX_LEAVES, MAX_LEAVES))
        most_leaves = (
            choices.max_leaf_nodes or MAX_LEAVES,
            2 ** min(max_depth, 32),
            n_rows // min_rows,
        )
        return TreeLimits(
            max_leaves=int(min(most_leaves)),
            max_depth=max_depth,
            min_rows=min_rows,
            min_level_rows=min_level_rows,
            min_hessian=(min_rows - 1) * _LEAST_ROW_HESSIAN * row_hessian,
            level_l2=(min_level_rows - 1) * row_hessian,
            feature_share=float(choices.max_features),
            l2=float(choices.l2_regularization) / weight_unit,
            max_step=loss.step_bound(train),
            learning_rate=float(choices.learning_rate),
            l1=float(self.l1_regularization) / weight_unit or None,
            min_gain=float(self.min_split_gain) / weight_unit,
            depthwise=self.grow_policy == "depthwise",
            random_cuts=choices.splitter == "random",
        )
