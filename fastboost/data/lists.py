"""Lay out, row by row, the bins that do not fit in panels. Nothing here can change the model."""

import numpy as np
from scipy import sparse

from fastboost.jit import map_threads
from fastboost.records import BYTES, MISSING_BIN, Binned, Ints, Lists


def build_lists(
    binned: Binned, n_rows: int, first_bin: Ints, n_strips: int, n_threads: int
) -> list[Lists]:
    """Deal the features among strips. A table has wide categories or sparse features, not both."""

    def of_categories(features: Ints) -> Lists:
        bins = binned.shorts[binned.place[features], :n_rows].T.astype(np.uint32, order="C")
        bins += first_bin[features].astype(np.uint32)
        first_entry = np.arange(n_rows + 1 if len(features) else 0) * len(features)
        return Lists(features, np.full(len(features), MISSING_BIN), first_entry, bins.ravel())

    def of_entries(features: Ints) -> Lists:
        if len(features) == 0:
            return of_categories(features)
        places = binned.place[features]
        bounds = binned.first_entry[places[0] : places[-1] + 2]
        own = slice(bounds[0], bounds[-1])
        bins = np.repeat(first_bin[features].astype(np.uint32), np.diff(bounds))
        bins += binned.entry_bins[own]
        shape = binned.bytes.shape[1], len(features)
        rows = sparse.csc_array((bins, binned.entry_rows[own], bounds - bounds[0]), shape).tocsr()
        return Lists(features, binned.zero_bin[places], rows.indptr.astype(np.int64), rows.data)

    strips = np.array_split(np.flatnonzero(binned.storage != BYTES), n_strips)
    if len(binned.zero_bin):
        return map_threads(of_entries, strips, n_threads)
    return [of_categories(features) for features in strips]
