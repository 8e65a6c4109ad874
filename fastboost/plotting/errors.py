"""AdaBoost's five curves: weak learners, and the strong vote that they add up to."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes

from fastboost.data.inputs import Input
from fastboost.data.targets import encode_classes
from fastboost.estimators.adaboost_classifier import AdaBoostClassifier
from fastboost.plotting.display import Display, plot_by_round
from fastboost.plotting.reading import read_model, read_shares
from fastboost.plotting.votes import own_votes
from fastboost.records import Array, Floats


@dataclass(eq=False, repr=False)
class AdaBoostErrorDisplay(Display):
    """Each round's learner's own and weighted error, and the vote's errors and their bound."""

    own_error: Floats
    weighted_error: Floats
    bound: Floats
    train_error: Floats
    test_error: Floats | None = None

    @classmethod
    def from_estimator(
        cls,
        model: AdaBoostClassifier,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        X_test: Any = None,
        y_test: Any = None,
        sample_weight_test: Any = None,
        ax: Axes | None = None,
    ) -> Self:
        """`X`, `y` and `sample_weight` are those of the fit. Test rows add the fifth curve."""
        read_model(model, AdaBoostClassifier)
        if (X_test is None) != (y_test is None):
            raise ValueError("Give X_test and y_test together, or neither.")
        if X_test is None and sample_weight_test is not None:
            raise ValueError("sample_weight_test needs X_test and y_test.")

        def errors(stages: Iterable[Array], X: Any, y: Any, weights: Any, suffix: str) -> Floats:
            n_rows, classes = Input(X, f"X{suffix}").n_rows, model.classes_
            truth = classes[encode_classes(y, n_rows, classes, f"y{suffix}")]
            shares = read_shares(weights, n_rows, f"sample_weight{suffix}")
            return np.array([shares[labels != truth].sum() for labels in stages])

        history = model.history_
        alone = own_votes(model, X, range(1, len(history["alpha"]) + 1))
        own, test = errors(alone, X, y, sample_weight, ""), None
        if X_test is not None:
            test = errors(model.staged_predict(X_test), X_test, y_test, sample_weight_test, "_test")
        return cls(own, history["epsilon"], history["bound"], history["train_error"], test).plot(ax)

    def _draw(self, ax: Axes) -> None:
        plot_by_round(ax, self.own_error, label="learner's own error", color="0.6", lw=0.6)
        plot_by_round(ax, self.weighted_error, label="learner's weighted error", color="C2", lw=0.9)
        plot_by_round(ax, self.bound, label="bound on training error", color="C0", ls="--")
        plot_by_round(ax, self.train_error, label="training error", color="C0")
        if self.test_error is not None:
            plot_by_round(ax, self.test_error, label="test error", color="C1")
        # With more than two classes the bound can soar, and would flatten the rest.
        ax.set(ylim=(-0.02, 1.02), ylabel="Error")
        ax.grid(alpha=0.3)
        ax.legend(loc="best", fontsize="small")
