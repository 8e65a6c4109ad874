"""Which levels of a categorical feature are common enough to learn from."""

import numpy as np

from fastboost.data.table import Table
from fastboost.records import Floats, Ints

MAX_COMMON_LEVELS = 2**16 - 2  # with the rare and the missing, they fit in 16 bits


def level_numbers(table: Table, feature: int) -> Floats:
    return table.columns(feature, feature + 1).values


def count_levels(table: Table) -> dict[int, Ints]:
    """The rows of each level, for each categorical feature."""
    features = np.flatnonzero(table.is_categorical).tolist()
    return {feature: _count(level_numbers(table, feature)) for feature in features}


def count_common(numbers: Floats, min_rows: int) -> int:
    return n_common(_count(numbers), min_rows)


def n_common(counts: Ints, min_rows: int) -> int:
    """Levels are numbered from the commonest down, so those from the result on are rare."""
    return min(int(np.flatnonzero(counts >= min_rows).max(initial=-1)) + 1, MAX_COMMON_LEVELS)


def _count(numbers: Floats) -> Ints:
    return np.bincount(numbers[numbers == numbers].astype(np.int64))
