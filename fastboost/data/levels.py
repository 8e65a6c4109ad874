"""Which levels of a categorical feature are common enough to learn from."""

import numpy as np

from fastboost.data.table import Table
from fastboost.records import Floats

MAX_COMMON_LEVELS = 2**16 - 2  # with the rare and the missing, they fit in 16 bits


def level_numbers(table: Table, feature: int) -> Floats:
    return table.columns(feature, feature + 1).values


def count_common(numbers: Floats, min_rows: int) -> int:
    """Levels are numbered from the commonest down, so those from the result on are rare."""
    counts = np.bincount(numbers[numbers == numbers].astype(np.int64))
    return min(int(np.flatnonzero(counts >= min_rows).max(initial=-1)) + 1, MAX_COMMON_LEVELS)
