"""The records that kernels take. Shapes are given as [axis, axis]."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Bools = NDArray[np.bool_]
Bytes = NDArray[np.uint8]
Floats = NDArray[np.float64]
Indices = NDArray[np.uint32]
Ints = NDArray[np.int64]
Masks = NDArray[np.uint64]
Array = NDArray[Any]

MAX_ROWS = 2**31 - 2
MAX_FEATURES = 2**26
MAX_CLASSES = 2**16 - 1
MAX_LEAVES = 2**16
MAX_BINS = 255
MAX_TARGET = 1e100

WORD = 64  # rows to a mask
NO_NODE = -1
MISSING_BIN = 0  # real values take the bins after it
MAX_SPLIT_LEVELS = 32  # on the left of one categorical split in gradient boosting

NODE = np.dtype(
    [
        ("left", np.int32),  # the left child, with the right one after it; 0 in a leaf
        ("feature", np.int32),
        ("threshold", np.float64),  # values up to and including it go left
        ("first_word", np.int64),  # a categorical split has a set of levels that go left instead
        ("n_words", np.int32),
        ("missing_left", np.bool_),
        ("gain", np.float64),  # what the split adds to its feature's importance
        ("n_rows", np.int64),
    ],
    align=True,
)

GROWING_NODE = np.dtype(
    [
        ("left", np.int32),
        ("feature", np.int32),  # with the next four, the best split, made or not
        ("cut", np.int32),  # real bins up to it go left; or, for categories, how many `levels`
        ("levels", np.uint16, MAX_SPLIT_LEVELS),  # the real bins that go left
        ("missing_left", np.bool_),
        ("gain", np.float64),
        ("n_rows", np.int64),
        ("value", np.float64),
        ("gradient", np.int64),  # with the next three, sums in fixed point
        ("packed", np.int64),
        ("left_gradient", np.int64),
        ("left_packed", np.int64),
        ("low", np.float64),  # with the next, bounds on its step
        ("high", np.float64),
        ("parent", np.int32),
        ("depth", np.int32),
        ("slot", np.int32),  # where its histogram is kept, or -1
    ],
    align=True,
)


class Source(NamedTuple):
    """Where a table's values lie. Either the first four fields are empty, or the last three."""

    addresses: Ints  # [feature]: of its first value
    strides: Ints  # [feature], in bytes
    types: Ints  # [feature]: a position in NUMBER_TYPES
    rows: Ints  # which rows of the columns the table has; empty for all
    first_entry: Ints  # [row + 1]: a sparse table's rows
    entry_features: NDArray[np.int32]
    entry_values: Floats


NUMBER_TYPES = tuple(map(np.dtype, ("f8", "f4", "i8", "i4", "i2", "i1", "u8", "u4", "u2", "u1")))


class Columns(NamedTuple):
    """Some features' values, end to end. In a sparse column, row `n_rows` stands for all zeros."""

    first: Ints  # [feature + 1]
    values: Floats
    rows: Ints


class Trees(NamedTuple):
    """Flat trees. A leaf adds `values[node]` to the outputs from `first_output[tree]` on."""

    nodes: Array  # [node] of NODE; a child's number counts from its tree's root
    values: Floats  # [node, output]
    roots: Ints  # [tree + 1]
    first_output: Ints  # [tree]
    level_sets: Masks  # bit i of a set stands for level i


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
    min_hessian: float
    min_level_rows: int  # a level with fewer rows in a node stays with the rest
    level_l2: float  # added to l2 when levels are ordered and their splits are judged
    feature_share: float  # of the features, that each node may choose from
    l2: float
    max_step: float  # the bound on a leaf's Newton step, before the learning rate
    learning_rate: float
    l1: float | None = None
    min_gain: float = 0.0
    depthwise: bool = False
    random_cuts: bool = False  # whether a numeric feature offers one, in place of its best


class Constraints(NamedTuple):
    """Each is None if there is no such constraint."""

    directions: Ints | None = None  # [feature]: 1 for rising, -1 for falling, else 0
    groups: Bools | None = None  # [group, feature]: a branch's features must share a group
    most_features: int = 2**62  # in a branch, if there are groups


class Binning(NamedTuple):
    """A categorical feature's level i is in bin i + 1, and its last bin holds its rare levels."""

    edges: Floats  # [feature, 256]: bin b + 1 ends at edges[b]; padded with +inf
    pivots: Floats  # [feature, 16]: every sixteenth edge
    first_bin: Ints  # [feature + 1]: where its bins, the missing one first, lie in a histogram
    is_categorical: Bools  # [feature]


BYTES, SHORTS, ENTRIES = range(3)  # how a feature's bins are stored


class Binned(NamedTuple):
    """Bins stored feature by feature, for partitions. Rows are padded to whole words."""

    storage: Ints  # [feature]
    place: Ints  # [feature]: its index in that storage
    is_categorical: Bools  # [feature]
    bytes: Bytes  # [place, row]
    shorts: NDArray[np.uint16]  # [place, row], for categories with many levels
    first_entry: Ints  # [place + 1], for sparse features: their rows outside the zero bin
    entry_rows: Indices
    entry_bins: Bytes
    zero_bin: Ints  # [place]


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


class Lists(NamedTuple):
    """Bins listed row by row, for the histograms of sparse features and of wide categories."""

    features: Ints
    unlisted_bin: Ints  # [feature of the lists]: where its other rows are
    first_entry: Ints  # [row + 1]
    bins: Indices  # [entry]: a place in a histogram


class RowSets(NamedTuple):
    """The rows of one shard in each node of a tree, as runs of (word, mask) with no empty mask.

    Bit i of a mask stands for row `word * WORD + i`.
    """

    words: Indices  # [entry]
    masks: Masks  # [entry]
    spans: Ints  # [node, (first entry, end)]
    free: Ints  # [1]: the first entry that no node has


class Presorted(NamedTuple):
    """Rows grouped by class, each feature's order over them, and that order cut into buckets.

    Buckets end between distinct values. Missing values come last, in bucket `n_buckets[feature]`.
    A categorical feature has a bucket for each level, the last for rare ones, and no order.
    """

    first_rank: Ints  # [feature + 1], into order
    order: Indices  # a row, with CUT_FOLLOWS; in a sparse feature, row `n_rows` is all its zeros
    first_bucket: Ints  # [feature + 1], into the next two
    starts: Indices  # a bucket's first rank
    inside: Indices  # its rows up to the last cut inside it; 0 if it has none
    n_buckets: Ints  # [feature]
    has_missing: Bools  # [feature]
    is_categorical: Bools  # [feature]
    buckets: NDArray[np.uint16]  # [feature, row]; empty for a sparse table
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


class Entries(NamedTuple):
    """A sparse table's ranks, for the rows that are not 0."""

    first: Ints  # [feature + 1]
    rows: Indices  # ascending within a feature
    ranks: Indices
    zero_rank: Ints  # [feature]


class Ranked(NamedTuple):
    """Each value's place among its feature's distinct values, from 1; 0 if it is missing.

    A categorical feature's level i has rank i + 1, and its last rank holds its rare levels.
    """

    ranks: Array | None  # [feature, row] for a dense table
    entries: Entries | None  # for a sparse one
    first_value: Ints  # [feature + 1]
    values: Floats  # each feature's, by rank
    varied: Ints  # the features that have more than one rank
    is_plain: Bools  # [feature]: numeric, dense, and never missing
    rare_rank: Ints  # [feature], if it is categorical
    is_categorical: Bools  # [feature]


SUM, PRODUCT, RATIO, MEAN, COUNT = range(5)  # how a column is derived from one or two others

RECIPE = np.dtype(
    [
        ("kind", np.int64),
        ("features", np.int64, 2),  # a level's statistic names its feature twice
        ("centres", np.float64, 2),  # with the next, each number is first made (x - centre) * scale
        ("scales", np.float64, 2),
        ("first_key", np.int64),  # with the next two, a statistic's table; an absent key gives 0
        ("n_keys", np.int64),
        ("first_value", np.int64),
        ("output", np.int64),  # whose negative gradient a mean is of
    ]
)
LEVEL_BITS = 31  # a key is (first level + 1) << LEVEL_BITS | (second level + 1); missing is 0


class Recipes(NamedTuple):
    """Derived columns, which follow a table's own."""

    columns: Array  # [column] of RECIPE
    keys: Ints  # ascending within each table
    values: Floats
