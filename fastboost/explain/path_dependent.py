"""Path-dependent tree SHAP, exactly, in one pass down and up each tree.

Let each feature be known with probability t. Its Shapley value is the integral, over t from 0 to
1, of what knowing it changes in the expected score. That is a polynomial of lower degree than a
path has features, so a Gauss-Legendre rule with half as many points gives it exactly.

At each point a row takes a split's left branch with the chance `share + known * surprise`. Its
`surprise` is whether it goes left less the share of training rows that did, or 0 if it is outside
the earlier edge; `known` is the chance that the feature is known, given the earlier edges on it.
The pass down multiplies these chances, and the pass up averages leaves by them. As both only
form convex combinations, depth costs no precision.
"""

from functools import cache
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy.special import roots_sh_legendre

from fastboost.arrays import Array, Ints
from fastboost.data.source import Source
from fastboost.explain.routes import (
    Block,
    Routes,
    batches,
    last_edges,
    load_rows,
    part_rows,
    paths_of,
)
from fastboost.jit import Span, inner, kernel
from fastboost.jit.simd import as_int
from fastboost.jit.simd.blocks import block_type, flags, load, multiply_add, store, where, width_of
from fastboost.model.forest import Forest
from fastboost.model.trees import Trees

MOST_POINTS = 7  # in a pass; a longer rule takes several, which also bounds the scratch
_rule = cache(roots_sh_legendre)


class Passes(NamedTuple):
    """For a lone row, a pass has one block of points, and the lanes of a result add up to it."""

    plan: Ints  # [pass, (tree, first point, end)]
    points: Array
    weights: Array


class PathScratch(NamedTuple):
    block: Block
    path: Ints  # [depth]: the step there
    places: Ints  # [depth]: its place in `means`, which a left child shares with its parent
    found: Ints  # for `last_edges`
    spread: np.uint64  # a mask of rows times this is a mask of lanes
    known: Array  # [depth, point], of the points' type, as is the next
    scales: Array  # [depth, point]: the rule's weight times the slope of `known` in t
    reach: Array  # [depth, point] of blocks: the chance of arriving
    means: Array  # [place, output, point] of blocks: the expected leaf
    terms: Array  # [point] of blocks


class QuadraturePlan(NamedTuple):
    parts: list[Passes]  # one for each call of the kernel
    most_points: int  # in a pass
    work: int  # splits times points times a leaf's values


_PLANS: WeakKeyDictionary[Forest, dict[int, QuadraturePlan]] = WeakKeyDictionary()


@kernel
def add_shapley(
    trees: Trees,
    routes: Routes,
    source: Source,
    span: Span,
    passes: Passes,
    scratch: PathScratch,
    out: Array,
    pairs: Array | None,
) -> None:
    """Add to the blocks `out[block, slot, output]` and `pairs[block, slot, other slot, output]`.

    A pair's two cells together get its whole interaction.
    """
    steps, path, width = routes.steps, scratch.path, width_of(out)
    for start in range(span[0], span[1], width):
        load_rows(source, routes.features, start, min(start + width, span[1]), scratch.block)
        for k in range(len(passes.plan)):
            tree, chosen = passes.plan[k, 0], slice(passes.plan[k, 1], passes.plan[k, 2])
            rule, root = (passes.points[chosen], passes.weights[chosen]), trees.roots[tree]
            first_cell = (start - span[0]) // width * out.shape[1], trees.first_output[tree]
            for at in range(routes.first_step[tree], routes.first_step[tree + 1]):
                step = steps[np.uint64(at)]
                path[np.uint64(step.edge >> 1)] = at
                _descend(trees, steps, root, step, rule, scratch)
                for depth in range(step.edge >> 1, (steps[np.uint64(at + 1)].edge >> 1) - 1, -1):
                    _ascend(trees, steps, root, depth, rule, first_cell, scratch, out, pairs)


def plan_of(forest: Forest, together: int, work_per_part: int) -> QuadraturePlan:
    """With this many points taken `together` as one."""
    plans = _PLANS.setdefault(forest, {})
    if together not in plans:
        plans[together] = _plan(forest, together, work_per_part)
    return plans[together]


@inner
def _count(points: Array) -> int:
    """Their number, in a form that spares short loops the code for long ones."""
    return 1 if width_of(points) > 1 else max(min(len(points), MOST_POINTS), 1)


@inner
def _surprise(step: Any, scratch: PathScratch) -> Any:
    if_right = where(_is_inside(as_int(step.earlier), scratch), -step.share, 0.0)
    return where(_is_inside((step.edge | 1) + 1, scratch), 1 - step.share, if_right)


@inner
def _is_inside(edge: int, scratch: PathScratch) -> Any:
    return flags(scratch.reach, scratch.block.inside[np.uint64(edge)] * scratch.spread)


@inner
def _descend(
    trees: Trees,
    steps: Array,
    root: int,
    step: Any,
    rule: tuple[Array, Array],
    scratch: PathScratch,
) -> None:
    """Arrive at a split from its parent."""
    (points, weights), depth = rule, step.edge >> 1
    n_points, here, reach = _count(points), np.uint64(depth), scratch.reach
    part_rows(trees, trees.nodes[np.uint64(root + step.node)], step, scratch.block)
    cover = step.cover
    for q in range(n_points):
        t, at = load(points, q), depth * n_points + q
        inverse = 1 / (cover * (1 - t) + t)
        store(scratch.known, at, t * inverse)
        store(scratch.scales, at, load(weights, q) * cover * inverse * inverse)
    if depth == 0:
        for q in range(n_points):
            store(reach, q, 1.0)
    else:
        above, is_right = np.uint64(depth - 1), step.edge & 1
        scratch.places[here] = scratch.places[above] + is_right
        parent = steps[np.uint64(scratch.path[above])]
        surprise = _surprise(parent, scratch) * (1.0 - 2 * is_right)
        share = 1 - parent.share if is_right else parent.share
        for q in range(n_points):
            at = (depth - 1) * n_points + q
            chance = multiply_add(load(scratch.known, at), surprise, share)
            store(reach, at + n_points, chance * load(reach, at))


@inner
def _ascend(
    trees: Trees,
    steps: Array,
    root: int,
    depth: int,
    rule: tuple[Array, Array],
    first_cell: tuple[int, int],
    scratch: PathScratch,
    out: Array,
    pairs: Array | None,
) -> None:
    """Leave a split whose branches are done, and credit its feature."""
    here = np.uint64(depth)
    means = scratch.means
    n_points = _count(rule[0])
    n_values = trees.values.shape[1]
    step = steps[np.uint64(scratch.path[here])]
    child = np.uint64(root + trees.nodes[np.uint64(root + step.node)].left)
    other = child + np.uint64(1)
    left_splits, right_splits = trees.nodes[child].left != 0, trees.nodes[other].left != 0
    surprise, share, cell = _surprise(step, scratch), step.share, first_cell[0] + step.slot
    n_found = (
        0 if pairs is None else last_edges(steps, scratch.path, as_int(step.edge), scratch.found)
    )
    for k in range(n_values):
        own, total = (scratch.places[here] * n_values + k) * n_points, 0.0
        left_leaf, right_leaf = trees.values[child, k], trees.values[other, k]
        for q in range(n_points):
            at = depth * n_points + q
            right = load(means, own + n_values * n_points + q) if right_splits else right_leaf
            gap = (load(means, own + q) if left_splits else left_leaf) - right
            chance = multiply_add(load(scratch.known, at), surprise, share)
            store(means, own + q, multiply_add(gap, chance, right))
            term = gap * load(scratch.reach, at)
            total = multiply_add(load(scratch.scales, at), term, total)
            if pairs is not None:
                store(scratch.terms, q, term * surprise * load(scratch.scales, at))
        output = first_cell[1] + k
        at = cell * out.shape[2] + output
        store(out, at, multiply_add(total, surprise, load(out, at)))
        if pairs is not None:
            first = cell * out.shape[1] * out.shape[2] + output
            _credit_pairs(steps, as_int(step.slot), n_found, rule[0], scratch, pairs, first)


@inner
def _credit_pairs(
    steps: Array,
    slot: int,
    n_found: int,
    points: Array,
    scratch: PathScratch,
    pairs: Array,
    first: int,
) -> None:
    """A split's `terms`, times the relative change in its reach from knowing each other feature."""
    if_outside = 0.0
    for q in range(_count(points)):
        if_outside = multiply_add(1 / (load(points, q) - 1), load(scratch.terms, q), if_outside)
    for j in range(n_found):
        edge, other = scratch.found[0, j], scratch.found[1, j]
        if other != slot:
            above = steps[np.uint64(scratch.path[np.uint64((edge >> 1) - 1)])]
            rest, if_inside = 1 - above.cover * (1 - above.share if edge & 1 else above.share), 0.0
            for q in range(_count(points)):
                change = rest / (1 - rest * (1 - load(points, q)))
                if_inside = multiply_add(change, load(scratch.terms, q), if_inside)
            is_inside = _is_inside(edge, scratch)
            at = first + other * pairs.shape[3]
            store(pairs, at, load(pairs, at) + where(is_inside, if_inside, if_outside))


def _plan(forest: Forest, together: int, work_per_part: int) -> QuadraturePlan:
    paths, most = paths_of(forest), MOST_POINTS if together == 1 else 1
    needed = np.maximum(-(-paths.path_features // (2 * together)), 1)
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
    costs = np.diff(paths.routes.first_step)[trees] * n_points * forest.trees.values.shape[1]
    parts = [Passes(passes[slice(*run)], points, weights) for run in batches(costs, work_per_part)]
    return QuadraturePlan(parts, int(n_points.max(initial=0)), int(costs.sum()))
