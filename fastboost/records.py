"""The records that kernels take. Shapes are given as [axis, axis]."""

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

Bools = NDArray[np.bool_]
Bytes = NDArray[np.uint8]
Floats = NDArray[np.float64]
Indices = NDArray[np.uint32]
Ints = NDArray[np.int64]
Masks = NDArray[np.uint64]
Array = NDArray[Any]

WORD = 64  # rows to a mask
MISSING_BIN = 0  # real values take bins 1 to 255

NODE = np.dtype(
    [
        ("left", np.int32),  # the left child, with the right one after it; 0 in a leaf
        ("feature", np.int32),
        ("threshold", np.float64),  # values up to and including it go left
        ("missing_left", np.bool_),
        ("gain", np.float64),  # what the split adds to its feature's importance
        ("n_rows", np.int64),
    ],
    align=True,
)

GROWING_NODE = np.dtype(
    [
        ("left", np.int32),
        ("feature", np.int32),  # with the next three, the best split, made or not
        ("cut", np.int32),  # real bins up to and including it go left
        ("missing_left", np.bool_),
        ("gain", np.float64),
        ("n_rows", np.int64),
        ("value", np.float64),
        ("gradient", np.int64),  # with the next three, sums in fixed point
        ("packed", np.int64),
        ("left_gradient", np.int64),
        ("left_packed", np.int64),
        ("depth", np.int32),
        ("slot", np.int32),  # where its histogram is kept, or -1
    ],
    align=True,
)


class RowSource(Protocol):
    """A table that hands its rows to kernels in blocks."""

    @property
    def n_rows(self) -> int: ...

    def spans(self, max_rows: int) -> list[slice]: ...

    def block(self, span: slice) -> Array: ...


class Trees(NamedTuple):
    """Flat trees. A leaf adds `values[node]` to the outputs from `first_output[tree]` on."""

    nodes: Array  # [node] of NODE; a child's number counts from its tree's root
    values: Floats  # [node, output]
    roots: Ints  # [tree + 1]
    first_output: Ints  # [tree]


class FixedPoint(NamedTuple):
    """How one tree's derivatives become integers, whose sums do not depend on order.

    Sums come in pairs: `gradient * gradient_scale`, and `hessian * hessian_scale` shifted left
    by `count_bits`, with the number of rows in the bits below it.
    """

    gradient_scale: float
    hessian_scale: float
    count_bits: int


class TreeLimits(NamedTuple):
    max_leaves: int
    max_depth: int
    min_rows: int
    features_per_node: int
    l2: float
    max_step: float  # the bound on a leaf's Newton step, before the learning rate
    learning_rate: float


class Panels(NamedTuple):
    """Bins stored row by row, for histograms.

    A column holds one feature, or a bundle of features with few combinations of bins. A panel
    holds a few columns whose histograms fit in cache together.
    """

    codes: Bytes  # [panel, row * the panel's width]
    first_column: Ints  # [panel + 1]
    n_codes: Ints  # [column]
    first_member: Ints  # [column + 1], into members
    members: Ints  # features, column by column
    bin_of_code: Bytes  # [code, member]
    first_bin: Ints  # [feature + 1], into a histogram


class RowSets(NamedTuple):
    """The rows of one shard in each node of a tree, as runs of (word, mask) with no empty mask.

    Bit i of a mask stands for row `word * WORD + i`.
    """

    words: Indices  # [entry]
    masks: Masks  # [entry]
    spans: Ints  # [node, (first entry, end)]


class Presorted(NamedTuple):
    """Rows grouped by class, each feature's order over them, and that order cut into buckets.

    Buckets end between distinct values. Missing values come last, in bucket `n_buckets[feature]`.
    """

    order: Indices  # [feature, rank]: a row, with CUT_FOLLOWS
    buckets: NDArray[np.uint16]  # [feature, row]
    n_buckets: Ints  # [feature]
    starts: Indices  # [feature, bucket]: its first rank
    inside: Indices  # [feature, bucket]: its rows up to the last cut inside it; 0 if it has none
    first_row: Ints  # [class + 1]
    labels: NDArray[np.uint16]  # [row]


class ClassWeights(NamedTuple):
    """A row's weight is `stored[row] * scales[its class]`."""

    stored: Floats  # [row]
    scales: Floats  # [class]
    totals: Floats  # [class]; they sum to 1


class Changes(NamedTuple):
    """What was added to stored weights, in fixed blocks of rows that each lie within a class."""

    first_row: Ints  # [block + 1]
    labels: Ints  # [block]
    ends: Ints  # [block]: its changes lie from its first row to here in the next two
    rows: Indices
    amounts: Floats


CUT_FOLLOWS = np.uint32(1 << 31)  # marks the last row of a value
ROW_BITS = np.uint32((1 << 31) - 1)
