"""Rows that are set aside, for early stopping to watch."""

from functools import partial

import numpy as np

from fastboost.arrays import Array, Bools, Ints
from fastboost.data.dataset import Dataset
from fastboost.numeric.random import Draw, mark_drawn
from fastboost.numeric.sums import stacked

_MOST_TURNS = 8  # at finding groups whose classes occur in others too
_MOST_BUNDLES = 1_048_573  # groups beyond this many are drawn several at a time; a prime


def split_off(
    sample: Dataset,
    part: float,
    seed: int,
    latest: bool = False,
    fold: int | None = None,
) -> list[Dataset]:
    """The rows that stay, and this share or number of them.

    Each numbered fold takes the next ones, and a row of every class that has one to spare.
    """
    n_rows, by_class = sample.n_rows, sample.has_one_label
    size = int(part if part >= 1 else np.ceil(part * n_rows))
    if sample.groups is not None:
        bundles = held_bundles(sample, size, seed, latest, fold)
        parts = sample.divided(partial(_in_bundles, bundles, latest))
    elif latest:
        parts = sample.divided(partial(_from_row, n_rows - size), sample.first_rows)
    else:
        counts = stratum_counts(sample)
        sizes = counts.sum(axis=0)
        draw = Draw(seed, sizes, _quotas(sizes, size, fold), fold or 0)
        parts = sample.divided(partial(_drawn, by_class, draw), counts.cumsum(axis=0) - counts)
    if size >= n_rows or parts[1].n_rows == 0:
        raise ValueError(
            f"validation_fraction={part} cannot be split off from n_samples={n_rows} and "
            "their groups. Pass X_val, or set early_stopping=False."
        )
    return parts


def stratum_counts(sample: Dataset) -> Ints:
    """[piece, class]; without classes, all rows are in one."""
    if not sample.has_one_label:
        return np.diff([*sample.first_rows, sample.n_rows])[:, None]
    return stacked(sample.each(_count_classes))


def _count_classes(piece: Dataset) -> Ints:
    return np.bincount(piece.targets)


def _quotas(counts: Ints, size: int, fold: int | None) -> Ints:
    """The rows to hold out of each stratum: about `size` in all, and in proportion."""
    quotas = np.diff(np.round(np.cumsum(counts) * size / counts.sum()), prepend=0)
    quotas = quotas if fold is None else np.maximum(quotas, 1)
    return np.minimum(quotas, counts - 1).astype(np.int64)  # each keeps a row for training


def _drawn(by_class: bool, draw: Draw, piece: Dataset, before: Ints) -> Bools:
    """`before` counts each stratum's rows in earlier pieces."""
    strata = piece.targets.astype(np.uint16) if by_class else np.zeros(piece.n_rows, np.uint16)
    held_out = np.empty(piece.n_rows, np.bool_)
    mark_drawn(draw, strata, before.copy(), held_out)
    return held_out


def _from_row(first_held: int, piece: Dataset, first_row: int) -> Bools:
    return np.arange(piece.n_rows) >= first_held - first_row


def held_bundles(sample: Dataset, size: int, seed: int, latest: bool, fold: int | None) -> Ints:
    """Hold out whole groups, at random or those that end last, until they have `size` rows.

    There may be none that training can spare. Numbered folds never all hold out the same one.
    """
    by_piece = sample.each(partial(_survey_bundles, latest), sample.first_rows)
    bundles, lasts, counts = map(np.concatenate, zip(*reversed(by_piece), strict=True))
    bundles, latest_piece, places = np.unique(bundles, True, True)
    counts, third = np.bincount(places, counts).astype(np.int64), sample.n_rows // 3
    if latest:
        order = np.argsort(-lasts[latest_piece])
    else:
        order = np.random.RandomState(seed).permutation(len(bundles))
        if counts.min() <= third:  # a dominant group is needed for training
            order = order[counts[order] <= max(third, size)]
    most = len(counts) - 1 if fold is None or latest else len(order) // 2
    for turn in range((fold or 0) + _MOST_TURNS):  # each fold takes the next ones
        n_held = min(int(np.searchsorted(counts[order].cumsum(), size)) + 1, most)
        held, order = bundles[order[:n_held]], np.roll(order, -n_held)
        if turn < (fold or 0):
            continue
        if sample.has_one_label and not latest and n_held:
            held = _sparing_each_class(sample, held)
        if len(held):
            break
    return held


def _bundles(piece: Dataset, latest: bool) -> Ints:
    assert piece.groups is not None
    return piece.groups if latest else piece.groups % _MOST_BUNDLES


def _in_bundles(bundles: Ints, latest: bool, piece: Dataset) -> Bools:
    return np.isin(_bundles(piece, latest), bundles)


def _survey_bundles(latest: bool, piece: Dataset, first_row: int) -> tuple[Ints, Ints, Ints]:
    """The piece's bundles, with the last row of each and its number of rows."""
    bundles, from_end, counts = np.unique(_bundles(piece, latest)[::-1], True, return_counts=True)
    return bundles, first_row + piece.n_rows - 1 - from_end, counts


def _sparing_each_class(sample: Dataset, held: Ints) -> Ints:
    """Give a bundle back to training for each class that would have no row there."""
    by_piece = sample.each(partial(_survey_classes, held))
    trained, labels, first_bundles = map(np.concatenate, zip(*by_piece, strict=True))
    labels, earliest = np.unique(labels, return_index=True)
    return np.setdiff1d(held, first_bundles[earliest][~np.isin(labels, trained)])


def _survey_classes(held: Ints, piece: Dataset) -> tuple[Array, Array, Ints]:
    """The classes that the piece has in training; all that it has, and the first bundle of each."""
    bundles, (labels, firsts) = _bundles(piece, False), np.unique(piece.targets, return_index=True)
    return np.unique(piece.targets[~np.isin(bundles, held)]), labels, bundles[firsts]
