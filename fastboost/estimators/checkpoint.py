"""A fit's checkpoint: a model file that also names the data that it came from."""

import hashlib
import os
import warnings
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from fastboost.data.queries import row_fingerprints
from fastboost.data.sample import Sample
from fastboost.estimators.parameters import to_json
from fastboost.losses.huber import USUAL_ALPHA
from fastboost.losses.tweedie import USUAL_POWER
from fastboost.model.file import read_state
from fastboost.model.fitted import Fitted
from fastboost.model.state import from_state, migrated_parameters

# A resumed fit may differ in these and still be the same fit.
_INCIDENTAL = (
    "n_estimators",
    "n_jobs",
    "device",
    "verbose",
    "warm_start",
    "max_time",
    "checkpoint_interval",
    "client",
)
_USUAL = {"alpha": USUAL_ALPHA, "power": USUAL_POWER}  # what None stands for


class Checkpoint:
    """`fitted` is what the file holds, or None if there is no file yet."""

    def __init__(self, path: str | os.PathLike[str], estimator: Any) -> None:
        self._path, self._estimator = os.fspath(path), estimator
        self.fitted: Fitted | None = None
        if estimator.estimator is not None:
            raise ValueError("A checkpoint is a model file, which cannot hold an estimator's code.")
        folder = os.path.dirname(os.path.abspath(path))
        if os.path.isdir(path) or not os.access(folder, os.W_OK):
            raise ValueError(f"checkpoint {self._path!r} is not a file in a writable folder.")
        if os.path.exists(path):
            state, parameters = read_state(path), estimator.get_params(deep=False)
            given = {name: v for name, v in parameters.items() if name not in _INCIDENTAL}
            kept = migrated_parameters(state.get("parameters", {}), state["format"])
            for name, value in to_json(given).items():
                was = kept.get(name, value)
                if was != value and (was, value) != (_USUAL.get(name), None):
                    raise self._mismatch(f"with another {name}")
            self.fitted, self._digest = from_state(state), state.get("data")

    def bind(self, samples: Iterable[Sample], n_columns: int) -> None:
        """Take note of the data, which must be those of a file that exists."""
        work = partial(_digest_of, n_columns)
        digest = "".join(own for sample in samples for own in sample.each(work, reads_table=True))
        if self.fitted is not None and self._digest != digest:
            raise self._mismatch("to other data")
        self._digest = digest

    def write(self, fitted: Fitted) -> None:
        """A full disk must not cost the fit that the checkpoint is there to protect."""
        try:
            self._estimator._write(fitted, self._path, data=self._digest)
        except OSError as error:
            warnings.warn(
                f"The checkpoint could not be written: {error}. The fit goes on without it; "
                "save the model when it ends.",
                stacklevel=2,
            )

    def _mismatch(self, what: str) -> ValueError:
        return ValueError(
            f"checkpoint {self._path!r} comes from a fit {what}. Delete or rename it."
        )


def _digest_of(n_columns: int, piece: Sample) -> str:
    digest = hashlib.sha256(str(n_columns).encode())
    for values in row_fingerprints(piece.table), *piece[1:-1]:  # residuals follow from the rest
        digest.update(b"-" if values is None else np.ascontiguousarray(values).data)
    return digest.hexdigest()
