"""Spare Numba from working out a large record's type in every call, which can take 0.3 ms."""

from typing import Any

from numba import typeof


def remember_type(record: Any) -> None:
    """For an instance of a subclass of a NamedTuple, which can have attributes."""
    record._numba_type_ = typeof(record)
