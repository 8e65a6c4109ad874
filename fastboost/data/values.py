"""One column of a user's table, whatever holds it, as numbers or as levels."""

import datetime as dt
from collections.abc import Sequence
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from fastboost.arrays import Array, Floats, Ints

Kind = Literal[
    "numbers", "text", "dates", "times with a zone", "durations", "times of day", "nothing"
]
Level = str | int | float

_FEW_ROWS = 5000  # Python reads this many before a frame library has got going
_MISSING_TYPES = ("NoneType", "NAType", "NaTType")
_TICKS_PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9}


class UnreadableError(ValueError, TypeError):
    """A column holds something that is no kind of feature."""


class Values(NamedTuple):
    """Times are in seconds, from 1970 in UTC. Missing values are NaN, or code -1."""

    kind: Kind
    array: Array  # numbers, or codes into `distinct`
    distinct: list[Any] | None = None
    declared: bool = False  # its type says that it is categorical
    respelled: bool = False  # it is text, but some of it was not

    def as_numbers(self) -> Array:
        if self.distinct is None:
            return self.array
        return np.array([*self.distinct, None], np.float64)[self.array]

    def as_codes(self) -> tuple[list[Level | None], Ints]:
        """The distinct values, among which None is missing too, and each row's code."""
        if self.distinct is not None:
            return self.distinct, self.array
        distinct, codes = np.unique(self.array, return_inverse=True)
        return [None if value != value else value for value in distinct.tolist()], codes


def read_series(series: nw.Series, exact: bool) -> Values:
    """With `exact`, integers beside nulls do not pass through floats."""
    dtype = series.dtype
    if dtype.is_nested():
        raise UnreadableError(f"it has the type {dtype}; give each of its parts a column")
    if dtype in (nw.String, nw.Categorical, nw.Enum):
        return _read_categories(series, declared=dtype != nw.String)
    if exact and dtype.is_integer() and series.null_count():
        distinct, present_codes = np.unique(series.drop_nulls().to_numpy(), return_inverse=True)
        codes = np.full(len(series), -1)
        codes[~series.is_null().to_numpy()] = present_codes
        return Values("numbers", codes, distinct.tolist())
    if dtype == nw.Boolean and series.null_count():
        series = series.cast(nw.Float32)
    values = read_array(series.to_numpy())
    has_zone = getattr(dtype, "time_zone", None)
    return values._replace(kind="times with a zone") if has_zone else values


def read_array(array: Array) -> Values:
    if array.dtype.kind in "biuf":
        return Values("numbers", array)
    if array.dtype.kind in "Mm":
        return Values("dates" if array.dtype.kind == "M" else "durations", _seconds(array))
    if array.dtype.kind == "c":
        raise UnreadableError("Complex data not supported")
    items = array.tolist()
    if set(map(type, items)) <= {float, np.float64, np.float32}:
        return Values("numbers", np.array(items, np.float64))
    return _read_items(items, declared=False)


def _read_items(items: list[Any], declared: bool) -> Values:
    try:
        codes = {item: code for code, item in enumerate(dict.fromkeys(items))}
    except TypeError:
        raise _unreadable(next(item for item in items if not item.__hash__)) from None
    return _classify(list(codes), np.array([codes[item] for item in items]), declared)


def _read_categories(series: nw.Series, declared: bool) -> Values:
    if len(series) < _FEW_ROWS:
        return _read_items(series.to_list(), declared)
    if not declared:  # Arrow finds its strings quickly, though not in views; others want codes
        series = series.cast(nw.String if series.implementation.is_pyarrow() else nw.Categorical)
    distinct = series.drop_nulls().unique().to_list()
    if not distinct:
        return Values("nothing", np.full(len(series), np.nan))
    codes = series.replace_strict(
        distinct, list(range(len(distinct))), default=-1, return_dtype=nw.Int32
    )
    return _classify(distinct, codes.to_numpy(), declared)


def _classify(distinct: Sequence[Any], codes: Ints, declared: bool) -> Values:
    if set(map(type, distinct)) == {str}:
        return Values("text", codes, list(distinct), declared)
    described = [_describe(item, declared) for item in distinct]
    kinds = {kind for kind, _ in described} - {"nothing"}
    if kinds == {"numbers", "text"}:  # a reader has parsed some cells and not others
        kinds, pairs = {"text"}, zip(distinct, described, strict=True)
        described = [
            ("text", as_text(item if isinstance(item, bool) else v)) for item, (_, v) in pairs
        ]
    if len(kinds) > 1:
        raise UnreadableError(f"it mixes {' and '.join(sorted(kinds))}")
    kind = kinds.pop() if kinds else "nothing"
    # Times have an order, which serves better than categories whatever their type says.
    values, declared = [value for _, value in described], declared and kind in ("numbers", "text")
    both = zip(distinct, values, strict=True)
    changed = (value is not None and not isinstance(item, str) for item, value in both)
    return Values(kind, codes, values, declared, kind == "text" and any(changed))


def as_text(value: Level | None) -> str | None:
    """A number as a file would spell it."""
    is_whole = isinstance(value, float) and value.is_integer()
    return None if value is None else str(int(value) if is_whole else value)


def _describe(item: Any, declared: bool) -> tuple[Kind, Level | None]:
    if type(item).__name__ in _MISSING_TYPES or item != item:
        return "nothing", None
    if isinstance(item, str | bytes):
        return "text", item.decode(errors="backslashreplace") if isinstance(item, bytes) else str(
            item
        )
    if isinstance(item, dt.datetime) and item.tzinfo is not None:
        return "times with a zone", _describe(item.astimezone(dt.UTC).replace(tzinfo=None), False)[
            1
        ]
    if isinstance(item, dt.date | np.datetime64):
        return "dates", _seconds(np.array([np.datetime64(item)])).item()
    if isinstance(item, dt.timedelta | np.timedelta64):
        return "durations", _seconds(np.array([np.timedelta64(item)])).item()
    if isinstance(item, dt.time):
        seconds = item.hour * 3600 + item.minute * 60 + item.second
        return "times of day", seconds + item.microsecond / 1e6
    if isinstance(item, Integral | np.bool_):
        return "numbers", int(item)
    if isinstance(item, Real | Decimal):
        return "numbers", float(item)
    if type(item).__name__ == "Period":
        return _describe(item.start_time, False)
    if declared:  # such as the intervals of pandas.cut
        return "text", str(item)
    raise _unreadable(item)


def _unreadable(item: Any) -> UnreadableError:
    return UnreadableError(
        f"each argument must be a string, a time or a number, not the "
        f"{type(item).__name__} {item!r:.60}"
    )


def _seconds(times: Array) -> Floats:
    """The same instant gives the same float, whatever its unit."""
    per_second = _TICKS_PER_SECOND.get(np.datetime_data(times.dtype)[0], 1)
    unit = np.datetime_data(times.dtype)[0] if per_second > 1 else "s"
    whole, ticks = np.divmod(
        times.astype(f"{times.dtype.kind}8[{unit}]").view(np.int64), per_second
    )
    return np.where(np.isnat(times), np.nan, whole + ticks / per_second)
