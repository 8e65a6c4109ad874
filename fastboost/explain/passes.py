"""Give each tree the shortest quadrature rule that is exact for it."""

from functools import cache
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy.special import roots_sh_legendre

from fastboost.explain.survey import batches, survey_of
from fastboost.jit.blocks import block_type
from fastboost.kernels.shapley import MOST_POINTS, Passes
from fastboost.model.forest import Forest


class Plan(NamedTuple):
    parts: list[Passes]  # one for each call of the kernel
    most_points: int  # in a pass
    work: int  # splits times points times a leaf's values


_PLANS: WeakKeyDictionary[Forest, dict[int, Plan]] = WeakKeyDictionary()
_rule = cache(roots_sh_legendre)


def plan_of(forest: Forest, together: int, work_per_part: int) -> Plan:
    """With this many points taken `together` as one."""
    plans = _PLANS.setdefault(forest, {})
    if together not in plans:
        plans[together] = _plan(forest, together, work_per_part)
    return plans[together]


def _plan(forest: Forest, together: int, work_per_part: int) -> Plan:
    survey, most = survey_of(forest), MOST_POINTS if together == 1 else 1
    needed = np.maximum(-(-survey.path_features // (2 * together)), 1)
    lengths, rule_of = np.unique(needed, return_inverse=True)
    rules = np.hstack([np.empty((2, 0)), *(_rule(n * together) for n in lengths.tolist())])
    points, weights = rules if together == 1 else rules.view(block_type(together))
    listed = [
        (tree, first, min(first + most, end))
        for tree, (end, n) in enumerate(zip(lengths.cumsum()[rule_of], needed, strict=True))
        for first in range(end - n, end, most)
    ]
    passes = np.array(listed, np.int64).reshape(-1, 3)
    trees, n_points = passes[:, 0], passes[:, 2] - passes[:, 1]
    costs = np.diff(survey.routes.first_step)[trees] * n_points * forest.trees.values.shape[1]
    parts = [Passes(passes[slice(*run)], points, weights) for run in batches(costs, work_per_part)]
    return Plan(parts, int(n_points.max(initial=0)), int(costs.sum()))
