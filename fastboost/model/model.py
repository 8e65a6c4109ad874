"""A fitted model: from a user's table, through the forest, to predictions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastboost.arrays import Array, Floats
from fastboost.data.inputs import Input
from fastboost.data.schema import Schema, plain_matrix
from fastboost.data.sketch import RowSketch
from fastboost.data.table import DenseTable, Table
from fastboost.data.targets import check_offset_columns, read_offsets
from fastboost.features.base import FeatureTransform, with_derived
from fastboost.jit import spans, thread_count
from fastboost.model.calibration import Calibration
from fastboost.model.ensemble import EstimatorEnsemble
from fastboost.model.forest import Forest, weighted_medians
from fastboost.objectives.output import Output
from fastboost.parameters import warn_of_no_effect

_MOST_SKETCHES = 16
_ANSWERS_AT_ONCE = 2**22


class FitRecord(NamedTuple):
    """How a model came about. No prediction needs it."""

    history: Mapping[str, Floats] = {}  # a value for each round
    initial: Mapping[str, float] = {}  # those that also have a value before the first round
    seed: int = 0  # what a warm start samples with
    chosen: Mapping[str, Any] = {}  # what was settled for parameters left at "auto"
    extras: Mapping[str, Floats] = {}  # what else an estimator keeps, such as out-of-bag figures
    has_groups: bool = False
    seen: tuple[RowSketch, ...] = ()  # the tables that it was fitted to or stopped by


@dataclass(frozen=True, eq=False)
class Model:
    """In its methods, `caller` names the estimator for messages."""

    schema: Schema
    forest: Forest  # its features are the schema's, and then those of the transforms
    output: Output
    classes: Array | None = None
    transforms: tuple[FeatureTransform, ...] = ()
    votes: Floats | None = None  # [tree], where the output is their weighted median
    needs_offset: bool = False
    calibration: Calibration | None = None
    record: FitRecord = field(default_factory=FitRecord)

    @property
    def n_outputs(self) -> int:
        return len(self.forest.base)

    @cached_property
    def is_external(self) -> bool:
        """Whether its learners are another library's estimators."""
        return isinstance(self.forest, EstimatorEnsemble)

    @property
    def feature_names(self) -> list[str]:
        own = self.schema.labels or [f"x{k}" for k in range(self.schema.n_features)]
        derived = (name for t in self.transforms for name in t.names(own, self.n_outputs))
        return [*own, *derived]

    def table(self, X: Any, n_threads: int, caller: str, argument: str = "X") -> Table:
        """The forest's features."""
        if not self.is_external and (matrix := plain_matrix(X, self.schema)) is not None:
            table: Table = DenseTable.of_matrix(matrix)
        else:
            table = self.schema.encode(Input(X, argument), caller, self.is_external)
        return with_derived(table, self.transforms, n_threads)

    def offsets(self, offset: Any, n_rows: int) -> Floats | None:
        self.check_offsets(offsets := read_offsets(offset, n_rows, "offset"))
        return offsets

    def check_offsets(self, offsets: Floats | None) -> None:
        check_offset_columns(offsets, self.n_outputs, "offset")
        if offsets is None and self.needs_offset:
            raise ValueError(
                "This model was fitted with an offset, so it needs one here: pass the rows' own "
                "as offset, or offset=0 for the rate per unit of exposure. In cross-validation "
                "and searches, leave scoring at None and turn on "
                "sklearn.set_config(enable_metadata_routing=True); named scorers cannot pass it."
            )

    def scores(self, X: Any, offset: Any, n_jobs: int | None, caller: str) -> Floats:
        """Raw scores [row, output]. A lone row of plain numbers takes a few microseconds."""
        is_bare = offset is None and not (self.needs_offset or self.transforms or self.is_external)
        if is_bare and (row := plain_matrix(X, self.schema, most_rows=1)) is not None:
            return self.forest.row_scores(row)
        table = self.table(X, n_threads := thread_count(n_jobs), caller)
        return self.forest.scores(table, n_threads, self.offsets(offset, table.n_rows))

    def predict(self, table: Table, offsets: Floats | None, n_threads: int) -> Floats:
        """[row, target, quantile or class]."""
        if self.votes is None:
            return self.output.apply(self.forest.scores(table, n_threads, offsets))
        ranges = spans(table.n_rows, _ANSWERS_AT_ONCE // len(self.votes) + 1)
        parts = [table] if len(ranges) == 1 else (table.take(np.arange(*r)) for r in ranges)
        answers = (self.forest.predictions(part, n_threads) for part in parts)
        medians = [weighted_medians(own, self.votes, n_threads) for own in answers]
        return np.concatenate(medians)[:, None]

    def labels(self, probabilities: Floats) -> Array:
        """The most probable class of each row; with several labels, a 0 or 1 for each."""
        if self.output.has_several_labels or self.classes is None:
            return (probabilities > 0.5).astype(np.int64)
        return self.classes[probabilities.argmax(axis=1)]

    def check_can_grow(self, n_estimators: int, sketch: RowSketch, unit: str = "rounds") -> None:
        """Whether a warm start, on the rows of this sketch, has anything to do."""
        if (n_rounds := self.forest.n_rounds) > n_estimators:
            raise ValueError(
                f"n_estimators={n_estimators} is less than the {n_rounds} {unit} so far."
            )
        if n_rounds == n_estimators:
            reason = f"the model already has n_estimators={n_rounds} {unit}. Raise n_estimators"
            if self.record.seen and not sketch.matches(self.record.seen[0]):
                raise ValueError(f"A warm start would learn nothing from these new rows: {reason}.")
            warn_of_no_effect("This warm start", reason)


def all_seen(sketches: Sequence[RowSketch], earlier: Model | None) -> tuple[RowSketch, ...]:
    """A model that goes on from an earlier one has seen that one's latest tables too."""
    before = earlier.record.seen if earlier else ()
    older = [sketch for sketch in before if not any(map(sketch.matches, sketches))]
    return (*sketches, *older)[:_MOST_SKETCHES]


def squeezed(scores: Floats) -> Floats:
    return scores[:, 0] if scores.shape[1] == 1 else scores
