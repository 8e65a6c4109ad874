"""Gradient boosting for numeric targets."""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real
from statistics import fmean
from typing import Any, ClassVar

from sklearn.base import RegressorMixin
from sklearn.metrics import d2_pinball_score, r2_score

from fastboost.data.card_arrays import on_host
from fastboost.data.targets import check_scale, read_matrix
from fastboost.estimators import parameters as p
from fastboost.estimators.base import squeezed
from fastboost.estimators.conformal import Intervals
from fastboost.estimators.devices import DEVICE
from fastboost.estimators.explaining import Explainable
from fastboost.estimators.gradient_devices import GradientOnDevice
from fastboost.estimators.gradient_parameters import PARAMETERS
from fastboost.losses import LOSSES
from fastboost.records import Array, Floats


@dataclass(kw_only=True, eq=False, repr=False)
class GradientBoostingRegressor(RegressorMixin, Intervals, GradientOnDevice, Explainable):
    __doc__ = f"""Gradient-boosted trees for one or several numeric targets.

    Parameters
    ----------
    loss : str or callable, default="squared_error"
        One of {", ".join(sorted(LOSSES["regressor"]))}.
        A callable takes (y, raw scores) and returns (gradient, hessian), and may add the loss.
    quantile : float or rising list of floats, default=None
        For the quantile loss. Several give a column each, and never cross.
    alpha : float, default=None
        For the Huber loss: the share of the residuals that count as squared. None means 0.9.
    power : float, default=None
        For the Tweedie loss: from 1 (Poisson) to 2 (gamma). None means 1.5.{DEVICE}{PARAMETERS}"""

    loss: Any = "squared_error"
    quantile: Any = None
    alpha: float | None = None
    power: float | None = None

    _kind, _default_loss = "regressor", "squared_error"
    _rules: ClassVar[dict[str, p.Rule]] = GradientOnDevice._rules | {
        "quantile": p.PART | p.QUANTILES | p.NONE,
        "alpha": p.PART | p.NONE,
        "power": p.Rule(
            "a number between 1 and 2", lambda v: isinstance(v, Real) and 1 < float(v) < 2
        )
        | p.NONE,
    }

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.target_tags.positive_only = self.loss in ("poisson", "gamma", "tweedie")
        return tags

    def predict(self, X: Any, *, offset: Any = None) -> Floats:
        """As (rows,), or (rows, targets or quantiles). `offset` is added to the raw scores."""
        return squeezed(self._linked(self._scores(X, offset)))

    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[Floats]:
        """`predict` after each round."""
        return (squeezed(self._linked(scores)) for scores in self._staged_scores(X, offset))

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """R^2; for several quantiles, the mean share of pinball loss that they explain."""
        y, sample_weight = on_host(y), on_host(sample_weight)
        predictions = self.predict(X, offset=offset)
        if self._fitted.link != "sorted":
            return r2_score(y, predictions, sample_weight=sample_weight)
        pairs = zip(predictions.T, self.quantile, strict=True)
        return fmean(d2_pinball_score(y, p, sample_weight=sample_weight, alpha=q) for p, q in pairs)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.loss != "huber":  # no error, as scikit-learn's checks set any regressor's alpha
            self._warn_unused("it is a parameter of loss='huber'", "alpha")
        owners = {"quantile": "quantile", "power": "tweedie"}
        if self.scoring == "neg_mean_tweedie_deviance":
            del owners["power"]
        for name in self._set_among(*owners):
            if self.loss != owners[name]:
                raise ValueError(
                    f"{name}={getattr(self, name)!r} is a parameter of loss={owners[name]!r}, but "
                    f"loss is {self.loss!r}. Set that loss, or leave {name} out."
                )

    def _read_targets(
        self, y: Any, n_rows: int, argument: str, classes: Array | None
    ) -> tuple[None, Array]:
        return None, check_scale(read_matrix(y, n_rows, argument), argument)
