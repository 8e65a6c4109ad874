"""The one schema: a fit records each column, and every later input goes through that record.

Reading a frame column by column takes far longer than predicting a row. Whatever is not exactly
what the fit saw goes the long way, which converts it, warns of it or refuses it.
"""

import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from fastboost.arrays import Array, Bools, Ints
from fastboost.data.inputs import Input, is_on_gpu
from fastboost.data.table import DenseTable, GpuTable, SparseTable, Table
from fastboost.data.values import Kind, Level, Values, as_text

_EXACT_INTEGERS = 2**53
_NEARLY_ALL = 0.9
_NUMERAL = re.compile(r"\W*\d[\W\deTZ]*")  # such as 1,5 or $1,234.50 or 2024-01-31T09:00Z
_MOST_ROWS = 1024  # beyond it, a copy costs more than the columns' checks
_POLARS_NUMBERS = {"Float32", "Float64", "Int8", "Int16", "Int32", "Int64", "UInt8", "UInt32"}


class Census(NamedTuple):
    """What some rows tell about a column."""

    kind: Kind
    counts: Counter[Level] | None = None  # of its levels; None unless it has levels
    is_categorical: bool = False  # by its type or by the user's word, and not just as text
    respelled: bool = False
    largest_integer: int = 0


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
        plain = (as_text(float(n)) == n and abs(float(n)) < _EXACT_INTEGERS for n in numerals)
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


_PLAIN = Column()


@dataclass(frozen=True, eq=False)
class Schema:
    n_features: int
    labels: tuple[str, ...] | None  # of a frame's columns, as text
    has_names: bool  # whether the labels were text to begin with
    columns: dict[int, Column]  # those that are not plain numbers

    @cached_property
    def is_categorical(self) -> Bools:
        mask = np.zeros(self.n_features, np.bool_)
        mask[[k for k, column in self.columns.items() if column.levels is not None]] = True
        return mask

    def encode(self, X: Input, estimator: str, keeps_input: bool = False) -> Table:
        """With `keeps_input`, the table also holds the user's own, for external estimators."""
        positions = self._locate(X, estimator)
        table = self._encode(X, positions)
        return replace(table, given=X.native(positions)) if keeps_input else table

    def check_listed(self, categorical_features: Any, X: Input) -> None:
        """A fit that goes on keeps its columns, so it cannot make categories of numbers."""
        for position in _listed_features(categorical_features, X):
            label = str(X.labels[position]) if X.labels else None
            feature = self.labels.index(label) if self.labels and label in self.labels else position
            if feature not in self.columns:
                raise ValueError(
                    f"categorical_features lists column {feature}, which the fit so far took as "
                    "numbers. Fit afresh."
                )

    def position(self, key: Any, argument: str) -> int:
        """Of the column with this name or position, which the user gave in that argument."""
        if isinstance(key, str) and self.labels and key in self.labels:
            return self.labels.index(key)
        is_number = isinstance(key, Integral) and not isinstance(key, bool)
        if is_number and 0 <= int(key) < self.n_features:
            return int(key)
        raise ValueError(
            f"{argument} asks for the column {key!r}, which X does not have. Give a name, or an "
            f"index below {self.n_features}."
        )

    def places_in(self, other: "Schema") -> Ints:
        """Where each feature is in another table's schema, which must have the same columns."""
        own: Sequence[Any] = (other.labels and self.labels) or range(self.n_features)
        others: Sequence[Any] = (self.labels and other.labels) or range(other.n_features)
        if odd := sorted(set(own) ^ set(others)):
            raise ValueError(f"X differs from the plan's table in the columns {_some(odd)}.")
        positions = {label: k for k, label in enumerate(others)}
        places = np.array([positions[label] for label in own])
        if len(changed := np.flatnonzero(self.is_categorical != other.is_categorical[places])):
            raise ValueError(
                f"Column {own[changed[0]]!r} is categorical in only one of X and the plan's table."
            )
        return places

    def encode_part(self, X: Input) -> Table:
        """For a part of the very table that the schema was learned from."""
        return self._encode(X, range(self.n_features), quiet=True)

    def _learn_column(self, feature: int, parts: Sequence[Census], name: str) -> Column:
        if (column := learn_column(parts, name)) != _PLAIN:
            self.columns[feature] = column
        return column

    def _encode(self, X: Input, positions: Sequence[int], quiet: bool = False) -> Table:
        if X.sparse is not None or (X.is_numeric_array and not self.columns):
            return self._encode_whole(X)
        columns = [self.columns.get(feature, _PLAIN) for feature in range(self.n_features)]
        encoded = [
            column.encode(
                X.column(position, exact=column.levels is not None), X.name(position), quiet
            )
            for column, position in zip(columns, positions, strict=True)
        ]
        return DenseTable.of_columns(encoded, self.is_categorical)

    def _encode_whole(self, X: Input) -> Table:
        if X.array is not None:
            return GpuTable(X.array) if is_on_gpu(X.array) else DenseTable.of_matrix(X.array)
        if self.columns:
            raise ValueError(
                f"{X.argument} is sparse, so it can hold only plain numbers, but column "
                f"{min(self.columns)} is not. Pass a dense table, or one-hot encode that column."
            )
        return SparseTable(X.canonical_sparse())

    def _locate(self, X: Input, estimator: str) -> Sequence[int]:
        """Where each feature is in X: by label where both have labels, else by position."""
        named = _are_names(X.labels)
        if self.labels is not None and X.labels is not None:
            positions = {str(label): position for position, label in enumerate(X.labels)}
            absent = [label for label in self.labels if label not in positions]
            if not absent:
                return [positions[label] for label in self.labels]
            # Only the labels 0, 1, 2, ... of a frame made from an array may stand for no labels.
            was_unlabelled = not self.has_names and _count_up(self.labels)
            if not (was_unlabelled if named else _count_up(X.labels)):
                unknown = sorted(positions.keys() - set(self.labels))
                instead = f" It has {_some(unknown)}, which the fit did not." if unknown else ""
                raise ValueError(f"{X.argument} lacks the columns {_some(absent)}.{instead}")
        if X.n_features != self.n_features:
            raise ValueError(
                f"{X.argument} has {X.n_features} features, but {estimator} is expecting "
                f"{self.n_features} features as input."
            )
        if named != self.has_names:
            has, was = ("has", "without") if named else ("does not have valid", "with")
            warnings.warn(
                f"X {has} feature names, but {estimator} was fitted {was} feature names. Columns "
                "are taken by position.",
                stacklevel=2,
            )
        return range(self.n_features)


NO_SCHEMA = Schema(0, None, False, {})  # of rows that come from no user


def learn_schema(
    X: Input, categorical_features: Any, rows: Ints | None, keeps_input: bool = False
) -> tuple[Schema, Table]:
    """Describe the table from these rows, or from all, and encode all of it."""
    schema, table = _learn(X, categorical_features, rows)
    return schema, replace(table, given=X.native(range(X.n_features))) if keeps_input else table


def _learn(X: Input, categorical_features: Any, rows: Ints | None) -> tuple[Schema, Table]:
    listed, schema = _listed_features(categorical_features, X), _outline(X)
    if X.sparse is not None:
        schema.columns.update(dict.fromkeys(listed, _PLAIN))
        return schema, schema._encode_whole(X)

    encoded = []
    for feature, values, census in _read_columns(X, categorical_features, rows):
        column = schema._learn_column(feature, [census], X.name(feature))
        encoded.append(column.encode(values, X.name(feature), quiet=True))
    if X.is_numeric_array and not listed:
        return schema, schema._encode_whole(X)
    return schema, DenseTable.of_columns(encoded, schema.is_categorical)


class Description(NamedTuple):
    """What a part of a dense table tells about its schema."""

    outline: Schema  # without its columns
    columns: dict[int, tuple[str, Census]]  # with their names; those that may be more than numbers


def describe(X: Input, categorical_features: Any, rows: Ints | None = None) -> Description:
    found = _read_columns(X, categorical_features, rows)
    return Description(_outline(X), {k: (X.name(k), census) for k, _, census in found})


def schema_of(parts: Sequence[Description]) -> Schema:
    """The one that `learn_schema` gives for the parts end to end."""
    schema = replace(parts[0].outline, columns={})
    if len({(part.outline.n_features, part.outline.labels) for part in parts}) > 1:
        raise ValueError("The partitions of X differ in their columns.")
    for feature, (name, _) in parts[0].columns.items():
        censuses = [part.columns[feature][1] for part in parts if feature in part.columns]
        schema._learn_column(feature, censuses, name)
    return schema


def _outline(X: Input) -> Schema:
    labels = None if X.labels is None else tuple(map(str, X.labels))
    if labels is not None and len(set(labels)) < len(labels):
        raise ValueError(f"X has column labels that differ only in type: {_some(X.labels or [])}.")
    return Schema(X.n_features, labels, _are_names(X.labels), {})


def _read_columns(
    X: Input, categorical_features: Any, rows: Ints | None
) -> Iterator[tuple[int, Values, Census]]:
    """Of an array of plain numbers, only the range of any integers is read."""
    listed = _listed_features(categorical_features, X)
    if X.array is not None and X.is_numeric_array and not listed:
        if X.array.dtype.kind in "iu":
            for feature, ends in enumerate(np.array([X.array.min(axis=0), X.array.max(axis=0)]).T):
                values = Values("numbers", ends)
                yield feature, values, take_census(values, False, None)
        return
    reads_types = isinstance(categorical_features, str)
    for feature in range(X.n_features):
        values = X.column(feature, exact=feature in listed)
        by_type = values.declared and (values.kind == "text" or reads_types)
        yield feature, values, take_census(values, feature in listed or by_type, rows)


def _listed_features(choice: Any, X: Input) -> set[int]:
    if choice is None or (isinstance(choice, str) and choice == "from_dtype"):
        return set()
    items = np.array(list(choice) if isinstance(choice, set) else choice, object)
    if items.ndim == 1 and all(isinstance(item, str) for item in items):
        absent = [name for name in items if name not in (X.labels or ())]
        if absent:
            raise ValueError(f"categorical_features names {_some(absent)}, which X does not have.")
        return {(X.labels or []).index(name) for name in items}
    if items.ndim == 1 and all(isinstance(item, bool | np.bool_) for item in items):
        if len(items) != X.n_features:
            raise ValueError(
                f"categorical_features is a mask of {len(items)}, but X has {X.n_features} columns."
            )
        return set(np.flatnonzero(items).tolist())
    if items.ndim == 1 and all(isinstance(item, int | np.integer) for item in items):
        outside = [int(index) for index in items if not 0 <= index < X.n_features]
        if outside:
            raise ValueError(
                f"categorical_features has {_some(outside)}, but X has {X.n_features} features."
            )
        if len(set(items)) < len(items):
            raise ValueError("categorical_features repeats an index. A mask must be of booleans.")
        return set(map(int, items))
    raise ValueError(
        "categorical_features must be 'from_dtype', None, or a list of names, of indices or of "
        f"booleans; got {choice!r}."
    )


def _are_names(labels: list[Any] | None) -> bool:
    return labels is not None and all(isinstance(label, str) for label in labels)


def _count_up(labels: Sequence[Any]) -> bool:
    return all(str(label) == str(position) for position, label in enumerate(labels))


def _some(items: Sequence[Any]) -> str:
    more = f" and {len(items) - 10} more" if len(items) > 10 else ""
    return ", ".join(map(repr, items[:10])) + more


def plain_matrix(X: Any, schema: Schema, most_rows: int = _MOST_ROWS) -> Array | None:
    """X as a matrix of the schema's features, or None if it needs the schema."""
    if schema.columns:
        return None
    if type(X) is not np.ndarray:
        X = _numbers_of(X, schema.labels, most_rows) if type(X).__name__ == "DataFrame" else None
    elif schema.has_names:
        return None
    is_plain = X is not None and X.shape[1:] == (schema.n_features,) and X.dtype.kind in "biuf"
    return X if is_plain and 0 < len(X) <= most_rows else None


def _numbers_of(frame: Any, labels: tuple[str, ...] | None, most_rows: int) -> Array | None:
    library = type(frame).__module__.partition(".")[0]
    if library not in ("pandas", "polars") or len(frame) > most_rows:
        return None
    if library == "pandas":
        # Its own types can lose their missing values: categories beside integers become integers.
        is_safe = all(issubclass(kind, np.dtype) for kind in set(map(type, frame.dtypes.tolist())))
        found = tuple(map(str, frame.columns.tolist()))
    else:
        is_safe = _POLARS_NUMBERS.issuperset(map(str, set(frame.dtypes)))
        found = tuple(frame.columns)
    return frame.to_numpy() if is_safe and found == labels else None
