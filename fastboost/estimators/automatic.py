"""What "auto" means for gradient boosting. The rules see only sizes, and how a trial fit went."""

import math
from typing import Any, NamedTuple

KNOBS: dict[str, Any] = {}
FEWEST_VALIDATED_ROWS = 100
LEVEL_ROWS = 10
_MOST_HELD_OUT = 30_000  # by one member


class Choices(NamedTuple):
    """The defaults are those of one plain model."""

    n_estimators: int = 100
    learning_rate: float = 0.1
    max_leaf_nodes: int | None = 31
    min_samples_leaf: int = 20
    l2_regularization: float = 0.0
    max_features: float = 1.0
    max_bins: int = 255
    splitter: str = "best"  # "mixed": every second member takes random cuts
    derived_columns: bool = False
    validation_fraction: float | None = 0.1
    n_iter_no_change: int = 10
    n_members: int = 1
    vector_leaves: bool = False
    min_level_rows: int | None = None  # None follows min_samples_leaf

    def obeying(self, estimator: Any) -> "Choices":
        """With the values that the user has set."""
        given = {name: getattr(estimator, name, "auto") for name in self._fields}
        return self._replace(**{name: v for name, v in given.items() if not is_auto(v)})


class Facts(NamedTuple):
    n_rows: int
    hessian: float  # a row's mean at the start, in the user's weights
    is_softmax: bool
    is_alone: bool  # whether there must be one member
    is_noisy: bool = False  # whether a trial fit soon learned more noise than signal


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def for_validated(effort: int, rate: Any, facts: Facts) -> Choices:
    """For a fit that finds its own number of rounds. `rate` is the user's, or "auto"."""
    n_rows, K, noisy = facts.n_rows, KNOBS, facts.is_noisy
    n_members = {
        1: 1,
        2: 4 if n_rows <= K.get("four", 50_000) else 2 if n_rows <= 500_000 else 1,
        3: 8 if n_rows <= 500_000 else 2,
    }[effort]
    n_members = 1 if facts.is_alone else K.get("M", n_members)
    if is_auto(rate):
        rate = {
            1: K.get("flr", 0.15),
            2: K.get("nlr", 0.07) if noisy else K.get("lr", 0.1),
            3: 0.05,
        }[effort]
        rate *= K.get("vlr", 2) if facts.is_softmax else 1
    leaves = min(
        max(round(math.sqrt(n_rows) * (K.get("nL", 0.2) if noisy else K.get("L", 0.6))), 4), 255
    )
    return Choices(
        n_estimators={1: K.get("fT", 150), 2: K.get("T", 1500), 3: 5000}[effort],
        learning_rate=rate,
        max_leaf_nodes=min(leaves, K.get("fL", 40)) if effort == 1 else leaves,
        min_samples_leaf=min(K.get("nms", 15) if noisy else K.get("ms", 3), n_rows // 50 + 1),
        l2_regularization=(K.get("nl2", 40) if noisy else K.get("l2", 15)) * facts.hessian,
        max_features=K.get("nmf", 0.5) if noisy else K.get("mf", 0.6),
        max_bins=K.get("mb", 255),
        splitter=K.get("sp", "mixed") if n_members > 1 else "best",
        derived_columns=K.get("dc", True),
        validation_fraction=min(K.get("vf", 0.12), _MOST_HELD_OUT / n_rows),
        n_iter_no_change=min(max(round(K.get("pat", 3) / rate), 10), 200),
        n_members=n_members,
        vector_leaves=facts.is_softmax and K.get("vec", True),
        min_level_rows=min(K.get("lv", LEVEL_ROWS), n_rows // 50 + 1),
    )


def for_trial(choices: Choices) -> Choices:
    return choices._replace(
        n_estimators=KNOBS.get("tn", 30),
        learning_rate=0.3,
        max_leaf_nodes=16,
        min_samples_leaf=10,
        max_bins=63,
        splitter="best",
    )


def for_few_rows(facts: Facts) -> Choices:
    """Too few to validate on: short, small steps. Nothing here counts rows, only their weight."""
    l2 = KNOBS.get("sl2", 0.08) * facts.hessian * facts.n_rows
    return Choices(
        100,
        KNOBS.get("slr", 0.08),
        KNOBS.get("sL", 4),
        1,
        l2,
        splitter=KNOBS.get("ssp", "random"),
        min_level_rows=KNOBS.get("slv", 3),
    )
