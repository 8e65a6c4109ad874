"""Spell users' names and values, and keep matplotlib from reading them as markup."""

import datetime as dt
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from fastboost.data.schema import Schema
from fastboost.data.values import Kind, Level

LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
_LONGEST = 40


def one_line(value: object) -> str:
    """With escapes for what no font can draw, and without the middle of a long text."""
    text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))
    half = _LONGEST // 2
    return text if len(text) <= _LONGEST else f"{text[: half - 1]}…{text[-half:]}"


def column_name(schema: Schema, feature: int) -> str:
    return f"x{feature}" if schema.labels is None else one_line(schema.labels[feature])


def spell(value: Level, kind: Kind) -> str:
    """A level or a threshold in its column's own terms. Times are held as seconds."""
    if isinstance(value, str):
        return one_line(value) if value.strip() else repr(value)
    if kind in ("dates", "times with a zone"):
        moment = np.datetime64(round(value * 1e6), "us")
        text = str(np.datetime_as_string(moment, "auto")).replace("T", " ")
        return text if kind == "dates" else f"{text} UTC"
    if kind in ("durations", "times of day"):
        return "-" * (value < 0) + str(dt.timedelta(seconds=abs(value)))
    if isinstance(value, int) or not math.isfinite(value):
        return str(value)
    n_whole = len(str(int(abs(value))))  # a cut between two large integers must keep its half
    return f"{value:.{min(max(6, n_whole + 2), 16)}g}"


def literal_legend(ax: Axes, keys: Sequence[tuple[Artist, str]], **style: Any) -> None:
    # The labels come late, as matplotlib may drop one that starts with an underscore.
    legend = ax.legend([handle for handle, _ in keys], ["label"] * len(keys), **style)
    for text, (_, label) in zip(legend.get_texts(), keys, strict=True):
        text.set(text=label, **LITERAL)
