"""Put a ranking's rows in an order that does not depend on the user's."""

import numpy as np

from fastboost.data.sample import Sample
from fastboost.data.sorting import batches
from fastboost.data.table import SparseTable, Table
from fastboost.records import Floats, Ints


def by_query(sample: Sample) -> Sample:
    """Rows by query, then by rising relevance, and then by their values.

    A query's rows all get the mean of their weights, since a pair's two pulls must balance.
    """
    assert sample.groups is not None
    ordered = sample.take(
        np.lexsort([row_fingerprints(sample.table), sample.targets, sample.groups])
    )
    if ordered.weights is None:
        return ordered
    starts = query_starts(ordered)
    sizes = np.diff(starts, append=len(ordered.weights))
    return ordered._replace(
        weights=np.repeat(np.add.reduceat(ordered.weights, starts) / sizes, sizes)
    )


def query_starts(sample: Sample) -> Ints:
    assert sample.groups is not None
    return np.flatnonzero(np.diff(sample.groups, prepend=-1))


def row_fingerprints(table: Table) -> Floats:
    """A number for each row that equal rows share, and others almost never."""
    sums = np.zeros(table.n_rows + 1, np.uint64)
    for first, end in batches(table):
        columns = table.columns(first, end)
        bits = np.where(np.isnan(columns.values), np.pi, columns.values + 0.0).view(np.uint64)
        odd = (2 * np.arange(first, end, dtype=np.uint64) + 1) * np.uint64(0x9E3779B97F4A7C15)
        terms = (bits ^ bits >> 31) * np.repeat(odd, np.diff(columns.first))
        if isinstance(table, SparseTable):
            np.add.at(sums, columns.rows, terms)
        else:
            sums[:-1] += terms.reshape(end - first, -1).sum(axis=0)
    return sums[:-1].astype(np.float64)
