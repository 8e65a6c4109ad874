"""Which rows are in which node: 64 rows at a step."""

import numpy as np

from fastboost.jit import inner
from fastboost.jit.simd import count_bits, fill_where, lowest_bit
from fastboost.records import WORD, Array, Indices, Masks, RowSets

LISTING_SLACK = WORD + 4  # how far `list_rows` may write past its last row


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
