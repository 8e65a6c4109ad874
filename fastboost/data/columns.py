"""What a fit learns about one column, and how later values are made to match it."""

import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastboost.data.values import Kind, Level, Values
from fastboost.records import Array, Ints

_EXACT_INTEGERS = 2**53
_NEARLY_ALL = 0.9


@dataclass(frozen=True)
class Column:
    kind: Kind = "numbers"
    levels: tuple[Level, ...] | None = None  # the commonest first; None unless categorical
    expects_new: bool = False  # most of its rows had a level of their own, as ids do

    def encode(self, values: Values, name: str, quiet: bool = False) -> Array:
        """Numbers, or level numbers; NaN for what is missing or unseen."""
        if self.kind == "nothing":
            return np.broadcast_to(np.nan, len(values.array))
        self._check_kind(values, name)
        if self.levels is None:
            return values.as_numbers()
        distinct, codes = values.as_codes()
        numbers = [self._numbers.get(value, np.nan) for value in distinct]
        encoded = np.array([*numbers, np.nan])[codes]
        unseen = [value is not None and value not in self._numbers for value in distinct]
        if any(unseen) and not (quiet or self.expects_new):
            is_unseen = np.array([*unseen, False])[codes]
            if is_unseen.sum() > np.count_nonzero(encoded == encoded):
                warnings.warn(
                    f"{name} has mostly values that the fit never saw, such as "
                    f"{distinct[codes[is_unseen.argmax()]]!r}. They count as missing.",
                    stacklevel=2,
                )
        return encoded

    @cached_property
    def _numbers(self) -> dict[Level | None, int]:
        return {level: number for number, level in enumerate(self.levels or ())}

    def _check_kind(self, values: Values, name: str) -> None:
        if values.kind == self.kind:
            return
        present = [value for value in values.as_codes()[0] if value is not None]
        had_numbers = any(not isinstance(level, str) for level in self.levels or ())
        if not present or (self.kind == "text" and values.kind == "numbers" and had_numbers):
            return
        example = next((value for value in present if not _reads_as_number(value)), present[0])
        such_as = f", such as {example!r}" if values.kind in ("text", "numbers") else ""
        raise ValueError(
            f"{name} held {self.kind} at fit, but now holds {values.kind}{such_as}. "
            "Convert it to the type that it had."
        )


def learn_column(values: Values, categorical: bool, rows: Ints | None, name: str) -> Column:
    """Describe a column from these rows, or from all."""
    if values.kind == "nothing":
        return Column("nothing")
    if not categorical and values.kind != "text":
        if values.kind == "numbers":
            warn_of_lost_digits(values, name)
        return Column(values.kind)

    distinct, codes = values.as_codes()
    by_code = np.bincount((codes if rows is None else codes[rows]) + 1, minlength=len(distinct) + 1)
    counts: dict[Level, int] = {}
    for level, count in zip(distinct, by_code[1:].tolist(), strict=True):
        if level is not None and count:
            counts[level] = counts.get(level, 0) + count
    levels = sorted(counts, key=lambda level: (-counts[level], isinstance(level, str), level))
    if values.kind == "text" and not categorical:
        _warn_of_numbers_as_text(levels, name)
    n_single = sum(count == 1 for count in counts.values())
    return Column(values.kind, tuple(levels), expects_new=3 * n_single > sum(counts.values()))


def warn_of_lost_digits(values: Values, name: str) -> None:
    if values.distinct is not None:
        largest = max(
            (abs(value) for value in values.distinct if isinstance(value, int)), default=0
        )
    elif values.array.dtype.kind in "iu" and values.array.dtype.itemsize == 8:
        largest = max(int(values.array.max()), -int(values.array.min()))
    else:
        return
    if largest > _EXACT_INTEGERS:
        warnings.warn(
            f"{name} has integers as large as {largest}, which lose precision as float64: close "
            "values count as equal. Subtract an offset, or list it in categorical_features.",
            stacklevel=2,
        )


def _warn_of_numbers_as_text(levels: list[Level], name: str) -> None:
    words = [level for level in levels if not _reads_as_number(level)]
    if len(words) > (1 - _NEARLY_ALL) * len(levels):
        return
    # Whole numbers with nothing else among them are usually codes, and meant as text.
    if words or any("." in str(level) for level in levels):
        cause = f"{words[0]!r} is not a number" if words else f"{levels[0]!r} is text"
        warnings.warn(
            f"{name} looks numeric, but {cause}, so its values are treated as unordered "
            "categories. Convert it to numbers, or list it in categorical_features.",
            stacklevel=2,
        )


def _reads_as_number(value: Level) -> bool:
    try:
        float(value)
    except ValueError:
        return False
    return True
