"""What "auto" means for gradient boosting. The rules see only the table's size and the loss."""

import math
from typing import Any, NamedTuple

PLAIN: dict[str, Any] = {
    "n_estimators": 100,
    "learning_rate": 0.1,
    "max_leaf_nodes": 31,
    "min_samples_leaf": 20,
    "l2_regularization": 0.0,
    "max_features": 1.0,
    "splitter": "best",
    "derived_columns": False,
    "validation_fraction": 0.1,
    "n_iter_no_change": 10,
    "n_members": 1,
    "vector_leaves": False,
}
KNOBS: dict[str, Any] = {}
FEWEST_VALIDATED_ROWS = 100
_MOST_HELD_OUT = 30_000  # by one member


class Facts(NamedTuple):
    n_rows: int
    hessian: float  # a row's mean at the start, in the user's weights
    is_softmax: bool
    is_alone: bool  # whether there must be one member


def automatic(effort: int, rate: Any, facts: Facts) -> dict[str, Any]:
    """The choices for a fit that finds its own number of rounds. `rate` is the user's or "auto"."""
    n_rows, K = facts.n_rows, KNOBS
    n_members = {
        1: 1,
        2: 4 if n_rows <= K.get("four", 50_000) else 2 if n_rows <= 500_000 else 1,
        3: 8 if n_rows <= 500_000 else 2,
    }[effort]
    n_members = 1 if facts.is_alone else K.get("M", n_members)
    if rate == "auto":
        rate = {1: 0.2, 2: K.get("lr", 0.1), 3: 0.05}[effort] * (
            K.get("vlr", 2) if facts.is_softmax else 1
        )
    leaves = min(max(round(math.sqrt(n_rows) * K.get("L", 0.6)), 4), 255)
    return {
        "n_estimators": {1: 150, 2: K.get("T", 1500), 3: 5000}[effort],
        "learning_rate": rate,
        "max_leaf_nodes": min(leaves, 48) if effort == 1 else leaves,
        "min_samples_leaf": K.get("ms", 3),
        "l2_regularization": K.get("l2", 15) * facts.hessian,
        "max_features": K.get("mf", 0.6),
        "splitter": K.get("sp", "mixed") if n_members > 1 else "best",
        "derived_columns": K.get("dc", True),
        "validation_fraction": min(K.get("vf", 0.12), _MOST_HELD_OUT / n_rows),
        "n_iter_no_change": min(max(round(K.get("pat", 3) / rate), 10), 200),
        "n_members": n_members,
        "vector_leaves": facts.is_softmax and K.get("vec", True),
    }


def for_few_rows(facts: Facts) -> dict[str, Any]:
    """Too few to validate on: short, small steps. Nothing here counts rows, only their weight."""
    return PLAIN | {
        "learning_rate": 0.08,
        "max_leaf_nodes": 4,
        "min_samples_leaf": 1,
        "l2_regularization": 0.08 * facts.hessian * facts.n_rows,
        "splitter": "random",
    }
