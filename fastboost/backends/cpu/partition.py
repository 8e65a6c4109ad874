"""Divide a node's rows between its children, 64 rows at a step."""

from typing import Any, NamedTuple

import numpy as np

from fastboost.arrays import WORD, Array, Bytes, Indices, Ints, Masks
from fastboost.data.binning import BYTES, ENTRIES, MISSING_BIN, Binned
from fastboost.jit import inner
from fastboost.jit.simd import as_int, bytes_within, count_bits, fill_where, lowest_bit, prefetch

ENTRIES_AHEAD = 32  # how far `partition` may read past its last entry
UNCACHED = -1  # the place of a feature that is stored only row by row
_ROWS_AHEAD = 32
_ALL = ~np.uint64(0)
LISTING_SLACK = WORD + 4  # how far `list_rows` may write past its last row


class RowSets(NamedTuple):
    """The rows of one shard in each node of a tree, as runs of (word, mask) with no empty mask.

    Bit i of a mask stands for row `word * WORD + i`.
    """

    words: Indices  # [entry]
    masks: Masks  # [entry]
    spans: Ints  # [node, (first entry, end)]
    free: Ints  # [1]: the first entry that no node has


class StridedBins(NamedTuple):
    """The way to a feature's bins in the groups: `codes[first + row * stride]`."""

    codes: Bytes
    layout: Ints  # [feature, (first, stride)]
    everyone: Masks  # [word]
    goes_left: Masks  # [word], scratch
    uses: Ints  # [feature]: the rows of all nodes that it has split


class Marks(NamedTuple):
    """StumpScratch, all zero between calls. Each is None if no feature needs it."""

    left_bins: Bytes | None  # [bin], for a categorical split
    unlike_zero: Masks | None  # [word]: rows that a sparse feature sends away from its zeros


@inner
def partition(
    sets: RowSets,
    binned: Binned,
    marks: Marks,
    strided: StridedBins,
    buffer: Indices,
    place: tuple[Array, int, int],
) -> None:
    """The larger child stays in its parent's place, and the smaller moves to free space.

    `place` is (tree, node, its smaller child), and `buffer` is scratch.
    """
    tree, node, smaller = place
    split = tree[node]
    low = MISSING_BIN if split.missing_left else MISSING_BIN + 1
    flip = np.uint64(0) if smaller == split.left else _ALL
    strided.uses[split.feature] += split.n_rows
    if binned.place[split.feature] == UNCACHED:
        _mark_uncached(sets, node, strided, buffer, (split.feature, low, split.cut))
        ends = _divide(sets, node, flip, _marked, strided.goes_left)
    elif binned.storage[split.feature] == ENTRIES:
        ends = _by_entries(sets, node, flip, binned, split, marks.unlike_zero)
    elif binned.is_categorical[split.feature]:
        ends = _by_levels(sets, node, flip, binned, split, marks.left_bins)
    else:
        bins = binned.bytes[binned.place[split.feature]]
        ends = _divide(sets, node, flip, _within, (bins, low, split.cut))

    larger, spans = 2 * split.left + 1 - smaller, sets.spans
    spans[larger, 0], spans[larger, 1] = spans[node, 0], ends[0]
    spans[smaller, 0], spans[smaller, 1] = sets.free[0], ends[1]
    sets.free[0] = ends[1]


@inner
def fill_root(sets: RowSets, first_word: int, end_word: int) -> None:
    for entry in range(end_word - first_word):
        sets.words[entry] = first_word + entry
        sets.masks[entry] = ~np.uint64(0)
    sets.spans[0, 0], sets.spans[0, 1] = 0, end_word - first_word
    sets.free[0] = end_word - first_word


@inner
def list_rows(
    sets: RowSets, entry: int, end: int, sampled: Masks, rows: Indices
) -> tuple[int, int]:
    """List sampled rows from `entry` on, until `rows` is full. Return (next entry, count)."""
    count = 0
    while entry < end and count <= len(rows) - LISTING_SLACK:
        word = sets.words[np.uint64(entry)]
        mask = sets.masks[np.uint64(entry)] & sampled[word]
        at, count, entry = np.uint64(count), count + count_bits(mask), entry + 1
        if mask == ~np.uint64(0):
            for bit in range(np.uint64(WORD)):
                rows[at + bit] = word * WORD + bit
            continue
        while True:  # four at a time, wanted or not: most masks then take exactly one turn
            for _ in range(4):
                rows[at] = word * WORD + lowest_bit(mask)
                mask &= mask - np.uint64(1)
                at += np.uint64(1)
            if mask == np.uint64(0):
                break
    return entry, count


@inner
def label_rows(sets: RowSets, node: int, label: int, first_word: int, labels: Array) -> None:
    for entry in range(np.uint64(sets.spans[node, 0]), np.uint64(sets.spans[node, 1])):
        fill_where(labels, (sets.words[entry] - first_word) * WORD, sets.masks[entry], label)


@inner
def _mark_uncached(
    sets: RowSets, node: int, strided: StridedBins, buffer: Indices, test: tuple[int, int, int]
) -> None:
    """Mark the node's rows that pass (feature, lowest bin, highest bin)."""
    feature, low, high = test
    bins = strided.codes[strided.layout[feature, 0] :]
    stride = np.uint64(strided.layout[feature, 1])
    entry, end = sets.spans[node, 0], sets.spans[node, 1]
    while entry < end:
        entry, n_rows = list_rows(sets, entry, end, strided.everyone, buffer)
        mask = word = np.uint64(0)
        for k in range(n_rows):
            prefetch(bins, buffer[np.uint64(min(k + _ROWS_AHEAD, n_rows - 1))] * stride)
            row = np.uint64(buffer[np.uint64(k)])
            passes = np.uint64(bins[row * stride] - low) <= np.uint64(high - low)
            mask, word = mask * np.uint64(row // np.uint64(WORD) == word), row // np.uint64(WORD)
            mask = strided.goes_left[word] = mask | np.uint64(passes) << row % np.uint64(WORD)


@inner
def _by_entries(
    sets: RowSets, node: int, flip: np.uint64, binned: Binned, split: Any, unlike_zero: Masks | None
) -> tuple[int, int]:
    if unlike_zero is None:
        return 0, 0
    zeros_left = _goes_left(split, binned.zero_bin[binned.place[split.feature]])
    _toggle_unlike_zero(binned, split, zeros_left, unlike_zero)
    ends = _divide(sets, node, ~flip if zeros_left else flip, _marked, unlike_zero)
    _toggle_unlike_zero(binned, split, zeros_left, unlike_zero)
    return ends


@inner
def _by_levels(
    sets: RowSets, node: int, flip: np.uint64, binned: Binned, split: Any, left_bins: Bytes | None
) -> tuple[int, int]:
    if left_bins is None:
        return 0, 0
    place = binned.place[split.feature]
    _toggle_levels(split, left_bins)
    if binned.storage[split.feature] == BYTES:
        ends = _divide(sets, node, flip, _looked_up, (binned.bytes[place], left_bins))
    else:
        ends = _divide(sets, node, flip, _looked_up, (binned.shorts[place], left_bins))
    _toggle_levels(split, left_bins)
    return ends


@inner
def _divide(sets: RowSets, node: int, flip: np.uint64, test: Any, rule: Any) -> tuple[int, int]:
    """Move the rows of `test(rule, ...) ^ flip`. Return where those that stay and move end."""
    words, masks = sets.words, sets.masks
    stay_end, move_end = np.uint64(sets.spans[node, 0]), np.uint64(sets.free[0])
    for entry in range(stay_end, np.uint64(sets.spans[node, 1])):
        word, mask = words[entry], masks[entry]
        moving = mask & (test(rule, word, mask, words[entry + np.uint64(ENTRIES_AHEAD)]) ^ flip)
        # Write to both sides, and advance only past a mask that has rows: no branch to miss.
        words[stay_end], masks[stay_end] = word, mask ^ moving
        words[move_end], masks[move_end] = word, moving
        stay_end += np.uint64(mask != moving)
        move_end += np.uint64(moving != np.uint64(0))
    return as_int(stay_end), as_int(move_end)


@inner
def _within(rule: tuple[Bytes, int, int], word: int, mask: np.uint64, later: int) -> np.uint64:
    bins, low, high = rule
    prefetch(bins, later * WORD)
    return bytes_within(bins, word * WORD, low, high)


@inner
def _looked_up(rule: tuple[Array, Bytes], word: int, mask: np.uint64, later: int) -> np.uint64:
    (bins, left_bins), left = rule, np.uint64(0)
    prefetch(bins, later * WORD)
    while mask:
        bit = lowest_bit(mask)
        left |= np.uint64(left_bins[bins[np.uint64(word * WORD + bit)]]) << np.uint64(bit)
        mask &= mask - np.uint64(1)
    return left


@inner
def _marked(rule: Masks, word: int, mask: np.uint64, later: int) -> np.uint64:
    return rule[word]


@inner
def _goes_left(split: Any, b: int) -> bool:
    return split.missing_left if b == MISSING_BIN else b <= split.cut


@inner
def _toggle_levels(split: Any, left_bins: Bytes) -> None:
    left_bins[MISSING_BIN] ^= split.missing_left
    for k in range(split.cut):
        left_bins[split.levels[k]] ^= 1


@inner
def _toggle_unlike_zero(binned: Binned, split: Any, zeros_left: bool, unlike_zero: Masks) -> None:
    place = binned.place[split.feature]
    for entry in range(binned.first_entry[place], binned.first_entry[place + 1]):
        row = binned.entry_rows[entry]
        differs = _goes_left(split, binned.entry_bins[entry]) != zeros_left
        unlike_zero[row // WORD] ^= np.uint64(differs) << np.uint64(row % WORD)
