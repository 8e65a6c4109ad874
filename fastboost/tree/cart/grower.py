"""Grow a CART tree on one thread, from the ranks of its rows.

Such a tree has a node for every few rows and tries a few features in each, so it keeps no
histograms: a node is a range of a list of rows, and is searched and parted when it is made.
"""

from typing import Any, NamedTuple

import numpy as np

from fastboost.arrays import WORD, Array, Bytes, Floats, Indices, Ints, Masks
from fastboost.data.binning import MISSING_BIN
from fastboost.data.sorting import midway
from fastboost.jit import RecordList, inner, kernel
from fastboost.jit.simd import as_int, float_bits, float_of_bits
from fastboost.numeric import heap
from fastboost.numeric.random import subseed
from fastboost.tree.cart.cells import sum_classes, sum_targets
from fastboost.tree.cart.split_search import BY_LEVELS, Found, SplitSearcher, search
from fastboost.tree.constraints import exists
from fastboost.tree.gain import NO_RANK
from fastboost.tree.impurity import Criterion

EXTENT = np.dtype(
    [(name, np.uint32) for name in ("start", "middle", "stop", "depth")] + [("impurity", float)]
)
PROGRESS = np.dtype(
    [(name, np.int64) for name in ("n_nodes", "n_open", "n_words", "seed")] + [("weight", float)]
)
_ROWS_PER_CALL = 2**27  # times features and outputs; Python then gets a turn, and sees Ctrl-C
_NODE_BITS = 32


class CartLimits(NamedTuple):
    max_leaves: int
    best_first: bool
    max_depth: int
    min_split_rows: int
    min_rows: int
    min_weight_share: float
    min_gain: float
    impurity: int
    impurity_unit: float  # from the kernels' sums over outputs to what users are shown


class CartGrowth(NamedTuple):
    labels: Array | None  # [row], for classes
    targets: Floats | None  # [target, row] otherwise
    limits: CartLimits
    searcher: SplitSearcher
    nodes: Array  # [node] of NODE
    values: Floats  # [node, output]
    extents: Array  # [node] of EXTENT
    queue: Ints  # a heap of the leaves that have a split
    progress: Array  # [1] of PROGRESS
    packed: Ints  # [row]: its weight in fixed point, and a count of 1
    rows: Indices
    spare: Indices
    goes_left: Bytes  # [place]


@kernel
def start_tree(records: RecordList[CartGrowth], weights: Floats, seed: int) -> None:
    """Start a tree on the rows that have weight."""
    growth, total, n_rows = records[0], 0.0, 0
    for row in range(len(weights)):
        growth.rows[n_rows] = row
        total, n_rows = total + weights[row], n_rows + (weights[row] > 0)
    count_bits = _count_bits(growth)
    # A power of two keeps whole weights exact.
    scale = float_of_bits((2045 + min(50, 62 - count_bits) - (float_bits(total) >> 52)) << 52)
    for row in range(len(weights)):
        growth.packed[row] = max(as_int(weights[row] * scale + 0.5), 1) << count_bits | 1
    features, constant_in = growth.searcher.features, growth.searcher.constant_in
    for k, feature in enumerate(growth.searcher.data.varied):
        features[k], constant_in[feature, 1] = feature, 0
    root, progress = growth.extents[0], growth.progress[0]
    root.start, root.stop, root.depth = 0, n_rows, 0
    progress.n_nodes, progress.n_open, progress.n_words = 0, 0, 0
    progress.seed, progress.weight = seed, total * scale


@kernel
def grow(records: RecordList[CartGrowth], level_sets: Masks, spare_words: int) -> bool:
    """Grow for a while, or until `level_sets` is nearly full. Return whether the tree is done."""
    growth, budget, n_outputs = records[0], _ROWS_PER_CALL, records[0].values.shape[1]
    nodes = growth.nodes
    extents = growth.extents
    progress = growth.progress[0]
    limits = growth.limits
    criterion = Criterion(
        limits.impurity,
        exists(growth.labels),
        _count_bits(growth),
        limits.min_rows,
        limits.min_weight_share * progress.weight,
    )
    while budget > 0 and progress.n_words + spare_words <= len(level_sets):
        first, parent = progress.n_nodes, -1
        if first and (progress.n_open == 0 or first >= 2 * limits.max_leaves - 1):
            for entry in growth.queue[: progress.n_open]:
                _make_leaf(nodes[entry & (1 << _NODE_BITS) - 1])
            return True
        if first:
            heap.pop(growth.queue[: progress.n_open])
            progress.n_open -= 1
            parent = growth.queue[progress.n_open] & (1 << _NODE_BITS) - 1
            above, left, right = extents[parent], extents[first], extents[first + 1]
            left.start = above.start
            left.stop = above.middle
            right.start = above.middle
            right.stop = above.stop
            nodes[parent].left, left.depth, right.depth = first, above.depth + 1, above.depth + 1
        progress.n_nodes += 2 if first else 1
        for node in range(first, progress.n_nodes):
            _open(growth, node, criterion, level_sets)
            budget -= (nodes[node].n_rows + WORD) * growth.searcher.n_drawn * n_outputs
        if first:
            remaining = extents[first].impurity + extents[first + 1].impurity
            nodes[parent].gain = max(extents[parent].impurity - remaining, 0.0)
    return False


@inner
def _count_bits(growth: CartGrowth) -> int:
    return (float_bits(float(len(growth.packed))) >> 52) - 1022


@inner
def _make_leaf(node: Any) -> None:
    node.left = node.feature = node.first_word = node.n_words = 0
    node.threshold, node.gain, node.missing_left = 0.0, 0.0, False


@inner
def _open(growth: CartGrowth, number: int, criterion: Criterion, level_sets: Masks) -> None:
    """Give a new node its value, and if it has a split, part its rows and queue it."""
    node, extent, progress = growth.nodes[number], growth.extents[number], growth.progress[0]
    rows = growth.rows[extent.start : extent.stop]
    terms = growth.searcher.terms
    limits = growth.limits
    _make_leaf(node)
    node.n_rows, value = len(rows), growth.values[number]
    if exists(growth.labels):
        summary = sum_classes(growth.labels, growth.packed, rows, criterion, terms, value)
    else:
        summary = sum_targets(growth.targets, growth.packed, rows, criterion, terms, value)
    unit = limits.impurity_unit / progress.weight
    extent.impurity = summary.impurity * unit
    is_pure, is_small = summary.impurity <= 0, len(rows) < limits.min_split_rows
    if is_pure or is_small or extent.depth >= limits.max_depth:
        return
    start, seed = as_int(extent.start), subseed(progress.seed, number)
    found = search(growth.searcher, rows, start, summary, criterion, seed)
    gain = float_of_bits(found.rank) / summary.scale * unit
    if found.rank == NO_RANK or gain * (1 + 1e-7) < limits.min_gain:
        return

    node.feature, node.missing_left = found.feature, found.missing_left
    _mark_entries(growth, found, node)
    if growth.searcher.data.is_categorical[found.feature]:
        _list_levels(growth, found, node, len(rows), level_sets)
    n_left = _part(growth, found, rows)
    extent.middle = extent.start + n_left
    if not found.has_missing:  # later ones go the way of most of the rows
        node.missing_left = 2 * n_left > len(rows)
    # Depth first, the rows of the latest node are still in the cache.
    priority = float_bits(gain) >> _NODE_BITS if limits.best_first else number
    progress.n_open += 1
    heap.push(growth.queue[: progress.n_open], -priority << _NODE_BITS | number)


@inner
def _mark_entries(growth: CartGrowth, found: Found, node: Any) -> None:
    """Set `goes_left` for each entry of the split's listing, and a numeric split's threshold."""
    data, listing = growth.searcher.data, growth.searcher.listings[found.side]
    ranks, cells = listing.ranks, listing.cells
    goes_left = growth.goes_left[: found.n_entries]
    if found.cut == BY_LEVELS:
        for k in range(len(goes_left)):
            goes_left[k] = growth.searcher.left_cells[found.side, cells[k]]
        return
    below, above, cut = np.uint32(0), np.uint32(2**32 - 1), np.uint32(found.cut)
    for k in range(len(goes_left)):
        goes_left[k] = (cells[k] <= cut) & ((cells[k] != MISSING_BIN) | (found.missing_left != 0))
    for k in range(len(goes_left)):
        below = max(below, ranks[k] if cells[k] <= cut else np.uint32(0))
        above = min(above, ranks[k] if cells[k] > cut else np.uint32(2**32 - 1))
    values = data.values[data.first_value[found.feature] : data.first_value[found.feature + 1]]
    if not data.is_categorical[found.feature]:
        has_above = above <= len(values)
        node.threshold = midway(values[below - 1], values[above - 1]) if has_above else np.inf


@inner
def _list_levels(
    growth: CartGrowth, found: Found, node: Any, n_rows: int, level_sets: Masks
) -> None:
    """Levels that a model does not list go right. So must the rare ones, or else most rows."""
    ranks, goes_left = growth.searcher.listings[found.side].ranks, growth.goes_left[:n_rows]
    rare, progress = growth.searcher.data.rare_rank[found.feature], growth.progress[0]
    n_left = rare_side = highest = 0
    for k in range(n_rows):
        n_left += goes_left[k]
        rare_side |= (ranks[k] == rare) << goes_left[k]
    flip = rare_side == 2 if rare_side else 2 * n_left > n_rows
    for k in range(n_rows):
        goes_left[k] ^= flip
        highest = max(highest, ranks[k] * goes_left[k])
    node.first_word, node.n_words = progress.n_words, max(highest - 1, 0) // WORD + 1
    node.missing_left ^= flip
    progress.n_words += node.n_words
    words = level_sets[node.first_word : progress.n_words]
    for word in range(len(words)):
        words[word] = 0
    for k in range(n_rows):
        is_listed = goes_left[k] & (ranks[k] > 0)
        level = np.uint64((ranks[k] - 1) * is_listed)
        words[level // np.uint64(WORD)] |= np.uint64(is_listed) << level % np.uint64(WORD)


@inner
def _part(growth: CartGrowth, found: Found, rows: Indices) -> int:
    """Move the rows that go left to the front, in order, and return their number."""
    goes_left, spare = growth.goes_left, growth.spare
    if exists(growth.searcher.data.entries):  # from a flag for each entry to one for each row
        places, last = growth.searcher.listings[found.side].places, found.n_entries - 1
        for k in range(last):
            spare[k] = goes_left[k]
        zeros_left = goes_left[last]
        for place in range(len(rows)):
            goes_left[place] = zeros_left
        for k in range(last):
            goes_left[places[k]] = spare[k]
    n_left = n_right = np.uint64(0)
    for place in range(len(rows)):  # write to both sides and advance one: no branch to miss
        rows[n_left] = spare[n_right] = rows[place]
        n_left += np.uint64(goes_left[place])
        n_right += np.uint64(goes_left[place] ^ 1)
    right = rows[n_left:]
    for k in range(len(right)):
        right[k] = spare[k]
    return as_int(n_left)
