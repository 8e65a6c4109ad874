"""What split-conformal prediction keeps of the calibration rows, and its form among the extras."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fastboost.data.schema import Schema
from fastboost.model.fitted import Fitted
from fastboost.model.forest import Forest
from fastboost.model.spread import MOST_LEAN, Spread, guided
from fastboost.model.state import FORMAT, from_state, to_state
from fastboost.records import NODE, Array, Floats, Trees

_PREFIX = "calibration."
_NODE_FIELDS = NODE.names or ()


class Calibration(NamedTuple):
    scores: Floats  # [target, row], rising: how badly the model did
    coverages: Floats  # [target, row]: what admitting all up to that score guarantees
    spread: Spread | None  # None for a classifier
    has_offsets: bool = False

    @classmethod
    def of(cls, scores: Floats, weights: Floats, spread: Spread | None = None) -> "Calibration":
        """From scores [row, target] of rows that neither the model nor the spread has seen."""
        order = np.argsort(scores.T, axis=1, kind="stable")
        totals = (weights / weights.max())[order].cumsum(axis=1)
        # The new row counts too. It may be the worst, and as heavy as the heaviest.
        coverages = totals / (totals[:, -1:] + 1)
        return cls(np.take_along_axis(scores.T, order, axis=1), coverages, spread)

    def worst_admitted(self, coverage: float) -> Floats:
        """[target]: the lowest score that guarantees this coverage."""
        most = self.coverages[:, -1].min()
        if coverage > most:
            needed = math.ceil(round(coverage / (1 - coverage), 6))
            raise ValueError(
                f"coverage={coverage} needs the scores of {needed:,} calibration rows, or more if "
                f"their weights differ. The {self.scores.shape[1]:,} that were scored guarantee "
                f"at most {math.floor(most * 1e6) / 1e6}. Calibrate on more rows, or ask for less."
            )
        ranks = [row.searchsorted(coverage) for row in self.coverages]
        return self.scores[np.arange(len(ranks)), ranks]


class _Extras(dict[str, Floats]):
    """Extras that also hold their calibration, checked and ready, so it goes when they go."""

    calibration: Calibration


def calibration_of(fitted: Fitted) -> Calibration | None:
    return fitted.extras.calibration if isinstance(fitted.extras, _Extras) else None


def uncalibrated(fitted: Fitted) -> Fitted:
    kept = {name: v for name, v in fitted.extras.items() if not name.startswith(_PREFIX)}
    return fitted._replace(extras=kept)


def calibrated(fitted: Fitted, calibration: Calibration) -> Fitted:
    scores, coverages, spread, has_offsets = calibration
    arrays: dict[str, Array] = {"scores": scores, "coverages": coverages}
    arrays["has_offsets"] = np.array(has_offsets)
    if spread:
        arrays["leans"] = spread.leans
    if spread and spread.forest:
        trees = spread.forest.trees
        arrays |= {name: trees.nodes[name] for name in _NODE_FIELDS}
        arrays |= {"base": spread.forest.base, "values": trees.values, "roots": trees.roots}
        arrays["level_sets"] = trees.level_sets.astype("<u8").view("<u4")  # a float holds a half
    extras = _Extras(uncalibrated(fitted).extras)
    extras.update({_PREFIX + name: values.astype(np.float64) for name, values in arrays.items()})
    extras.calibration = calibration
    return fitted._replace(extras=extras)


def restored(fitted: Fitted) -> Fitted:
    """A model fresh from its state, with its calibration checked and ready if it has one."""
    arrays = {k.removeprefix(_PREFIX): v for k, v in fitted.extras.items() if k.startswith(_PREFIX)}
    if not arrays:
        return fitted
    try:
        spread = _spread(arrays, fitted) if fitted.classes is None else None
        scores, coverages = arrays["scores"], arrays["coverages"]
        shape = len(spread.leans) if spread else 1, scores.shape[-1]
        if not (scores.size and scores.shape == coverages.shape == shape):
            raise ValueError("invalid shape")
        if not (_rises(scores, -np.inf, np.inf) and _rises(coverages, 0, 1)):
            raise ValueError("invalid scores")
        has_offsets = _exactly(arrays["has_offsets"], np.bool_).item()
    except (IndexError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"The model's calibration is damaged: {error!r}.") from error
    return calibrated(fitted, Calibration(scores, coverages, spread, has_offsets))


def _rises(rows: Floats, low: float, high: float) -> bool:
    return bool(low <= rows.min() <= rows.max() <= high and (rows[:, :-1] <= rows[:, 1:]).all())


def _spread(arrays: Mapping[str, Floats], fitted: Fitted) -> Spread:
    centres, guides = guided(np.zeros((1, len(fitted.forest.base))), fitted.link)
    leans, n_targets = arrays["leans"], centres.size
    if leans.shape != (n_targets,) or not (np.abs(leans) <= MOST_LEAN).all():
        raise ValueError("invalid leans")
    if arrays.keys() <= {"scores", "coverages", "has_offsets", "leans"}:
        return Spread(None, leans)
    nodes, roots = np.zeros(len(arrays["left"]), NODE), _exactly(arrays["roots"], np.int64)
    for name in _NODE_FIELDS:
        nodes[name] = _exactly(arrays[name], NODE[name]).reshape(nodes.shape)
    level_sets = _exactly(arrays["level_sets"], np.dtype("<u4")).view("<u8")
    trees = Trees(nodes, arrays["values"], roots, np.arange(len(roots) - 1) % n_targets, level_sets)
    n_features = fitted.forest.n_features + guides.size
    forest = Forest(arrays["base"].reshape(n_targets), trees, n_targets, n_features)
    # As a model of its own, the forest goes through the checks that any loaded one does.
    schema = Schema(n_features, None, False, fitted.schema.columns)
    state = to_state(Fitted(schema, forest, "identity", None, {}, {}))
    return Spread(from_state(state | {"format": FORMAT}).forest, leans)


def _exactly(values: Floats, kind: type | np.dtype) -> Array:
    with np.errstate(invalid="ignore"):
        converted: Array = values.astype(kind)
    if not np.array_equal(converted, values):
        raise ValueError("invalid number")
    return converted
