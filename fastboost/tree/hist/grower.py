"""Best-first growth. The grower decides from histograms and never touches a row.

Ties go to the earlier node, then the lower feature, then the lower cut, then missing values on
the right.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np

from fastboost.arrays import Array, Floats, Ints
from fastboost.jit import JobSlots, RecordList, aligned_zeros, inner, is_dismissed, kernel
from fastboost.jit.simd import as_int, float_bits, float_of_bits
from fastboost.numeric.random import FEATURE_STREAM, sample_features, subseed
from fastboost.tree import constraints, gain
from fastboost.tree.constraints import Constraints
from fastboost.tree.gain import TIE, UNBOUNDED, GainParams, Sums
from fastboost.tree.hist.split_search import Scan, Scanner, choose_split, scan_features
from fastboost.tree.params import GROWING_NODE, NO_NODE, FixedPoint, TreeLimits

NO_SLOT = -1
ROOT_SLOT = 0
SPARE_SLOTS = 2  # kept free, for the children of a node that had to give its histogram up


class Growth(NamedTuple):
    """The grower's memory and settings."""

    tree: Array  # [node] of GROWING_NODE
    priorities: Floats  # [node]: the gain of an open leaf, or 0
    free_slots: Ints  # a stack, with its height in front
    scanners: RecordList[Scanner]
    job_slots: JobSlots
    limits: TreeLimits
    constraints: Constraints
    branch: Ints  # scratch, for the features of one branch


class Step(NamedTuple):
    """A split for the rows to make, and the histograms that the grower wants of it."""

    node: int
    siblings: tuple[int, int]  # its children, the smaller first
    slots: tuple[int, int]  # for their histograms; NO_SLOT if unwanted
    subtract: bool  # whether the larger's slot holds the parent's, so that it needs no count
    n_nodes: int


class TreeRows(Protocol):
    """The rows as the grower sees them during one tree, an array of GROWING_NODE.

    The grower is compiled for a backend whose methods are compiled, and runs as Python for any
    other. `tree` holds the best split of every open leaf, so a backend for which calls are slow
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


def empty_growth(
    scanners: Any, job_slots: JobSlots, limits: TreeLimits, constraints: Constraints
) -> Growth:
    return Growth(
        tree=aligned_zeros((2 * limits.max_leaves - 1,), GROWING_NODE),
        priorities=aligned_zeros((2 * limits.max_leaves - 1,), np.float64),
        free_slots=aligned_zeros((len(scanners[0].histograms) + 1,), np.int64),
        scanners=scanners,
        job_slots=job_slots,
        limits=limits,
        constraints=constraints,
        branch=np.empty(limits.max_leaves, np.int64),
    )


@kernel
def tree_seed(seed: int, round_: int, output: int) -> int:
    return subseed(subseed(subseed(seed, FEATURE_STREAM), round_), output)


@inner
def grow(rows: TreeRows, growth: Growth, output: int, seed: int) -> int:
    """Grow one tree, add it to the rows' scores, and return its number of nodes.

    `grow.py_func` does the same for a backend that is written in Python.
    """
    tree, histograms = growth.tree, growth.scanners[0].histograms
    units = rows.start(output)
    step = Step(NO_NODE, (0, 0), (ROOT_SLOT, NO_SLOT), False, 1)
    rows.fill_histogram(tree, step.siblings[0], histograms[ROOT_SLOT])
    while True:
        step = _next_step(growth, units, seed, step)
        if step.node == NO_NODE:
            refitted = rows.refit_leaves(tree[: step.n_nodes])
            finish(growth, units, step.n_nodes, refitted)
            rows.add_leaves(tree[: step.n_nodes])
            return step.n_nodes
        (smaller, larger), slots = step.siblings, step.slots
        rows.split(tree, step.node, smaller, slots[0] != NO_SLOT, histograms[slots[0]])
        if slots[1] != NO_SLOT and not step.subtract:
            rows.fill_histogram(tree, larger, histograms[slots[1]])


@inner
def scan_for(growth: Growth, units: FixedPoint, seed: int, step: Step) -> Scan:
    (first, second), slots, limits = step.siblings, step.slots, growth.limits
    params, nodes = gain.gain_params(units, limits), (growth.tree[first], growth.tree[second])
    has_room = step.n_nodes < 2 * limits.max_leaves - 1
    wanted = (
        has_room and slots[0] != NO_SLOT and _can_split(nodes[0], limits, params),
        slots[1] != NO_SLOT and _can_split(nodes[1], limits, params),
    )
    parents = gain.parent_of(nodes[0], params), gain.parent_of(nodes[1], params)
    seeds = subseed(~seed, first), subseed(~seed, second)
    return Scan(slots, wanted, parents, seeds, step.subtract, params)


@inner
def draw_features(growth: Growth, seed: int, step: Step) -> None:
    """Mark those that each sibling may split on."""
    groups, most_features = growth.constraints.groups, growth.constraints.most_features
    share = growth.limits.feature_share
    if share < 1 or constraints.exists(groups):
        for k in range(2):
            allowed, node = growth.scanners[0].allowed[k], step.siblings[k]
            constraints.allow_features(
                growth.tree, node, groups, most_features, growth.branch, allowed
            )
            sample_features(subseed(seed, node), share, allowed)


@inner
def decide(growth: Growth, units: FixedPoint, done: Step, scan: Scan, goes_on: bool) -> Step:
    """Queue the siblings that gain anything, and take the next leaf from the queue."""
    tree, n_nodes, params = growth.tree, done.n_nodes, scan.params
    for k in range(2):
        sibling = tree[done.siblings[k]]
        if scan.wanted[k]:
            choose_split(growth.scanners, k, sibling, params)
            growth.priorities[done.siblings[k]] = sibling.gain
        if scan.wanted[k] and sibling.gain > 0 and growth.free_slots[0] >= SPARE_SLOTS:
            sibling.slot = done.slots[k]
        else:
            _release(growth.free_slots, done.slots[k])

    has_room = n_nodes < 2 * growth.limits.max_leaves - 1
    node = _next_leaf(growth, n_nodes) if has_room and goes_on else NO_NODE
    if node == NO_NODE:
        return Step(node, done.siblings, done.slots, False, n_nodes)
    siblings = _branch(growth, node, n_nodes, params)
    slots = _slots_for_children(growth, tree[node], params)
    return Step(node, siblings, slots, tree[node].slot != NO_SLOT, n_nodes + 2)


@inner
def init_root(growth: Growth, units: FixedPoint) -> None:
    params = gain.gain_params(units, growth.limits)
    root = growth.scanners[0].histograms[ROOT_SLOT]
    last_bin = growth.scanners[0].first_bin[1] - 1  # of the first feature: it sums every row
    _make_leaf(growth.tree[0], (root[0, last_bin], root[1, last_bin]), params)
    bound = growth.limits.max_step * units.gradient_scale / units.hessian_scale
    growth.tree[0].low, growth.tree[0].high = -min(bound, UNBOUNDED), min(bound, UNBOUNDED)
    growth.tree[0].depth = growth.priorities[0] = growth.free_slots[0] = 0
    for slot in range(len(growth.free_slots) - 2, ROOT_SLOT, -1):
        _release(growth.free_slots, slot)


@kernel
def finish(growth: Growth, units: FixedPoint, n_nodes: int, refitted: bool) -> None:
    """Give each node its value, and convert from fixed point. Refitted leaves are put in order."""
    tree, params = growth.tree[:n_nodes], gain.gain_params(units, growth.limits)
    step_unit = units.hessian_scale / units.gradient_scale
    if refitted:
        constraints.average_upward(tree)
        tree[0].low, tree[0].high = -np.inf, np.inf
    for number in range(n_nodes):
        node = tree[number]
        if not refitted:
            node.value = step_unit * _step(node, node, params)
        elif node.left:
            constraints.bound_children(tree, number, _direction(growth, node))
        node.value *= growth.limits.learning_rate
        node.gain *= step_unit / units.gradient_scale


@kernel
def _next_step(growth: Growth, units: FixedPoint, seed: int, done: Step) -> Step:
    """Take in the histograms of the last step, and split the best leaf or finish the tree.

    A GPU makes the same calls, with the scan in a launch of its own.
    """
    if done.n_nodes == 1:
        init_root(growth, units)
    scan = scan_for(growth, units, seed, done)
    if scan.wanted[0] or scan.wanted[1]:
        draw_features(growth, seed, done)
        scan_features(growth.job_slots, len(growth.scanners), growth.scanners, scan)
    return decide(growth, units, done, scan, not is_dismissed(growth.job_slots))


@inner
def _make_leaf(node: Any, sums: Sums, params: GainParams) -> None:
    node.gradient, node.packed = sums
    node.n_rows = gain.row_count(sums, params)
    node.left, node.slot, node.gain = 0, NO_SLOT, 0.0


@inner
def _next_leaf(growth: Growth, n_nodes: int) -> int:
    """The open leaf with the most gain; when growing depthwise, among the shallowest."""
    start, stop, tree = 0, n_nodes, growth.tree
    if growth.limits.depthwise:  # nodes then come in order of depth
        while start < n_nodes - 1 and growth.priorities[start] == 0:
            start += 1
        while tree[stop - 1].depth > tree[start].depth:
            stop -= 1
    best = _first_best(growth.priorities[start:stop])
    return best if best == NO_NODE else start + best


@inner
def _first_best(values: Floats) -> int:
    """The first of the values that tie for the maximum, or NO_NODE if all are 0."""
    best = 0
    for k in range(len(values)):
        best = max(best, float_bits(values[k]))
    enough = float_of_bits(best) * (1 - TIE)
    for k in range(len(values)):
        if best and values[k] >= enough:
            return k
    return NO_NODE


@inner
def _branch(growth: Growth, node: int, left: int, params: GainParams) -> tuple[int, int]:
    """Give a node its children, and return them, the one with fewer rows first."""
    tree, parent = growth.tree, growth.tree[node]
    gradient, packed = parent.left_gradient, parent.left_packed
    _make_leaf(tree[left], (gradient, packed), params)
    _make_leaf(tree[left + 1], (parent.gradient - gradient, parent.packed - packed), params)
    tree[left].depth = tree[left + 1].depth = parent.depth + 1
    parent.left = left
    tree[left].parent = tree[left + 1].parent = node
    for child in range(left, left + 2):
        tree[child].value = _step(tree[child], parent, params)
    constraints.bound_children(tree, node, _direction(growth, parent))
    growth.priorities[node] = growth.priorities[left] = growth.priorities[left + 1] = 0.0
    return (left, left + 1) if tree[left].n_rows <= tree[left + 1].n_rows else (left + 1, left)


@inner
def _step(node: Any, bounds: Any, params: GainParams) -> float:
    sums = node.gradient, node.packed
    return gain.step_and_score(sums, bounds, params)[0]


@inner
def _direction(growth: Growth, split: Any) -> int:
    """How a split's children must be ordered. Parting missing values off orders nothing."""
    first_bin = growth.scanners[0].first_bin
    direction = constraints.direction_of(growth.constraints.directions, split.feature)
    is_last = split.cut == first_bin[split.feature + 1] - first_bin[split.feature] - 1
    return constraints.or_zero(direction) * (not is_last)


@inner
def _can_split(node: Any, limits: TreeLimits, params: GainParams) -> bool:
    return node.depth < limits.max_depth and gain.can_split((node.gradient, node.packed), params)


@inner
def _slots_for_children(growth: Growth, parent: Any, params: GainParams) -> tuple[int, int]:
    """Where the children's histograms go, the smaller's first; NO_SLOT if neither will split."""
    slot, limits, left = as_int(parent.slot), growth.limits, growth.tree[parent.left]
    right, is_full = growth.tree[parent.left + 1], parent.left + 2 >= 2 * limits.max_leaves - 1
    if is_full or not (_can_split(left, limits, params) or _can_split(right, limits, params)):
        _release(growth.free_slots, slot)
        return NO_SLOT, NO_SLOT
    return _take(growth.free_slots), _take(growth.free_slots) if slot == NO_SLOT else slot


@inner
def _take(free_slots: Ints) -> int:
    free_slots[0] -= 1
    return free_slots[free_slots[0] + 1]


@inner
def _release(free_slots: Ints, slot: int) -> None:
    if slot != NO_SLOT:
        free_slots[0] += 1
        free_slots[free_slots[0]] = slot
