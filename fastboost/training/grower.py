"""Best-first growth. The grower decides from histograms and never touches a row.

Ties go to the earlier node, then the lower feature, then the lower cut, then missing values on
the right.
"""

from typing import Any, NamedTuple

from fastboost.jit import Board, Pinned, inner, is_dismissed, kernel
from fastboost.jit.simd import as_int, float_bits, float_of_bits
from fastboost.kernels import splits
from fastboost.kernels.sampling import derive, sample_features
from fastboost.kernels.splits import TIE, Objective, Sums
from fastboost.records import Array, FixedPoint, Floats, Ints, TreeLimits
from fastboost.rows.seam import TreeRows
from fastboost.training.scanning import Scanner, choose_split, scan_features

NO_SLOT = _NO_NODE = -1
_ROOT_SLOT = 0
SPARE_SLOTS = 2  # kept free, for the children of a node that had to give its histogram up


class Growth(NamedTuple):
    """The grower's memory and settings."""

    tree: Array  # [node] of GROWING_NODE
    priorities: Floats  # [node]: the gain of an open leaf, or 0
    free_slots: Ints  # a stack, with its height in front
    scanners: Pinned[Scanner]
    board: Board
    limits: TreeLimits


class Step(NamedTuple):
    """A split for the rows to make, and the histograms that the grower wants of it."""

    node: int
    siblings: tuple[int, int]  # its children, the smaller first
    slots: tuple[int, int]  # for their histograms; NO_SLOT if unwanted
    subtract: bool  # whether the larger's slot holds the parent's, so that it needs no count
    n_nodes: int


@inner
def grow(rows: TreeRows, growth: Growth, output: int, seed: int) -> int:
    """Grow one tree, add it to the rows' scores, and return its number of nodes.

    `grow.py_func` does the same for a holder of rows that is written in Python.
    """
    tree, histograms = growth.tree, growth.scanners[0].histograms
    units = rows.start(output)
    step = Step(_NO_NODE, (0, 0), (_ROOT_SLOT, NO_SLOT), False, 1)
    rows.fill_histogram(tree, step.siblings[0], histograms[_ROOT_SLOT])
    while True:
        step = _next_step(growth, units, seed, step)
        if step.node == _NO_NODE:
            rows.add_leaves(tree[: step.n_nodes])
            return step.n_nodes
        (smaller, larger), slots = step.siblings, step.slots
        rows.split(tree, step.node, smaller, slots[0] != NO_SLOT, histograms[slots[0]])
        if slots[1] != NO_SLOT and not step.subtract:
            rows.fill_histogram(tree, larger, histograms[slots[1]])


@kernel
def _next_step(growth: Growth, units: FixedPoint, seed: int, done: Step) -> Step:
    """Take in the histograms of the last step, and split the best leaf or finish the tree."""
    tree, n_nodes, objective = growth.tree, done.n_nodes, splits.objective_in(units, growth.limits)
    if n_nodes == 1:
        _plant(growth, objective)
    node = _NO_NODE
    if n_nodes < 2 * growth.limits.max_leaves - 1 and not is_dismissed(growth.board):
        if done.slots[0] != NO_SLOT:
            _open(growth, done, objective, seed)
        node = _first_best(growth.priorities[:n_nodes])
    if node == _NO_NODE:
        _set_values(tree[:n_nodes], objective, units, growth.limits.learning_rate)
        return Step(node, done.siblings, done.slots, False, n_nodes)
    siblings = _branch(growth, node, n_nodes, objective)
    slots = _slots_for_children(growth, tree[node], objective)
    return Step(node, siblings, slots, tree[node].slot != NO_SLOT, n_nodes + 2)


@inner
def _plant(growth: Growth, objective: Objective) -> None:
    root = growth.scanners[0].histograms[_ROOT_SLOT]
    last_bin = growth.scanners[0].first_bin[1] - 1  # of the first feature: it sums every row
    _make_leaf(growth.tree[0], (root[0, last_bin], root[1, last_bin]), objective)
    growth.tree[0].depth = growth.priorities[0] = growth.free_slots[0] = 0
    for slot in range(len(growth.free_slots) - 2, _ROOT_SLOT, -1):
        _release(growth.free_slots, slot)


@inner
def _make_leaf(node: Any, sums: Sums, objective: Objective) -> None:
    node.gradient, node.packed = sums
    node.n_rows, node.left, node.slot, node.gain = (
        splits.row_count(sums, objective),
        0,
        NO_SLOT,
        0.0,
    )


@inner
def _first_best(values: Floats) -> int:
    """The first of the values that tie for the maximum, or _NO_NODE if all are 0."""
    best = 0
    for k in range(len(values)):
        best = max(best, float_bits(values[k]))
    enough = float_of_bits(best) * (1 - TIE)
    for k in range(len(values) if best else 0):
        if values[k] >= enough:
            return k
    return _NO_NODE


@inner
def _branch(growth: Growth, node: int, left: int, objective: Objective) -> tuple[int, int]:
    """Give a node its children, and return them, the one with fewer rows first."""
    tree, parent = growth.tree, growth.tree[node]
    gradient, packed = parent.left_gradient, parent.left_packed
    _make_leaf(tree[left], (gradient, packed), objective)
    _make_leaf(tree[left + 1], (parent.gradient - gradient, parent.packed - packed), objective)
    tree[left].depth = tree[left + 1].depth = parent.depth + 1
    parent.left = left
    growth.priorities[node] = growth.priorities[left] = growth.priorities[left + 1] = 0.0
    return (left, left + 1) if tree[left].n_rows <= tree[left + 1].n_rows else (left + 1, left)


@inner
def _can_split(node: Any, limits: TreeLimits, objective: Objective) -> bool:
    return node.depth < limits.max_depth and splits.can_split(
        (node.gradient, node.packed), objective
    )


@inner
def _slots_for_children(growth: Growth, parent: Any, objective: Objective) -> tuple[int, int]:
    """Where the children's histograms go, the smaller's first; NO_SLOT if neither will split."""
    slot, limits, left = as_int(parent.slot), growth.limits, growth.tree[parent.left]
    right, is_full = growth.tree[parent.left + 1], parent.left + 2 >= 2 * limits.max_leaves - 1
    if is_full or not (_can_split(left, limits, objective) or _can_split(right, limits, objective)):
        _release(growth.free_slots, slot)
        return NO_SLOT, NO_SLOT
    return _take(growth.free_slots), _take(growth.free_slots) if slot == NO_SLOT else slot


@inner
def _open(growth: Growth, step: Step, objective: Objective, seed: int) -> None:
    """Find the best split of each sibling, and queue it if it gains anything."""
    _, siblings, slots, subtract, _ = step
    scanners, limits, search = growth.scanners, growth.limits, growth.scanners[0]
    wanted = (
        _can_split(growth.tree[siblings[0]], limits, objective),
        slots[1] != NO_SLOT and _can_split(growth.tree[siblings[1]], limits, objective),
    )
    for k in range(2 if limits.feature_share < 1 else 0):
        sample_features(derive(seed, siblings[k]), limits.feature_share, search.allowed[k])
    scan_features(growth.board, len(scanners), scanners, slots, wanted, subtract, objective)

    for k in range(2):
        node = growth.tree[siblings[k]]
        if wanted[k]:
            choose_split(scanners, k, node, objective)
            growth.priorities[siblings[k]] = node.gain
        if wanted[k] and node.gain > 0 and growth.free_slots[0] >= SPARE_SLOTS:
            node.slot = slots[k]
        else:
            _release(growth.free_slots, slots[k])


@inner
def _set_values(tree: Array, objective: Objective, units: FixedPoint, rate: float) -> None:
    """Convert from fixed point: each node's Newton step, and each split's gain."""
    step_unit = units.hessian_scale / units.gradient_scale
    for number in range(len(tree)):
        node = tree[number]
        node.value = rate * step_unit * splits.newton_step((node.gradient, node.packed), objective)
        node.gain *= step_unit / units.gradient_scale


@inner
def _take(free_slots: Ints) -> int:
    free_slots[0] -= 1
    return free_slots[free_slots[0] + 1]


@inner
def _release(free_slots: Ints, slot: int) -> None:
    if slot != NO_SLOT:
        free_slots[0] += 1
        free_slots[free_slots[0]] = slot
