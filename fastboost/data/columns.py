"""What a fit learns about one column, and how later values are made to match it."""

import re
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastboost.data.values import Kind, Level, Values, as_text
from fastboost.records import Array, Ints

_EXACT_INTEGERS = 2**53
_NEARLY_ALL = 0.9
_NUMERAL = re.compile(r"\W*\d[\W\deTZ]*")  # such as 1,5 or $1,234.50 or 2024-01-31T09:00Z


@dataclass(frozen=True)
class Column:
    kind: Kind = "numbers"
    levels: tuple[Level, ...] | None = None  # the commonest first; None unless categorical
    new_share: float = 0.0  # of rows with a level of their own: what new data will have unseen
    respelled: bool = False  # some levels were not text until they were read, as intervals are not

    def encode(self, values: Values, name: str, quiet: bool = False) -> Array:
        """Numbers, or level numbers; NaN for what is missing or unseen."""
        if self.kind == "nothing":
            return np.broadcast_to(np.nan, len(values.array))
        self._check_kind(values, name)
        if self.levels is None:
            return values.as_numbers()
        distinct, codes = values.as_codes()
        if self.kind == "text" and values.kind == "numbers":
            distinct = [as_text(value) for value in distinct]
        numbers = [self._numbers.get(value, np.nan) for value in distinct]
        encoded = np.array([*numbers, np.nan])[codes]
        unseen = [value is not None and value not in self._numbers for value in distinct]
        if any(unseen) and not quiet:
            is_unseen = np.array([*unseen, False])[codes]
            n_present = is_unseen.sum() + np.count_nonzero(encoded == encoded)
            if is_unseen.sum() > n_present * (1 + self.new_share) / 2:
                warnings.warn(
                    f"{name} has mostly values that the fit never saw, such as "
                    f"{distinct[codes[is_unseen.argmax()]]!r}. They count as missing.",
                    stacklevel=2,
                )
        return encoded

    @cached_property
    def _numbers(self) -> dict[Level | None, int]:
        return {level: number for number, level in enumerate(self.levels or ())}

    @cached_property
    def _spells_numbers_plainly(self) -> bool:
        """Whether a number can only mean one of its texts: "7", but not "007"."""
        numerals = [level for level in self.levels or () if _reads_as_number(level)]
        plain = (
            as_text(float(text)) == text and abs(float(text)) < _EXACT_INTEGERS for text in numerals
        )
        return self.kind == "text" and bool(numerals) and all(plain)

    def _check_kind(self, values: Values, name: str) -> None:
        if values.kind == self.kind:
            return
        present = [value for value in values.as_codes()[0] if value is not None]
        if not present or (values.kind == "numbers" and self._spells_numbers_plainly):
            return
        example = next((value for value in present if not _reads_as_number(value)), present[0])
        such_as = f", such as {example!r}" if values.kind in ("text", "numbers") else ""
        raise ValueError(
            f"{name} held {self.kind} at fit, but now holds {values.kind}{such_as}. "
            "Convert it to the type that it had, or name that type when reading it."
        )


class Census(NamedTuple):
    """What some rows tell about a column."""

    kind: Kind
    counts: Counter[Level] | None = None  # of its levels; None unless it has levels
    is_categorical: bool = False  # by its type or by the user's word, and not just as text
    respelled: bool = False
    largest_integer: int = 0


def take_census(values: Values, categorical: bool, rows: Ints | None) -> Census:
    """Levels are counted in these rows, or in all."""
    first = values.array[0]
    if values.kind == "nothing" or (first != first and np.isnan(values.array).all()):
        return Census("nothing")
    if not categorical and values.kind != "text":
        return Census(values.kind, largest_integer=_largest_integer(values))

    distinct, codes = values.as_codes()
    by_code = np.bincount((codes if rows is None else codes[rows]) + 1, minlength=len(distinct) + 1)
    counts: Counter[Level] = Counter()
    for level, count in zip(distinct, by_code[1:].tolist(), strict=True):
        if level is not None and count:
            counts[level] = counts.get(level, 0) + count
    return Census(values.kind, counts, categorical, values.respelled)


def learn_column(parts: Sequence[Census], name: str) -> Column:
    """From a census of each part of a table."""
    parts = [part for part in parts if part.kind != "nothing"]
    if not parts:
        return Column("nothing")
    if len(kinds := {(part.kind, part.counts is None) for part in parts}) > 1:
        held = sorted(kind if plain or kind == "text" else "categories" for kind, plain in kinds)
        raise ValueError(
            f"{name} holds {held[0]} in some partitions and {held[1]} in others. Give it one type."
        )
    kind = parts[0].kind
    if parts[0].counts is None:
        _warn_of_lost_digits(max(part.largest_integer for part in parts), name)
        return Column(kind)

    counts: Counter[Level] = Counter()
    for part in parts:
        counts.update(part.counts)
    levels = sorted(counts, key=lambda level: (-counts[level], isinstance(level, str), level))
    new_share = sum(count == 1 for count in counts.values()) / max(counts.total(), 1)
    if not parts[0].is_categorical:
        _warn_of_numbers_as_text(levels, new_share, name)
    return Column(kind, tuple(levels), new_share, any(part.respelled for part in parts))


def _largest_integer(values: Values) -> int:
    """In size, of those that may not fit in a float."""
    if values.distinct is not None:
        return max((abs(value) for value in values.distinct if isinstance(value, int)), default=0)
    if values.array.dtype.kind in "iu" and values.array.dtype.itemsize == 8:
        return max(int(values.array.max()), -int(values.array.min()))
    return 0


def _warn_of_lost_digits(largest: int, name: str) -> None:
    if largest > _EXACT_INTEGERS:
        warnings.warn(
            f"{name} has integers as large as {largest}, which lose precision as float64: close "
            "values count as equal. Subtract an offset, or list it in categorical_features.",
            stacklevel=2,
        )


def _warn_of_numbers_as_text(levels: list[Level], new_share: float, name: str) -> None:
    texts = [str(level) for level in levels[:1000]]
    words = [text for text in texts if not _NUMERAL.fullmatch(text)]
    if len(words) > (1 - _NEARLY_ALL) * len(texts):
        return
    odd = words or [str(level) for level in levels if not _reads_as_number(level)]
    # Whole numbers that repeat, with nothing else among them, are codes and meant as text.
    if odd or new_share > 0.5 or not all(text.lstrip("-").isdecimal() for text in texts):
        cause = f"{odd[0]!r} is not a number" if odd else f"{texts[0]!r} is text"
        warnings.warn(
            f"{name} looks like numbers or dates, but {cause}, so its values are treated as "
            "unordered categories. Convert it, or list it in categorical_features.",
            stacklevel=2,
        )


def _reads_as_number(value: Level) -> bool:
    try:
        float(value)
    except ValueError:
        return False
    return True
