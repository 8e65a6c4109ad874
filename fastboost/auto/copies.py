"""Find twins: rows that equal others, and so cannot simply be held out to judge them.

Where columns have few values, rows repeat by chance. New rows will then repeat them too, and a
split must not hide that. Twins that share their target far more often than chance explains are
copies, as from oversampling or a join. Twins that never share it are lines of a frequency table.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from fastboost.arrays import Array, Floats, Ints
from fastboost.data.binning import even_sample
from fastboost.data.dataset import Dataset
from fastboost.data.sketch import hash_rows
from fastboost.data.table import DenseTable, Table, varies

_SURVEYED_ROWS = 2**17  # those with the lowest hashes stand for the rest
_SAMPLED_ROWS, _SAMPLED_FEATURES = 2**13, 512
_FEWEST_ORIGINALS, _ORIGINALS_SEEN = 16, 1000
_ID_RATE = 1e-4  # the most collisions that an id or a timestamp has
_LEAST_TWINS = 0.02  # of the rows
_MOST_DISSENT = 0.05  # of the twins, whose target is not that of most of them
_CLEARLY_MANY, _WIDENED_FEATURES = 30, 100
_KEY_FEATURES, _ROWS_PER_KEY = 3, 8  # so few features, so often repeated, make a lookup table
_MOST_EXPANDED_ROWS = 100_000


class Twins(NamedTuple):
    features: Ints  # in which they are equal
    are_counted: bool = False  # each line stands for as many rows as its weight
    n_originals: int = 0
    n_copies: float = 1.0  # the rows of a usual original

    def resolved(self, data: Dataset) -> Dataset:
        """With a frequency table's rows written out, or else with a group for each original."""
        if not self.are_counted:
            return data.changed(partial(_grouped, self.features), reads_table=True)
        counts = data.each(partial(_counts, data.weight_unit, data.class_weights))
        share = min(_MOST_EXPANDED_ROWS / sum(own.sum() for own in counts), 1)
        return data.changed(_repeated, [np.ceil(own * share).astype(np.int64) for own in counts])


def rows_differ(data: Dataset) -> bool:
    found = set(data.each(_only_hash, reads_table=True))
    return len(found) > 1 or None in found


def find_twins(data: Dataset) -> Twins | None:
    """In all features; or but for ids; or but for ids and categories, which may be added later."""
    sample = data.take(even_sample(data.n_rows, _SAMPLED_ROWS)).gathered().table
    everything, rates = np.arange(sample.n_features), _collision_rates(sample)
    no_id = rates > min(rates.min(), _ID_RATE)
    subsets = everything, everything[no_id], everything[(rates > 0) & ~sample.is_categorical]
    distinct = {features.tobytes(): features for features in subsets if len(features)}
    twins = next(filter(None, (_twins_in(data, features) for features in distinct.values())), None)
    return _widened(twins, data, sample) if twins and twins.n_originals < data.n_rows else twins


def _widened(twins: Twins, data: Dataset, sample: Table) -> Twins:
    """A join adds columns in which copies differ, so that only some of them are found at first."""
    if not 1 < len(twins.features) <= _WIDENED_FEATURES:
        return twins
    subsets = [np.delete(twins.features, k) for k in range(len(twins.features))]
    wider = _twins_in(data, min(subsets, key=lambda own: len(set(hash_rows(sample.select(own))))))
    is_wider = wider is not None and wider.n_originals < 0.7 * twins.n_originals
    return _widened(wider, data, sample) if wider and is_wider else twins


def _twins_in(data: Dataset, features: Ints) -> Twins | None:
    limit = int(2**63 * min(_SURVEYED_ROWS / data.n_rows, 1)) - 1
    surveys = data.each(partial(_survey, features, limit), data.first_rows, reads_table=True)
    hashes, targets, rows = map(np.concatenate, zip(*surveys, strict=True))
    # A cell is the rows with the same features, and a variant those with the same target too.
    _, firsts, cells, sizes = np.unique(hashes, True, True, True)
    if (n_twins := len(hashes) - len(sizes)) < max(_LEAST_TWINS * len(hashes), 1):
        return None
    _, variants, counts = np.unique(hashes ^ targets, True, return_counts=True)
    same_target = _collision_rate(targets[variants])
    has_all_features = len(features) == data.schema.n_features
    if len(hashes) - len(counts) <= _LEAST_TWINS * n_twins and n_twins * same_target >= 4:
        return Twins(features, _are_counted(data, sizes), data.n_rows) if has_all_features else None
    is_lookup = len(features) <= _KEY_FEATURES and np.median(sizes) >= _ROWS_PER_KEY
    if is_lookup or len(sizes) < _FEWEST_ORIGINALS:
        return None
    n_originals = round(len(sizes) * data.n_rows / len(hashes))
    copies = Twins(features, False, n_originals, float(np.median(counts)))
    if has_all_features and (_is_multiplied(counts) or _is_oversampled(counts, targets[variants])):
        return copies
    np.maximum.at(majority := np.zeros(len(sizes), np.int64), cells[variants], counts)
    if len(hashes) - majority.sum() > n_twins * min(_MOST_DISSENT, (1 - same_target) / 2):
        return None
    # How often rows would meet by chance, if their features were independent.
    originals = data.take(np.sort(rows[firsts[:_ORIGINALS_SEEN]])).gathered().table
    rates = _collision_rates(originals.select(features))
    rates[(rates == 0) & originals.is_categorical[features]] = 1  # levels are there to be repeated
    return copies if n_originals * rates.prod() <= 0.1 * n_twins / len(hashes) else None


def _are_counted(data: Dataset, sizes: Ints) -> bool:
    """Whether the weights count rows. If many cells saw one target only, some saw just one row."""
    weights = data.each(partial(_counts, data.weight_unit, data.class_weights))
    is_whole = all(np.allclose(own, np.rint(own)) for own in weights)
    least, most = min(map(np.min, weights)), max(map(np.max, weights))
    return bool(is_whole and most > 1 and (least < 1.5 or np.mean(sizes == 1) < 0.25))


def _is_multiplied(counts: Ints) -> bool:
    """Whether so many rows occur k times, and so few k - 1 times, that chance cannot be why."""
    frequencies = np.bincount(counts)
    k = frequencies.argmax()
    return bool(k > 1 and frequencies[k] >= max(_CLEARLY_MANY, 10 * frequencies[k - 1]))


def _is_oversampled(counts: Ints, targets: Ints) -> bool:
    """Whether the rows of some class occur just once far more seldom than the commonest's do."""
    _, classes, sizes = np.unique(targets, return_inverse=True, return_counts=True)
    single = np.bincount(classes, counts == 1) / sizes
    is_judged = (sizes >= _CLEARLY_MANY) & (sizes.max() * single[sizes.argmax()] >= _CLEARLY_MANY)
    return bool((single[is_judged] < single[sizes.argmax()] / 4).any())


def _collision_rates(table: Table) -> Floats:
    """For each feature, the chance that two rows are equal in it; 1 beyond the fullest ones."""
    rates = np.ones(table.n_features)
    for k in np.argsort(-table.n_entries, kind="stable")[:_SAMPLED_FEATURES].tolist():
        values = np.nan_to_num(table.columns(k, k + 1).values, nan=np.pi)
        rates[k] = _collision_rate(np.pad(values, (0, table.n_rows - len(values))))
    return rates


def _collision_rate(values: Array) -> float:
    counts = np.unique(values, return_counts=True)[1]
    return float(counts @ (counts - 1)) / max(len(values) * (len(values) - 1), 1)


def _only_hash(partition: Dataset) -> int | None:
    """None if it has several kinds of row."""
    table = partition.table
    return None if varies(table) else hash_rows(table.take(np.arange(1)))[0]


def _survey(features: Ints, limit: int, partition: Dataset, first_row: int) -> list[Ints]:
    """Of the rows with a low hash: that, their target's hash, and their number."""
    table = partition.table.select(features)
    rows = np.flatnonzero((hashes := hash_rows(table)) <= limit)
    return [hashes[rows], _hash_targets(partition.targets[rows]), first_row + rows]


def _hash_targets(targets: Array) -> Ints:
    return hash_rows(DenseTable.of_matrix(np.empty((len(targets), 0))), targets)


def _grouped(features: Ints, partition: Dataset) -> Dataset:
    return partition.replace(groups=hash_rows(partition.table.select(features)))


def _counts(unit: float, class_weights: Floats | None, partition: Dataset) -> Floats:
    """The user's own weights."""
    weights = partition.row_weights * unit
    return weights if class_weights is None else weights / class_weights[partition.targets]


def _repeated(partition: Dataset, counts: Ints) -> Dataset:
    shared = partition.replace(weights=partition.row_weights / counts)
    return shared.take(np.arange(partition.n_rows).repeat(counts))
