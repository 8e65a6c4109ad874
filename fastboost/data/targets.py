"""Read and check targets, weights, offsets and groups."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from fastboost.arrays import Array, Bools, Floats, Ints
from fastboost.data.inputs import on_host
from fastboost.data.values import UnreadableError, Values, read_array

MAX_CLASSES = 2**16 - 1
MAX_TARGET = 1e100
_FEW_CLASSES, _ROWS_FOR_A_GUESS = 8, 4096


def read_numbers(y: Any, n_rows: int, argument: str, limit: float = MAX_TARGET) -> Floats:
    vector = _vector(y, n_rows, argument)
    values = _read(vector, argument)
    if values.kind not in ("numbers", "nothing"):
        is_text = np.array([isinstance(item, str) for item in vector])
        refuse(is_text if is_text.any() else ~is_text, vector, argument, "it must hold numbers")
    numbers = values.as_numbers().astype(np.float64, copy=False)
    refuse(~np.isfinite(numbers), numbers, argument, "NaN and infinity are not allowed")
    refuse(np.abs(numbers) > limit, numbers, argument, f"the limit is {limit:g}")
    return numbers


def check_scale(targets: Floats, argument: str) -> Floats:
    if 0 < max(targets.max(), -targets.min()) < 1 / MAX_TARGET:  # its squares would vanish
        raise ValueError(f"{argument} is all below {1 / MAX_TARGET:g} in size. Rescale it.")
    return targets


def has_columns(y: Any) -> bool:
    """Whether y is a table of several targets."""
    shape = y.shape if hasattr(y, "shape") else np.asarray(y, object).shape
    return len(shape) == 2 and shape[1] > 1


def read_matrix(y: Any, n_rows: int, argument: str) -> Floats:
    """Numbers, as [row], or as [row, column] if there are several columns."""
    if sparse.issparse(y):
        y = y.toarray()
    if not has_columns(y):
        return read_numbers(y, n_rows, argument)
    return np.column_stack(
        [read_numbers(column, n_rows, argument) for column in np.asarray(on_host(y)).T]
    )


def read_label_sets(y: Any, n_rows: int, argument: str) -> Array:
    labels = read_matrix(y, n_rows, argument)
    refuse((labels != 0) & (labels != 1), labels, argument, "several labels must each be 0 or 1")
    return labels.astype(np.uint16)


def read_regression(y: Any, n_rows: int, argument: str, _: Any = None) -> tuple[None, Floats]:
    """As `read_classes`, for one or several numeric targets."""
    return None, check_scale(read_matrix(y, n_rows, argument), argument)


def read_offsets(offsets: Any, n_rows: int, argument: str) -> Floats | None:
    """[row, output], or [row, 1] for the same in every output."""
    if offsets is None:
        return None
    if np.isscalar(offsets):
        offsets = np.full(n_rows, offsets)
    return read_matrix(offsets, n_rows, argument).reshape(n_rows, -1)


def check_offset_columns(offsets: Floats | None, n_outputs: int, argument: str) -> None:
    if offsets is not None and offsets.shape[1] not in (1, n_outputs):
        raise ValueError(
            f"{argument} has {offsets.shape[1]} columns, but the model has {n_outputs} outputs."
        )


def read_groups(groups: Any, n_rows: int, argument: str) -> Ints | None:
    """Each row's group, numbered in the order of the ids."""
    if groups is None:
        return None
    return np.unique(_labels(groups, n_rows, argument), return_inverse=True)[1]


def read_weights(weights: Any, n_rows: int, argument: str) -> Floats | None:
    if weights is None:
        return None
    if np.isscalar(weights):
        weights = np.full(n_rows, weights)
    numbers = read_numbers(weights, n_rows, argument, np.inf)
    refuse(numbers < 0, numbers, argument, "weights cannot be negative")
    if not numbers.any():
        raise ValueError(f"{argument} is zero in every row; at least one weight must be positive.")
    return numbers


def learn_classes(y: Any, n_rows: int) -> tuple[Array, Array]:
    """The sorted classes, and each row's position among them."""
    labels = _labels(y, n_rows, "y")
    is_text = labels.dtype.kind == "U" or isinstance(labels[0], str)
    if not is_text and labels.dtype.kind not in "biuf":
        raise ValueError(f"y has labels such as {labels[0]!r}. Make them text or integers.")
    classes, positions = _few_classes(labels) or _any_classes(labels)
    # Two copies, lest so few labels look like a regression target to scikit-learn.
    check_classification_targets(np.tile(classes, 2))
    if len(classes) > MAX_CLASSES:
        raise ValueError(f"y has {len(classes):,} classes; the limit is {MAX_CLASSES:,}.")
    return classes, positions.astype(np.uint16)


def _any_classes(labels: Array) -> tuple[Array, Array]:
    classes = np.unique(labels)
    return classes, np.searchsorted(classes, labels)


def _few_classes(labels: Array) -> tuple[Array, Array] | None:
    """A comparison for each class is ten times faster, if a few rows show them all."""
    classes = np.unique(labels[:: len(labels) // _ROWS_FOR_A_GUESS + 1])
    if len(classes) > _FEW_CLASSES or labels.dtype.kind not in "biuf":
        return None
    positions, n_matched = np.zeros(len(labels), np.uint8), 0
    for position, label in enumerate(classes):
        matches = labels == label
        positions += matches * np.uint8(position)
        n_matched += int(np.count_nonzero(matches))
    return (classes, positions) if n_matched == len(labels) else None


def read_classes(
    y: Any, n_rows: int, argument: str, classes: Array | None, several: bool = True
) -> tuple[Array, Array]:
    """The classes, learned unless they are given, and the labels; 0/1 columns if `several` fits."""
    if several and has_columns(y):
        labels = read_label_sets(y, n_rows, argument)
        return np.arange(labels.shape[1]), labels
    if classes is None:
        return learn_classes(y, n_rows)
    return classes, encode_classes(y, n_rows, classes, argument)


def encode_classes(y: Any, n_rows: int, classes: Array, argument: str) -> Array:
    labels = _labels(y, n_rows, argument)
    distinct, codes = np.unique(labels, return_inverse=True)
    known = {label: position for position, label in enumerate(classes.tolist())}
    positions = np.array([known.get(label, -1) for label in distinct.tolist()])[codes]
    refuse(positions < 0, labels, argument, "y has no such class")
    return positions.astype(np.uint16)


def _read(vector: Array, argument: str) -> Values:
    try:
        return read_array(vector)
    except UnreadableError as error:
        raise UnreadableError(f"{argument} cannot be read: {error}.") from error


def _labels(y: Any, n_rows: int, argument: str) -> Array:
    labels = _vector(y, n_rows, argument)
    if labels.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {argument} is {labels.dtype}.")
    if labels.dtype.kind == "f":
        labels = labels.astype(np.float64) if labels.dtype.char == "g" else labels
        refuse(~np.isfinite(labels), labels, argument, "NaN and infinity are not allowed")
    if labels.dtype.kind in "OT":
        values = _read(labels, argument)
        distinct, codes = values.as_codes()
        is_missing = np.array([value is None for value in distinct])[codes]
        refuse(is_missing, labels, argument, "labels cannot be missing")
        if values.kind == "text":
            is_text = np.array([isinstance(label, str) for label in labels.tolist()])
            refuse(~is_text, labels, argument, "labels must be all text or all numbers")
            return np.array(distinct, object)[codes]
        if values.kind == "numbers":
            return np.array(labels.tolist())
    return labels


def _vector(y: Any, n_rows: int, argument: str) -> Array:
    if y is None:
        raise ValueError(
            f"This estimator requires {argument} to be passed, but the target {argument} is None."
        )
    series = nw.from_native(y, series_only=True, pass_through=True)
    if isinstance(series, nw.Series) and series.null_count():
        row = series.is_null().to_numpy().argmax()
        raise ValueError(f"{argument} has NaN or a missing value in row {row}.")
    if np.ma.is_masked(y):
        raise ValueError(f"{argument} has a masked value in row {y.mask.argmax()}.")
    vector = np.asarray(on_host(y))
    if (
        vector.dtype.kind == "U"
        and isinstance(y, list | tuple)
        and not all(isinstance(v, str) for v in np.array(y, object).flat)
    ):
        vector = np.array(y, object)  # NumPy has spelled a NaN or a number as text
    if vector.ndim != 1:
        if vector.shape[1:] != (1,):
            raise ValueError(f"{argument} should be a 1d array, but has shape {vector.shape}.")
        vector = column_or_1d(vector, warn=True)
    if len(vector) != n_rows:
        raise ValueError(f"{argument} has {len(vector)} rows, but its table has {n_rows}.")
    return vector


def refuse(is_bad: Bools, values: Array, argument: str, reason: str) -> None:
    if is_bad.any():
        row = int(np.argwhere(is_bad)[0, 0])
        raise ValueError(
            f"{argument} has {values[row : row + 1].tolist()[0]!r} in row {row}; {reason}."
        )
