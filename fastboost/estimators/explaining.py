"""The methods by which any estimator of trees explains itself."""

from collections.abc import Mapping
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
from sklearn.utils import Bunch

from fastboost import parameters as p
from fastboost.arrays import Array, Floats
from fastboost.data.schema import Column
from fastboost.data.table import Table
from fastboost.estimators.base import Estimator, features_of, fitted_model, threads_of
from fastboost.explain import dependence, grids, shapley
from fastboost.explain.frame import node_columns
from fastboost.explain.routes import paths_of
from fastboost.features.base import credited
from fastboost.model.model import Model

_PERCENTILES = p.Rule(
    "two rising numbers from 0 to 1",
    lambda v: np.shape(v) == (2,) and np.array(v).dtype.kind in "if" and 0 <= v[0] < v[1] <= 1,
)


class UnexplainableError(ValueError, AttributeError):
    """Also an AttributeError, so that `hasattr` can ask for a fitted attribute."""


class Explainable(Estimator):
    """Raw scores are `decision_function` for a boosted classifier, `predict_proba` for a tree or
    a forest of classes, and `predict` for the rest, or its logarithm where the loss has that link.
    Results have a last axis for outputs if there are several.
    """

    @property
    def expected_value_(self) -> float | Floats:
        """The raw score with no column known, to which `shap_values(X)` add."""
        expected = paths_of(_summed(self).forest).expected
        return expected.copy() if len(expected) > 1 else float(expected[0])

    def shap_values(self, X: Any, *, background: Any = None) -> Floats:
        """What each column adds to each row's raw score, exactly, as (rows, columns[, outputs]).

        An unknown column follows the training rows down the trees, and the values add to
        `expected_value_`. With a `background` table it takes each of those rows' values in turn,
        and they add to its mean raw score. A derived column's two sources get half of its value.
        """
        return _without_lone_output(attribute(self, X, background)[1])

    def shap_interaction_values(self, X: Any) -> Floats:
        """As (rows, columns, columns[, outputs]): symmetric, and summing to `shap_values(X)`."""
        model = _summed(self)
        pairs = shapley.shap_values(model, features_of(self, X), threads_of(self), paired=True)
        return _without_lone_output(pairs)

    def explain(self, X: Any, *, background: Any = None) -> Any:
        """`shap_values` as a `shap.Explanation`, for that package's plots."""
        shap, model = _optional("shap", "explain"), fitted_model(self)
        table, values, expected = attribute(self, X, background)
        base = np.tile(expected, (table.n_rows, 1))
        data = np.column_stack([grids.column_values(table, k) for k in range(self.n_features_in_)])
        shown = data.astype(object) if model.schema.columns else None
        for k, column in model.schema.columns.items():
            assert shown is not None
            shown[:, k] = grids.decoded(data[:, k], column)
        outputs = range(base.shape[1]) if model.classes is None else model.classes
        return shap.Explanation(
            _without_lone_output(values),
            base_values=_without_lone_output(base),
            data=data,
            display_data=shown,
            feature_names=model.feature_names[: self.n_features_in_],
            output_names=list(map(str, outputs)) if base.shape[1] > 1 else None,
        )

    @property
    def split_counts_(self) -> Floats:
        """How many splits use each column. One on a derived column counts half for each source."""
        return self._sum_over_splits(None)

    @property
    def split_gains_(self) -> Floats:
        """The gain of the splits on each column, of which `feature_importances_` are the shares."""
        return self._sum_over_splits("gain")

    def partial_dependence(
        self,
        X: Any,
        features: Any,
        *,
        response_method: str = "raw",
        grid_resolution: int = 100,
        percentiles: tuple[float, float] = (0.05, 0.95),
        custom_values: Mapping[Any, Any] | None = None,
        offset: float | None = None,
    ) -> Bunch:
        """The mean raw score of X's rows, with one or two columns set to each point of a grid.

        As in scikit-learn, the result has `grid_values` for each column, and `average`, as
        (outputs, values[, values]). A categorical column's grid is its levels. With
        `response_method="prediction"` it is the mean probability or prediction, which is slower.
        For a model that was fitted with offsets, that needs an `offset`, the same for all rows.
        """
        model = _of_trees(self)
        p.one_of("raw", "prediction").check("response_method", response_method)
        p.integer(2).check("grid_resolution", grid_resolution)
        _PERCENTILES.check("percentiles", percentiles)
        keys = [features] if isinstance(features, str) or not np.iterable(features) else features
        columns = np.array([model.schema.position(key, "features") for key in keys])
        if not 1 <= len(set(columns)) == len(columns) <= 2:
            raise ValueError(
                f"features must be one column, or two different ones; got {features!r}."
            )
        given = (custom_values or {}).items()
        custom = {model.schema.position(key, "custom_values"): values for key, values in given}
        if custom.keys() - set(columns.tolist()):
            raise ValueError("custom_values has a column that is not among features.")
        (p.FINITE | p.NONE).check("offset", offset)
        if response_method == "prediction":
            model.offsets(offset, 1)
        if offset is not None and not model.needs_offset:
            raise ValueError("offset is for a model that was fitted with one.")
        table, axes, shown = features_of(self, X), [], []
        for k in columns.tolist():
            column, name = model.schema.columns.get(k, Column()), model.feature_names[k]
            if k in custom:
                axes.append(grids.read_grid(custom[k], column, name))
            else:
                values = grids.column_values(table, k)
                axes.append(grids.default_grid(values, column, grid_resolution, percentiles, name))
            shown.append(grids.decoded(axes[-1], column))
        points = np.reshape(np.meshgrid(*axes, indexing="ij"), (len(axes), -1))
        if model.output.is_additive and (response_method == "raw" or model.output.is_linear):
            means = dependence.mean_scores(model, table, columns, points, threads_of(self))
            means += offset or 0
        else:
            offsets = None if offset is None else np.array([[offset]])
            respond = partial(model.predict, offsets=offsets, n_threads=threads_of(self))
            means = dependence.mean_results(
                model, table, columns, points, respond, threads_of(self)
            )
        return Bunch(average=means.reshape(-1, *map(len, axes)), grid_values=shown)

    def trees_to_frame(self, library: str = "pandas") -> Any:
        """A row for each node, with columns' names and levels, in pandas, polars or pyarrow."""
        p.one_of("pandas", "polars", "pyarrow").check("library", library)
        module, columns = _optional(library, "trees_to_frame"), node_columns(_of_trees(self))
        if library == "pandas":
            return module.DataFrame(columns)
        # Their lists hold one type, and the columns' levels may be of several.
        columns["levels"] = [some and list(map(str, some)) for some in columns["levels"]]
        return module.DataFrame(columns) if library == "polars" else module.table(columns)

    def _sum_over_splits(self, field: str | None) -> Floats:
        forest = _of_trees(self).forest
        splits = forest.trees.nodes[forest.trees.nodes["left"] > 0]
        amounts = splits[field] if field else np.ones(len(splits))
        sums = np.bincount(splits["feature"], amounts, forest.n_features)
        return credited(sums.astype(np.float64), fitted_model(self).transforms)


def attribute(estimator: Estimator, X: Any, background: Any) -> tuple[Table, Floats, Floats]:
    """X's features, its SHAP values as [row, column, output], and the scores that they add to."""
    model, table, n_threads = _summed(estimator), features_of(estimator, X), threads_of(estimator)
    if background is None:
        values = shapley.shap_values(model, table, n_threads)
        return table, values, paths_of(model.forest).expected
    others = features_of(estimator, background, "background")
    values = shapley.shap_values_against(model, table, others, n_threads)
    return table, values, model.forest.scores(others, n_threads).mean(axis=0)


def _of_trees(estimator: Estimator) -> Model:
    if fitted_model(estimator).is_external:
        raise UnexplainableError(
            "This model's learners are copies of its estimator, not fastboost's trees. Explain "
            "it with sklearn.inspection or shap.Explainer, which need only its predictions."
        )
    return fitted_model(estimator)


def _summed(estimator: Estimator) -> Model:
    if not _of_trees(estimator).output.is_additive:
        raise UnexplainableError(
            f"{type(estimator).__name__} predicts a weighted median of its trees, and tree SHAP is "
            "exact only for a sum. Use shap.Explainer(model.predict, background)."
        )
    return fitted_model(estimator)


def _without_lone_output(values: Array) -> Array:
    return values[..., 0] if values.shape[-1] == 1 else values


def _optional(package: str, method: str) -> Any:
    try:
        return import_module(package)
    except ImportError as error:
        raise ImportError(f"{method} needs {package}: pip install {package}") from error
