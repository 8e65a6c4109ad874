"""How a parameter is declared, once, with its default and its rule; and how it is saved."""

import math
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.utils import check_random_state


class Rule(NamedTuple):
    wanted: str
    holds: Callable[[Any], bool]

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(f"{self.wanted}, or {other.wanted}", lambda v: self.holds(v) or other.holds(v))

    def check(self, name: str, value: Any) -> None:
        if not self.holds(value):
            raise ValueError(f"{name} must be {self.wanted}; got {value!r}.")


def _is(value: Any, kind: type) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


def integer(low: int, high: int | None = None) -> Rule:
    wanted = (
        f"an integer of at least {low}" if high is None else f"an integer from {low} to {high:,}"
    )
    return Rule(
        wanted, lambda v: _is(v, Integral) and low <= v <= (math.inf if high is None else high)
    )


def one_of(*options: str | None) -> Rule:
    return Rule(
        " or ".join(map(repr, options)), lambda v: isinstance(v, str | None) and v in options
    )


NONE = one_of(None)
AUTO = one_of("auto")
BOOLEAN = Rule("True or False", lambda v: isinstance(v, bool | np.bool_))
FINITE = Rule("a finite number", lambda v: _is(v, Real) and math.isfinite(v))
NON_NEGATIVE = Rule("a finite number of at least 0", lambda v: _is(v, Real) and 0 <= v < math.inf)
RATE = Rule("a number above 0 and at most 1000", lambda v: _is(v, Real) and 0 < v <= 1000)
SHARE = Rule("a share above 0 and at most 1", lambda v: _is(v, Real) and 0 < v <= 1)
FLOAT_SHARE = Rule(
    "a float above 0 and at most 1.0", lambda v: SHARE.holds(v) and not _is(v, Integral)
)
PART = Rule("a share between 0 and 1", lambda v: _is(v, Real) and 0 < v < 1)
POSITIVE = Rule("a number above 0", lambda v: _is(v, Real) and v > 0)
CALLABLE = Rule("a callable", callable)
DEVICE = one_of("cpu", "cuda")
CLASS_WEIGHT = one_of(None, "balanced") | Rule("a dict", lambda v: isinstance(v, dict))
QUANTILES = Rule(
    "a rising list of such shares",
    lambda v: np.ndim(v) == 1 and len(v) > 0 and all(map(PART.holds, v)) and (np.diff(v) > 0).all(),
)

N_JOBS = Rule("an integer other than 0", lambda v: _is(v, Integral) and v != 0) | NONE
ANYTHING = Rule("anything", lambda _: True)  # it is checked against the table
_GENERATOR = Rule("a numpy.random.RandomState", lambda v: isinstance(v, np.random.RandomState))


def _is_estimator(value: Any) -> bool:
    return hasattr(value, "__sklearn_tags__") and not isinstance(value, type)


CLASSIFIER = Rule("a scikit-learn classifier", lambda v: _is_estimator(v) and is_classifier(v))
REGRESSOR = Rule("a scikit-learn regressor", lambda v: _is_estimator(v) and is_regressor(v))


def parameter(default: Any, rule: Rule, positional: bool = False) -> Any:
    return field(default=default, kw_only=not positional, metadata={"rule": rule})


@dataclass(eq=False, repr=False)
class Parameters:
    """Those that every fit has."""

    n_jobs: int | None = parameter(None, N_JOBS)
    random_state: Any = parameter(None, integer(0, 2**32 - 1) | _GENERATOR | NONE)
    verbose: int = parameter(0, integer(0) | BOOLEAN)


def check_parameters(params: Parameters) -> None:
    for declared in fields(params):
        if rule := declared.metadata.get("rule"):
            rule.check(declared.name, getattr(params, declared.name))


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def set_among(params: Parameters, *names: str) -> list[str]:
    """Those of these parameters that `params` has, and not at their defaults."""
    declared = params.__dataclass_fields__
    own: Any = (
        (name, getattr(params, name), declared[name].default) for name in names if name in declared
    )
    return [n for n, value, usual in own if value is not usual and not np.array_equal(value, usual)]


def refuse_beside_estimator(params: Parameters, *names: str) -> None:
    for name in set_among(params, *names):
        raise ValueError(
            f"{name} shapes fastboost's own trees, so it cannot be set beside estimator. "
            "Set it on the estimator."
        )


def warn_unused(params: Parameters, reason: str, *names: str) -> None:
    for name in set_among(params, *names):
        warn_of_no_effect(f"{name}={getattr(params, name)!r}", reason)


def warn_of_no_effect(argument: str, reason: str) -> None:
    warnings.warn(f"{argument} has no effect: {reason}.", stacklevel=2)


def draw_seed(random_state: Any, by_chance: bool, earlier_seed: int = 0) -> int:
    """Leave NumPy's global generator alone unless chance plays a part.

    A fit that goes on from an earlier one keeps its seed, unless `random_state` names another.
    """
    if earlier_seed and not isinstance(random_state, Integral):
        return earlier_seed
    if random_state is None and not by_chance:
        return 0
    return int(check_random_state(random_state).randint(2**31 - 1))


def to_json(parameters: dict[str, Any]) -> dict[str, Any]:
    return {name: _plain(value) for name, value in parameters.items()}


def from_json(parameters: dict[str, Any], kinds: dict[str, Any]) -> dict[str, Any]:
    """`kinds` holds the estimators that a parameter may be, by name."""

    def rebuilt(value: dict[str, Any]) -> Any:
        if "items" in value:
            return dict(value["items"])
        return kinds[value["estimator"]](**from_json(value["parameters"], {}))

    return {name: rebuilt(v) if isinstance(v, dict) else v for name, v in parameters.items()}


def _plain(value: Any) -> Any:
    """A file holds no code and no generator's state. A dict's keys need not be text."""
    if isinstance(value, np.random.RandomState):
        return None
    if hasattr(value, "get_params"):  # a decision tree that took the compiled path
        defaults = type(value)().get_params()
        chosen = {name: v for name, v in value.get_params().items() if v != defaults[name]}
        return {"estimator": type(value).__name__, "parameters": to_json(chosen)}
    if callable(value):
        return "custom"
    if isinstance(value, Mapping) or hasattr(value, "to_dict"):
        return {"items": _plain(value.items())}
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [
            _plain(item) for item in (sorted(value, key=str) if isinstance(value, set) else value)
        ]
    return value.item() if isinstance(value, np.generic) else value
