"""Split-conformal prediction: intervals for regressors, and sets for classifiers."""

import inspect
from typing import Any, Self

import numpy as np
from sklearn.exceptions import NotFittedError

from fastboost.data.sample import Sample
from fastboost.data.sketch import row_hashes
from fastboost.data.table import Table
from fastboost.data.targets import (
    encode_classes,
    read_label_sets,
    read_matrix,
    read_weights,
    refuse,
)
from fastboost.estimators.base import ForestEstimator
from fastboost.estimators.parameters import PART
from fastboost.estimators.reading import scale_weights
from fastboost.model.calibration import Calibration, calibrated, calibration_of, restored
from fastboost.model.spread import Spread, guided
from fastboost.records import Array, Bools, Floats
from fastboost.training.spread import fit_spread

_SPREAD_ROWS = 50, 20_000  # the fewest that can show where errors grow, and the most needed


class Conformal(ForestEstimator):
    """A calibration is part of `_model`, so it is saved with it and replaced with it."""

    predict: Any

    def calibrate(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> Self:
        """Prepare `predict_interval` or `predict_set`, for any coverage. `predict` is unchanged.

        Parameters
        ----------
        X, y
            Rows that the fit has not seen, drawn like those to be predicted.
        sample_weight : array-like, optional
            Makes coverage a share of the weight. Only ratios count, and 0 removes a row.
        offset : array-like, optional
            As in `predict`. It is then needed in each later call.
        """
        table, offsets = self._read_rows(X, offset)
        targets = self._read_truth(y, table.n_rows)
        weights = scale_weights(read_weights(sample_weight, table.n_rows, "sample_weight"))
        sample = weights.sample(table, targets, offsets=offsets)
        self._refuse_seen_rows(sample)
        calibration = self._calibration(sample)
        self._model = calibrated(self._fitted, calibration._replace(has_offsets=offset is not None))
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self.__sklearn_is_fitted__():
            self._model = restored(self.__dict__.pop("_model"))  # a damaged one does not stay

    def _read_truth(self, y: Any, n_rows: int) -> Array:
        raise NotImplementedError

    def _calibration(self, sample: Sample) -> Calibration:
        raise NotImplementedError

    def _refuse_seen_rows(self, sample: Sample) -> None:
        fitted = self._fitted
        if len(fitted.recipes.columns):
            sample = sample.select(np.arange(fitted.schema.n_features))
        if fitted.classes is not None and not fitted.has_several_labels:
            sample = sample._replace(targets=sample.targets.argmax(axis=1))
        hashes = row_hashes(sample)
        if share := min(sum(sketch.share_seen(hashes) for sketch in fitted.seen), 1):
            raise ValueError(
                f"The fit has seen about {share:.0%} of these rows, as training rows or as the "
                "X_val that stopped it. Its errors there are too small, so coverage would fall "
                "short. Calibrate on rows that were held out of the fit."
            )

    def _read_rows(self, X: Any, offset: Any) -> tuple[Table, Floats | None]:
        if offset is not None and "offset" not in inspect.signature(self.predict).parameters:
            raise ValueError(f"{type(self).__name__} takes no offset.")
        return self._table_and_offsets(X, offset)

    def _ready(self, coverage: Any, offset: Any) -> tuple[Calibration, Floats]:
        """The calibration, and the worst score that this coverage admits."""
        PART.check("coverage", coverage)
        calibration = calibration_of(self._fitted)
        if calibration is None:
            raise NotFittedError(
                f"This {type(self).__name__} is not calibrated. After each fit, call calibrate "
                "with rows that the fit has not seen."
            )
        if calibration.has_offsets != (offset is not None):
            raise ValueError("Give offset both to calibrate and here, or to neither.")
        return calibration, calibration.worst_admitted(float(coverage))


class Intervals(Conformal):
    def predict_interval(self, X: Any, coverage: float = 0.9, *, offset: Any = None) -> Floats:
        """Bounds that hold a new row's target with at least this probability. Needs `calibrate`.

        As (rows, 2), lower then upper; for several targets, (rows, targets, 2).
        """
        calibration, worst = self._ready(coverage, offset)
        spread = calibration.spread
        assert spread is not None
        table, offsets = self._read_rows(X, offset)
        centres, guides = guided(self._predictions(table, offsets), self._fitted.link)
        bounds = spread.bounds(centres, spread.logs(table, guides, self._n_threads), worst)
        if self._fitted.link == "log":
            bounds = np.maximum(bounds, 0)
        return bounds[:, 0] if bounds.shape[1] == 1 else bounds

    def _read_truth(self, y: Any, n_rows: int) -> Floats:
        targets, link = read_matrix(y, n_rows, "y"), self._fitted.link
        if link == "log":
            refuse(targets < 0, targets, "y", "this model's loss needs targets of at least 0")
        return _with_columns(targets, 1 if link == "sorted" else len(self._fitted.forest.base))

    def _calibration(self, sample: Sample) -> Calibration:
        table, n_threads, fitted = sample.table, self._n_threads, self._fitted
        centres, guides = guided(self._predictions(table, sample.offsets), fitted.link)
        errors = sample.targets - centres
        spread, is_scored = Spread(None, np.zeros(errors.shape[1])), np.ones(len(errors), np.bool_)
        if (size := min(len(errors) // 3, _SPREAD_ROWS[1])) >= _SPREAD_ROWS[0]:
            # The guarantee rests on this: a row teaches the spread or is scored, never both.
            is_scored[np.random.RandomState(fitted.seed).permutation(len(errors))[:size]] = False
            rows = np.flatnonzero(~is_scored)
            spread = fit_spread(
                table.take(rows), guides[rows], errors[rows], fitted.seed, n_threads
            )
        scores = spread.scores(errors, spread.logs(table, guides, n_threads))
        return Calibration.of(scores[is_scored], sample.row_weights[is_scored], spread)


class Sets(Conformal):
    def predict_set(self, X: Any, coverage: float = 0.9, *, offset: Any = None) -> Bools:
        """Sets that hold a new row's class with at least this probability. Needs `calibrate`.

        As a (rows, classes) mask in the order of `classes_`. With several labels, a set holds all
        of a row's labels with that probability.
        """
        worst = self._ready(coverage, offset)[1]
        return -self._predictions(*self._read_rows(X, offset)) <= worst

    def _read_truth(self, y: Any, n_rows: int) -> Bools:
        """[row, class]: whether the row has it."""
        classes = self._fitted.classes
        assert classes is not None
        if self._fitted.has_several_labels:
            return _with_columns(read_label_sets(y, n_rows, "y"), len(classes)) > 0
        return encode_classes(y, n_rows, classes, "calibrate's y")[:, None] == np.arange(
            len(classes)
        )

    def _calibration(self, sample: Sample) -> Calibration:
        probabilities = self._predictions(sample.table, sample.offsets)
        least = probabilities.min(axis=1, where=sample.targets, initial=np.inf, keepdims=True)
        return Calibration.of(-least, sample.row_weights)


def _with_columns(targets: Array, n_columns: int) -> Array:
    targets = targets.reshape(len(targets), -1)
    if targets.shape[1] != n_columns:
        raise ValueError(f"y has {targets.shape[1]} columns, but the fit's had {n_columns}.")
    return targets
