"""All that a fit produces."""

from collections.abc import Mapping
from typing import NamedTuple

from fastboost.data.schema import Schema
from fastboost.model.forest import Forest
from fastboost.records import Array, Floats


class Fitted(NamedTuple):
    schema: Schema
    forest: Forest
    link: str  # a key of LINKS
    classes: Array | None
    history: dict[str, Floats]  # a value for each round
    initial: dict[str, float]  # those that also have a value before the first round
    seed: int = 0  # what a warm start samples with
    extras: Mapping[str, Floats] = {}  # what else an estimator keeps, such as out-of-bag figures
