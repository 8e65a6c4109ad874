"""Which rows are in which node: 64 rows at a step."""

from typing import NamedTuple

import numpy as np

from fastboost.jit import inner
from fastboost.jit.simd import bytes_within, count_bits, fill_where, lowest_bit, prefetch
from fastboost.records import MISSING_BIN, WORD, Array, Bytes, Indices, Masks, RowSets

ENTRIES_AHEAD = 32  # how far `partition` may read past its last entry
LISTING_SLACK = WORD + 4  # how far `list_rows` may write past its last row


class Rule(NamedTuple):
    """Which of a node's rows go to its child `left`; the rest go to the next node."""

    node: int
    left: int
    feature: int
    cut: int
    missing_left: bool


@inner
def fill_root(sets: RowSets, first_word: int, end_word: int) -> None:
    for entry in range(end_word - first_word):
        sets.words[entry] = first_word + entry
        sets.masks[entry] = ~np.uint64(0)
    sets.spans[0, 0], sets.spans[0, 1] = 0, end_word - first_word
    sets.spans[-1, 0] = end_word - first_word


@inner
def partition(sets: RowSets, bins: Bytes, rule: Rule, smaller: int) -> None:
    """Divide a node's rows between its children.

    The larger child stays in the parent's place and the smaller moves to free space, whose
    start the last row of `spans` records.
    """
    node, left = rule.node, rule.left
    low, high = MISSING_BIN if rule.missing_left else MISSING_BIN + 1, rule.cut
    flip = np.uint64(0) if smaller == left else ~np.uint64(0)
    words, masks = sets.words, sets.masks
    start, free = sets.spans[node, 0], sets.spans[-1, 0]
    stay_end, move_end = np.uint64(start), np.uint64(free)
    for entry in range(np.uint64(start), np.uint64(sets.spans[node, 1])):
        word, mask = words[entry], masks[entry]
        prefetch(bins, words[entry + np.uint64(ENTRIES_AHEAD)] * WORD)
        moving = mask & (bytes_within(bins, word * WORD, low, high) ^ flip)
        # Write to both sides, and advance only past a mask that has rows: no branch to miss.
        words[stay_end], masks[stay_end] = word, mask ^ moving
        words[move_end], masks[move_end] = word, moving
        stay_end += np.uint64(mask != moving)
        move_end += np.uint64(moving != np.uint64(0))
    larger = 2 * left + 1 - smaller
    sets.spans[larger, 0], sets.spans[larger, 1] = start, stay_end
    sets.spans[smaller, 0], sets.spans[smaller, 1] = free, move_end
    sets.spans[-1, 0] = move_end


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
