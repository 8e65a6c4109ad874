"""Find rows that were copied, as by oversampling or a join, for a split to keep together.

Rows also repeat by chance, where every column has few values. New rows will then repeat them too,
and a split must not hide that.
"""

import numpy as np

from fastboost.data.queries import row_fingerprints
from fastboost.data.sample import Sample
from fastboost.records import Ints

_FEWEST_ORIGINALS, _ORIGINALS_SEEN = 64, 1000
_LEAST_COPIES = 0.02  # of the rows
_MOST_DISSENT = 0.05  # of the copies, whose target is not their original's


def copied_groups(sample: Sample) -> Ints | None:
    """Each row's original, numbered; None unless copies are many, and cannot be chance."""
    table, n_rows = sample.table, sample.table.n_rows
    _, originals, groups = np.unique(row_fingerprints(table), True, True)
    n_copies = n_rows - len(originals)
    if n_copies < _LEAST_COPIES * n_rows or len(originals) < _FEWEST_ORIGINALS:
        return None
    differs = (sample.targets != sample.targets[originals[groups]]).reshape(n_rows, -1).any(axis=1)
    if differs.sum() > _MOST_DISSENT * n_copies:
        return None
    seen = table.take(np.sort(originals[:_ORIGINALS_SEEN]))
    for feature in np.flatnonzero(
        ~table.is_categorical & (seen.n_entries > seen.n_rows / 2)
    ).tolist():
        if len(np.unique(seen.columns(feature, feature + 1).values)) > seen.n_rows / 2:
            return groups
    return None
