"""Rows that are set aside, for early stopping to watch."""

import numpy as np

from fastboost.data.sample import Sample
from fastboost.records import Array, Bools, Ints


def split_off(
    sample: Sample,
    part: float,
    by_class: bool,
    seed: int,
    latest: bool = False,
    fold: int | None = None,
) -> list[Sample]:
    """The rows that stay, and this share or number of them.

    Each numbered fold takes the next ones, and a row of every class that has one to spare.
    """
    n_rows = sample.table.n_rows
    size = int(part if part >= 1 else np.ceil(part * n_rows))
    if sample.groups is not None:
        held_out = _by_group(sample.groups, size, seed, latest, fold or 0)
        if by_class and not latest:
            held_out = _sparing_each_class(held_out, sample.groups, sample.targets)
    elif latest:
        held_out = np.arange(n_rows) >= n_rows - size
    else:
        held_out = at_random(
            sample.targets if by_class else np.zeros(n_rows, np.uint8), size, seed, fold
        )
    if size >= n_rows or not held_out.any():
        raise ValueError(
            f"validation_fraction={part} cannot be split off from n_samples={n_rows} and "
            "their groups. Pass X_val, or set early_stopping=False."
        )
    return [sample.take(np.flatnonzero(rows)) for rows in (~held_out, held_out)]


def at_random(strata: Array, size: int, seed: int, fold: int | None = None) -> Bools:
    """Hold out about `size` rows, each stratum in proportion."""
    counts = np.bincount(strata)
    quotas = np.diff(np.round(np.cumsum(counts) * size / len(strata)), prepend=0)
    quotas = quotas if fold is None else np.maximum(quotas, 1)
    quotas = np.minimum(quotas, counts - 1)  # each stratum keeps a row for training
    shuffled = np.random.RandomState(seed).permutation(len(strata))
    by_stratum = shuffled[np.argsort(strata[shuffled], kind="stable")]
    held_out = np.empty(len(strata), np.bool_)
    starts, sizes, held = (np.repeat(n, counts) for n in (counts.cumsum() - counts, counts, quotas))
    held_out[by_stratum] = (np.arange(len(strata)) - starts - (fold or 0) * held) % sizes < held
    return held_out


def _by_group(groups: Ints, size: int, seed: int, latest: bool, fold: int) -> Bools:
    """Hold out whole groups, at random or those that end last, until they have `size` rows."""
    _, from_end, codes, counts = np.unique(groups[::-1], True, True, True)
    order = np.argsort(from_end) if latest else np.random.RandomState(seed).permutation(len(counts))
    if not latest and counts.min() <= len(groups) // 3:  # a dominant group is needed for training
        order = order[counts[order] <= max(len(groups) // 3, size)]
    order = np.roll(order, -(fold * size * len(order) // counts[order].sum()))
    n_held = min(np.searchsorted(counts[order].cumsum(), size) + 1, len(counts) - 1)
    return np.isin(codes[::-1], order[:n_held])


def _sparing_each_class(held_out: Bools, groups: Ints, labels: Array) -> Bools:
    """Give a group back to training for each class that would have no row there."""
    for label in np.setdiff1d(labels, labels[~held_out]):
        held_out = held_out & (groups != groups[np.argmax(labels == label)])
    return held_out
