"""The one schema: a fit records each column, and every later input goes through that record."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastboost.data.card_arrays import is_on_card
from fastboost.data.columns import Census, Column, learn_column, take_census
from fastboost.data.inputs import Input
from fastboost.data.table import CardTable, DenseTable, SparseTable, Table
from fastboost.data.values import Values
from fastboost.records import Bools, Ints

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

    def encode(self, X: Input, estimator: str, foreign: bool = False) -> Table:
        """If it is for `foreign` estimators, the table also keeps the user's own."""
        positions = self._locate(X, estimator)
        table = self._encode(X, positions)
        return replace(table, given=X.native(positions)) if foreign else table

    def check_listed(self, categorical_features: Any, X: Input) -> None:
        """A fit that goes on keeps its columns, so it cannot make categories of numbers."""
        positions = _listed_features(categorical_features, X)
        names = {str(X.labels[k]) for k in positions} if X.labels and self.labels else None
        for feature in range(self.n_features) if positions else ():
            is_listed = (
                self.labels[feature] in names if names and self.labels else feature in positions
            )
            if is_listed and feature not in self.columns:
                raise ValueError(
                    f"categorical_features lists column {feature}, which the fit so far took as "
                    "numbers. Fit afresh."
                )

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
            return CardTable(X.array) if is_on_card(X.array) else DenseTable.of_matrix(X.array)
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


def learn_schema(
    X: Input, categorical_features: Any, rows: Ints | None, foreign: bool = False
) -> tuple[Schema, Table]:
    """Describe the table from these rows, or from all, and encode all of it."""
    schema, table = _learn(X, categorical_features, rows)
    return schema, replace(table, given=X.native(range(X.n_features))) if foreign else table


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
    for feature in range(X.n_features):
        values = X.column(feature, exact=feature in listed)
        by_type = values.declared and (
            values.kind == "text" or isinstance(categorical_features, str)
        )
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
