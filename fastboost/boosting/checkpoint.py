"""A fit's checkpoint: a model file that also names the data that it came from."""

import hashlib
import os
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastboost.boosting.callbacks import Callback, Metrics
from fastboost.data.dataset import Dataset, row_fingerprints
from fastboost.model.io.file import read_state, save_model
from fastboost.model.io.migrations import migrated_parameters
from fastboost.model.io.state import FORMAT, from_state
from fastboost.model.model import Model
from fastboost.objectives.huber import Huber
from fastboost.objectives.tweedie import Tweedie

# A resumed fit may differ in these and still be the same fit.
_INCIDENTAL = (
    "n_estimators",
    "n_jobs",
    "device",
    "verbose",
    "warm_start",
    "max_time",
    "checkpoint_interval",
)
_USUAL = {**Huber.defaults, **Tweedie.defaults}  # what None stands for


class Checkpoint(Callback):
    """`model` is what the file holds, or None if there is no file yet."""

    def __init__(
        self, path: str | os.PathLike[str], header: dict[str, Any], seconds: float
    ) -> None:
        """`header` is that of the estimator's model file. It is written every so many seconds."""
        self._path, self._header, self._interval = os.fspath(path), header, seconds
        self.model: Model | None = None
        folder = os.path.dirname(os.path.abspath(path))
        if os.path.isdir(path) or not os.access(folder, os.W_OK):
            raise ValueError(f"checkpoint {self._path!r} is not a file in a writable folder.")
        if os.path.exists(path):
            state = read_state(path)
            kept = migrated_parameters(state.get("parameters", {}), state["format"])
            for name, value in header["parameters"].items():
                was = value if name in _INCIDENTAL else kept.get(name, value)
                if was != value and (was, value) != (_USUAL.get(name), None):
                    raise self._mismatch(f"with another {name}")
            self.model, self._digest = from_state(state), state.get("data")
            self._format = state["format"]

    def bind(
        self, datasets: list[Dataset], snapshot: Callable[[], Model], is_automatic: bool
    ) -> None:
        """Take note of the data, which must be those of a file that exists."""
        if self.model is not None and is_automatic and self._format < FORMAT:
            raise ValueError(
                f"checkpoint {self._path!r} comes from the default fit of an earlier release, "
                "whose rules were different. To go on from it, pass that path as init_model."
            )
        work = partial(_digest_of, datasets[0].schema.n_features)
        digest = "".join(own for data in datasets for own in data.each(work, reads_table=True))
        if self.model is not None and self._digest != digest:
            raise self._mismatch("to other data")
        self._digest, self._snapshot, self._written = digest, snapshot, time.monotonic()

    def after_round(self, round_: int, metrics: Metrics) -> None:
        if time.monotonic() - self._written >= self._interval:
            self._write()

    def __exit__(self, *exception: Any) -> None:
        if exception[0] is None:
            self._write()

    def _write(self) -> None:
        """A full disk must not cost the fit that the checkpoint is there to protect."""
        try:
            save_model(self._snapshot(), self._path, self._header | {"data": self._digest})
        except OSError as error:
            warnings.warn(
                f"The checkpoint could not be written: {error}. The fit goes on without it; "
                "save the model when it ends.",
                stacklevel=2,
            )
        self._written = time.monotonic()

    def _mismatch(self, what: str) -> ValueError:
        return ValueError(
            f"checkpoint {self._path!r} comes from a fit {what}. Delete or rename it."
        )


def _digest_of(n_columns: int, data: Dataset) -> str:
    digest = hashlib.sha256(str(n_columns).encode())
    per_row = data.targets, data.weights, data.offsets, data.groups, data.origins
    for values in row_fingerprints(data.table), *per_row:
        digest.update(b"-" if values is None else np.ascontiguousarray(values).data)
    return digest.hexdigest()
