"""Rows that are set aside, for early stopping to watch."""

from functools import partial

import numpy as np

from fastboost.data.sample import Sample
from fastboost.data.sums import stacked
from fastboost.kernels.shuffling import Draw, mark_drawn
from fastboost.records import Array, Bools, Ints

_MOST_LOTS = 1_048_573  # groups beyond this many are drawn several at a time; a prime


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
    n_rows = sample.n_rows
    size = int(part if part >= 1 else np.ceil(part * n_rows))
    if sample.groups is not None:
        lots = _held_lots(sample, size, seed, latest, fold or 0)
        if by_class and not latest:
            lots = _sparing_each_class(sample, lots)
        parts = sample.divided(partial(_in_lots, lots, latest))
    elif latest:
        parts = sample.divided(partial(_from_row, n_rows - size), sample.first_rows)
    else:
        counts = stratum_counts(sample, by_class)
        sizes = counts.sum(axis=0)
        draw = Draw(seed, sizes, _quotas(sizes, size, fold), fold or 0)
        parts = sample.divided(partial(_drawn, by_class, draw), counts.cumsum(axis=0) - counts)
    if size >= n_rows or parts[1].n_rows == 0:
        raise ValueError(
            f"validation_fraction={part} cannot be split off from n_samples={n_rows} and "
            "their groups. Pass X_val, or set early_stopping=False."
        )
    return parts


def stratum_counts(sample: Sample, by_class: bool) -> Ints:
    """[piece, class]; without classes, all rows are in one."""
    if not by_class:
        return np.diff([*sample.first_rows, sample.n_rows])[:, None]
    return stacked(sample.each(_count_classes))


def _count_classes(piece: Sample) -> Ints:
    return np.bincount(piece.targets)


def _quotas(counts: Ints, size: int, fold: int | None) -> Ints:
    """The rows to hold out of each stratum: about `size` in all, and in proportion."""
    quotas = np.diff(np.round(np.cumsum(counts) * size / counts.sum()), prepend=0)
    quotas = quotas if fold is None else np.maximum(quotas, 1)
    return np.minimum(quotas, counts - 1).astype(np.int64)  # each keeps a row for training


def _drawn(by_class: bool, draw: Draw, piece: Sample, before: Ints) -> Bools:
    """`before` counts each stratum's rows in earlier pieces."""
    strata = piece.targets.astype(np.uint16) if by_class else np.zeros(piece.n_rows, np.uint16)
    held_out = np.empty(piece.n_rows, np.bool_)
    mark_drawn(draw, strata, before.copy(), held_out)
    return held_out


def _from_row(first_held: int, piece: Sample, first_row: int) -> Bools:
    return np.arange(piece.n_rows) >= first_held - first_row


def _held_lots(sample: Sample, size: int, seed: int, latest: bool, fold: int) -> Ints:
    """Hold out whole groups, at random or those that end last, until they have `size` rows."""
    by_piece = sample.each(partial(_survey_lots, latest), sample.first_rows)
    lots, lasts, counts = map(np.concatenate, zip(*reversed(by_piece), strict=True))
    lots, latest_piece, places = np.unique(lots, True, True)
    counts, third = np.bincount(places, counts).astype(np.int64), sample.n_rows // 3
    if latest:
        order = np.argsort(-lasts[latest_piece])
    else:
        order = np.random.RandomState(seed).permutation(len(lots))
        if counts.min() <= third:  # a dominant group is needed for training
            order = order[counts[order] <= max(third, size)]
    order = np.roll(order, -(fold * size * len(order) // counts[order].sum()))
    n_held = min(np.searchsorted(counts[order].cumsum(), size) + 1, len(counts) - 1)
    return lots[order[:n_held]]


def _lots(piece: Sample, latest: bool) -> Ints:
    assert piece.groups is not None
    return piece.groups if latest else piece.groups % _MOST_LOTS


def _in_lots(lots: Ints, latest: bool, piece: Sample) -> Bools:
    return np.isin(_lots(piece, latest), lots)


def _survey_lots(latest: bool, piece: Sample, first_row: int) -> tuple[Ints, Ints, Ints]:
    """The piece's lots, with the last row of each and its number of rows."""
    lots, from_end, counts = np.unique(_lots(piece, latest)[::-1], True, return_counts=True)
    return lots, first_row + piece.n_rows - 1 - from_end, counts


def _sparing_each_class(sample: Sample, held: Ints) -> Ints:
    """Give a lot back to training for each class that would have no row there."""
    by_piece = sample.each(partial(_survey_classes, held))
    trained, labels, first_lots = map(np.concatenate, zip(*by_piece, strict=True))
    labels, earliest = np.unique(labels, return_index=True)
    return np.setdiff1d(held, first_lots[earliest][~np.isin(labels, trained)])


def _survey_classes(held: Ints, piece: Sample) -> tuple[Array, Array, Ints]:
    """The classes that the piece has in training; all that it has, and the first lot of each."""
    lots, (labels, firsts) = _lots(piece, False), np.unique(piece.targets, return_index=True)
    return np.unique(piece.targets[~np.isin(lots, held)]), labels, lots[firsts]
