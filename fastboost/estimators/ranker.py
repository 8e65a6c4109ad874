"""Gradient boosting that orders the rows of each query."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from fastboost.data.queries import by_query
from fastboost.data.sample import Sample
from fastboost.data.targets import read_groups, read_numbers, read_weights
from fastboost.estimators import parameters as p
from fastboost.estimators.devices import DEVICE
from fastboost.estimators.explaining import Explainable
from fastboost.estimators.gradient_devices import GradientOnDevice
from fastboost.estimators.gradient_parameters import PARAMETERS
from fastboost.estimators.reading import scale_weights
from fastboost.losses.metrics import ndcg_of
from fastboost.records import Array, Floats


@dataclass(kw_only=True, eq=False, repr=False)
class GradientBoostingRanker(GradientOnDevice, Explainable):
    __doc__ = f"""LambdaMART. `y` is relevance from 0 to 31, and `groups` is each row's query id.

    Parameters
    ----------
    loss : "lambdarank", default="lambdarank"
    ndcg_at : int, default=10
        How many places of each query count.{DEVICE}{PARAMETERS}"""

    loss: Any = "lambdarank"
    ndcg_at: int = 10

    _kind, _default_loss = "ranker", "lambdarank"
    _rules: ClassVar[dict[str, p.Rule]] = GradientOnDevice._rules | {
        "loss": p.one_of("lambdarank"),
        "ndcg_at": p.integer(1),
    }

    __metadata_request__score: ClassVar[dict[str, bool]] = {"groups": True, "offset": True}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.positive_only = True
        return tags

    def predict(self, X: Any, *, offset: Any = None) -> Floats:
        """A score for each row. Within a query, higher comes first."""
        return self._scores(X, offset)[:, 0]

    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[Floats]:
        """`predict` after each round."""
        return (scores[:, 0] for scores in self._staged_scores(X, offset))

    def score(
        self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None, *, offset: Any = None
    ) -> float:
        """The mean NDCG at `ndcg_at`. Ties get the worse order; no relevant row counts as 1."""
        self._rules["ndcg_at"].check("ndcg_at", self.ndcg_at)
        if groups is None and self._fitted.has_groups:
            raise ValueError(
                "This ranker was fitted to queries, so score needs groups. Cross-validation "
                "passes them on only with sklearn.set_config(enable_metadata_routing=True)."
            )
        table, offsets = self._table_and_offsets(X, offset)
        relevance = read_numbers(y, table.n_rows, "y")
        self._make_loss(None, relevance).check_targets(relevance, "y")
        weights = scale_weights(read_weights(sample_weight, table.n_rows, "sample_weight"))
        sample = weights.sample(
            table, relevance, offsets=offsets, groups=read_groups(groups, table.n_rows, "groups")
        )
        sample = self._arranged(sample)
        return ndcg_of(sample, self.ndcg_at)(
            self._fitted.forest.scores(sample.table, self._n_threads, sample.offsets)
        )

    def _read_targets(
        self, y: Any, n_rows: int, argument: str, classes: Array | None
    ) -> tuple[None, Array]:
        return None, read_numbers(y, n_rows, argument)

    def _arranged(self, sample: Sample) -> Sample:
        if sample.groups is None:
            warnings.warn(
                "No query ids were given as groups (or groups_val), so all rows are one query. "
                "Cross-validation passes them on only with enable_metadata_routing=True.",
                stacklevel=2,
            )
            sample = sample._replace(groups=np.zeros(sample.table.n_rows, np.int64))
        return by_query(sample)
