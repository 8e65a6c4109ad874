"""The small form of large forests, which predicts as it is and unpacks for other uses."""

from typing import Any, NamedTuple

import numpy as np

from fastboost.arrays import Array, Floats, Ints, Masks
from fastboost.jit import compiled_methods, kernel
from fastboost.model.trees import NODE, Trees

_TEST_FIELDS = "threshold", "first_word", "feature", "n_words", "missing_left"
TEST = np.dtype([(name, NODE[name]) for name in _TEST_FIELDS])  # what a split asks of a row


@compiled_methods
class PackedTrees(NamedTuple):
    """As `Trees`, less the values of splits. Splits and leaves are in the order of their nodes."""

    nodes: Array  # [node] of `left` and `slot`: a split's test, or a leaf's number in its tree
    tests: Array  # of TEST; the distinct ones
    values: Array  # [leaf, output] of float32
    gains: Array  # [split] of float32
    n_rows: Array  # [leaf]; a split has the sum of its children's
    roots: Ints
    first_output: Ints
    level_sets: Masks

    def test_of(self, node: Any) -> Any:
        """A leaf's means nothing, but is safe to apply."""
        return self.tests[np.uint64(node.slot * (node.left != 0))]

    def value_index(self, tree: int, leaf: int) -> int:
        root = self.roots[tree]
        first_leaf = (root + tree) >> 1  # each tree has one more leaf than splits
        return first_leaf + self.nodes[np.uint64(root + leaf)].slot

    def shapes(self) -> Trees:
        """Without values or counts of rows."""
        is_split, tests = self.nodes["left"] > 0, np.zeros(len(self.tests) + 1, NODE)
        tests[list(_TEST_FIELDS)][:-1] = self.tests
        nodes = tests.take(np.where(is_split, self.nodes["slot"], np.int64(len(self.tests))))
        nodes["left"], nodes["gain"][np.flatnonzero(is_split)] = self.nodes["left"], self.gains
        values = np.empty((len(nodes), 0))
        return Trees(nodes, values, self.roots, self.first_output, self.level_sets)

    def unpacked(self) -> Trees:
        trees, leaves = self.shapes(), np.flatnonzero(self.nodes["left"] == 0)
        values = np.zeros((len(self.nodes), self.values.shape[1]))
        values[leaves], trees.nodes["n_rows"][leaves] = self.values, self.n_rows
        sum_rows(trees)
        return trees._replace(values=values)


StoredTrees = Trees | PackedTrees


def rounded(trees: Trees) -> StoredTrees:
    """With 24 significant bits in values and gains; packed, if those are within float32's range."""
    nodes, is_leaf = trees.nodes, trees.nodes["left"] == 0
    try:
        with np.errstate(over="raise", under="raise"):
            values, gains = (
                a.astype("f4") for a in (trees.values[is_leaf], nodes["gain"][~is_leaf])
            )
    except FloatingPointError:
        # Rounded all the same, so that scaling the targets by a power of two changes nothing else.
        nodes = nodes.copy()
        nodes["gain"] = _to_24_bits(nodes["gain"])
        return trees._replace(nodes=nodes, values=_to_24_bits(trees.values))
    # The last node is a leaf, so that trees without splits still have a test for walkers to read.
    tests = nodes[list(_TEST_FIELDS)].take(np.append(np.flatnonzero(~is_leaf), -1)).astype(TEST)
    distinct, numbers = np.unique(tests.view(f"V{TEST.itemsize}"), return_inverse=True)
    linked = link(nodes["left"], numbers[:-1], trees.roots)
    parts = distinct.view(TEST), values, gains, narrowed(nodes["n_rows"][is_leaf])
    # Copies, as a slice of a longer forest would keep that one alive.
    shared = trees.roots.copy(), trees.first_output.copy(), trees.level_sets.copy()
    return PackedTrees(linked, *parts, *shared)


def link(left: Array, test_numbers: Array, roots: Ints) -> Array:
    """`PackedTrees.nodes`, given the number of each split's test."""
    left, is_leaf = narrowed(left), left == 0
    leaves_before = is_leaf.cumsum() - is_leaf
    slots = leaves_before - leaves_before[roots[:-1]].repeat(np.diff(roots))
    slots[np.flatnonzero(left)] = test_numbers
    slots = narrowed(slots, least=np.uint16)  # each type has its own compiled kernels
    nodes = np.empty(len(left), [("left", left.dtype), ("slot", slots.dtype)])
    nodes["left"], nodes["slot"] = left, slots
    return nodes


def narrowed(counts: Array, least: type = np.uint8) -> Array:
    """In the smallest unsigned type that holds them."""
    return counts.astype(np.promote_types(np.min_scalar_type(counts.max(initial=0)), least))


@kernel
def sum_rows(trees: Trees) -> None:
    """Give each split the rows of its children, which come after it."""
    for tree in range(len(trees.first_output)):
        nodes = trees.nodes[trees.roots[tree] : trees.roots[tree + 1]]
        for number in range(len(nodes) - 1, -1, -1):
            node = nodes[number]
            if node.left:
                node.n_rows = nodes[node.left].n_rows + nodes[node.left + 1].n_rows


def _to_24_bits(values: Floats) -> Floats:
    fractions, exponents = np.frexp(values)
    return np.ldexp(fractions.astype(np.float32).astype(np.float64), exponents)
