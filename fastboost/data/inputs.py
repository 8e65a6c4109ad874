"""Open whatever a user passes as X, and check its shape."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from fastboost.arrays import Array
from fastboost.data.values import UnreadableError, Values, read_array, read_series

MAX_ROWS = 2**31 - 2
MAX_FEATURES = 2**26


class Input:
    """A frame, an array or a sparse matrix. Nothing is converted until it is asked for."""

    def __init__(self, X: Any, argument: str = "X") -> None:
        self.argument = argument
        self.labels: list[Any] | None = None
        self.array: Array | None = None
        self.sparse: Any = None
        if sparse.issparse(X):
            self.sparse, shape = X, X.shape
        elif is_on_gpu(X):
            self.array = gpu_floats(X, argument)
            shape = self.array.shape
        elif type(X) is not np.ndarray and (frame := self._open_frame(X)) is not None:
            self._frame, self.labels, shape = frame, frame.columns, frame.shape
            is_pandas = frame.implementation.is_pandas()
            dtypes = frame.to_native().dtypes if is_pandas else [None] * shape[1]
            self._in_numpy = [isinstance(t, np.dtype) and t.kind in "biuf" for t in dtypes]
        else:
            self.array = self._open_array(X)
            shape = self.array.shape
        self._check_shape(shape)
        self.n_rows, self.n_features = shape

    @property
    def is_numeric_array(self) -> bool:
        return self.array is not None and self.array.dtype.kind in "biuf"

    def name(self, position: int) -> str:
        """The column, for a message."""
        label = position if self.labels is None else self.labels[position]
        return f"Column {label!r} of {self.argument}"

    def column(self, position: int, exact: bool) -> Values:
        try:
            if self.array is not None:
                return read_array(on_host(self.array[:, position]))
            assert self.labels is not None
            if self._in_numpy[position]:  # half the time that narwhals takes, on wide frames
                return Values("numbers", self._frame.to_native()[self.labels[position]].values)
            return read_series(self._frame.get_column(self.labels[position]), exact)
        except MemoryError:
            raise
        except Exception as error:  # each frame library has errors of its own for odd types
            raise UnreadableError(f"{self.name(position)} cannot be read: {error}.") from error

    def native(self, positions: Sequence[int]) -> Any:
        """These columns, which only a frame can reorder, in the user's kind of table."""
        if self.labels is not None:
            return self._frame[:, list(positions)].to_native()
        return self.sparse.tocsr() if self.array is None else on_host(self.array)

    def canonical_sparse(self) -> Any:
        """A CSR array of float64 with no duplicate and no stored zero. The input is not changed."""
        if self.sparse.dtype.kind == "c":
            raise ValueError(f"Complex data not supported: {self.argument} is {self.sparse.dtype}.")
        matrix = self.sparse
        if matrix.format in ("csr", "csc", "bsr"):  # SciPy trusts their indices, as kernels do
            matrix = type(matrix)((matrix.data, matrix.indices, matrix.indptr), matrix.shape)
            matrix.check_format()
        matrix = sparse.csr_array(matrix)
        if not matrix.has_canonical_format or not matrix.data.all():
            matrix = matrix.copy()
            matrix.sum_duplicates()
            matrix.eliminate_zeros()
        return matrix.astype(np.float64, copy=False)  # only now: True and True add up to True

    def _open_frame(self, X: Any) -> nw.DataFrame | None:
        if type(X).__name__ == "RecordBatch":
            X = nw.from_arrow(X, backend="pyarrow").to_native()
        try:
            frame = nw.from_native(X, pass_through=True)
        except nw.exceptions.DuplicateError as error:
            labels = Counter(X.column_names if hasattr(X, "column_names") else X.columns)
            repeated = [label for label, count in labels.items() if count > 1]
            raise ValueError(f"{self.argument} has duplicate column names: {repeated}.") from error
        if isinstance(frame, nw.LazyFrame):
            raise ValueError(f"{self.argument} is a lazy frame. Collect it first.")
        if not isinstance(frame, nw.DataFrame):
            return None
        # Arrow and Parquet keep a pandas index under such a name. It is no feature.
        index = [label for label in frame.columns if str(label).startswith("__index_level_")]
        return frame.drop(index) if index else frame

    def _open_array(self, X: Any) -> Array:
        if np.ma.is_masked(X):
            is_float = X.dtype.kind == "f"
            return np.asarray(X.filled(np.nan) if is_float else np.where(X.mask, None, X.data))
        try:
            array = np.asarray(X)
        except ValueError as error:
            raise ValueError(f"The rows of {self.argument} differ in length.") from error
        if array.ndim < 2 and array.size and (array.dtype.names or isinstance(array.flat[0], dict)):
            raise ValueError(f"{self.argument} holds records. Make a data frame of them.")
        # NumPy would turn a list's numbers into text, to match its text.
        has_become_text = array.dtype.kind in "US" and not isinstance(X, np.ndarray)
        return np.array(X, object) if has_become_text else array

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        if len(shape) != 2:
            raise ValueError(
                f"{self.argument} must be a table of rows and columns, but has shape {shape}. "
                "Reshape your data with X.reshape(-1, 1) if it is one feature, or X.reshape(1, -1) "
                "if it is one row."
            )
        for size, what, limit in (
            (shape[0], "sample", MAX_ROWS),
            (shape[1], "feature", MAX_FEATURES),
        ):
            if size == 0:
                raise ValueError(
                    f"{self.argument} has 0 {what}(s) (shape={shape}) while a minimum of 1 is "
                    "required."
                )
            if size > limit:
                raise ValueError(f"{self.argument} has {size:,} {what}s; the limit is {limit:,}.")


def is_on_gpu(values: Any) -> bool:
    return hasattr(values, "__cuda_array_interface__")


def on_host(values: Any) -> Any:
    """A copy, if the values are on a GPU."""
    if not is_on_gpu(values):
        return values
    from fastboost.jit.gpu import to_host, xp

    return to_host(xp.asarray(values))


def gpu_floats(values: Any, argument: str) -> Any:
    """As float32 or float64, still on the GPU."""
    from fastboost.jit.gpu import xp

    array = xp.asanyarray(values)
    if array.dtype.kind not in "biuf":
        raise ValueError(
            f"{argument} is on a GPU, so it must hold real numbers, not {array.dtype}."
        )
    return array.astype(np.result_type(array.dtype, np.float32), copy=False)
