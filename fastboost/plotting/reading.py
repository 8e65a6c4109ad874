"""Check the model and the arguments that a display is given."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any, TypeVar

import numpy as np

from fastboost.arrays import Floats
from fastboost.data.table import dense_pieces
from fastboost.data.targets import read_weights
from fastboost.estimators.base import Estimator, features_of, fitted_model
from fastboost.model.model import Model

Stage = TypeVar("Stage")


def read_model(model: Any, *kinds: type) -> Model:
    """What the model's fit produced. With `kinds`, it must be one of them."""
    if not issubclass(type(model), kinds or Estimator):
        wanted = " or ".join(kind.__name__ for kind in kinds) or "estimator"
        kind = type(model)
        hint = " Pass its last step, and X as that step sees it." if hasattr(model, "steps") else ""
        raise ValueError(
            f"This display needs a fitted fastboost {wanted}; "
            f"got {kind.__module__.partition('.')[0]}'s {kind.__name__}.{hint}"
        )
    return fitted_model(model)


def read_rounds(rounds: Any, n_fitted: int, ax: Any = None) -> list[int]:
    """By default four rounds, or one for each of `ax`, further and further apart up to the last."""
    if rounds is None:
        count = min(4 if ax is None else np.size(ax) or 1, n_fitted)
        spread = np.geomspace(n_fitted, 1, count)[::-1].round().astype(int)
        return np.maximum(spread, np.arange(1, count + 1)).tolist()
    chosen = list(rounds) if np.iterable(rounds) else [rounds]
    if not chosen or not all(isinstance(k, Integral) and 1 <= int(k) <= n_fitted for k in chosen):
        raise ValueError(f"rounds must be whole numbers from 1 to {n_fitted}; got {rounds!r}.")
    return list(map(int, chosen))


def at_rounds(stages: Iterable[Stage], rounds: list[int]) -> list[Stage]:
    """The stages of these rounds, counted from 1. No others are kept."""
    numbered = zip(range(1, max(rounds) + 1), stages, strict=False)
    kept = {round_: stage for round_, stage in numbered if round_ in rounds}
    return [kept[round_] for round_ in rounds]


def read_shares(weights: Any, n_rows: int, argument: str = "sample_weight") -> Floats:
    """Each row's share of the weight."""
    given = read_weights(weights, n_rows, argument)
    scaled = np.ones(n_rows) if given is None else given / given.max()
    return scaled / scaled.sum()


def read_column(model: Estimator, X: Any, feature: int) -> Floats:
    """A feature as the model sees it, wherever X has it."""
    pieces = dense_pieces(features_of(model, X))
    return np.concatenate([piece.columns(feature, feature + 1).values for piece in pieces])
